// When the VM thread runs the scheduler, and when it rests. It lets go whenever it yields or rests,
// and others may then stand in for it. See stand_in.cc.
#include <algorithm>

#include "vm/threads/pacer.h"
#include "vm/threads/threaded_driver.h"

namespace eagervm::internal {

void ThreadedDriver::RunScheduler() {
  const ScopedRole role(options_, Role::kScheduler);
  scheduler_mutex_.lock();
  for (Pacer pacer(intake_, wanted_);;) {
    const int done = scheduler_.TakeMessages(kBatch) + scheduler_.RunOwnQueues();
    if (LeaveToWorker()) continue;
    if (done > 0 && scheduler_.run_length() >= kStreamingRun)
      pacer.KeepBehind(done >= kBatch, done >= kStreamingRun && scheduler_.busy_queues().empty());
    if (scheduler_.consecutive_short_waits() >= short_waits_for_nap_ && YieldToCaller()) continue;
    if (AwaitWork()) {
      FinishBriefBacklog();
      continue;
    }
    if (intake_.stage() == Stage::kClosed && intake_.Empty()) break;
    Sleep();
  }
  scheduler_.dropped().StopPolling();
  scheduler_mutex_.unlock();
  scheduler_stopped_.Advance();
}

bool ThreadedDriver::AwaitWork() {
  const auto yield = [this]() ABSL_NO_THREAD_SAFETY_ANALYSIS {  // It cannot see through Spin.
    scheduler_mutex_.unlock();
    std::this_thread::yield();
    scheduler_mutex_.lock();
  };
  return Spin([this]() ABSL_NO_THREAD_SAFETY_ANALYSIS { return scheduler_.HasWork(); }, yield);
}

void ThreadedDriver::Sleep() {
  RefillMemoryReserve();
  scheduler_.PrepareToSleep();
  const bool flagged = intake_.BeginRest(Intake::Rest::kSleep, intake_.head());
  if (!flagged && intake_.Peek() != nullptr) return;
  // Without the flag, a producer has lost its core between reserving and publishing.
  const bool for_long = sleeps_for_long_ = flagged && !scheduler_.dropped().any_polled();
  scheduler_mutex_.unlock();
  intake_.Park(for_long ? Deadline() : kNap);
  intake_.EndRest();
  scheduler_mutex_.lock();
  sleeps_for_long_ = false;
}

// A caller that waits after every few steps is served faster by itself than by another core. This
// naps for as long as the caller does so. It returns false if there is work to do first.
bool ThreadedDriver::YieldToCaller() {
  if (scheduler_.NeedsVmThread()) return false;
  if (intake_.TakeEarlierWake()) return true;  // It would end the nap at once.
  const uint32_t head = intake_.head();
  const uint64_t before = stand_ins_.load();
  scheduler_mutex_.unlock();  // First, so that the caller finds it free.
  const bool naps = intake_.BeginRest(Intake::Rest::kNap, head);
  if (naps) {
    for (uint64_t seen = before; !intake_.Park(kNap) && stand_ins_.load() != seen;) {
      seen = stand_ins_.load();
      intake_.CountNap();
    }
    intake_.EndRest();
    intake_.set_patient_stream(0);
  }
  scheduler_mutex_.lock();
  if (!naps) return false;
  const bool paid = stand_ins_.load() - before >= kShortWaitsForNap;
  short_waits_for_nap_ =
      paid ? kShortWaitsForNap : std::min(4 * short_waits_for_nap_, kMostShortWaitsForNap);
  scheduler_.ForgetShortWaits();
  return true;
}

// Rests for as long as a worker makes progress in this thread's place. See InlineWorker. With no
// core to spare this thread may wake only after the run that it was woken for, so that counts too.
bool ThreadedDriver::LeaveToWorker() {
  WorkerGroup* group = offer_.load();
  if (group == nullptr || scheduler_.order() == order_after_worker_ ||
      std::max(scheduler_.run_length(), scheduler_.last_run_length()) <= kShortRun ||
      --batches_before_worker_ > 0) {
    return false;
  }
  batches_before_worker_ = 0;
  if (intake_.TakeEarlierWake()) return true;
  if (!scheduler_.BacklogIsOnly(*group) || !offer_.compare_exchange_strong(group, nullptr))
    return false;
  const uint64_t before = scheduler_.order();
  uint64_t seen = stand_ins_.load();
  accepted_.store(group);
  scheduler_mutex_.unlock();
  while (!intake_.Park(kNap) && stand_ins_.load() != seen) seen = stand_ins_.load();
  accepted_.store(nullptr);
  scheduler_mutex_.lock();
  order_after_worker_ = scheduler_.order();
  const bool paid = order_after_worker_ - before >= 4 * kBatch;
  batches_before_worker_ = worker_back_off_ = paid ? 1 : std::min(2 * worker_back_off_, kBatch);
  return true;
}

bool ThreadedDriver::OfferToStandIn(Worker& worker, WorkerGroup& group) {
  if (accepted_.load() != &group) {
    if (offer_.load() == nullptr) offer_.store(&group);
    return false;
  }
  int taken = 0;
  const Deadline backlog_patience = kLongestBacklog;
  const auto take_some = [&]() {
    taken = -1;
    while (!worker.has_errands.load() && group.IsLeader(worker) &&
           group.RunOne(worker, kInlineRun)) {
      if (!backlog_patience.expired()) ++stand_ins_;
    }
    if (worker.has_errands.load()) return true;
    if (accepted_.load() != &group || !group.IsLeader(worker) || !group.BeginInlineRun(worker))
      return true;
    const Clock::time_point start = Clock::now();
    taken = StandInOnWorker(worker, group, kInlineRun);
    group.EndInlineRun();
    if (taken > 0) group.NoteStepTime(worker, (Clock::now() - start) / taken, taken), ++stand_ins_;
    return taken != 0;
  };
  for (Pacer pacer(intake_, wanted_); Spin(take_some) && taken > 0;) {
    if (taken >= kStreamingRun) pacer.KeepBehind(taken == kInlineRun, /*may_lag=*/true);
  }
  WorkerGroup* mine = &group;
  accepted_.compare_exchange_strong(mine, nullptr);
  intake_.Wake();
  return true;
}

bool ThreadedDriver::TryAsVmThread(bool runs_user_code, bool insists, SchedulerAction action) {
  if (insists)
    return StandIn(runs_user_code, action) || KeepTryingToStandIn(runs_user_code, action);
  if (accepted_.load() == nullptr) return StandIn(runs_user_code, action);
  WantScheduler();  // That worker will answer sooner.
  return false;
}

[[gnu::noinline]] bool ThreadedDriver::KeepTryingToStandIn(bool runs_user_code,
                                                           SchedulerAction action) {
  const auto try_once = [&] { return StandIn(runs_user_code, action); };
  if (Spin(try_once)) return true;
  // The VM thread is done in a moment, unless a step is breaking its promise not to block, or other
  // senders keep it busy with more than the window that was ahead of this caller.
  const uint64_t most_finished =
      intake_.Finished() + 2 * std::max<uint64_t>(intake_.limit(), kBatch);
  for (const Deadline patience = kAnswerPatience; !Spin(try_once);
       std::this_thread::sleep_for(kYield)) {
    if (patience.expired() || intake_.stage() != Stage::kOpen || intake_.Finished() > most_finished)
      return false;
  }
  return true;
}

// Brief steps that queued behind a long one would otherwise go on being queued for as long as the
// producer keeps up, at several times the cost of running inline.
void ThreadedDriver::FinishBriefBacklog() {
  Spin([this]() ABSL_NO_THREAD_SAFETY_ANALYSIS {
    if (!scheduler_.BacklogIsBrief()) return true;
    // The backlog is finite, since nothing is taken in meanwhile.
    for (int moved = 1; moved > 0;) {
      moved = scheduler_.RunOwnQueues();
      for (Queue* queue : scheduler_.busy_queues()) {
        for (Claimable* own : queue->claimables()) {
          if (own->workers() != nullptr) moved += own->workers()->Help(*own);
        }
      }
    }
    return false;
  });
}

}  // namespace eagervm::internal
