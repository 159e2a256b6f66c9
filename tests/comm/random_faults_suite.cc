// Seeded runs in which single ranks are refused, cancelled, poisoned, delayed, aborted or cleared.
// All calls have one type and shape, so only their values would show that they were paired wrongly.
#include <eagervm/comm/transport.h>
#include <eagervm/program.h>

#include <algorithm>
#include <atomic>

#include "comm/model.h"
#include "comm/party.h"
#include "support/rig.h"

namespace eagervm::testing {
namespace {

constexpr uint32_t kSeeds = 100;
constexpr int kCalls = 10;
constexpr int64_t kCount = 12;
constexpr DType kType = DType::kI64;
// A wait that runs out by chance only adds one more fault.
constexpr std::chrono::milliseconds kTimeout{150};

enum class Operation { kAllReduce, kInPlace, kBroadcast, kAllGather, kRing, kProgram, kCount };
enum class Fault {
  kRefuse,
  kRefuseAndRetry,
  kCancel,
  kPoison,
  kKernelFails,
  kDelay,
  kMissTimeout,
  kBreakTransport,
  kBreakNetwork,
  kNone,
};

// Fails one exchange of a group's, on request.
class FlakyNetwork final : public Network {
 public:
  explicit FlakyNetwork(std::shared_ptr<Network> network) : network_(std::move(network)) {}

  int rank() const override { return network_->rank(); }
  int size() const override { return network_->size(); }
  int MachineOf(int rank) const override { return network_->MachineOf(rank); }
  bool stuck() const override { return network_->stuck(); }
  absl::Status Exchange(uint32_t tag, absl::Span<const Message> sends,
                        absl::Span<const Message> receives, Deadline deadline) override {
    if (tag != 0 && --countdown == 0) return absl::UnavailableError("the link is down");
    return network_->Exchange(tag, sends, receives, deadline);
  }

  std::atomic<int> countdown = 0;

 private:
  const std::shared_ptr<Network> network_;
};

struct Tally {
  int right = 0;
  int failed = 0;
};

// One seed on one rank. Every rank draws the same numbers, whether it is in the group or not.
class Run {
 public:
  Run(Party& party, uint32_t seed, std::function<void(Device)> break_transport)
      : party_(party),
        network_(static_cast<FlakyNetwork&>(*party.network)),
        break_transport_(std::move(break_transport)),
        dice_(seed * 7919),
        ranks_(2 + static_cast<int>(seed) % std::min(network_.size() - 1, 3)) {
    for (const Member& member : party.members) {
      if (member.rank < ranks_) members_.push_back(member);
    }
    group_ = party.GroupOf(members_);
  }

  void Play(Tally& tally) {
    if (takes_part()) {
      program_ = Must(Program::Capture(
          *party_.context, party_.Pieces(members_, Values(0), kType),
          [&](ops::Pieces x) { return ops::AllReduce(Must(ops::AllReduce(x, group_)), group_); }));
    }
    party_.vm.Synchronize().IgnoreError();
    party_.Meet();
    for (int call = 1; call <= kCalls; ++call) Step(call);
    Settle();
    for (const auto& [tensor, expected] : results_) {
      const bool ok = party_.vm.WaitValue(tensor.object()).ok();
      ++(ok ? tally.right : tally.failed);
      if (ok) check::Holds(tensor, expected);
    }
    network_.countdown = 0;
    party_.Meet();
    absl::Status released = group_.Release();
    for (const Deadline limit = kPeerTimeout; !released.ok() && !limit.expired();) {
      released = group_.Release();
    }
    check::Ok(released);
  }

 private:
  bool takes_part() const { return party_.rank < ranks_; }

  Arrays Values(int call) const {
    Arrays values;
    for (int i = 0; i < std::ssize(members_); ++i)
      values.push_back(Filled({kCount}, 100 * call + i));
    return values;
  }

  void Settle() {
    delay_.Release();
    party_.vm.Synchronize().IgnoreError();
  }

  void Step(int call) {
    // Mostly the same as the last, since two different operations could not be paired anyway.
    if (call == 1 || dice_.Below(4) == 0) {
      operation_ = static_cast<Operation>(dice_.Below(static_cast<int>(Operation::kCount)));
    }
    const auto drawn =
        static_cast<Fault>(std::min<int>(dice_.Below(36), static_cast<int>(Fault::kNone)));
    const bool victim = dice_.Below(ranks_) == party_.rank;
    const int countdown = 1 + dice_.Below(4);
    // One rank clears its lane, or all do, or none.
    const int clearer = dice_.Below(3 * ranks_);
    const bool clears = clearer == party_.rank || clearer >= 2 * ranks_;

    if (drawn == Fault::kMissTimeout && victim) party_.Meet();
    if (takes_part()) Call(operation_, Values(call), victim ? drawn : Fault::kNone, countdown);
    if (drawn == Fault::kMissTimeout && !victim) {
      Settle();
      party_.Meet();
    }
    if (takes_part() && clears) check::Ok(party_.vm.ClearError(group_.lane()->object()));
  }

