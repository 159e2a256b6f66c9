// Where the members of the value suites live. An executable links comm_suite_dep, whose tags are
// [collectives], [global] and (for two ranks or more) [peers], and defines MakeWorld.
#pragma once

#include <eagervm/tensor/context.h>

#include <functional>
#include <vector>

namespace eagervm::testing {

struct World {
  // The same in every process. The suites make groups and placements of up to four of them.
  std::vector<Member> members;
  // For each rank that this process plays, on a thread and in a Context of its own. Usually one.
  std::vector<ContextOptions> ranks;
  // Makes the transport fail on one device, if the world can.
  std::function<void(Device)> break_transport = nullptr;
};

// Adds what the members need to `options`: back ends, kernels, a network, transports. Every process
// calls it at the same points, on the main thread, once the previous world's Contexts are gone.
World MakeWorld(ContextOptions options);

}  // namespace eagervm::testing
