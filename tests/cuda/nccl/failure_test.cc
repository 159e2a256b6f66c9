// Peers that never come, NCCL's errors and GPUs' faults.
#include "cuda/device/device.h"
#include "cuda/nccl/scenes.h"
#include "cuda/sim/sim.h"

#include <eagervm/cuda/backend.h>

namespace eagervm::testing {
namespace {

constexpr std::string_view kFirst = "all_reduce #1 of group {0/cuda:0, 1/cuda:1}: ";

// Rank 0 runs `body` with a group that is open, and rank 1 launches nothing.
void Deserted(std::chrono::milliseconds timeout,
              absl::FunctionRef<void(Party&, const Group&)> body) {
  Play(OnGpus({1, 1}, WithTimeout(timeout), Patient()), [body](Party& party) {
    const Group group = party.GroupOf(party.members);
    check::Ok(party.vm.Synchronize());
    if (party.rank == 0) body(party, group);
    party.Meet();
  });
  CHECK(fake::Count().live == 0);
}

TEST_CASE("a collective whose peer never arrives is aborted, and the GPU goes on", "[failures]") {
  const fake::Faults faults =
      GENERATE(fake::Faults{}, fake::Faults{.never_ready = true},
               fake::Faults{.abort = fake::Faults::Abort::kBlocksAfterKernelsLeave});
  const int aborted = fake::Count().aborted;
  Deserted(kBriefTimeout, [&](Party& party, const Group& group) {
    fake::SetFaults(0, faults);
    const Tensors x = Ones(party, party.members);
    const Tensor sum = Must(ops::AllReduce(x, group))[0];
    const Tensor twice = Must(ops::Add(sum, sum));
    for (const Tensor& tensor : {sum, twice}) {
      check::Error(party.vm.WaitValue(tensor.object()), Code::kDeadlineExceeded,
                   {kFirst, "timed out after 50 ms"});
    }
    check::Error(party.vm.Synchronize(), Code::kDeadlineExceeded, {kFirst});
    check::Holds(Must(ops::Add(x[0], x[0])), Filled({4}, 2));
    check::Ok(party.vm.ClearError(group.lane()->object()));  // That revives no communicator.
    check::Error(OutcomeOf(party, ops::AllReduce(x, group)), Code::kDeadlineExceeded,
                 {"all_reduce #2", kFirst});
    party.vm.Synchronize().IgnoreError();
    fake::SetFaults(0, {});
    ExpectSum(party, party.First(1));
  });
  CHECK(fake::Count().aborted == aborted + 1);
}

TEST_CASE("an asynchronous error fails a collective at once, even if its kernel ends",
          "[failures]") {
  const bool kernels_leave = GENERATE(false, true);
  Deserted(std::chrono::hours(1), [&](Party& party, const Group& group) {
    const ops::Results sum = ops::AllReduce(Ones(party, party.members), group);
    AwaitKernels(1);
    fake::FailCommunicators(0, ncclRemoteError, kernels_leave);
    check::Error(OutcomeOf(party, sum), Code::kUnavailable, {kFirst, "remote process exited"});
  });
}

TEST_CASE("collectives of other groups that are queued behind a failure end with it",
          "[failures]") {
  Play(OnGpus({1, 1, 2}, WithTimeout(std::chrono::hours(1)), Patient()), [](Party& party) {
    const Members& all = party.members;
    const Members one = {all[0], all[2]}, two = {all[1], all[3]};
    const Group first = party.GroupOf(one), second = party.GroupOf(two);
    check::Ok(party.vm.Synchronize());
    if (party.rank == 2) {
      const ops::Results a = ops::AllReduce(Ones(party, one), first);
      const ops::Results b = ops::AllReduce(Ones(party, two), second);
      const Log log;
      check::Ok(second.lane()->Submit({}, log("launched")));
      log.Await("launched");
      fake::FailCommunicators(2, ncclSystemError);
      check::Error(OutcomeOf(party, a), Code::kUnavailable, {"unhandled system error"});
      check::Error(OutcomeOf(party, b), Code::kUnavailable,
                   {Describe(two), "it follows all_reduce #1 of group " + Describe(one)});
    }
    party.Meet();
  });
}

TEST_CASE("the timeout runs from when the inputs are ready on the GPU", "[failures]") {
  constexpr std::chrono::milliseconds kTimeout{1000};
  Play(OnGpus({2}, WithTimeout(kTimeout), Patient()), [&](Party& party) {
    const Tensors x = Ones(party, party.members);
    const Gate gate;
    check::Ok(party.vm.Submit(
        Must(party.context->CurrentStream(x[1].device())), {.writes = {x[1].object()}},
        [gate](const StepContext& context) { BlockOnDevice(cuda::StreamOf(context), gate); }));
    const Group group = party.GroupOf(party.members);
    const Tensors sums = Must(ops::AllReduce(x, group));
    const Log log;
    check::Ok(group.lane()->Submit(
        {}, [log] { log.Add("waits:" + std::to_string(sim::HostWaitsOfThisThread())); }));
    log.Await("waits:0");  // So the launch has waited for no GPU.
    check::Error(party.vm.WaitValue(sums[0].object(), kTimeout * 1.2), Code::kDeadlineExceeded);
    gate.Open();
    party.Expect(sums, party.members, Arrays(2, Filled({4}, 2)));
  });
}

TEST_CASE("any error of a call ends the group, until it is made again", "[failures]") {
  const ncclResult_t error = GENERATE(ncclInvalidArgument, ncclInternalError);
  Play(OnGpus({2}, {}, Patient()), [&](Party& party) {
    const Group group = party.GroupOf(party.members);
    const auto sum = [&] {
      return OutcomeOf(party, ops::AllReduce(Ones(party, party.members), group));
    };
    fake::SetFaults(1, {.next_call = error});
    const Code code = error == ncclInvalidArgument ? Code::kInvalidArgument : Code::kInternal;
    check::Error(sum(), code, {"all_reduce #1 of group", ncclGetErrorString(error)});
    check::Error(sum(), code, {"all_reduce #2", "it follows all_reduce #1"});
    check::Ok(group.Release());
    check::Equal(fake::Count().live, 0);
    ExpectSum(party, party.members);
  });
  CHECK(fake::Count().live == 0);
}

TEST_CASE("the peer of a rank that has aborted gets an error, not garbage", "[failures]") {
  World world = OnGpus({1, 1}, WithTimeout(kPeerTimeout), Patient());
  world.ranks[0].comm.timeout = kBriefTimeout;
  Play(std::move(world), [](Party& party) {
    const Group group = party.GroupOf(party.members);
    check::Ok(party.vm.Synchronize());
    if (party.rank == 1) party.Meet();
    check::Error(OutcomeOf(party, ops::AllReduce(Ones(party, party.members), group)),
                 Code::kDeadlineExceeded, {kFirst, "timed out after 50 ms"});
    if (party.rank == 0) party.Meet();
  });
}

TEST_CASE("no GPU waits for the ranks to agree", "[failures]") {
  const auto board = std::make_shared<Switchboard>();
  const Gate network;
  std::atomic<bool> slow = false;
  board->before_exchange = [&](int /*rank*/, size_t /*bytes*/) {
    if (slow) network();
  };
  std::atomic<int> opened = 0, consumed = 0;
  Play(OnGpus({1, 1}, {}, Patient(), board), [&](Party& party) {
    const Group group = party.GroupOf(party.members);
    check::Ok(party.vm.Synchronize());
    ++opened;
    AwaitTrue([&] { return opened == 2; });
    slow = true;
    Tensors x = Ones(party, party.members);
    for (int i = 0; i < 2; ++i) x = Must(ops::AllReduce(x, group));
    check::Ok(party.vm.Submit(Must(party.context->CurrentStream(x[0].device())),
                              {.reads = {x[0].object()}}, [&](const StepContext& context) {
                                BlockOnDevice(cuda::StreamOf(context), [&] { ++consumed; });
                              }));
    AwaitTrue([&] { return consumed == 2; });
    if (party.rank == 0) {
      check::That(party.IsPending(x[0]));
      network.Open();
    }
    check::Holds(x[0], Filled({4}, 4));
  });
}

TEST_CASE("a collective times out though CUDA calls block behind it", "[failures]") {
  Play(OnGpus({2}, WithTimeout(10 * kBriefTimeout), Patient()), [](Party& party) {
    const Group group = party.GroupOf(party.members);
    const Tensors x = Ones(party, party.members);
    check::Ok(party.vm.Synchronize());
    sim::LoadLazily();
    fake::SetFaults(1, {.never_ready = true});
    const ops::Results sums = ops::AllReduce(x, group);
    AwaitKernels(1);
    check::Ok(party.vm.Submit(
        Must(party.context->CurrentStream(x[0].device())), {}, [](const StepContext& context) {
          sim::Enqueue("a first launch", cuda::StreamOf(context), [] {}, {.kernel = &kFirst});
        }));
    check::Error(OutcomeOf(party, sums), Code::kDeadlineExceeded, {"all_reduce #1", "timed out"});
    fake::SetFaults(1, {});
  });
  sim::Reset();
}

TEST_CASE("an abort while NCCL connects may take longer than the grace", "[failures]") {
  constexpr std::chrono::milliseconds kShortGrace{3};
  const nccl::Options options = {.open_timeout = kPeerTimeout, .grace = kShortGrace};
  Play(OnGpus({1}, WithTimeout(kPeerTimeout), options), [](Party& party) {
    const Group group = party.GroupOf(party.members);
    const Tensors x = Ones(party, party.members);
    check::Ok(party.vm.Synchronize());
    fake::SetFaults(0, {.never_ready = true, .abort = fake::Faults::Abort::kBlocksWithKernels});
    const Tensor sum = Must(ops::AllReduce(x, group))[0];
    AwaitTrue([] { return fake::Count().connecting == 1; });
    fake::FailCommunicators(0, ncclRemoteError);
    check::Error(party.vm.WaitValue(sum.object(), 2 * kBriefTimeout), Code::kDeadlineExceeded);
    fake::SetFaults(0, {});
    check::Error(party.vm.WaitValue(sum.object()), Code::kUnavailable);
    check::Holds(Must(ops::Add(x[0], x[0])), Filled({4}, 2));
  });
}

TEST_CASE("an average over one member writes all its elements", "[failures]") {
  Play(OnGpus({1}, {}, Patient()), [](Party& party) {
    const Arrays given = {Filled({4097}, 3)};
    const Tensors x = party.Pieces(party.members, given);
    const Group group = party.GroupOf(party.members);
    party.Expect(Must(ops::AllReduce(x, group, ReduceType::kAverage)), party.members, given);
    party.Expect(Must(ops::Reduce(x, group, 0, ReduceType::kAverage)), party.members, given);
    party.Expect(Must(ops::ReduceScatter(x, group, ReduceType::kAverage)), party.members, given);
  });
}

TEST_CASE("a failed CUDA call around a launch fails that collective, and nothing hangs",
          "[failures]") {
  const std::string function =
      GENERATE("cudaEventRecord", "cudaStreamWaitEvent", "cudaEventCreateWithFlags");
  const int nth = GENERATE(1, 2);
  Play(OnGpus({2}, {}, Patient()), [&](Party& party) {
    const Group group = party.GroupOf(party.members);
    const Tensors x = Ones(party, party.members);
    check::Ok(party.vm.Synchronize());
    sim::FailCall(function, cudaErrorUnknown, nth);
    check::Error(OutcomeOf(party, ops::AllReduce(x, group)), Code::kInternal,
                 {"all_reduce #1", function});
    ExpectSum(party, {party.members[1], party.members[0]});
  });
}

TEST_CASE("a fault of any member's GPU fails the collective", "[failures]") {
  const int gpu = GENERATE(0, 1);
  Play(OnGpus({2, 1}, WithTimeout(std::chrono::hours(1)), Patient()), [&](Party& party) {
    const Group group = party.GroupOf(party.members);
    check::Ok(party.vm.Synchronize());
    if (party.rank == 0) {
      const ops::Results sums = ops::AllReduce(Ones(party, party.members), group);
      AwaitKernels(2);
      sim::Fault(gpu);
      check::Error(OutcomeOf(party, sums), Code::kInternal, {"cudaErrorIllegalAddress"});
      AwaitKernels(0);
    }
    party.Meet();
  });
  CHECK(fake::Count().live == 0);
  sim::Reset();
}

TEST_CASE("trimming pinned memory does not wait for a collective in flight", "[failures]") {
  Play(OnGpus({1, 1}, WithTimeout(kPeerTimeout), Patient()), [](Party& party) {
    const Group group = party.GroupOf(party.members);
    const Tensors x = Ones(party, party.members);
    check::Ok(party.vm.Synchronize());
    if (party.rank == 1) party.Meet();
    const Tensors sums = Must(ops::AllReduce(x, group));
    if (party.rank == 0) {
      AwaitKernels(1);
      check::That(party.context->pinned_memory_stats(x[0].device()).cached > 0);
      check::Ok(party.context->TrimMemory(Device::Cpu()));
      check::Equal(party.context->pinned_memory_stats(x[0].device()).cached, 0);
      party.Meet();
    }
    check::Holds(sums[0], Filled({4}, 2));
  });
}

}  // namespace
}  // namespace eagervm::testing
