#include "profiling.h"

#include <eagervm/profiler.h>
#include <fmt/format.h>

#include <stdexcept>

#include "rig.h"

namespace eagervm::bench {

Samples ProfilerCost(const Effort& effort, Vm& vm, size_t instructions,
                     absl::FunctionRef<double()> run) {
  const ProfilerOptions roomy = {.max_bytes = (4 << 20) + 1024 * instructions};
  return Repeat(effort, [&] {
    const double off = run();
    Require(vm.StartProfiler(roomy));
    const double on = run();
    const Profile profile = Require(vm.StopProfiler());
    if (profile.dropped() != 0 || profile.instructions() < instructions) {
      throw std::runtime_error(
          fmt::format("the profiler recorded {} of {} instructions, and dropped {} events",
                      profile.instructions(), instructions, profile.dropped()));
    }
    return on - off;
  });
}

}  // namespace eagervm::bench
