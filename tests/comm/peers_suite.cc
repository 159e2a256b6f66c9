// Peers that are late, poisoned or in another call. These need a world of several ranks.
#include "comm/model.h"
#include "comm/party.h"
#include "support/rig.h"

namespace eagervm::testing {
namespace {

// For tests in which no wait on a peer is to succeed.
constexpr std::chrono::milliseconds kShortTimeout{50};

// `body` runs on the first rank and the last, with a group of one member from each.
void InPair(std::chrono::milliseconds timeout,
            absl::FunctionRef<void(Party&, const Group&, Device own)> body) {
  World world = MakeWorld({});
  for (ContextOptions& options : world.ranks) {
    options.comm.timeout = timeout;
    options.memory.capacity = 1 << 20;
  }
  Play(std::move(world), [body](Party& party) {
    const Members pair = {party.members.front(), party.members.back()};
    check::That(pair[0].rank == 0 && pair[1].rank != 0, "the world has one rank");
    const Group group = party.GroupOf(pair);
    for (const int local : group.info().local) body(party, group, pair[local].device);
    party.vm.Synchronize().IgnoreError();
    party.Meet();  // No rank leaves while another may still send to it.
  });
}

absl::Status Outcome(const Party& party, const ops::Results& results) {
  return results.ok() ? party.vm.WaitValue(results->front().object()) : results.status();
}

// Only through the host does a group outlive a call that one of its ranks has not matched.
Group Recovered(Party& party, const Group& group) {
  party.vm.Synchronize().IgnoreError();
  if (group.lane()->stream().device().is_cpu()) {
    check::Ok(party.vm.ClearError(group.lane()->object()));
    return group;
  }
  check::Ok(group.Release());
  return party.GroupOf(group.info().members);
}

TEST_CASE("the cache is trimmed while a peer has yet to launch", "[peers]") {
  InWorld([](Party& party) {
    const Members& members = party.members;
    const Group group = party.GroupOf(members);
    const Arrays given = Dice(6).DrawEach(members.size(), {5000});
    const Tensors x = party.Pieces(members, given);
    check::Holds(Must(ops::Clone(x[0])), Read(x[0]));  // Leaves a block in the cache.
    Tensors sums;
    if (party.rank == 0) sums = Must(ops::AllReduce(x, group));
    check::Ok(party.context->TrimMemory(x[0].device()));
    party.Meet();
    if (party.rank != 0) sums = Must(ops::AllReduce(x, group));
    // This one has to wait for the peers, since the collective uses memory that has been dropped.
    check::Ok(ops::AllReduce(party.Pieces(members, given), group).status());
    check::Ok(party.context->TrimMemory(x[0].device()));
    party.Expect(sums, members, Arrays(members.size(), Reduced(given)));
  });
}

TEST_CASE("a wait for a rank that never arrives times out, and names the call", "[peers]") {
  const std::string name = GENERATE("all_reduce", "send", "recv", "barrier");
  InPair(kShortTimeout, [&](Party& party, const Group& group, Device own) {
    if (party.rank != 0) return;
    const Tensor x = party.Make(Filled({5000}, 1), DType::kF32, own);
    check::Ok(name == "all_reduce" ? ops::AllReduce({x}, group).status()
              : name == "send"     ? ops::Send(x, group, 1)
              : name == "recv"     ? ops::Recv(group, 1, DType::kF32, {3}).status()
                                   : ops::Barrier(group));
    const std::string label = name + " #1 of group " + Describe(group.info().members);
    const std::string late = "rank " + std::to_string(group.info().members[1].rank);
    check::Error(party.vm.Synchronize(), Code::kDeadlineExceeded, {label, late});
    check::Error(Outcome(party, ops::AllReduce({x}, group)), Code::kDeadlineExceeded, {label});
    check::Holds(x, Filled({5000}, 1));
    // These two have no output to show that they were skipped.
    check::Ok(ops::Barrier(group));
    check::Error(party.vm.Synchronize(), Code::kInternal, {label, "barrier"});
    check::Ok(ops::Send(x, group, 1));
    check::Error(party.vm.Synchronize(), Code::kInternal, {label, "send"});
  });
}

// Rank 0's first all-reduce fails. Its second, which is sound, must not meet the peer's first.
// The peer learns of the failure without waiting for its timeout.
void CheckGroupFails(Code code, absl::FunctionRef<Tensor(Party&, const Tensor&)> spoil) {
  InPair(kPeerTimeout, [&](Party& party, const Group& group, Device own) {
    const Tensor sound = party.Make(Filled({2, 1}, 1), DType::kI64, own);
    const ops::Results first =
        ops::AllReduce({party.rank == 0 ? spoil(party, sound) : sound}, group);
    const ops::Results second = ops::AllReduce({sound}, group);
    for (const ops::Results* results : {&first, &second}) {
      const absl::Status status = Outcome(party, *results);
      // The peer gets the code too if the failure came to light only after the launch.
      const bool told = party.rank != 0 && status.code() != code;
      check::Error(status, told ? Code::kAborted : code, {party.rank == 0 ? "" : "rank 0 failed"});
    }
  });
}

TEST_CASE("a poisoned input fails its group, which launches nothing later", "[peers]") {
  CheckGroupFails(Code::kDataLoss, [](Party& party, const Tensor& sound) {
    Tensor x = Must(ops::Clone(sound));
    check::Ok(party.vm.Submit(party.vm.control_stream(), {.writes = {x.object()}}, Fail{"bad"}));
    return x;
  });
}

TEST_CASE("an input that its kernel finds to be wrong reaches no peer", "[peers]") {
  CheckGroupFails(Code::kInvalidArgument, [](Party& party, const Tensor& sound) {
    return Must(ops::Div(sound, party.Make(Filled({2, 1}, 0), DType::kI64, sound.device())));
  });
}

TEST_CASE("a conversion that fails on one rank ends its group, if it uses that", "[peers]") {
  InPair(4 * kShortTimeout, [](Party& party, const Group& group, Device own) {
    if (party.rank != 0) return;
    const Members& pair = group.info().members;
    constexpr int64_t kRows = 1 << 20;  // Beyond the capacity, so the shard cannot be copied.
    const Tensor shard = Must(party.Make(Filled({1}, 1), DType::kF32, own).Expand({kRows, 2}));
    const auto fail = [&](int64_t rows, global::Layout from, global::Layout to) {
      const GlobalTensor x = Must(
          GlobalTensor::FromShards(*party.context, {shard}, {DType::kF32, {rows, 2}}, pair, from));
      check::Error(x.ToGlobal(pair, to).status(), Code::kResourceExhausted);
      return party.vm.Wait(group.lane()->object());
    };
    check::Ok(fail(kRows, global::Layout::Broadcast(), global::Layout::Partial()));
    check::Error(fail(2 * kRows, global::Layout::Split(0), global::Layout::Split(1)),
                 Code::kResourceExhausted);
  });
}

TEST_CASE("an input whose late shape is poisoned fails its group too", "[peers]") {
  CheckGroupFails(Code::kInvalidArgument, [](Party& party, const Tensor& sound) {
    const Tensor three = party.Make(Filled({3}, 1), DType::kI64, sound.device());
    const Lease late = party.Hold(three);
    return Must(ops::Add(Must(ops::Nonzero(three)), sound));
  });
}

TEST_CASE("ranks that disagree get an error that names both sides", "[peers]") {
  const std::string other =
      GENERATE("broadcast(f32[4], root 0)", "all_reduce(f32[5], sum)", "all_reduce(i32[4], sum)",
               "all_reduce(f32[4], max)", "barrier", "f32[4] from 1 to 0");
  InPair(kPeerTimeout, [&](Party& party, const Group& group, Device own) {
    const Tensor x = party.Make(Filled({4}, 1), DType::kF32, own);
    check::Ok(ops::Broadcast({x}, group, 1).status());
    check::Ok(ops::Barrier(group));
    const auto has = [&](const char* part) { return other.find(part) != std::string::npos; };
    const Tensor odd =
        party.Make(Filled({has("5") ? 5 : 4}, 1), has("i32") ? DType::kI32 : DType::kF32, own);
    const ReduceType type = has("max") ? ReduceType::kMax : ReduceType::kSum;
    check::Ok(party.rank == 0    ? ops::AllReduce({x}, group).status()
              : has("broadcast") ? ops::Broadcast({x}, group, 0).status()
              : has("barrier")   ? ops::Barrier(group)
              : has("from")      ? ops::Send(x, group, 0)
                                 : ops::AllReduce({odd}, group, type).status());
    check::Error(party.vm.Synchronize(), Code::kFailedPrecondition,
                 {party.rank != 0 && has("from") ? "send #1 of group" : "#3 of group",
                  "rank 0 calls all_reduce(f32[4], sum)", other});
  });
}

TEST_CASE("a group goes on once every rank has cleared a disagreement", "[peers]") {
  InPair(kPeerTimeout, [](Party& party, const Group& group, Device own) {
    const Tensor x = party.Make(Filled({4}, 1), DType::kF32, own);
    check::Ok(party.rank == 0 ? ops::Send(x, group, 1)
                              : ops::Recv(group, 0, DType::kF32, {2, 2}).status());
    check::Error(party.vm.Synchronize(), Code::kFailedPrecondition, {"f32[4]", "f32[2, 2]"});
    check::Holds(Must(ops::AllReduce({x}, Recovered(party, group)))[0], Filled({4}, 2));
  });
}

TEST_CASE("a call that one rank has cancelled and cleared shifts no later one", "[peers]") {
  InPair(kPeerTimeout, [](Party& party, const Group& group, Device own) {
    const Tensor one = party.Make(Filled({4}, 1), DType::kF32, own);
    const Tensor ten = party.Make(Filled({4}, 10), DType::kF32, own);
    check::Ok(party.vm.Synchronize());
    Lease late = party.rank == 0 ? party.Hold(one) : Lease();
    const ops::Results first = ops::AllReduce({one}, group);
    if (party.rank == 0) check::Ok(party.vm.CancelPending());
    late.Release();
    check::Error(Outcome(party, first), party.rank == 0 ? Code::kCancelled : Code::kAborted);
    check::Holds(Must(ops::AllReduce({ten}, Recovered(party, group)))[0], Filled({4}, 20));
  });
}

TEST_CASE("a rank that alone was refused pairs with no call until the group is new", "[peers]") {
  const bool messages = GENERATE(false, true);
  InPair(kPeerTimeout, [&](Party& party, const Group& group, Device own) {
    const Tensor x = party.Make(Filled({4}, 1), DType::kF32, own);
    const auto call = [&](const Group& in, const Tensor& input) {
      return Outcome(party,
                     messages ? ops::SendRecv({input}, in,
                                              {{0, 1, DType::kF32, {4}}, {1, 0, DType::kF32, {4}}})
                              : ops::AllReduce({input}, in));
    };
    check::Error(call(group, party.rank == 0 ? Tensor() : x),
                 party.rank == 0 ? Code::kInvalidArgument : Code::kAborted, {"names no tensor"});
    // Rank 0 may be repeating the call, while its peer has gone on.
    check::Ok(party.vm.ClearError(group.lane()->object()));
    check::That(!call(group, x).ok());
    check::Ok(group.Release());
    check::Error(call(group, x), Code::kFailedPrecondition, {"released"});
    check::Ok(call(party.GroupOf(group.info().members), x));
  });
}

TEST_CASE("a broadcast heals a poisoned replica in another process", "[peers]") {
  const bool strided = GENERATE(false, true);
  InPair(kPeerTimeout, [&](Party& party, const Group& group, Device own) {
    Tensor x = party.Make(Filled({2, 2}, party.rank == 0 ? 7 : 0), DType::kF32, own);
    if (party.rank != 0) {
      check::Ok(party.vm.Submit(party.vm.control_stream(), {.writes = {x.object()}}, Fail{"bad"}));
    }
    if (strided) x = Must(x.Transpose(0, 1));
    check::Holds(Must(ops::Broadcast({x}, group, 0))[0], Filled({2, 2}, 7));
    check::Ok(ops::BroadcastInPlace({x}, group, 0));
    check::Holds(x, Filled({2, 2}, 7));
  });
}

TEST_CASE("a broadcast that fails is reported, and leaves the root's tensor alone", "[peers]") {
  InPair(kShortTimeout, [](Party& party, const Group& group, Device own) {
    if (party.rank != 0) return;
    const Tensor x = party.Make(Filled({4}, 7), DType::kF32, own);
    for (const Code code : {Code::kDeadlineExceeded, Code::kInternal}) {
      check::Ok(ops::BroadcastInPlace({x}, group, 0));
      check::Error(party.vm.Synchronize(), code, {"broadcast_ #1"});
      check::Holds(x, Filled({4}, 7));
    }
  });
}

TEST_CASE("a global call that is refused before it has a plan shifts no later one", "[peers]") {
  const bool converts = GENERATE(false, true), group_exists = GENERATE(false, true);
  const bool on_all = GENERATE(false, true);
  World world = MakeWorld({});
  for (ContextOptions& options : world.ranks) options.comm.timeout = kPeerTimeout;
  Play(std::move(world), [&](Party& party) {
    using global::Layout;
    const Members pair = {party.members.front(), party.members.back()};
    if (party.IsLocal(pair[0]) || party.IsLocal(pair[1])) {
      const Device own = pair[party.rank == 0 ? 0 : 1].device;
      const auto make = [&](double value, DType type, Layout layout) {
        const Tensor shard = party.Make(Filled({}, value), type, own);
        return Must(GlobalTensor::FromShards(*party.context, {shard}, {type, {}}, pair, layout));
      };
      const auto sum = [&](double value, bool wrong) {
        const GlobalTensor parts = make(value, DType::kF32, Layout::Partial());
        if (converts) return parts.ToGlobal(pair, wrong ? Layout::Split(3) : Layout::Broadcast());
        return ops::Mul(parts, make(1, wrong ? DType::kF64 : DType::kF32, Layout::Broadcast()));
      };
      if (group_exists) party.GroupOf(pair);
      const bool wrong = on_all || party.rank == 0;
      const ops::GlobalResult first = sum(1, wrong);
      check::That(first.ok() != wrong);
      const GlobalTensor second = Must(sum(10, false));
      if (on_all) {
        check::Holds(second.shards()[0], Filled({}, 20));
      } else {
        check::That(!party.vm.WaitValue(second.shards()[0].object()).ok());
        check::That(wrong || !party.vm.WaitValue(first->shards()[0].object()).ok());
      }
      party.vm.Synchronize().IgnoreError();
      check::Ok(party.GroupOf(pair).Release());
      check::Holds(Must(sum(100, false)).shards()[0], Filled({}, 200));
    }
    party.Meet();
    check::Ok(party.vm.Synchronize());  // On the other ranks, nothing has failed at all.
  });
}

}  // namespace
}  // namespace eagervm::testing
