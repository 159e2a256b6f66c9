// What makes the scheduler, the workers and the job queues move: threads, or the simulator. All of
// those are state machines, and this is the only part that knows who calls them. Thread-safe.
#pragma once

#include <absl/functional/any_invocable.h>
#include <absl/status/status.h>

#include <string>
#include <thread>

#include "vm/order/scheduler.h"
#include "vm/run/pool/pool_queue.h"
#include "vm/run/worker_group.h"
#include "vm/threads/roles.h"

namespace eagervm::internal {

// A call of Vm::RunOnWorkers. The threads share it with the caller, who may give up first.
struct Errand {
  void Run() {
    mutex.lock();
    if (function) error.Update(Guarded(function));
    mutex.unlock();
    done.Advance();
  }

  Timeline done;  // Counts the threads that have run it, or have ended.
  Mutex mutex;
  std::function<void()> function ABSL_GUARDED_BY(mutex);  // Null once the caller has returned.
  absl::Status error ABSL_GUARDED_BY(mutex);
};

using SchedulerAction = absl::FunctionRef<void(Scheduler&)>;

class Driver : public Waiter {
 public:
  absl::Status Start(JobQueue& releases, JobQueue& ready_callbacks);
  // Gives the queue its workers and, on a device, someone to retire its launches.
  absl::Status StartStream(Queue& queue, bool has_own_workers);
  void StopStream(Queue& queue);  // Once its work has finished.
  // Once the intake has closed: lets all work end, and then calls `last` as the Vm's own work.
  virtual void Stop(absl::FunctionRef<void()> last) = 0;

  // Calls `check` at this interval until Stop, on a thread of its own.
  virtual absl::Status StartTimer(std::string name, std::chrono::duration<double> interval,
                                  absl::AnyInvocable<void()> check) = 0;
  // Runs `work` on a new thread, if there can be one.
  virtual std::thread TryStartThread(absl::AnyInvocable<void()> work) = 0;

  // For an outside caller.

  // Has the workers and the VM thread run it. Returns what `errand->done` will reach.
  virtual uint64_t SendToWorkers(const std::shared_ptr<Errand>& errand) = 0;
  // Reached once a stream's or pool's worker is out of work, which may be now. The simulator does
  // not tell, so there it is always reached.
  virtual Point AnyWorkerAsleep() { return {}; }
  virtual void AfterSubmit() {}
  virtual void RunUntilIdle() {}
  // Makes the caller the VM thread for a moment, if nobody else is and it can take in all that has
  // been sent, and calls `action` there. Returns whether it has. One that `insists` waits its turn.
  virtual bool TryAsVmThread(bool runs_user_code, bool insists, SchedulerAction action) = 0;
  // Before a wait for the writers of `awaited`, or for everything if that is null. If the caller
  // leads a pool, it runs what it has submitted there since its last wait, without queueing it.
  // It then goes on as TryAsVmThread, and returns whether it has called `action`.
  bool RunOwnSubmissions(const Target* awaited, SchedulerAction action);
  // Runs the tasks that the answer waits for, as far as their pools let the caller.
  void HelpPools(const Answer& answer);
  // Not OK if the last wait has ended because nothing can run until the caller acts.
  virtual absl::Status CheckProgress() { return absl::OkStatus(); }

 protected:
  using Loop = absl::AnyInvocable<Pause()>;  // Takes one turn.

  Driver(const VmOptions& options, Intake& intake, Scheduler& scheduler, BuiltinQueues& builtin)
      : options_(options), intake_(intake), scheduler_(scheduler), builtin_(builtin) {}

  virtual absl::Status StartScheduler() = 0;
  virtual void AddClaimable(Queue& /*queue*/, Claimable& /*own*/, size_t /*place*/) {}
  virtual void RunAsCaller(Claimable& seat) { seat.workers()->RunAsCaller(seat); }
  virtual absl::Status AddWorker(std::string name, Role role, WorkerGroup& group) = 0;
  virtual void RemoveWorker(WorkerGroup& group) = 0;
  // The loop ends at `end`, or at Stop. One that `spins` polls for a moment before it sleeps.
  virtual absl::Status AddLoop(std::string name, Loop loop, Point end, bool spins) = 0;
  virtual void AwaitEndOfLoop() {}
  virtual void YieldCore() {}
  void StopWorkers();

  // One try of TryAsVmThread.
  [[gnu::always_inline]] bool StandIn(bool runs_user_code, SchedulerAction action) {
    if (scheduler_mutex_.try_lock()) return CatchUpAndUnlock(runs_user_code, action);
    WantScheduler();
    return false;
  }
  void WantScheduler() {
    if (!wanted_.load()) wanted_.store(true);
  }

  // stand_in.cc
  bool TakeInForSender();
  // Both are Scheduler::TakeOnWorker. The first takes the scheduler if it can, and returns `taken`.
  int StandInOnWorker(Worker& worker, const WorkerGroup& group, int most);
  virtual bool TakeOnWorker(Worker& worker, const WorkerGroup& group, int most,
                            int& taken) ABSL_NO_THREAD_SAFETY_ANALYSIS;

  const VmOptions& options_;
  Intake& intake_;
  Scheduler& scheduler_ ABSL_GUARDED_BY(scheduler_mutex_);
  BuiltinQueues& builtin_;
  std::atomic<WorkerGroup*> led_by_caller_ = nullptr;  // It is a hint.

  // Whoever holds this is "the VM thread", for the scheduler and the reader's side of the intake.
  alignas(kCacheLine) SchedulerMutex scheduler_mutex_;
  uint64_t short_waits_for_nap_ ABSL_GUARDED_BY(scheduler_mutex_) = kShortWaitsForNap;
  bool sleeps_for_long_ ABSL_GUARDED_BY(scheduler_mutex_) = false;  // The VM thread polls nothing.
  // When senders last looked at their pace, and the order then.
  Clock::time_point paced_at_ ABSL_GUARDED_BY(scheduler_mutex_);
  uint64_t paced_order_ ABSL_GUARDED_BY(scheduler_mutex_) = 0;
  std::atomic<uint64_t> stand_ins_ = 0;  // Rises while others do its work.
  // A caller has found the scheduler taken. It is a hint.
  alignas(kCacheLine) std::atomic<bool> wanted_ = false;

 private:
  bool CatchUpAndUnlock(bool runs_user_code, SchedulerAction action)
      ABSL_UNLOCK_FUNCTION(scheduler_mutex_);
  void AddQueue(WorkerGroup& group, Queue& queue);

  alignas(kCacheLine) Mutex mutex_;
  Deque<WorkerGroup> groups_ ABSL_GUARDED_BY(mutex_);
  Map<std::string, WorkerGroup*> device_groups_ ABSL_GUARDED_BY(mutex_);
  Map<Queue*, Timeline> stream_ends_ ABSL_GUARDED_BY(mutex_);  // They end the loops of streams.
  Timeline never_;
};

}  // namespace eagervm::internal
