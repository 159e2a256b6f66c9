// What every kind of stream must do. To put a back end through it, link stream_conformance.cc,
// define StreamFixtures, and run the tag [conformance].
#pragma once

#include <eagervm/eagervm.h>

#include <functional>
#include <string>
#include <vector>

namespace eagervm::testing {

struct StreamFixture {
  std::string name;
  std::function<VmOptions()> vm_options;  // Called once for each Vm.
  Device device;
  StreamOptions stream_options;
  // Called in a compute step. Has the step's native stream run `work` in its turn. `work` may
  // block, and that must hold up no other stream.
  std::function<void(const StepContext& context, std::function<void()> work)> enqueue;
  int pool_workers = 0;  // If set, pools of this size are tested in place of streams.
};

std::vector<StreamFixture> StreamFixtures();

}  // namespace eagervm::testing
