// Programs whose collectives reach other ranks, which are threads here.
#include <dlpack/dlpack.h>
#include <eagervm/global/ops.h>
#include <eagervm/program.h>
#include <eagervm/tensor/dlpack.h>

#include "comm/memory_network.h"
#include "comm/party.h"
#include "support/catch.h"
#include "support/rig.h"

namespace eagervm::testing {
namespace {

using Inputs = absl::Span<const Tensor>;

void InRanks(const std::vector<int>& devices, absl::FunctionRef<void(Party&)> body) {
  const auto board = std::make_shared<Switchboard>();
  ContextOptions options;
  options.comm.timeout = kPeerTimeout;
  Play(board->Connect(devices, options), body);
}

std::vector<Array> InputsOf(size_t members, int64_t rows, int run) {
  std::vector<Array> arrays(members, {{rows, 2}, {}});
  double next = run;
  for (Array& array : arrays) {
    for (int64_t i = 0; i < 2 * rows; ++i) array.values.push_back(next++);
  }
  return arrays;
}

void ExpectSame(const Tensors& actual, const Tensors& expected) {
  check::Equal(actual.size(), expected.size());
  for (size_t i = 0; i < actual.size(); ++i) check::Holds(actual[i], Read(expected.at(i)));
}

TEST_CASE("a program's collectives pair with eager ones and with other programs'", "[ranks]") {
  InRanks({2, 1, 1}, [](Party& party) {
    const Group group = party.GroupOf(party.members);
    const auto function = [&](Inputs in) {
      Tensors values = Must(ops::AllReduce(in, group));
      for (Tensor& value : values) value = Must(ops::Add(value, value));
      check::Ok(ops::BroadcastInPlace(in, group, /*root=*/2));
      values = Must(ops::AllGather(Must(ops::ReduceScatter(values, group)), group));
      for (const Tensor& value : Must(ops::Reduce(in, group, /*root=*/3))) values.push_back(value);
      return values;
    };
    const auto inputs = [&](int run) {
      return party.Pieces(party.members, InputsOf(4, run % 2 == 0 ? 4 : 400, run));
    };
    const Program program = Must(Program::Capture(*party.context, inputs(0), function));
    for (int run = 0; run < 6; ++run) {
      const bool eager = party.rank == run;
      const Tensors actual =
          eager ? function(inputs(run)) : Must(ops::RunProgram(program, inputs(run)));
      ExpectSame(actual, function(inputs(run)));
    }
    check::Ok(party.vm.Synchronize());
  });
}

TEST_CASE("a program's send on a failed group is reported", "[ranks]") {
  InRanks({1, 1}, [](Party& party) {
    if (party.rank != 0) return;
    const Group group = party.GroupOf(party.members);
    const Tensor x = party.Make(InputsOf(1, 4, 0)[0]);
    const Program program = Must(Program::Capture(*party.context, {x}, [&](Inputs in) {
      check::Ok(ops::Send(in[0], group, 1));
      return Tensors();
    }));
    check::Ok(group.lane()->Submit({}, [] { return absl::DataLossError("broken"); }));
    check::Error(party.vm.Synchronize(), absl::StatusCode::kDataLoss);
    check::Ok(ops::RunProgram(program, {x}).status());
    check::Error(party.vm.Synchronize(), absl::StatusCode::kInternal, {"send", "broken"});
  });
}

TEST_CASE("a program converts global tensors between ranks", "[ranks]") {
  using global::Layout;
  InRanks({1, 2}, [](Party& party) {
    const Members all = party.members, others = {all[2], all[0]};
    const auto function = [&](Inputs in) {
      const GlobalTensor x = Must(GlobalTensor::FromWhole(in[0], all, Layout::Split(0)));
      const GlobalTensor partial = Must(x.ToGlobal(others, Layout::Partial()));
      const GlobalTensor y = Must(ops::Mul(x, Must(partial.ToGlobal(all, Layout::Split(1)))));
      return Must(Must(ops::Sum(y, {0})).ToGlobal(all, Layout::Broadcast())).shards();
    };
    const auto input = [&](int run) { return party.Make(InputsOf(1, 5, run)[0]); };
    const Program program = Must(Program::Capture(*party.context, {input(0)}, function));
    for (int run = 0; run < 3; ++run) {
      const Tensors actual = Must(ops::RunProgram(program, {input(run)}));
      ExpectSame(actual, function({input(run)}));
    }
    check::Ok(party.vm.Synchronize());
  });
}

TEST_CASE("a plan gives a collective's space only to what its failure would skip", "[ranks]") {
  constexpr uint64_t kBytes = sizeof(float) * 512 * 2;
  InRanks({1, 1}, [](Party& party) {
    const Group group = party.GroupOf(party.members);
    const Tensor x = party.Make(InputsOf(1, 512, 0)[0]);
    const auto scratch = [&](int length, bool independent) {
      const Program program = Must(Program::Capture(*party.context, {x}, [&](Inputs in) {
        Tensor value = in[0];
        for (int i = 0; i < length; ++i)
          value = Must(ops::AllReduce({Must(ops::Relu(value))}, group))[0];
        const Tensor total = Must(ops::Sum(value));
        const auto last = [&] { return Must(ops::Add(in[0], independent ? in[0] : total)); };
        return Tensors{total, last(), last()};
      }));
      return Must(program.PlanFor({x})).scratch_bytes;
    };
    check::Equal(scratch(1, /*independent=*/true), 2 * kBytes);
    // What a failure would skip may have that space, so a chain needs no more than one link.
    check::Equal(scratch(20, /*independent=*/true), 2 * kBytes);
    check::Equal(scratch(20, /*independent=*/false), scratch(1, /*independent=*/false));
  });
}

TEST_CASE("with two groups, space is reused behind the same group's collectives", "[ranks]") {
  constexpr uint64_t kBytes = sizeof(float) * 512 * 2;
  InRanks({1, 1}, [](Party& party) {
    const Group groups[] = {party.GroupOf(party.members),
                            party.GroupOf({party.members[1], party.members[0]})};
    const Tensor x = party.Make(InputsOf(1, 512, 0)[0]);
    const auto scratch = [&](int length, bool chained, bool alternate) {
      const Program program = Must(Program::Capture(*party.context, {x}, [&](Inputs in) {
        Tensor value = in[0], total;
        for (int i = 0; i < length; ++i) {
          const Tensor sum = Must(ops::AllReduce({value}, groups[alternate ? i % 2 : 0]))[0];
          total = Must(ops::Max(sum));
          if (chained)
            value = Must(ops::Relu(sum));
          else
            check::Ok(ops::AddInPlace(in[0], total));
        }
        return Tensors{total};
      }));
      return Must(program.PlanFor({x})).scratch_bytes / kBytes;
    };
    check::Equal(scratch(20, /*chained=*/true, /*alternate=*/true), scratch(4, true, true));
    // One group's failure does not stop the other's collective, which needs space of its own.
    check::Equal(scratch(20, /*chained=*/false, /*alternate=*/false), 1);
    check::That(scratch(2, /*chained=*/false, /*alternate=*/true) >= 2);
  });
}

TEST_CASE("a run that is refused before it has a plan ends its groups", "[ranks]") {
  InRanks({1, 1}, [](Party& party) {
    const Group group = party.GroupOf(party.members);
    if (party.rank == 1) return;
    const Tensor x = party.Make({{1}, {2}}, DType::kI64),
                 zero = party.Make({{1}, {0}}, DType::kI64);
    const Program program = Must(Program::Capture(
        *party.context, {x}, [&](Inputs in) { return ops::AllReduce(in, group); }));
    check::Refused(ops::RunProgram(program, {x, x}).status(), "it takes 1 inputs");
    check::Ok(party.vm.Synchronize());

    const Tensor late = Must(ops::Nonzero(Must(ops::Div(x, zero))));
    check::Error(ops::RunProgram(program, {late}).status(), Code::kInvalidArgument,
                 {"division by zero"});
    // It would otherwise meet the collective of the peer's run.
    const Tensor next = Must(ops::AllReduce({x}, group))[0];
    check::Error(party.vm.WaitValue(next.object()), Code::kInvalidArgument, {"division by zero"});
    party.vm.Synchronize().IgnoreError();
  });
}

TEST_CASE("a run holds back an import's deleter only if its transfer is stuck", "[ranks]") {
  constexpr int64_t kCount = 4096;
  const bool stuck = GENERATE(false, true);
  std::vector<float> ones(kCount, 1);
  int64_t shape = kCount;
  std::atomic<bool> deleted = false;
  DLManagedTensor managed = {
      {ones.data(), {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, &shape, nullptr, 0},
      &deleted,
      [](DLManagedTensor* self) { *static_cast<std::atomic<bool>*>(self->manager_ctx) = true; }};
  const auto board = std::make_shared<Switchboard>();
  const Gate stall;  // Rank 1 stops between the agreement and the data.
  board->before_exchange = [stall, stuck](int rank, size_t bytes_to_send) {
    if (stuck && rank == 1 && bytes_to_send == 0) stall();
  };
  World world = board->Connect({1, 1}, {.comm = {.timeout = kPeerTimeout}});
  // Long enough for the agreement on a busy machine.
  if (stuck) world.ranks[0].comm.timeout = std::chrono::milliseconds(500);
  Play(std::move(world), [&](Party& party) {
    const Group group = party.GroupOf(party.members);
    if (party.rank == 1) {
      check::Equal(Read(Must(ops::Recv(group, 0, DType::kF32, {kCount}))).values.size(), kCount);
      return;
    }
    const Program program =
        Must(Program::Capture(*party.context, {party.Make({{1}, {0}})}, [&](Inputs in) {
          check::Ok(ops::Send(in[0], group, 1));
          return Tensors();
        }));
    AwaitTrue([&] { return board->BytesSent(1, 0) != 0; });  // So rank 1 is waiting.
    Must(ops::RunProgram(program, {Must(FromDLPack(*party.context, &managed))}));
    check::That(party.vm.Synchronize().ok() != stuck);
    party.context.reset();
    stall.Open();
  });
  CHECK(deleted != stuck);
}

TEST_CASE("a step may not run a program that has a collective", "[ranks]") {
  InRanks({1, 1}, [](Party& party) {
    const Group group = party.GroupOf(party.members);
    const Tensor x = party.Make({{1}, {2}});
    const Program program = Must(Program::Capture(
        *party.context, {x}, [&](Inputs in) { return ops::AllReduce(in, group); }));
    const Stream stream = Must(party.context->CurrentStream());
    for (int run = 0; run < 2; ++run) {  // Without a plan, and with one.
      absl::Status status;
      check::Ok(
          party.vm.Submit(stream, {}, [&] { status = ops::RunProgram(program, {x}).status(); }));
      check::Ok(party.vm.Synchronize());
      check::Error(status, Code::kFailedPrecondition, {"step"});
      check::Holds(Must(ops::RunProgram(program, {x}))[0], {{1}, {4}});
    }
  });
}

TEST_CASE("a barrier between ranks cannot be captured, and leaves the group usable", "[ranks]") {
  InRanks({1, 1}, [](Party& party) {
    const Group group = party.GroupOf(party.members);
    const auto program = Program::Capture(*party.context, {}, [&](Inputs) {
      ops::Barrier(group).IgnoreError();
      return Tensors();
    });
    check::Error(program.status(), Code::kFailedPrecondition, {"cannot be captured"});
    check::Holds(Must(ops::AllReduce({party.Make({{1}, {2}})}, group))[0], {{1}, {4}});
    check::Ok(party.vm.Synchronize());
  });
}

}  // namespace
}  // namespace eagervm::testing
