#include "vm/errors/outcomes.h"

#include <optional>
#include <utility>

namespace eagervm::internal {

absl::Status Outcomes::CheckSkip(Turn turn, const absl::Status& infer_error) {
  if (IsCancelled(turn.order)) {
    ++skipped_;
    absl::Status error = CancelledError(ErrorSource(turn.message));
    for (FailureLog* log : {&all_failures_, &compute_failures_, &turn.stream_failures}) {
      log->Add(turn.order, error);
    }
    return PoisonOutputs(turn, std::move(error), /*was_skipped=*/true);
  }
  if (!infer_error.ok()) {  // Reported when it happened.
    if (GetErrorInfo(infer_error)->skipped) {
      ++skipped_;
    } else if (const Tracing* tracing = turn.message.tracing()) {
      tracing->NoteFailure(infer_error);
    }
    return PoisonOutputs(turn, infer_error, /*was_skipped=*/true);
  }
  if (turn.message.flags & Message::kTakesError) return absl::OkStatus();
  return SkipIfPoisoned(turn, /*has_run=*/false);
}

absl::Status Outcomes::FirstPoisonedInput(Turn turn) {
  absl::Status cause;
  turn.message.ForEachOperand([&](Operand operand) {
    if (cause.ok() && operand.reads()) cause = poison_.Find(operand, turn.order);
  });
  return cause;
}

absl::Status Outcomes::SkipIfPoisoned(Turn turn, bool has_run) {
  absl::Status cause = FirstPoisonedInput(turn);
  if (cause.ok()) return cause;
  ++skipped_;
  absl::Status error = SkippedError(ErrorSource(turn.message), cause, has_run);
  // What has been computed from an input that was never there is no value either.
  if (has_run) error = AsUninitialized(error);
  return PoisonOutputs(turn, std::move(error), !has_run);
}

absl::Status Outcomes::Record(Turn turn, const absl::Status& result) {
  if (result.ok()) {
    turn.message.ForEachOperand([&](Operand operand) {
      if (operand.writes() && !operand.reads()) poison_.Heal(operand, turn.order);
    });
    return result;
  }
  if (const Tracing* tracing = turn.message.tracing()) tracing->NoteFailure(result);
  absl::Status error = FailedError(ErrorSource(turn.message), result);
  Report(turn.order, error, &compute_failures_, &turn.stream_failures);
  return PoisonOutputs(turn, std::move(error), /*was_skipped=*/false);
}

void Outcomes::VoidCollective(Turn turn, const absl::Status& error) {
  std::optional<Operand> lane;
  turn.message.ForEachOperand([&](Operand operand) {
    if (operand.use() == Use::kWrite) lane = operand;
    if (operand.writes())
      poison_.Poison(operand, turn.order, AsUninitialized(error), /*keep_earlier=*/false);
  });
  if (lane) poison_.Poison(*lane, turn.order, AsDamage(error), /*keep_earlier=*/false);
}

absl::Status Outcomes::PoisonOutputs(Turn turn, absl::Status error, bool was_skipped) {
  // A skipped update keeps an earlier error. A skipped overwrite gives its own cause, but must not
  // make a half-written value look intact.
  // All operands are looked at first, since they may overlap.
  Vector<Operand> damaged, uninitialized;
  turn.message.ForEachOperand([&](Operand operand) {
    if (!operand.writes() || (was_skipped && operand.reads() && !operand.initializes())) return;
    const absl::Status earlier = poison_.Find(operand, turn.order);
    if (operand.initializes() || IsUninitialized(earlier)) {
      uninitialized.push_back(operand);
    } else if (was_skipped && IsDamage(earlier)) {
      damaged.push_back(operand);
    }
  });
  turn.message.ForEachOperand([&](Operand operand) {
    if (!operand.writes() || operand.initializes()) return;
    poison_.Poison(operand, turn.order, error, /*keep_earlier=*/was_skipped && operand.reads());
  });
  for (const Operand operand : damaged) {
    poison_.Poison(operand, turn.order, AsDamage(error), /*keep_earlier=*/false);
  }
  for (const Operand operand : uninitialized) {
    poison_.Poison(operand, turn.order, AsUninitialized(error), was_skipped && operand.reads());
  }
  return error;
}

void Outcomes::Report(uint64_t order, const absl::Status& error, FailureLog* phase,
                      FailureLog* stream) {
  ++failed_;
  for (FailureLog* log : {&all_failures_, phase, stream}) {
    if (log != nullptr) log->Add(order, error);
  }
}

void Outcomes::BeginCancel() {
  const Lock lock(cancel_mutex_);
  ++unplaced_cancels_;
  cancel_before_.store(kNever);
}

void Outcomes::PlaceCancel(uint64_t order) {
  const Lock lock(cancel_mutex_);
  if (--unplaced_cancels_ == 0) cancel_before_.store(order);
}

absl::Status Outcomes::Clear() {
  poison_.Clear();
  infer_failures_.Take(kNever).IgnoreError();
  compute_failures_.Take(kNever).IgnoreError();
  return all_failures_.Take(kNever);
}

}  // namespace eagervm::internal
