// On a machine with one GPU the suites have groups of one, in which NCCL sends nothing.
#include "cuda/nccl/traffic.h"

#include <eagervm/cuda/backend.h>

#include <cstdlib>

#include "comm/model.h"
#include "cuda/nccl/gpu_ranks.h"
#include "support/catch.h"

namespace eagervm::testing {
namespace {

constexpr char kShareGpu[] = "NCCL_MULTI_RANK_GPU_ENABLE";

// NCCL reads a variable once, so it is set before any test has made a communicator.
// NOLINTNEXTLINE(concurrency-mt-unsafe)
[[maybe_unused]] const int kAllowSharing = setenv(kShareGpu, "1", /*overwrite=*/0);

TEST_CASE("data moves between two ranks", "[traffic]") {
  if (ShowTraffic(cuda::CheckDevice(1).ok() ? 2 : 1)) return;
  WARN("NOT SHOWN: traffic between members needs a second GPU, or NCCL 2.30 or later");
}

}  // namespace

bool ShowTraffic(int gpus) {
  int version = 0;
  REQUIRE(ncclGetVersion(&version) == ncclSuccess);
  if (gpus == 1 && version < NCCL_VERSION(2, 30, 0)) return false;
  World world = OnGpus({1, 1}, {.comm = {.timeout = kPeerTimeout}}, Patient());
  if (gpus == 1) world.members[1].device = Device::Cuda(0);
  Play(std::move(world), [](Party& party) {
    const Members& pair = party.members;
    const Group group = party.GroupOf(pair);
    const Arrays given = Dice(1).DrawEach(2, {100000});
    const Tensors x = party.Pieces(pair, given);
    // The ranks may share a context, in which a call of one can wait for the other's collective.
    const auto expect = [&](auto call, const Arrays& expected) {
      check::Ok(party.vm.Synchronize());
      party.Meet();
      const Tensors results = Must(call());
      check::Ok(party.vm.Synchronize());
      party.Meet();
      party.Expect(results, pair, expected);
    };
    const std::vector<ops::Message> swap = {{0, 1, DType::kF32, {100000}},
                                            {1, 0, DType::kF32, {100000}}};
    expect([&] { return ops::AllReduce(x, group); }, Arrays(2, Reduced(given)));
    expect([&] { return ops::Broadcast(x, group, 1); }, Arrays(2, given[1]));
    expect([&] { return ops::AllGather(x, group); }, Arrays(2, Joined(given)));
    expect([&] { return ops::SendRecv(x, group, swap); }, {given[1], given[0]});
  });
  return true;
}

}  // namespace eagervm::testing
