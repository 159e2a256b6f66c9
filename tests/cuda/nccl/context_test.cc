// A context takes hundreds of megabytes of a GPU.
#include <thread>

#include "backend/cuda/device.h"
#include "cuda/nccl/scenes.h"
#include "cuda/sim/sim.h"

namespace eagervm::testing {
namespace {

TEST_CASE("a Context that does not use cuda:0 makes no context there", "[contexts]") {
  sim::Reset();
  Play(OnGpus({4}, {}, Patient()), [](Party& party) {
    ExpectSum(party, {party.members[2], party.members[1]});
    check::Ok(party.context->TrimMemory(Device::Cuda(1)));
    check::Ok(party.vm.SubmitComputeCallback(
        0, [](const absl::Status&) { check::Ok(cuda::DeviceScope(3).status()); }));
  });
  CHECK_FALSE(sim::HasContext(0));
}

TEST_CASE("a scope leaves the thread's device as it was, chosen or not", "[contexts]") {
  std::string seen;
  const auto note = [&] {
    int device = -1;
    cudaGetDevice(&device);
    seen += std::to_string(device);
  };
  std::thread([&] {
    for (int round = 0; round < 2; ++round, cudaSetDevice(3)) {
      {
        const cuda::DeviceScope outer(1);
        if (const cuda::DeviceScope inner(2); inner.status().ok()) note();
        note();
      }
      note();
    }
  }).join();
  CHECK(seen == "210213");
  CHECK_FALSE(cuda::DeviceScope(99).status().ok());
}

}  // namespace
}  // namespace eagervm::testing
