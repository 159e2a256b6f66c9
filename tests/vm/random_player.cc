#include "vm/random_player.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstdlib>
#include <stdexcept>
#include <utility>

namespace eagervm::testing {
namespace {

absl::Status Outcome(const Op& op, bool fails) {
  if (fails && op.throws) throw std::runtime_error(std::to_string(op.index));
  return fails ? absl::DataLossError(std::to_string(op.index)) : absl::OkStatus();
}

int OriginOf(const absl::Status& status) {
  const bool ours = absl::IsDataLoss(status) || absl::IsInternal(status);
  return ours ? std::stoi(std::string(status.message())) : kNoError - status.raw_code();
}

}  // namespace

VmOptions RandomOptions(uint64_t seed, std::shared_ptr<Backend> backend) {
  return {.max_in_flight = std::array{1, 3, 16, 4096, 4096}[seed % 5],
          .max_bytes_in_flight = seed % 3 == 0 ? 80U : 0U,
          .backends = {std::move(backend)}};
}

std::vector<Stream> NewRandomStreams(Vm& vm, uint64_t seed, Name device_type, int devices) {
  const auto make = [&vm](Device device, const StreamOptions& options = {}) {
    return vm.NewStream(device, options).value();
  };
  return {vm.control_stream(),
          make(Device::Cpu()),
          make(Device::Cpu()),
          make({device_type, 0}),
          make({device_type, static_cast<int>(seed % devices)}),
          make(Device::Cpu(1)),
          make(Device::Cpu(), {.dedicated_thread = true}),
          make(Device::Cpu(), {.look_ahead = 2}),
          make(Device::Cpu(), {.look_ahead = 63}),
          vm.NewPool(Device::Cpu(), {.workers = 1}).value(),
          vm.NewPool(Device::Cpu(), {.workers = 3}).value(),
          vm.NewPool({device_type, 0}, {.workers = 2}).value()};
}

Player::Player(const RandomDevices& devices, Vm& vm, const std::vector<Stream>& streams,
               std::vector<Op> ops, bool simulated)
    : devices_(devices),
      vm_(vm),
      streams_(streams),
      simulated_(simulated),
      program_(Complete(std::move(ops))),
      memory_(program_.objects),
      drops_(program_.objects),
      seen_(program_.ops.size()),
      objects_(program_.objects) {
  for (const Op& op : program_.ops) {
    if (op.kind == Kind::kDrop) drops_[op.reads[0].object] = &op;
  }
}

void Player::Run() {
  for (const Op& op : program_.ops) {
    current_ = op.index;
    LetGo([this](const Held& held) { return held.until < current_; });
    Issue(op);
  }
  LetGo([](const Held&) { return true; });
  lease_holders_.clear();
}

std::string Player::Difference(bool alone) {
  RunSerially(program_);
  for (const Op& op : program_.ops) {
    const Expectation& expected = op.expected;
    const Seen& seen = seen_[op.index];
    const auto say = [&](const std::string& what) {
      return fmt::format("operation {} ({}): {}", op.index, Describe(op), what);
    };
    const bool shares_failures = !alone && op.kind < Kind::kWait && op.kind != Kind::kLease;
    if (shares_failures          ? seen.error < kNoError
        : expected.error.empty() ? seen.error != kNoError
                                 : !expected.error.contains(seen.error)) {
      return say(fmt::format("error {}, not one of {}", seen.error, expected.error));
    }
    if (seen.infers != expected.infers) return say(fmt::format("inferred {}", seen.infers.load()));
    if (seen.runs != expected.runs) return say(fmt::format("ran {} times", seen.runs.load()));
    for (const int index : expected.follows) {
      const Seen& earlier = seen_[index];
      if (expected.runs &&
          (op.kind == Kind::kInferCallback ? earlier.inferred_at : earlier.ran_at) > seen.ran_at) {
        return say(fmt::format("overtook operation {}", index));
      }
    }
    if (seen.shapes != expected.shapes) return say("saw the wrong metadata");
    if (seen.value != expected.value) return say("saw the wrong value");
  }
  return "";
}

ObjectRef Player::Ref(const Part& part) {
  Object& object = objects_[part.object];
  if (!object) {
    object = vm_.NewObject({.on_release = [this, drop = drops_[part.object]] { Work(*drop); },
                            .brief = part.object % 2 == 0});
  }
  return part.whole() ? object : ObjectRef(object).Range(part.begin, part.end);
}

std::vector<ObjectRef> Player::Refs(const std::vector<Part>& parts) {
  std::vector<ObjectRef> refs;
  refs.reserve(parts.size());
  for (const Part& part : parts) refs.push_back(Ref(part));
  return refs;
}

void Player::Observe(const Op& op, const absl::Status& status) {
  Seen& seen = seen_[op.index];
  if (!status.ok()) seen.error = OriginOf(status);
  seen.ran_at = Tick();
  seen.runs.fetch_add(1, kRelaxed);
}

void Player::Work(const Op& op, const absl::Status& status) {
  if (!simulated_ && op.index % 13 == 0) std::this_thread::yield();
  seen_[op.index].value = Execute(op, memory_);
  Observe(op, status);
}

void Player::Start(const Op& op) {
  if (!simulated_) return;
  seen_[op.index].started = true;
  int& last = last_started_[op.stream];
  overtaken_ += LooksAhead(op.stream) && !IsPool(op.stream) && op.index < last;
  last = std::max(last, op.index);
}

// An error if the wait has not ended as it must.
absl::Status Player::Allocate(const Op& op) {
  const auto all_released = [&] {
    return std::ranges::all_of(drops_, [&](const Op* drop) {
      return drop == nullptr || drop->index > op.index || seen_[drop->index].runs != 0;
    });
  };
  const absl::Status status = Persist(
      [&] { return vm_.WaitForRelease([&] { return !op.compute_fails && all_released(); }); });
  const bool exhausted = op.compute_fails && absl::IsResourceExhausted(status) && all_released();
  return exhausted ? absl::OkStatus() : status;
}

absl::Status Player::Compute(const Op& op, const StepContext& context) {
  Start(op);
  if (op.allocates) seen_[op.index].error = OriginOf(Allocate(op));
  const auto work = [this, &op] { Work(op); };
  context.device.is_cpu() ? work() : devices_.enqueue(context, work);
  return Outcome(op, op.compute_fails);
}

// The program goes on meanwhile: outside a simulation, because another thread finishes it.
void Player::Hold(const Op& op, absl::AnyInvocable<void()> finish) {
  if (simulated_) {
    held_.push_back({&op, current_ + op.hold, std::move(finish)});
  } else {
    lease_holders_.emplace_back(std::move(finish));
  }
}

void Player::LetGo(absl::FunctionRef<bool(const Held&)> which) {
  held_.remove_if([&](Held& held) { return which(held) && (held.finish(), true); });
}

// A simulation may be stuck only on what this program holds.
absl::Status Player::Persist(absl::FunctionRef<absl::Status()> call) {
  for (;; ++held_up_) {
    absl::Status status = call();
    if (!absl::IsDeadlineExceeded(status) || held_.empty()) return status;
    held_.front().finish();
    held_.pop_front();
  }
}

absl::Status Player::Submit(const Op& op) {
  const auto reads = Refs(op.reads), writes = Refs(op.writes), overwrites = Refs(op.overwrites),
             resolves = Refs(op.resolves), after = Refs(op.after);
  // Only with bytes does a step that waits for releases keep its place on a look-ahead stream.
  const uint64_t bytes = std::max<uint64_t>(op.bytes, op.allocates);
  Instruction instruction = {"op", reads, writes, overwrites, resolves, op.brief, after, bytes};
  instruction.priority = op.priority;
  instruction.on_caller = op.on_caller;
  const auto infer = [this, &op] {
    seen_[op.index].shapes = Shapes(op, memory_);
    seen_[op.index].inferred_at = Tick();
    seen_[op.index].infers.fetch_add(1, kRelaxed);
    return Outcome(op, op.infer_fails);
  };
  const auto submit = [&](auto compute) {
    const Stream& stream = streams_[op.stream];
    return op.has_infer ? vm_.Submit(stream, instruction, infer, compute)
                        : vm_.Submit(stream, instruction, compute);
  };
  if (!op.defers) return submit([this, &op](const StepContext& at) { return Compute(op, at); });
  return submit([this, &op](Completion completion) {
    Start(op);
    Hold(op, [this, &op, completion = std::move(completion)]() mutable {
      Work(op);
      completion.Finish(Outcome(op, op.compute_fails));
    });
  });
}

absl::Status Player::SubmitSchedule(const Op& first) {
  std::vector<ObjectRef> objects;
  std::vector<ScheduledInstruction> instructions;
  for (const Op* op = &first; op->planned; ++op) {
    instructions.push_back({.name = "op", .stream = streams_[op->stream], .brief = op->brief});
    for (const auto& [parts, access] : {std::pair{&op->reads, Access::kRead},
                                        {&op->writes, Access::kWrite},
                                        {&op->overwrites, Access::kOverwrite}}) {
      for (const Part& part : *parts) {
        const ObjectRef whole = Ref({part.object}), range = Ref(part);
        const auto place = std::ranges::find(objects, whole) - objects.begin();
        if (place == std::ssize(objects)) objects.push_back(whole);
        instructions.back().operands.push_back(
            {static_cast<int>(place), access, range.range_begin(), range.range_end()});
      }
    }
  }
  const auto schedule = vm_.NewSchedule(static_cast<int>(objects.size()), instructions);
  if (!schedule.ok()) return schedule.status();
  return vm_.SubmitSchedule(*schedule, objects, [this, &first](int index, const StepContext& at) {
    return Compute(program_.ops[first.index + index], at);
  });
}

absl::Status Player::Acquire(const Op& op) {
  auto lease = !op.reads.empty()    ? vm_.Acquire(Ref(op.reads[0]), Access::kRead)
               : !op.writes.empty() ? vm_.Acquire(Ref(op.writes[0]), Access::kWrite)
                                    : vm_.Acquire(Ref(op.overwrites[0]), Access::kOverwrite);
  if (!lease.ok()) return lease.status();
  Hold(op, [this, &op, held = *std::move(lease)]() mutable {
    Work(op);
    held.Release();
  });
  return absl::OkStatus();
}

// Nothing else runs in a simulation, so just these must never start.
void Player::MarkCancelled() {
  for (Op& op : absl::MakeSpan(program_.ops).first(current_)) {
    op.infer_cancelled |= op.has_infer && seen_[op.index].infers == 0;
    op.compute_cancelled |= op.kind == Kind::kInstruction && !seen_[op.index].started;
  }
}

absl::Status Player::Call(const Op& op) {
  const auto observe = [this, &op](const absl::Status& status) { Observe(op, status); };
  switch (op.kind) {
    case Kind::kInstruction:
      return op.planned ? SubmitSchedule(op) : Submit(op);
    case Kind::kInferCallback:
      return vm_.SubmitInferCallback(0, observe);
    case Kind::kComputeCallback:
      return vm_.SubmitComputeCallback(0, observe);
    case Kind::kBarrier:
      return vm_.SubmitBarrier();
    case Kind::kLease:
      return Acquire(op);
    case Kind::kSynchronize:
      return vm_.Synchronize();
    case Kind::kSynchronizeStream:
      return vm_.Synchronize(streams_[op.stream]);
    case Kind::kWait:
      return vm_.Wait(Ref(op.reads[0]));
    case Kind::kWaitValue:
      return vm_.WaitValue(Ref(op.reads[0]));
    case Kind::kWaitMetadata:
      return vm_.WaitMetadata(Ref(op.reads[0]));
    case Kind::kOnReady:
      return vm_.OnReady({Ref(op.reads[0])}, observe);
    case Kind::kClearError:
      return vm_.ClearError(Ref(op.reads[0]));
    case Kind::kDrop:
      Ref(op.reads[0]);  // It may never have been used.
      objects_[op.reads[0].object].Reset();
      return absl::OkStatus();
    case Kind::kCancel:
      return vm_.CancelPending();
    case Kind::kShutdown:
      return vm_.Shutdown(ShutdownMode::kDrain);
    case Kind::kCancellingShutdown:
      return vm_.Shutdown(ShutdownMode::kCancel);
  }
  std::abort();
}

void Player::Issue(const Op& op) {
  const Kind kind = op.kind;
  if (stopped_) {
    seen_[op.index].error = OriginOf(Call(op));
    return;
  }
  if (op.planned && op.index > 0 && program_.ops[op.index - 1].planned) return;
  if (op.allocates || op.planned) {  // A lease puts off its object's drop, which a step may await.
    LetGo([this](const Held& held) {
      const Op& lease = *held.op;
      const auto dropped = [this](const Part& part) { return !objects_[part.object]; };
      return lease.kind == Kind::kLease && (std::ranges::any_of(lease.reads, dropped) ||
                                            std::ranges::any_of(lease.writes, dropped) ||
                                            std::ranges::any_of(lease.overwrites, dropped));
    });
  }
  if (kind == Kind::kCancel || kind == Kind::kCancellingShutdown) MarkCancelled();
  const absl::Status status = Persist([&] { return Call(op); });
  stopped_ = kind == Kind::kShutdown || kind == Kind::kCancellingShutdown;
  if (kind == Kind::kWait || kind == Kind::kWaitValue) {
    Work(op, status);
  } else if (stopped_ || kind == Kind::kSynchronize || kind == Kind::kSynchronizeStream ||
             kind == Kind::kWaitMetadata) {
    Observe(op, status);
  } else if (!status.ok()) {
    seen_[op.index].error = OriginOf(status);
  }
}

}  // namespace eagervm::testing
