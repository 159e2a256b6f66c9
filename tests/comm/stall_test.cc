// A rank that stops in the middle of a transfer, and may yet touch its peer's memory.
#include <dlpack/dlpack.h>
#include <eagervm/tensor/dlpack.h>

#include "comm/memory_network.h"
#include "comm/model.h"
#include "comm/party.h"
#include "support/rig.h"

namespace eagervm::testing {
namespace {

using namespace std::chrono_literals;

constexpr int64_t kStalledCount = 4096;

// Rank 0 sends a large message of ones, and gives up while rank 1 stalls between the agreement and
// the data. Then `afterwards` runs on rank 0, and rank 1 goes on to read that rank's memory.
void CheckLateReader(absl::FunctionRef<Tensor(Party&)> make,
                     absl::FunctionRef<void(Party&)> afterwards) {
  const auto board = std::make_shared<Switchboard>();
  const Gate stall;
  board->before_exchange = [stall](int rank, size_t bytes_to_send) {
    if (rank == 1 && bytes_to_send == 0) stall();
  };
  World world = board->Connect({1, 1}, {.comm = {.timeout = kPeerTimeout}});
  world.ranks[0].comm.timeout = 500ms;  // Long enough for the agreement on a busy machine.
  Play(std::move(world), [&](Party& party) {
    const Group group = party.GroupOf(party.members);
    if (party.rank == 1) {
      check::Holds(Must(ops::Recv(group, 0, DType::kF32, {kStalledCount})),
                   Filled({kStalledCount}, 1));
      return;
    }
    AwaitTrue([&] { return board->BytesSent(1, 0) != 0; });  // So rank 1 is waiting.
    check::Ok(ops::Send(make(party), group, 1));
    check::Error(party.vm.Synchronize(), Code::kDeadlineExceeded, {"send #1 of group", "rank 1"});
    check::That(party.network->stuck());
    afterwards(party);
    party.context.reset();
    stall.Open();
  });
}

TEST_CASE("memory that a stalled peer may still use is never reused or freed", "[stalls]") {
  CheckLateReader([](Party& party) { return Must(ops::Full(*party.context, {kStalledCount}, 1)); },
                  [](Party& party) {
                    check::Equal(party.context->memory_stats().live, kStalledCount * sizeof(float));
                    check::Holds(Must(ops::Full(*party.context, {kStalledCount}, 2)),
                                 Filled({kStalledCount}, 2));
                    check::Ok(party.context->TrimMemory());
                    const Group other = party.GroupOf({party.members[1], party.members[0]});
                    check::Ok(ops::Barrier(other));
                    check::Error(party.vm.Synchronize(), Code::kFailedPrecondition, {"unfinished"});
                  });
}

TEST_CASE("imported memory that a stalled peer may still use is not given back", "[stalls]") {
  std::vector<float> ones(kStalledCount, 1);
  int64_t shape = kStalledCount;
  DLManagedTensor managed = {{ones.data(), {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, &shape, nullptr, 0},
                             &ones,
                             [](DLManagedTensor* self) {
                               static_cast<std::vector<float>*>(self->manager_ctx)->front() = 0;
                             }};
  CheckLateReader([&](Party& party) { return Must(FromDLPack(*party.context, &managed)); },
                  [](Party& /*party*/) {});
}

TEST_CASE("both ranks time out if one arrives after the other has given up", "[stalls]") {
  Play(std::make_shared<Switchboard>()->Connect({1, 1}, {.comm = {.timeout = 20ms}}),
       [](Party& party) {
         const Group group = party.GroupOf(party.members);
         const Tensor x = party.Make(Filled({kStalledCount}, 1));
         if (party.rank == 1) party.Meet();
         check::Ok(ops::AllReduceInPlace({x}, group));
         check::Error(x.Read<float>().status(), Code::kDeadlineExceeded, {"all_reduce", "#1"});
         if (party.rank == 0) party.Meet();
         check::That(!party.network->stuck(), "the late rank has sent data that nobody awaits");
       });
}

}  // namespace
}  // namespace eagervm::testing
