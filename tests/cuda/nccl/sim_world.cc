// Simulated GPUs. EAGERVM_TEST_WORLD is "host" for a world without NCCL, and "mixed" for one in
// which every other member is a CPU.
#include "comm/devices.h"
#include "cuda/nccl/gpu_ranks.h"
#include "cuda/nccl/sim/sim.h"
#include "cuda/sim/sim.h"

namespace eagervm::testing {

// NOLINTNEXTLINE(performance-unnecessary-value-param)
World MakeWorld(ContextOptions options) {
  const char* given = std::getenv("EAGERVM_TEST_WORLD");  // NOLINT(concurrency-mt-unsafe)
  const std::string_view kind = given != nullptr ? given : "nccl";
  World world =
      OnGpus(DevicesByRank("4"), options, kind == "host" ? std::nullopt : std::optional(Patient()));
  sim::SetDeviceCount(static_cast<int>(world.members.size()));
  for (size_t i = 1; kind == "mixed" && i < world.members.size(); i += 2) {
    world.members[i].device = Device::Cpu(static_cast<int>(i));
  }
  world.break_transport = [](Device device) {
    if (!device.is_cpu()) sim::nccl::FailCommunicators(device.index(), ncclSystemError);
  };
  return world;
}

}  // namespace eagervm::testing
