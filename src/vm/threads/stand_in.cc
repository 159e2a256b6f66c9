// How others do the VM thread's work while it has let go of the scheduler: a caller that would
// block for it, one whose step is to run on the caller, one whose message would otherwise have to
// wake it, and a worker whose steps are tiny.
#include <algorithm>

#include "vm/threads/driver.h"

namespace eagervm::internal {

bool Driver::CatchUpAndUnlock(bool runs_user_code, SchedulerAction action) {
  const ScopedRole role(options_, Role::kScheduler);
  const bool caught_up = intake_.stage() != Stage::kClosed && scheduler_.CatchUp(runs_user_code);
  bool wakes = !caught_up || scheduler_.NeedsVmThread();
  if (caught_up) {
    action(scheduler_);
    // It orders nothing, so it pairs with nothing.
    stand_ins_.store(stand_ins_.load() + 1, std::memory_order_relaxed);
    if (sleeps_for_long_) {
      // After short waits it naps instead, in which polling goes on and more messages can wait.
      wakes |= scheduler_.consecutive_short_waits() >= short_waits_for_nap_;
      if (!wakes && scheduler_.dropped().any_polled()) scheduler_.dropped().StopPolling();
    }
  }
  const uint64_t waits = scheduler_.consecutive_short_waits();
  const bool nap_is_overdue =
      waits > short_waits_for_nap_ && waits % kShortWaitsForNap == 0 && !intake_.napping();
  scheduler_mutex_.unlock();
  if (wakes) intake_.Wake();
  if (nap_is_overdue) YieldCore();  // The VM thread is most likely waiting for this very core.
  return caught_up;
}

// To take one message in costs less than to wake a thread for it, and leaves the cores to the
// workers. But a long run of them goes faster on two cores.
bool Driver::TakeInForSender() {
  bool streaming = false;
  const auto check_pace = [&](Scheduler& scheduler) ABSL_NO_THREAD_SAFETY_ANALYSIS {
    const uint64_t messages = scheduler.order() - paced_order_;
    if (std::min(messages, scheduler.run_length()) <= kShortRun) return;
    const Clock::time_point now = Now();
    streaming = now - std::exchange(paced_at_, now) < messages * kStreamingPace;
    paced_order_ = scheduler.order();
  };
  return RoleIn(options_).role == Role::kOutside && StandIn(/*runs_user_code=*/false, check_pace) &&
         !streaming;
}

bool Driver::TakeOnWorker(Worker& worker, const WorkerGroup& group, int most, int& taken) {
  return scheduler_.TakeOnWorker(worker, group, scheduler_mutex_, most, taken);
}

int Driver::StandInOnWorker(Worker& worker, const WorkerGroup& group,
                            int most) ABSL_NO_THREAD_SAFETY_ANALYSIS {
  int taken = -1;
  if (scheduler_mutex_.try_lock() && TakeOnWorker(worker, group, most, taken))
    scheduler_mutex_.unlock();
  return taken;
}

bool Driver::RunOwnSubmissions(const Target* awaited,
                               SchedulerAction action) ABSL_NO_THREAD_SAFETY_ANALYSIS {
  WorkerGroup* const group = led_by_caller_.load();
  if (group == nullptr || !intake_.napping()) return false;
  Worker* const self = group->BeginAsCaller(/*takes_over=*/false);
  if (self == nullptr) return false;
  bool locked = group->IsLeader(*self) && scheduler_mutex_.try_lock();
  if (const int count = locked ? scheduler_.CountIfAllNeeded(awaited) : 0; count != 0) {
    const ScopedRole role(options_, Role::kWorker, self);
    const bool timed = (self->until_sample -= count) <= 0;
    const Clock::time_point start = timed ? Now() : Clock::time_point();
    int taken = 0;
    locked = TakeOnWorker(*self, *group, count, taken);
    if (timed) {
      group->NoteStepTime(*self, (Now() - start) / count);
      self->until_sample = kSamplePeriod;
    }
  }
  if (!group->IsLeader(*self)) led_by_caller_.store(nullptr), intake_.set_patient_stream(0);
  group->EndAsCaller(/*stays_leader=*/true);
  return locked && CatchUpAndUnlock(/*runs_user_code=*/true, action);
}

}  // namespace eagervm::internal