  void Call(Operation operation, const Arrays& values, Fault fault, int countdown) {
    Tensors x = party_.Pieces(members_, values, kType);
    Lease held;
    switch (fault) {
      case Fault::kRefuse:
      case Fault::kRefuseAndRetry:
        check::That(!Submit(operation, Tensors(x.size())).ok());
        if (fault == Fault::kRefuse) return;
        break;
      case Fault::kCancel:
      case Fault::kDelay:
        delay_.Release();
        held = party_.vm.Acquire(x[0].object(), Access::kWrite).value_or(Lease());
        break;
      case Fault::kPoison:
        check::Ok(
            party_.vm.Submit(party_.vm.control_stream(), {.writes = {x[0].object()}}, Fail{"bad"}));
        break;
      case Fault::kKernelFails:
        x[0] = Must(ops::Div(x[0], party_.Make(Filled({kCount}, 0), kType, x[0].device())));
        break;
      case Fault::kBreakTransport:
        if (break_transport_) break_transport_(x[0].device());
        break;
      case Fault::kBreakNetwork:
        network_.countdown = countdown;
        break;
      case Fault::kMissTimeout:
      case Fault::kNone:
        break;
    }
    const Tensors outputs = Must(Submit(operation, x));
    if (fault == Fault::kCancel) check::Ok(party_.vm.CancelPending());
    delay_ = fault == Fault::kDelay ? std::move(held) : Lease();  // Until after the next call.
    for (size_t i = 0; i < outputs.size(); ++i) {
      results_.emplace_back(outputs[i], Expected(operation, values, group_.info().local[i]));
    }
  }

  ops::Results Submit(Operation operation, const Tensors& x) const {
    if (operation == Operation::kAllReduce) return ops::AllReduce(x, group_);
    if (operation == Operation::kBroadcast) return ops::Broadcast(x, group_, 0);
    if (operation == Operation::kAllGather) return ops::AllGather(x, group_);
    if (operation == Operation::kProgram) return ops::RunProgram(program_, x);
    if (operation == Operation::kInPlace) {
      const absl::Status status = ops::AllReduceInPlace(x, group_);
      return status.ok() ? ops::Results(x) : status;
    }
    const int size = group_.info().size();
    std::vector<ops::Message> ring;
    ring.reserve(size);
    for (int to = 0; to < size; ++to) ring.push_back({(to + 1) % size, to, kType, {kCount}});
    Tensors sent = x;  // In the order of the messages, where member 0 sends last.
    if (party_.rank == 0) std::rotate(sent.begin(), sent.begin() + 1, sent.end());
    return ops::SendRecv(sent, group_, ring);
  }

  static Array Expected(Operation operation, const Arrays& values, int member) {
    if (operation == Operation::kBroadcast) return values[0];
    if (operation == Operation::kAllGather) return Joined(values);
    if (operation == Operation::kRing) return values[(member + 1) % values.size()];
    const Array sum = Reduced(values);
    return operation == Operation::kProgram ? Reduced(Arrays(values.size(), sum)) : sum;
  }

  Party& party_;
  FlakyNetwork& network_;
  const std::function<void(Device)> break_transport_;
  Dice dice_;
  const int ranks_;
  Operation operation_ = Operation::kAllReduce;
  Members members_;
  Group group_;
  Program program_;
  Lease delay_;
  std::vector<std::pair<Tensor, Array>> results_;
};

TEST_CASE("whatever happens to single ranks, every OK result is the serial one",
          "[peers][random-faults]") {
  World world = MakeWorld({});
  for (ContextOptions& options : world.ranks) {
    REQUIRE(options.comm.network != nullptr);
    options.comm.network = std::make_shared<FlakyNetwork>(options.comm.network);
    options.comm.timeout = kTimeout;
  }
  const auto break_transport = world.break_transport;
  Play(std::move(world), [&](Party& party) {
    Tally tally;
    for (uint32_t seed = 1; seed <= kSeeds; ++seed) {
      check::Note("seed " + std::to_string(seed));
      Run(party, seed, break_transport).Play(tally);
    }
    party.vm.Synchronize().IgnoreError();
    party.Meet();
    if (party.rank >= 2) return;
    check::That(tally.right >= int{kSeeds}, "too few calls succeeded to show anything");
    check::That(tally.failed >= int{kSeeds}, "too few calls failed to show anything");
  });
}

}  // namespace
}  // namespace eagervm::testing
