// How collectives are called, declared and refused.
#include <cmath>

#include <eagervm/program.h>

#include "comm/memory_network.h"
#include "comm/model.h"
#include "comm/party.h"
#include "support/rig.h"

namespace eagervm::testing {
namespace {

constexpr Member kFirst = {0, Device::Cpu(0)}, kSecond = {0, Device::Cpu(1)};

// A group of two devices, with [1, 2] on one and [10, 20] on the other.
void OnTwoDevices(absl::FunctionRef<void(Party&, const Group&, const Tensors&)> body) {
  Play({{kFirst, kSecond}, {{}}}, [body](Party& party) {
    body(party, party.GroupOf(party.members),
         party.Pieces(party.members, {{{2}, {1, 2}}, {{2}, {10, 20}}}));
  });
}

// Each member gets the tensor of the one before it, in the pieces that `members` names.
OperatorDef Rotate(Name name, const PieceMembers& members) {
  return {.name = name,
          .inputs = {{"x"}},
          .outputs = {{"out", 0}},
          .attributes = {{"group", Attribute::Type::kGroup}},
          .infer =
              [](const OperatorArgs& /*args*/, absl::Span<TensorSpec> outputs) {
                std::ranges::fill(outputs, TensorSpec{DType::kF32, {2}});
                return absl::OkStatus();
              },
          .kernels = {{{},
                       {},
                       [](const KernelArgs& args) {
                         for (int i = 0; i < 2; ++i) {
                           const float first = args.inputs[0].As<float>()[i];
                           args.outputs[0].As<float>()[i] = args.inputs[1].As<float>()[i];
                           args.outputs[1].As<float>()[i] = first;
                         }
                         return absl::OkStatus();
                       }}},
          .pieces = [members](absl::Span<const Attribute> /*attributes*/) { return members; }};
}

TEST_CASE("collectives are registered operators that can be called by name", "[calls]") {
  OnTwoDevices([](Party& party, const Group& group, const Tensors& x) {
    Context& context = *party.context;
    check::Holds(Must(context.Call("all_reduce", {{x[0], x[1]}, {{"group", group}}}))[1],
                 {{2}, {11, 22}});
    const Tensors same = Must(context.Call(
        "all_reduce_", {{x[0], x[1]}, {{"reduce_type", ReduceType::kMax}, {"group", group}}}));
    check::That(same[0].object() == x[0].object());
    check::Holds(x[0], {{2}, {10, 20}});
    std::string names;
    for (const OperatorDef* def : context.Operators()) {
      if (def->pieces) names += std::string(def->name.view()) + " ";
    }
    check::Equal(names,
                 "all_gather all_reduce all_reduce_ all_to_all broadcast broadcast_ recv reduce "
                 "reduce_scatter send send_recv ");
  });
}

TEST_CASE("an embedder can declare a collective, and gets its in-place twin", "[calls]") {
  OnTwoDevices([](Party& party, const Group& group, const Tensors& x) {
    Context& context = *party.context;
    check::Ok(context.Register(Rotate("rotate", {{0, 1}, {0, 1}})));
    const Arrays rotated = {{{2}, {10, 20}}, {{2}, {1, 2}}};
    party.Expect(Must(context.Call("rotate", {{x[0], x[1]}, {{"group", group}}})), party.members,
                 rotated);
    check::Ok(context.Call("rotate_", {{x[0], x[1]}, {{"group", group}}}).status());
    party.Expect(x, party.members, rotated);
    OperatorDef groupless = Rotate("groupless", {});
    groupless.attributes.clear();
    check::Refused(context.Register(groupless), "must be a group");
  });
}

TEST_CASE("a declaration's pieces must be local, and in place the same", "[calls]") {
  OnTwoDevices([](Party& party, const Group& group, const Tensors& x) {
    Context& context = *party.context;
    check::Ok(context.Register(Rotate("stray", {{0, 1}, {0, 2}})));
    check::Ok(context.Register(Rotate("crossed", {{0, 1}, {1, 0, 0}})));
    check::Refused(context.Call("stray", {{x[0], x[1]}, {{"group", group}}}).status(), "member 2");
    check::Refused(context.Call("crossed_", {{x[0], x[1]}, {{"group", group}}}).status(),
                   "in place");
  });
}

TEST_CASE("collectives are refused in steps and callbacks", "[calls]") {
  OnTwoDevices([](Party& party, const Group& group, const Tensors& x) {
    const GlobalTensor split =
        Must(GlobalTensor::FromWhole(x[0], party.members, global::Layout::Split(0)));
    int attempts = 0;
    const auto attempt = [&] {
      ++attempts;
      for (const absl::Status& status :
           {ops::AllReduce(x, group).status(), ops::BroadcastInPlace(x, group, 0),
            ops::Barrier(group), group.lane()->Submit({}, kNothing),
            Group::Create(*party.context, {kSecond}).status(),
            split.ToGlobal(party.members, global::Layout::Broadcast()).status()}) {
        check::Error(status, Code::kFailedPrecondition, {"step or callback"});
      }
    };
    check::Ok(party.vm.Submit(Must(party.context->CurrentStream()), {}, attempt, attempt));
    check::Ok(party.vm.SubmitComputeCallback(0, [&](const absl::Status&) { attempt(); }));
    check::Ok(party.vm.Synchronize());
    check::Equal(attempts, 3);
    check::Holds(Must(ops::AllReduce(x, group))[0], {{2}, {11, 22}});
  });
}

TEST_CASE("a wrong group is refused", "[calls]") {
  OnTwoDevices([](Party& party, const Group& group, const Tensors& x) {
    const auto create = [&](const Members& members) {
      return Group::Create(*party.context, members).status();
    };
    check::Refused(create({}), "at least one member");
    check::Refused(create({kFirst, kFirst}), "0/cpu:0 is listed twice");
    check::Refused(create({{-1}}), "negative");
    check::Refused(create({kFirst, {1}}), "has no network");
    check::Error(create({{0, Device::Cuda()}}), Code::kNotFound);
    check::Refused(ops::AllReduce(x, Group()).status(), "names no group");
    check::Refused(ops::Send(x[0], Group(), 0), "names no group");
    check::Refused(ops::Barrier(Group()), "names no group");
    check::Refused(party.context->Call("all_reduce", {{x[0]}, {{"group", Group()}}}).status(),
                   "names no group");
    check::That(party.GroupOf(party.members).lane() == group.lane() && Group().lane() == nullptr);
    const Party other({}, party.members);
    check::Refused(ops::AllReduce(x, other.GroupOf(party.members)).status(), "another Context");
    check::Refused(other.context->Call("all_reduce", {{x[0], x[1]}, {{"group", group}}}).status(),
                   "another Context");
    check::Refused(Context::Create({.comm = {.timeout = {}}}).status(), "timeout");
    check::Refused(Context::Create({.comm = {.transports = {nullptr}}}).status(), "transport");
  });
}

TEST_CASE("wrong arguments are refused, and the group goes on", "[calls]") {
  OnTwoDevices([](Party& party, const Group& group, const Tensors& x) {
    const auto refused = [](const ops::Results& results, std::string_view part,
                            Site site = Site::Current()) {
      check::Refused(results.status(), part, site);
    };
    const Tensors scalars = party.Pieces(party.members, Arrays(2, Filled({}, 1)));
    refused(ops::AllReduce({x[0]}, group), "takes 2 tensors");
    refused(ops::AllReduce({x[1], x[0]}, group), "is on cpu:1, not on cpu:0");
    refused(ops::AllReduce({x[0], Tensor()}, group), "names no tensor");
    refused(ops::AllReduce({x[0], scalars[1]}, group), "differ");
    refused(ops::AllGather({x[0], Must(ops::Cast(x[1], DType::kI32))}, group), "differ");
    refused(ops::AllReduce(x, group, static_cast<ReduceType>(9)), "no such reduction");
    refused(ops::Reduce(x, group, 2), "`root` is 2");
    refused(ops::Broadcast(x, group, -1), "`root` is -1");
    refused(ops::AllGather(scalars, group), "a scalar");
    refused(ops::AllToAll(scalars, group), "a scalar");
    refused(ops::ReduceScatter(scalars, group), "a scalar");
    refused(ops::AllGather(x, group, {2}), "2 counts");
    refused(ops::AllGather(x, group, {2, 3}), "does not match");
    refused(ops::AllToAll(x, group, {3, -1, 1, 1}), "4 counts");
    refused(ops::AllToAll(x, group, {INT64_MAX, INT64_MAX, 1, 1}), "4 counts");
    refused(ops::SendRecv({x[0]}, group, {{0, 2, DType::kF32, {2}}}), "`to` is 2");
    refused(ops::SendRecv({x[0]}, group, {{0, 1, DType::kF32, {3}}}), "is f32[3]");
    refused(ops::SendRecv({x[0]}, group, {{0, 1, DType::kF32, {-2}}}), "send_recv");
    refused(party.context->Call("send_recv", {{}, {{"group", group}, {"messages", DimSpan{0, 1}}}}),
            "must repeat");
    refused(party.context->Call("all_reduce", {{x[0], x[1]}, {{"group", group}}, Device()}),
            "devices from its group");
    check::Holds(Must(ops::AllReduce(x, group))[0], {{2}, {11, 22}});
  });
}

TEST_CASE("a group goes on after calls that all its ranks have refused", "[calls]") {
  Play(std::make_shared<Switchboard>()->Connect({1, 1}, {}), [](Party& party) {
    const Group group = party.GroupOf(party.members);
    const Tensor x = party.Make(Filled({2}, 1));
    const int peer = 1 - party.rank;
    check::Refused(Group::Create(*party.context, {{2}}).status(), "there are 2 ranks");
    check::Refused(ops::Recv(group, peer, DType::kF32, {-1}).status(), "recv");
    check::Refused(ops::Recv(group, peer, DType::kF32, {1}, peer).status(),
                   "this process's members");
    check::Refused(ops::Send(x, group, 2), "`to` is 2");
    check::Refused(ops::AllGather({x}, group, {2, int64_t{1} << 62}).status(), "counts");
    check::Refused(Context::Create({.vm = {.rank = peer}, .comm = {party.network}}).status(),
                   "rank");
    check::Holds(Must(ops::AllReduce({x}, group))[0], Filled({2}, 2));
  });
}

TEST_CASE("on the host a NaN wins, and half types are reduced as f32", "[calls]") {
  Play(std::make_shared<Switchboard>()->Connect({2, 1}, {}), [](Party& party) {
    const Group group = party.GroupOf(party.members);
    const auto reduce = [&](const Arrays& given, DType type, ReduceType reduction) {
      return Must(ops::AllReduce(party.Pieces(party.members, given, type), group, reduction))[0];
    };
    const Arrays nans = {{{3}, {NAN, 1, 1}}, {{3}, {2, NAN, 2}}, {{3}, {3, 3, NAN}}};
    check::Holds(reduce(nans, DType::kF32, ReduceType::kMax), Filled({3}, NAN));
    check::Holds(reduce(nans, DType::kF16, ReduceType::kMin), Filled({3}, NAN));
    check::Holds(reduce({{{}, {256}}, {{}, {1}}, {{}, {1}}}, DType::kBF16, ReduceType::kSum),
                 {{}, {258}});
    check::Holds(reduce(Arrays(3, {{}, {60000}}), DType::kF16, ReduceType::kAverage),
                 {{}, {60000}});
    check::Holds(reduce(Arrays(3, {{}, {INT32_MAX}}), DType::kI32, ReduceType::kSum),
                 {{}, {INT32_MAX - 2}});
  });
}

TEST_CASE("a failure does not end a group that has no remote member", "[calls]") {
  OnTwoDevices([](Party& party, const Group& group, const Tensors& x) {
    const Tensor bad = Must(ops::Clone(x[1]));
    check::Ok(party.vm.Submit(party.vm.control_stream(), {.writes = {bad.object()}}, Fail{"bad"}));
    check::Error(Must(ops::AllReduce({x[0], bad}, group))[0].Read<float>().status(),
                 Code::kDataLoss);
    check::Holds(Must(ops::AllReduce(x, group))[0], {{2}, {11, 22}});
  });
}

TEST_CASE("groups and global tensors may outlive their Context", "[calls]") {
  Play(std::make_shared<Switchboard>()->Connect({2, 1}, {}), [](Party& party) {
    const Members& members = party.members;
    const Group group = party.GroupOf(members);
    const Tensors x = party.Pieces(members, Arrays(3, Filled({5000}, 1)));
    const GlobalTensor partial =
        Must(GlobalTensor::FromWhole(x[0], members, global::Layout::Partial()));
    check::Ok(ops::AllReduceInPlace(x, group));  // Left for the destructor to finish.
    party.context.reset();
    for (const absl::Status& status :
         {ops::AllReduce(x, group).status(), ops::AllReduceInPlace(x, group), ops::Barrier(group),
          group.lane()->Submit({}, kNothing), ops::Add(partial, partial).status(),
          ops::FillInPlace(partial.shards().back(), 1),
          partial.ToGlobal(members, global::Layout::Split(0)).status()}) {
      check::Error(status, Code::kFailedPrecondition);
    }
    check::Equal(group.info().size(), 3);
  });
}

TEST_CASE("a broadcast heals a replica, and never spoils the root", "[calls]") {
  OnTwoDevices([](Party& party, const Group& group, const Tensors& x) {
    check::Ok(party.vm.Submit(party.vm.control_stream(), {.writes = {x[1].object()}}, Fail{"bad"}));
    const Arrays copies(2, {{2}, {1, 2}});
    party.Expect(Must(ops::Broadcast(x, group, 0)), party.members, copies);
    check::Ok(ops::BroadcastInPlace(x, group, 0));
    party.Expect(x, party.members, copies);
  });
}

TEST_CASE("an embedder's collective that fails on one rank fails on its peers", "[calls]") {
  Play(std::make_shared<Switchboard>()->Connect({1, 1}, {}), [](Party& party) {
    OperatorDef own = Rotate("own", {{party.rank}, {party.rank}});
    own.kernels[0].run = [rank = party.rank](const KernelArgs&) {
      return rank == 0 ? absl::DataLossError("bad label") : absl::OkStatus();
    };
    check::Ok(party.context->Register(own));
    const Tensors out = Must(party.context->Call(
        "own", {{party.Make(Filled({2}, 1))}, {{"group", party.GroupOf(party.members)}}}));
    check::Error(party.vm.WaitValue(out[0].object()), Code::kDataLoss, {"bad label"});
  });
}

TEST_CASE("a call that runs out of heap on one rank shifts no later one", "[calls]") {
  Play(std::make_shared<Switchboard>()->Connect({1, 1}, {}), [](Party& party) {
    bool exhausted = party.rank == 0;
    OperatorDef own = Rotate("own", {{party.rank}, {party.rank}});
    own.pieces = [&exhausted, pieces = own.pieces](absl::Span<const Attribute> attributes) {
      if (std::exchange(exhausted, false)) throw std::bad_alloc();
      return pieces(attributes);
    };
    check::Ok(party.context->Register(own));
    const Group group = party.GroupOf(party.members);
    const auto call = [&] {
      const ops::Results out =
          party.context->Call("own", {{party.Make(Filled({2}, 1))}, {{"group", group}}});
      return out.ok() ? party.vm.WaitValue(out->front().object()) : out.status();
    };
    if (party.rank == 0) check::Error(call(), Code::kResourceExhausted);
    check::Error(call(), Code::kFailedPrecondition, {"out of step"});
  });
}

TEST_CASE("ClearError does not expose the output of a collective that never ran", "[calls]") {
  OnTwoDevices([](Party& party, const Group& group, const Tensors& x) {
    check::Ok(party.vm.Submit(party.vm.control_stream(), {.writes = {x[1].object()}}, Fail{"bad"}));
    const Tensor sum = Must(ops::AllReduce(x, group))[0];
    check::Ok(party.vm.ClearError(sum.object()));
    check::Error(sum.Read<float>().status(), Code::kDataLoss, {"bad"});
  });
}

TEST_CASE("a failed message does not keep the rest of a ring waiting", "[calls]") {
  constexpr int kRanks = 5;
  Play(std::make_shared<Switchboard>()->Connect(std::vector(kRanks, 1), {}), [](Party& party) {
    std::vector<ops::Message> ring;
    ring.reserve(kRanks);
    for (int i = 0; i < kRanks; ++i) ring.push_back({i, (i + 1) % kRanks, DType::kF32, {5000}});
    const Tensor x = party.Make(Filled({5000}, party.rank));
    if (party.rank == 0) {
      check::Ok(party.vm.Submit(party.vm.control_stream(), {.writes = {x.object()}}, Fail{"bad"}));
    }
    const Tensor got = Must(ops::SendRecv({x}, party.GroupOf(party.members), ring))[0];
    if (party.rank == 2 || party.rank == 3)
      return check::Holds(got, Filled({5000}, party.rank - 1));
    check::Error(party.vm.WaitValue(got.object()),
                 party.rank == 0 ? Code::kDataLoss : Code::kAborted);
  });
}

TEST_CASE("what a collective receives counts against the capacity, and is reused", "[calls]") {
  constexpr int64_t kCount = 1 << 16;
  constexpr uint64_t kBytes = kCount * sizeof(float);
  const bool fits = GENERATE(false, true);
  const ContextOptions options = {.memory = {.capacity = kBytes + kBytes / (fits ? 2 : 4)}};
  Play(std::make_shared<Switchboard>()->Connect({1, 1}, options), [&](Party& party) {
    const Group group = party.GroupOf(party.members);
    const Tensor x = Must(ops::Full(*party.context, {kCount}, 1));
    if (!fits) return check::Error(ops::AllReduceInPlace({x}, group), Code::kResourceExhausted);
    for (int i = 0; i < 3; ++i) check::Ok(ops::AllReduceInPlace({x}, group));
    check::Ok(party.vm.Synchronize());
    check::Equal(party.context->memory_stats().peak, kBytes + kBytes / 2);
    check::Ok(party.context->TrimMemory());
    check::Equal(party.context->memory_stats().cached, 0);
    check::That(Must(Must(x.Slice(0, 0, 1)).Item<float>()) == 8);
  });
}

TEST_CASE("a released group is refused, and leaves nothing behind", "[calls]") {
  Play(std::make_shared<Switchboard>()->Connect({2, 1}, {}), [](Party& party) {
    const Members& members = party.members;
    const Tensors x = party.Pieces(members, Arrays(3, Filled({4}, 1)));
    const auto owners = party.network.use_count();
    for (int round = 0; round < 20; ++round) {
      const Group group = party.GroupOf(members);
      const Program program =
          Must(Program::Capture(*party.context, x, [&](absl::Span<const Tensor> in) {
            return ops::AllReduce(in, group);
          }));
      const Tensors sums = Must(ops::RunProgram(program, x));
      check::Ok(group.Release());
      check::Ok(group.Release());
      check::That(!party.vm.Synchronize(group.lane()->stream()).ok(), "its stream is still there");
      party.Expect(sums, members, Arrays(3, Filled({4}, 3)));
      for (const absl::Status& status : {ops::AllReduce(x, group).status(), ops::Barrier(group),
                                         ops::RunProgram(program, x).status()}) {
        check::Error(status, Code::kFailedPrecondition, {"released"});
      }
    }
    check::Ok(party.vm.Synchronize());
    check::Equal(party.network.use_count(), owners);
    check::Refused(Group().Release(), "names no group");
  });
}

TEST_CASE("a release that has timed out can be repeated", "[calls]") {
  World world = std::make_shared<Switchboard>()->Connect({1, 1}, {});
  world.ranks[0].comm.timeout = std::chrono::milliseconds(1);
  Play(std::move(world), [](Party& party) {
    const Group group = party.GroupOf(party.members);
    if (party.rank == 0) {
      check::Error(group.Release(), Code::kDeadlineExceeded, {"releasing group", "rank 1"});
      check::Error(Group::Create(*party.context, party.members).status(), Code::kFailedPrecondition,
                   {"release"});
    }
    party.Meet();
    if (party.rank == 1) {
      check::Ok(ops::Barrier(group));
      check::Error(party.vm.Synchronize(), Code::kAborted, {"rank 0 has released the group"});
      check::Ok(group.Release());
    }
    party.Meet();
    check::Ok(group.Release());
    check::Ok(Group::Create(*party.context, party.members).status());
  });
}

TEST_CASE("the ranks of an embedder's collective compare types, shapes and attributes", "[calls]") {
  const std::string other = GENERATE("f32[2], k=1", "f32[3], k=1", "i32[2], k=1", "f32[2], k=2");
  const bool describes = GENERATE(false, true);
  Play(std::make_shared<Switchboard>()->Connect({1, 1}, {}), [&](Party& party) {
    OperatorDef def = Rotate("own", {{party.rank}, {party.rank}});
    def.attributes.push_back({"k", Attribute::Type::kInt});
    def.kernels[0].run = [](const KernelArgs& /*args*/) { return absl::OkStatus(); };
    if (describes) def.describe = [](const OperatorArgs& /*args*/) { return "anything"; };
    check::Ok(party.context->Register(def));
    const auto has = [&](const char* part) {
      return party.rank == 1 && other.find(part) != std::string::npos;
    };
    const Tensor x =
        party.Make(Filled({has("[3]") ? 3 : 2}, 1), has("i32") ? DType::kI32 : DType::kF32);
    const Group group = party.GroupOf(party.members);
    check::Ok(
        party.context->Call("own", {{x}, {{"group", group}, {"k", has("k=2") ? 2 : 1}}}).status());
    const absl::Status status = party.vm.Synchronize();
    if (describes || other == "f32[2], k=1") return check::Ok(status);
    check::Error(status, Code::kFailedPrecondition, {"own(f32[2], k=1)", "own(" + other + ")"});
  });
}

TEST_CASE("queued collectives of growing sizes hold little memory to receive in", "[calls]") {
  constexpr int64_t kCount = 1 << 14;
  Play(std::make_shared<Switchboard>()->Connect({1, 1}, {}), [&](Party& party) {
    const Group group = party.GroupOf(party.members);
    const Tensor x = Must(ops::Full(*party.context, {kCount}, 0));
    Lease late = party.Hold(x);
    for (int64_t count = kCount / 2; count <= kCount; count += 128) {
      check::Ok(ops::AllReduceInPlace({Must(x.Slice(0, 0, count))}, group));
    }
    check::That(party.context->memory_stats().peak <= 3 * kCount * sizeof(float));
    late.Release();
    check::Ok(party.vm.Synchronize());
  });
}

TEST_CASE("at capacity, a call waits for the memory in which a collective receives", "[calls]") {
  constexpr int64_t kCount = 1 << 16;
  const Gate blocked;
  std::atomic<bool> armed = false;
  const auto open_when_blocked = [&](BlockFn block) {
    if (armed) blocked.Open();
    block({});
    return absl::OkStatus();
  };
  World world =
      std::make_shared<Switchboard>()->Connect({1, 1}, {.memory = {.capacity = 9 * kCount}});
  world.ranks[0].vm.around_block = open_when_blocked;
  Play(std::move(world), [&](Party& party) {
    const Group group = party.GroupOf(party.members);
    const Tensor x = Must(ops::Full(*party.context, {kCount}, 1));
    if (party.rank == 1) blocked();
    check::Ok(ops::AllReduceInPlace({x}, group));
    check::Ok(party.context->TrimMemory());  // It does not wait for the peer.
    armed = true;
    check::Ok(ops::Full(*party.context, {kCount}, 1).status());
    check::Ok(party.vm.Synchronize());
  });
}

TEST_CASE("the calls that a failed group skips leave no messages behind", "[calls]") {
  const auto board = std::make_shared<Switchboard>();
  Play(board->Connect({1, 1}, {}), [&](Party& party) {
    const Group group = party.GroupOf(party.members);
    const Tensor x = party.Make(Filled({4}, 1));
    check::Ok(group.lane()->Submit({}, Fail{"bad"}));
    for (int round = 0; round < 20; ++round) {
      for (int i = 0; i < 25; ++i) check::Ok(ops::AllReduce({x}, group).status());
      party.vm.Synchronize().IgnoreError();
      party.Meet();
    }
    check::That(board->UnreadMessages() < 150, "the cards of 1,000 skipped calls pile up");
    check::Ok(party.vm.ClearError(group.lane()->object()));
    check::Holds(Must(ops::AllReduce({x}, group))[0], Filled({4}, 2));
  });
}

}  // namespace
}  // namespace eagervm::testing
