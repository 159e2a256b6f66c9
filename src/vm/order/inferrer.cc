#include "vm/order/inferrer.h"

#include <utility>

#include "vm/order/scheduler.h"

namespace eagervm::internal {

inline uint8_t& Inferrer::State(uint32_t slot) {
  if (slot >= states_.size()) states_.resize(slot + 1, kUnwritten);
  return states_[slot];
}

std::shared_ptr<Metadata> Inferrer::Find(uint32_t slot) const {
  const auto found = tracked_.find(slot);
  return found != tracked_.end() ? found->second : nullptr;
}

std::shared_ptr<Metadata> Inferrer::FindUnsettled(uint32_t slot) {
  if ((State(slot) & kTracked) == 0) return nullptr;
  std::shared_ptr<Metadata> metadata = Find(slot);
  if (!metadata->known.Reached() || !metadata->error.ok()) return metadata;
  tracked_.erase(slot);
  State(slot) &= ~kTracked;
  return nullptr;
}

bool Inferrer::AllSettled(absl::Span<const uint32_t> operands) {
  return std::ranges::none_of(operands, [this](uint32_t word) {
    return State(word & kSlotMask) & kTracked && FindUnsettled(word & kSlotMask) != nullptr;
  });
}

Inference* Inferrer::Take(Turn turn) {
  Message& message = turn.message;
  Inference inference;
  inference.order = turn.order;
  inference.stream_failures = &turn.stream_failures;
  const bool takes_errors = message.flags & Message::kTakesError && message.ops->infer == nullptr;
  message.ForEachOperand([&](Operand operand) {
    const auto metadata = operand.use() != Use::kAfter ? FindUnsettled(operand.slot()) : nullptr;
    if (metadata == nullptr) return;
    if (!metadata->known.Reached()) inference.waits.Merge(metadata->known);
    if (operand.reads() && (operand.writes() || !takes_errors))
      inference.inputs.push_back(metadata);
  });

  if (inference.waits.empty()) {
    inference.error = Infer(inference, message);
    if (inference.error.ok() && (message.flags & Message::kResolves) == 0) {
      message.ForEachOperand([&](Operand operand) {
        if (!operand.writes()) return;
        if (std::exchange(State(operand.slot()), 0) & kTracked) tracked_.erase(operand.slot());
      });
      return nullptr;
    }
  } else {
    inference.gate = holds_.Open("its infer step, whose operands' metadata is not known yet");
  }
  message.ForEachOperand([&](Operand operand) {
    if (!operand.writes()) return;
    inference.outputs.push_back({operand.slot(), operand.use() == Use::kResolve,
                                 (State(operand.slot()) & kUnwritten) != 0, Find(operand.slot()),
                                 NewShared<Metadata>()});
  });
  if (inference.gate.timeline == nullptr) SetOutputs(inference);
  return RetryAllocation([&] { return new Inference(std::move(inference)); });
}

void Inferrer::NoteQueued(Inference& inference, Message& message, Point finished) {
  const Point inferred = message.flags & Message::kResolves ? finished : inference.gate;
  for (const Inference::Output& output : inference.outputs) {
    output.after->order = inference.order;
    output.after->known = inferred;
    tracked_[output.slot] = output.after;
    State(output.slot) = kTracked;
  }
  if (uninferred_.size() >= prune_at_) {
    std::erase_if(uninferred_, [](const Point& point) { return point.Reached(); });
    prune_at_ = 2 * uninferred_.size() + 64;
  }
  uninferred_.push_back(inferred);

  if (inference.gate.timeline == nullptr) return;
  // The gate keeps both alive. The step goes back through the intake to run on the VM thread.
  const auto infer = [this, &inference, &message] {
    inference.error = Infer(inference, message);
    SetOutputs(inference);
    holds_.Close(inference.gate.timeline);
  };
  WhenReached(inference.waits,
              [this, infer] { Post(intake_, RunInOrder{infer}, Message::kOnVmThread); });
}

absl::Status Inferrer::Infer(const Inference& inference, Message& message) {
  for (const auto& input : inference.inputs) {
    if (!input->error.ok()) return SkippedError(ErrorSource(message), input->error);
  }
  if (message.ops->infer == nullptr) return absl::OkStatus();
  if (outcomes_.IsCancelled(inference.order)) return CancelledError(ErrorSource(message));
  const absl::Status result = Guarded([&] { return message.ops->infer(message.step()); });
  if (Tracing* tracing = message.tracing()) {
    tracing->Note(&Times::infer, NowInTicks());
    tracing->taken = 0;
  }
  if (result.ok()) return absl::OkStatus();
  absl::Status error = FailedError(ErrorSource(message), result);
  outcomes_.Report(inference.order, error, &outcomes_.failures_for(Kind::kInferCallback),
                   inference.stream_failures);
  return error;
}

void Inferrer::SetOutputs(Inference& inference) {
  for (Inference::Output& output : inference.outputs) {
    // A failure spoils only the metadata that this instruction was to set.
    const bool sets = output.resolves || output.first_write ||
                      (output.before != nullptr && !output.before->error.ok());
    if (sets) output.after->error = inference.error;
    output.before.reset();
  }
  inference.inputs.clear();
}

void Inferrer::TakeUninferred(Waits& waits) {
  for (const Point& point : uninferred_) waits.Merge(point);
  uninferred_.clear();
}

void Inferrer::ClearError(uint32_t slot, uint64_t order) {
  if (const auto metadata = FindUnsettled(slot); metadata != nullptr && metadata->order < order) {
    *(tracked_[slot] = NewShared<Metadata>()) = {order, metadata->known, {}};
  }
}

void Inferrer::NoteWritten(uint32_t slot) { State(slot) &= ~kUnwritten; }

void Inferrer::Forget(uint32_t slot) {
  if (std::exchange(State(slot), kUnwritten) & kTracked) tracked_.erase(slot);
}

}  // namespace eagervm::internal
