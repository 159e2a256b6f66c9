// How the scheduler serves each request of requests.h.
#include <utility>

#include "vm/order/scheduler.h"

namespace eagervm::internal {
namespace {

Waits OnHost(Waits waits) {
  AskForEvents(waits);
  return waits;
}

void WatchFailures(FailureLog& log, Answer& answer) {
  if (answer.waits.empty() && !log.any()) return;
  log.Enter(answer.order);
  answer.failures = &log;
}

}  // namespace

Waits Scheduler::WaitsFor(const Target& target, Use use) {
  Waits waits;
  if (!target.empty()) hazards_.Collect(target.As(use), nullptr, waits);
  return waits;
}

Waits Scheduler::WaitsForStream(uint16_t id) {
  Waits waits;
  if (id >= queues_.size()) return waits;
  for (Queue* queue : queues_[id]) waits.Merge(queue->AwaitLast());
  if (id == 0) waits.Add(last_held_source_);
  return waits;
}

Vector<FailureLog*> Scheduler::LogsOfStreamsAndCallbacks() {
  Vector<FailureLog*> logs = {&outcomes_.failures_for(Kind::kInferCallback),
                              &outcomes_.failures_for(Kind::kComputeCallback)};
  for (const Queue* queue : streams_) logs.push_back(&queue->failures());
  return logs;
}

Timeline* Scheduler::OpenHold(const Target& target, Use use, const char* label) {
  const Point point = holds_.Open(label);
  idle_ = false;
  if (!target.empty()) hazards_.Record(target.As(use), point);
  return point.timeline;
}

void Scheduler::Serve(AddStream& request) {
  if (request.id == queues_.size()) {
    for (Queue* queue : request.queues)
      intake_.CountFinishesOn(queue->finish_counts(), &queue->published());
    queues_.push_back(request.queues);
    streams_.emplace_back();
  }
  streams_[request.id] = request.queues.front();
}

void Scheduler::Serve(RemoveStream& request) {
  streams_[request.id] = &builtin_.control;  // In case another thread is still submitting to it.
  releases_.Add({std::move(request.release), order_}, OnHost(WaitsForStream(request.id)));
}

void Scheduler::Serve(ReleaseAfterStream& request) {
  releases_.Add({std::move(request.release), order_}, OnHost(WaitsForStream(request.id)));
}

void Scheduler::Serve(ReleaseAfterRange& request) {
  Waits waits = WaitsFor(request.range, Use::kWrite);
  for (const Target& part : request.vacated) Heal(part, /*is_clear_error=*/false);
  releases_.Add({std::move(request.release), order_}, OnHost(std::move(waits)));
}

void Scheduler::Serve(ClearError& request) {
  inferrer_.ClearError(request.target.slot, order_);
  Heal(request.target, /*is_clear_error=*/true);
}

// Removes the poison of `target` in a writer's turn. ClearError leaves that of unwritten memory.
void Scheduler::Heal(const Target& target, bool is_clear_error) {
  Waits waits = OnHost(WaitsFor(target, Use::kWrite));
  Timeline* hold =
      OpenHold(target, Use::kWrite, is_clear_error ? "ClearError" : "a range's last use");
  const auto heal = [this, target, is_clear_error, hold, order = order_] {
    PoisonTable& poison = outcomes_.poison();
    const Operand operand = target.As(Use::kWrite);
    if (!target.empty() && !(is_clear_error && IsUninitialized(poison.Find(operand, order)))) {
      poison.Heal(operand, order);
    }
    if (is_clear_error) errors_cleared_.Advance();
    holds_.Close(hold);
  };
  if (waits.empty()) return heal();
  // Healing destroys errors, and so the embedder's tags, which a watcher may not do.
  WhenReached(std::move(waits), [this, heal] {
    outcomes_.poison().any() ? void(Post(intake_, RunInOrder{heal})) : heal();
  });
}

void Scheduler::Serve(CallWhenReady& request) {
  Waits waits;
  List<PoisonTable::Probe> probes;
  Vector<Timeline*> held;
  for (const Target& target : request.targets) {
    for (const Point& wait : WaitsFor(target, Use::kRead)) waits.Merge(wait);
    probes.emplace_back(outcomes_.poison(), target, order_);
    if (request.reads) held.push_back(OpenHold(target, Use::kRead, "a ReadWhenReady callback"));
  }
  auto call = [this, order = order_, site = request.site, probes = std::move(probes),
               held = std::move(held), callback = std::move(request.callback)]() mutable {
    absl::Status first;
    for (const auto& probe : probes) first.Update(probe.Read());
    const absl::Status result = Guarded([&] { callback(MarkReported(first)); });
    for (Timeline* hold : held) holds_.Close(hold);
    if (!result.ok()) outcomes_.Report(order, FailedError({"OnReady callback", site}, result));
  };
  ready_callbacks_.Add({std::move(call), order_}, OnHost(std::move(waits)));
}

void Scheduler::Serve(const WaitForObject& request, Answer& answer) {
  if (request.target.empty()) return;
  assert(!idle_ || WaitsFor(request.target, request.use).empty());
  if (!idle_) hazards_.Collect(request.target.As(request.use), nullptr, answer.waits);
  if (outcomes_.poison().any() || !answer.waits.empty()) {
    answer.probe.emplace(outcomes_.poison(), request.target, order_);
  }
}

void Scheduler::Serve(const WaitForMetadata& request, Answer& answer) {
  answer.metadata = inferrer_.Find(request.slot);
  if (answer.metadata != nullptr) answer.waits.Add(answer.metadata->known);
}

void Scheduler::Serve(const WaitForStream& request, Answer& answer) {
  answer.waits = WaitsForStream(request.id);
  if (request.takes_failure) WatchFailures(streams_[request.id]->failures(), answer);
}

void Scheduler::Serve(const WaitForQueues& /*request*/, Answer& answer) {
  for (Queue* queue : busy_) answer.waits.Merge(queue->AwaitLast());
  answer.waits.Add(builtin_.infer_callbacks.AwaitLast());
  answer.waits.Add(builtin_.compute_callbacks.AwaitLast());
}

void Scheduler::Serve(const WaitForAll& request, Answer& answer) {
  if (!NothingIsQueued()) Serve(WaitForQueues{}, answer);
  if (dropped_.any_polled() || dropped_.any_due()) dropped_.StopPolling();
  releases_.AddWaitsForAll(answer.waits);
  ready_callbacks_.AddWaitsForAll(answer.waits);
  if (request.takes_failure) WatchFailures(outcomes_.all_failures(), answer);
}

void Scheduler::Serve(const BeginRecovery& /*request*/, Answer& answer) {
  Serve(WaitForAll{.takes_failure = true}, answer);
  for (FailureLog* log : LogsOfStreamsAndCallbacks()) log->Expect(order_);
}

void Scheduler::Serve(FinishRecovery& request) {
  for (FailureLog* log : LogsOfStreamsAndCallbacks()) log->Take(request.began).IgnoreError();
  const auto may_heal = [this](uint32_t slot) { return objects_.IsRecoverable(slot); };
  for (const Target& part : outcomes_.poison().HealIntact(request.began, order_, may_heal))
    inferrer_.ClearError(part.slot, request.began);
}

void Scheduler::Serve(const Acquire& request, Answer& answer) {
  Serve(WaitForObject{request.target, request.use}, answer);
  answer.holds = &holds_;
  answer.hold = OpenHold(request.target, request.use, "a lease");
  answer.metadata = inferrer_.Find(request.target.slot);
  if (request.use != Use::kRead) inferrer_.NoteWritten(request.target.slot);
}

void Scheduler::FinishAnswer(Answer& answer) {
  AskForEvents(answer.waits);
  Publish();  // The caller must not be left waiting for the end of the batch.
  EndRun();
  answer.is_short = consecutive_short_waits_ > 1;
}

}  // namespace eagervm::internal
