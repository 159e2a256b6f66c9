#include "vm/run/host_queue.h"

#include <utility>

namespace eagervm {
namespace internal {

int HostQueue::Run(int most, bool brief_only) {
  for (int ran = 0; ran < most; ++ran) {
    Entry* entry = ReadyHead();
    if (entry == nullptr) return ran;
    Message& message = entry->message();
    if (brief_only && !message.brief()) {
      StopAt({});
      return ran;
    }
    if (entry->RunsInOnePhase()) [[likely]] {
      RunStep(message, entry->order);
    } else if (!RunInPhases(*entry)) {
      return ran;
    }
    PopHead(*entry);
    finished().Advance();  // After every step, because the next one may block.
  }
  StopAt({});
  return most;
}

bool HostQueue::RunInPhases(Entry& entry) {
  Message& message = entry.message();
  absl::Status outcome;
  if (message.kind == Kind::kInstruction) {
    if (!deferred_.load()) outcome = CheckSkip(entry);
    if (outcome.ok()) {
      if (!message.ops->defers) step_result_ = CallStepIn(TurnOf(entry));
      if (message.ops->defers && !RunDeferring(entry)) return false;
      outcome = outcomes_.Record(TurnOf(entry), std::exchange(step_result_, {}));
    }
  } else if (message.kind != Kind::kBarrier) {
    RunCallback(entry);
  }
  Retire(entry, outcome);
  return true;
}

bool HostQueue::RunDeferring(Entry& entry) {
  if (!deferred_.exchange(true)) {
    ++deferrals_;
    step_result_ = CallStepOf(entry.message());
  }
  // Even a step that failed must wait: whoever holds the Completion may be using its operands.
  if (const Point completed = {&completions_, deferrals_}; !completed.Reached()) {
    StopAt(completed);
    return false;
  }
  deferred_.store(false);
  step_result_.Update(std::exchange(completion_result_, {}));
  return true;
}

void HostQueue::Complete(absl::Status status) {
  completion_result_ = std::move(status);
  completions_.Advance();
}

void HostQueue::RunCallback(Entry& entry) {
  FailureLog& phase = outcomes_.failures_for(entry.message().kind);
  absl::Status first_failure = phase.any() ? MarkReported(phase.Take(entry.order)) : absl::Status();
  const absl::Status result = CallStep(entry.message(), &first_failure);
  if (result.ok()) return;
  if (const Tracing* tracing = entry.message().tracing()) tracing->NoteFailure(result);
  outcomes_.Report(entry.order, FailedError(ErrorSource(entry.message()), result));
}

const char* HostQueue::Activity(uint64_t number) {
  if (number != finished().count() + 1) return nullptr;
  return deferred_.load() ? "waits for its Completion" : "is running, or about to";
}

}  // namespace internal

Completion& Completion::operator=(Completion&& other) noexcept {
  Completion incoming(std::move(other));
  step_.swap(incoming.step_);
  return *this;
}

Completion::~Completion() {
  if (step_ != nullptr) Finish(absl::AbortedError("the step's Completion was dropped unused"));
}

void Completion::Finish(absl::Status status) {
  if (const auto step = std::exchange(step_, nullptr)) step->Finish(std::move(status));
}

}  // namespace eagervm
