// What needs control of the host: the fillers' cache, the bytes between ranks, and wrong calls.
#include <dlpack/dlpack.h>
#include <eagervm/tensor/dlpack.h>

#include "comm/memory_network.h"
#include "global/spread.h"
#include "support/rig.h"

namespace eagervm::testing {
namespace {

constexpr Device kFiller = Device::Cpu(1);

void OnTwoDevices(absl::FunctionRef<void(Party&)> body, const ContextOptions& options = {}) {
  Play(std::make_shared<Switchboard>()->Connect({2}, options), body);
}

// The second shard of a partial tensor whose value is on the first device.
Tensor NewFiller(const Party& party, int64_t count) {
  const Tensor whole = party.Make(Filled({count}, 1));
  const GlobalTensor x = Must(GlobalTensor::FromWhole(whole, {party.members[0]}, kWhole));
  return Must(x.ToGlobal(party.members, kSum)).shards()[1];
}

uint64_t KeptBytes(const Party& party) {
  check::Ok(party.vm.Synchronize());
  check::Ok(party.vm.Synchronize());  // A borrower's release drops its lender.
  return party.context->memory_stats(kFiller).live;
}

TEST_CASE("the fillers' cache is bounded, and trimmed", "[fillers]") {
  OnTwoDevices(
      [](Party& party) {
        const auto kept_after = [&](int64_t bytes) {
          check::Holds(Must(NewFiller(party, bytes / 4).Slice(0, 0, 1)), Filled({1}, 0));
          check::Ok(party.context->TrimMemory());  // Another device's.
          return KeptBytes(party);
        };
        check::Equal(kept_after(1024), 1024);
        check::Equal(kept_after(2048), 1024 + 2048);
        check::Equal(kept_after(1024), 1024 + 2048);
        check::Equal(kept_after(8192), 1024 + 2048);  // Too large to keep.
        check::Equal(kept_after(1536), 1024 + 1536);  // The least recently used goes.
        const Tensor held = NewFiller(party, 256);
        check::Ok(party.context->TrimMemory(kFiller));
        check::Equal(KeptBytes(party), 1024);
        check::Ok(ops::Full(*party.context, {256}, 5, {.device = kFiller}).status());
        check::Holds(held, Filled({256}, 0));
      },
      {.comm = {.filler_cache_bytes = 4096}});
}

TEST_CASE("a write through DLPack reaches no other filler", "[fillers]") {
  OnTwoDevices([](Party& party) {
    const Tensor exported = NewFiller(party, 2), other = NewFiller(party, 2);
    DLManagedTensor* managed = Must(ToDLPack(exported));
    static_cast<float*>(managed->dl_tensor.data)[1] = 5;
    managed->deleter(managed);
    check::Holds(exported, {{2}, {0, 5}});
    check::Holds(other, Filled({2}, 0));
    check::Holds(NewFiller(party, 2), Filled({2}, 0));
  });
}

TEST_CASE("reads that are queued before a filler's first write see the identity", "[fillers]") {
  OnTwoDevices([](Party& party) {
    const Tensor filler = NewFiller(party, 2);
    Lease late = party.Hold(filler);
    const Tensor copy = Must(ops::Clone(filler));
    float read = -1;
    check::Ok(
        filler.ReadAsync([&](absl::StatusOr<TensorView> view) { read = *view->As<float>(); }));
    check::Ok(ops::AddInPlace(filler, party.Make(Filled({}, 3), DType::kF32, kFiller)));
    late.Release();
    check::Ok(party.vm.Synchronize());
    check::That(read == 0);
    check::Holds(copy, Filled({2}, 0));
    check::Holds(filler, Filled({2}, 3));
  });
}

TEST_CASE("a cancelled fill does not stay in the cache", "[fillers]") {
  OnTwoDevices([](Party& party) {
    const Gate gate;
    check::Ok(party.vm.Submit(Must(party.context->CurrentStream(kFiller)), {}, [gate] { gate(); }));
    gate.AwaitArrivals();
    const Tensor cancelled = NewFiller(party, 2);
    check::Ok(party.vm.CancelPending());
    gate.Open();
    party.vm.Synchronize().IgnoreError();
    check::Error(cancelled.Read<float>().status(), Code::kCancelled);
    check::Holds(NewFiller(party, 2), Filled({2}, 0));
  });
}

TEST_CASE("a filler is made anew after its first write was cancelled", "[fillers]") {
  OnTwoDevices([](Party& party) {
    const Tensor filler = NewFiller(party, 2);
    Lease late = party.Hold(filler);
    check::Ok(ops::FillInPlace(filler, 3));
    check::Ok(party.vm.CancelPending());
    late.Release();
    check::Error(filler.Read<float>().status(), Code::kCancelled);
    check::Holds(NewFiller(party, 2), Filled({2}, 0));
    check::Ok(ops::FillInPlace(filler, 4));
    check::Holds(filler, Filled({2}, 4));
  });
}

TEST_CASE("between ranks, broadcast to partial moves one copy and no more", "[fillers]") {
  constexpr size_t kBytes = 40000;
  const auto board = std::make_shared<Switchboard>();
  board->machines = {0, 1, 0, 1};
  Play(board->Connect({1, 1, 1, 1}, {}), [&](Party& party) {
    const Members& all = party.members;
    Dice dice(17);
    const Known x = DrawGlobal(party, dice, {kBytes / 4}, {{all[0]}, kWhole});
    const Members targets = {all[1], all[2], all[3]};
    const Array zeros = Filled(x.value.shape, 0);
    party.Expect(Must(x.tensor.ToGlobal(targets, kSum)).shards(), targets, {zeros, x.value, zeros});
  });
  // Apart from data, a call sends two small messages each way, with which the ranks agree.
  const size_t agreement = board->BytesSent(1, 0);
  CHECK(agreement <= 2 * 256);
  CHECK(board->BytesSent(0, 1) == agreement);
  CHECK(board->BytesSent(0, 2) == agreement + kBytes);
  CHECK(board->BytesSent(0, 3) == agreement);
}

// `mul` under another name, with just these rules.
OperatorDef MulWithRules(const Party& party, Name name, const global::LayoutRules& rules) {
  OperatorDef def = OperatorNamed(party, "mul");
  def.name = name;
  def.global_layouts = [rules](const OperatorArgs&, DimSpan) { return rules; };
  return def;
}

TEST_CASE("wrong layout rules are refused", "[calls]") {
  OnTwoDevices([](Party& party) {
    Dice dice(19);
    const GlobalTensor x = DrawGlobal(party, dice, {4, 2}, {party.members, kRows}).tensor;
    const auto call = [&](Name name, const global::LayoutRules& rules) {
      check::Ok(party.context->Register(MulWithRules(party, name, rules)));
      return ops::ApplyGlobal(name.view(), {x, x}).status();
    };
    check::Refused(call("none", {}), "none of its layout rules fits");
    check::Refused(call("short", {{{kRows}, kRows}}), "has 1 inputs, not 2");
    check::Refused(call("axis", {{{kRows, kRows}, Layout::Split(2)}}),
                   "has split(2) for the shape");
    check::Refused(call("shape", {{{kRows, kRows}, kColumns}}), "needs a shard of [4, 1]");
    OperatorDef two_outputs = MulWithRules(party, "two", {});
    two_outputs.outputs.push_back({"more"});
    check::Refused(party.context->Register(two_outputs), "global_layouts needs one output");
  });
}

TEST_CASE("an in-place call keeps the distribution of the input that it writes", "[calls]") {
  OnTwoDevices([](Party& party) {
    OperatorDef def = OperatorNamed(party, "mul");
    def.name = "into_second";
    def.outputs[0].may_reuse = 1;
    check::Ok(party.context->Register(def));
    const auto spread = [&](double value, const Members& members, Layout layout) {
      return Must(GlobalTensor::FromWhole(party.Make(Filled({4, 2}, value)), members, layout));
    };
    const GlobalTensor a = spread(2, {party.members[1]}, kWhole);
    for (const Layout layout : {kColumns, kSum}) {
      const GlobalTensor b = spread(3, party.members, layout);
      check::That(Must(ops::ApplyGlobal("into_second_", {a, b})).layout() == layout);
      ExpectGlobal(party, b, Filled({4, 2}, 6));
      ExpectGlobal(party, a, Filled({4, 2}, 2));
    }
  });
}

TEST_CASE("a conversion that one rank never reaches pairs with none of its later calls",
          "[calls]") {
  World world =
      std::make_shared<Switchboard>()->Connect({1, 1}, {.comm = {.timeout = kPeerTimeout}});
  world.ranks[0].memory.capacity = 3000;  // It holds a shard of `big`, and not all of it.
  Play(std::move(world), [](Party& party) {
    const Members& members = party.members;
    check::Ok(party.context->Register(MulWithRules(party, "scale", {{{kSum, kWhole}, kSum}})));
    const auto spread = [&](const Dims& shard, const Dims& whole, Layout layout) {
      return Must(GlobalTensor::FromShards(*party.context,
                                           {Must(ops::Full(*party.context, shard, 1))},
                                           {DType::kF32, whole}, members, layout));
    };
    const GlobalTensor big = spread({512}, {1024}, kRows), factor = spread({1}, {1}, kSum);
    // Padding `big` sends nothing, and fails on rank 0. Rank 1 goes on to reduce `factor`.
    const ops::GlobalResult scaled = ops::ApplyGlobal("scale", {big, factor});
    if (party.rank == 0) check::Error(scaled.status(), Code::kResourceExhausted);
    const Tensor result =
        party.rank == 0
            ? Must(ops::AllReduce({party.Make(Filled({1}, 7))}, party.GroupOf(members)))[0]
            : Must(scaled).shards()[0];
    check::That(!result.Read<float>().ok());
  });
}

TEST_CASE("wrong calls on global tensors are refused", "[calls]") {
  OnTwoDevices([](Party& party) {
    const Members& members = party.members;
    Dice dice(18);
    const GlobalTensor x = DrawGlobal(party, dice, {3, 2}, {members, kRows}).tensor;
    const Tensors& shards = x.shards();
    const auto refused = [](const ops::GlobalResult& result, std::string_view part,
                            Site site = Site::Current()) {
      check::Refused(result.status(), part, site);
    };
    const auto from = [&](const Tensors& given, const Dims& shape = {3, 2}) {
      return GlobalTensor::FromShards(*party.context, given, {DType::kF32, shape}, members, kRows);
    };
    refused(from({shards[0]}), "FromShards");
    refused(from({shards[0], shards[1], shards[1]}), "FromShards");
    refused(from({shards[1], shards[0]}), "member 0 needs f32[2, 2] on cpu:0");
    refused(from(shards, {4, 2}), "member 1 needs f32[2, 2]");
    refused(from({shards[0], Tensor()}), "names no tensor");
    refused(GlobalTensor::FromWhole(Tensor(), members, kWhole), "names no tensor");
    refused(GlobalTensor().ToGlobal(members, kWhole), "names no global tensor");
    refused(x.ToGlobal({}, kWhole), "at least one member");
    refused(x.ToGlobal({{1}}, kWhole), "cannot be reached");
    refused(x.ToGlobal(members, Layout::Split(2)), "axis");
    refused(x.ToGlobal(members, Layout::Partial(ReduceType::kAny)), "cannot be reduced by any");
    refused(ops::Add(x, GlobalTensor()), "global tensors of one Context");
    refused(ops::MatMul(x, x), "matmul(f32[3, 2], f32[3, 2])");
    refused(ops::Sum(x, {2}), "axis");
    refused(ops::ApplyGlobal("add", {x}), "does not take 1 global");
    refused(ops::ApplyGlobal("all_reduce", {x}), "does not take");
    refused(ops::ApplyGlobal("max", {x}), "does not take global tensors");
    refused(ops::ApplyGlobal("nonzero", {x}), "does not take global tensors");
    check::Error(ops::ApplyGlobal("unknown", {x}).status(), Code::kNotFound);
    const Party other({}, members);
    refused(ops::Add(x, DrawGlobal(other, dice, {3, 2}, {members, kRows}).tensor), "one Context");
  });
}

}  // namespace
}  // namespace eagervm::testing
