// Making, adopting and closing communicators.
#include "cuda/nccl/scenes.h"
#include "cuda/nccl/traffic.h"

namespace eagervm::testing {
namespace {

// NOLINTNEXTLINE(bugprone-throwing-static-initialization)
const Members kPair = {{0, Device::Cuda(0)}, {0, Device::Cuda(1)}};

nccl::Options Adopting(std::vector<ncclComm_t> comms, bool owned, Members members = kPair) {
  nccl::Options options = Patient();
  options.adopted = {{std::move(members), std::move(comms), owned}};
  return options;
}

TEST_CASE("a group's communicators are made once, and destroyed with the Context", "[opening]") {
  const fake::Counters before = fake::Count();
  Play(OnGpus({2, 1}, {}, Patient()), [](Party& party) {
    ExpectSum(party, party.members);
    ExpectSum(party, party.members);
  });
  CHECK(fake::Count().destroyed == before.destroyed + 3);
  CHECK(fake::Count().aborted == before.aborted);
}

TEST_CASE("releasing a group destroys its communicators", "[opening]") {
  const int destroyed = fake::Count().destroyed;
  Play(OnGpus({2, 1}, {}, Patient()), [](Party& party) {
    for (int round = 0; round < 3; ++round) {
      ExpectSum(party, party.members);
      check::Ok(party.GroupOf(party.members).Release());
      party.Meet();
      check::Equal(fake::Count().live, 0);
      party.Meet();
    }
  });
  CHECK(fake::Count().destroyed == destroyed + 9);
}

TEST_CASE("two ranks may share a GPU where NCCL allows it", "[opening]") {
  const int before = fake::SetVersion(NCCL_VERSION(2, 30, 0));
  CHECK(ShowTraffic(/*gpus=*/1));
  fake::SetVersion(before);
  CHECK_FALSE(ShowTraffic(/*gpus=*/1));
}

TEST_CASE("opening times out if a rank never makes the group", "[opening]") {
  const int present = GENERATE(0, 1);
  Play(OnGpus({1, 1}, WithTimeout(kBriefTimeout), nccl::Options()), [&](Party& party) {
    if (party.rank != present) return;
    const Group group = party.GroupOf(party.members);
    check::Error(OutcomeOf(party, ops::AllReduce(Ones(party, party.members), group)),
                 Code::kDeadlineExceeded, {"opening group", "rank " + std::to_string(1 - present)});
  });
  CHECK(fake::Count().live == 0);
}

TEST_CASE("opening and closing time out if NCCL never finishes, though its abort blocks",
          "[opening]") {
  const bool opens = GENERATE(false, true);
  const fake::Faults stuck = {.never_ready = true,
                              .abort = fake::Faults::Abort::kBlocksWithKernels};
  const nccl::Options options = {.open_timeout = opens ? kPeerTimeout : kBriefTimeout,
                                 .grace = kBriefTimeout};
  Play(OnGpus({2}, WithTimeout(kBriefTimeout), options), [&](Party& party) {
    if (!opens) fake::SetFaults(1, stuck);
    party.GroupOf(party.members);
    if (!opens)
      return check::Error(party.vm.Synchronize(), Code::kDeadlineExceeded, {"opening group"});
    check::Ok(party.vm.Synchronize());
    fake::SetFaults(1, stuck);
  });
  CHECK(fake::Count().live > 0);
  fake::SetFaults(1, {});
  AwaitTrue([] { return fake::Count().live == 0; });
}

TEST_CASE("two members on one GPU are refused on both ranks", "[opening]") {
  Play(OnGpus({1, 1}, {}, Patient()), [](Party& party) {
    party.GroupOf({{0, Device::Cuda(1)}, {1, Device::Cuda(1)}});
    check::Error(party.vm.Synchronize(), Code::kInvalidArgument,
                 {"members 0/cuda:1 and 1/cuda:1 are the same GPU"});
    ExpectSum(party, party.members);
  });
}

TEST_CASE("adopted communicators serve their group, and stay the embedder's", "[opening]") {
  std::vector<ncclComm_t> comms(2);
  if (GENERATE(false, true)) {
    comms = NewComms(2);
  } else {
    ncclCommInitAll(comms.data(), 2, nullptr);
  }
  for (int contexts = 0; contexts < 2; ++contexts) {
    Play(OnGpus({2}, {}, Adopting(comms, /*owned=*/false)), [](Party& party) {
      ExpectSum(party, kPair);
      check::Equal(fake::Count().live, 2);
      ExpectSum(party, {kPair[1], kPair[0]});
      check::Equal(fake::Count().live, 4);
    });
  }
  for (ncclComm_t comm : comms) CHECK(ncclCommDestroy(comm) == ncclSuccess);
}

TEST_CASE("a failure aborts adopted communicators only if they are owned", "[opening]") {
  const bool owned = GENERATE(false, true);
  const std::vector<ncclComm_t> comms = NewComms(2);
  Play(OnGpus({2}, {}, Adopting(comms, owned)), [](Party& party) {
    ExpectSum(party, kPair);
    fake::FailCommunicators(1, ncclRemoteError);
    check::Error(OutcomeOf(party, ops::AllReduce(Ones(party, kPair), party.GroupOf(kPair))),
                 Code::kUnavailable, {"all_reduce #2"});
  });
  REQUIRE(fake::Count().live == (owned ? 0 : 2));
  for (size_t i = 0; !owned && i < comms.size(); ++i) ncclCommAbort(comms[i]);
}

TEST_CASE("owned communicators are destroyed, used or not, and ready or not", "[opening]") {
  const bool used = GENERATE(false, true);
  const bool ready = GENERATE(false, true);
  const int destroyed = fake::Count().destroyed;
  Play(OnGpus({2}, {}, Adopting(NewComms(2, ready), /*owned=*/true)), [&](Party& party) {
    if (used) ExpectSum(party, kPair);
  });
  CHECK(fake::Count().destroyed == destroyed + 2);
}

TEST_CASE("adopted communicators that do not fit their members are refused", "[opening]") {
  const auto expect = [](nccl::Options options, std::string_view why) {
    const Members members = options.adopted[0].members;
    Play(OnGpus({2}, {}, std::move(options)), [&](Party& party) {
      party.GroupOf(members);
      check::Error(party.vm.Synchronize(), Code::kInvalidArgument, {why});
    });
  };
  const std::vector<ncclComm_t> comms = NewComms(2);
  expect(Adopting({comms[0]}, false), "1 communicators were given for this process's 2 members");
  expect(Adopting({comms[1], comms[0]}, false), "member 0 of 2 on cuda:0 is rank 1 of 2 on cuda:1");
  expect(Adopting(comms, false, {kPair[1], kPair[0]}), "on cuda:1 is rank 0 of 2 on cuda:0");
  expect(Adopting({comms[0]}, false, {kPair[0]}), "member 0 of 1 on cuda:0 is rank 0 of 2");
  for (ncclComm_t comm : comms) ncclCommDestroy(comm);
}

TEST_CASE("AddTo refuses bad options", "[opening]") {
  ContextOptions options;
  ExpectCode(nccl::AddTo(options), Code::kFailedPrecondition);
  cuda::AddTo(options);
  ExpectCode(nccl::AddTo(options, {.grace = {}}), Code::kInvalidArgument);
  ExpectCode(nccl::AddTo(options, Adopting({nullptr, nullptr}, false)), Code::kInvalidArgument);
  ExpectCode(nccl::AddTo(options, Adopting({}, false, {{0, Device::Cpu()}})),
             Code::kInvalidArgument);
  ExpectOk(nccl::AddTo(options));
  ExpectCode(nccl::AddTo(options), Code::kAlreadyExists);
}

}  // namespace
}  // namespace eagervm::testing
