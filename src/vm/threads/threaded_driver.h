// The Driver that has threads: one for the scheduler, and one for each worker and loop.
#pragma once

#include <condition_variable>
#include <list>

#include "vm/threads/driver.h"

namespace eagervm::internal {

class ThreadedDriver final : public Driver {
 public:
  ThreadedDriver(const VmOptions& options, Intake& intake, Scheduler& scheduler,
                 BuiltinQueues& builtin, JobQueue& releases)
      : Driver(options, intake, scheduler, builtin), releases_(releases) {}

  Clock::time_point Now() override { return Clock::now(); }
  bool SpinFor(absl::FunctionRef<bool()> ready) override { return Spin(ready); }
  bool WaitForAny(absl::Span<const Point> points, Deadline deadline) override;
  bool Linger(absl::Span<const Point> points, Deadline deadline) override;

  void Stop(absl::FunctionRef<void()> last) override;
  absl::Status StartTimer(std::string name, std::chrono::duration<double> interval,
                          absl::AnyInvocable<void()> check) override;
  std::thread TryStartThread(absl::AnyInvocable<void()> work) override;
  bool runs_by_itself() const override { return true; }
  uint64_t SendToWorkers(const std::shared_ptr<Errand>& errand) override;
  Point AnyWorkerAsleep() override { return {&sleeps_, wakes_.load() + 1}; }
  bool TryAsVmThread(bool runs_user_code, bool insists, SchedulerAction action) override;

 private:
  absl::Status StartScheduler() override;
  absl::Status AddWorker(std::string name, Role role, WorkerGroup& group) override;
  void RemoveWorker(WorkerGroup& group) override;
  absl::Status AddLoop(std::string name, Loop loop, Point end, bool spins) override;
  void AwaitEndOfLoop() override { JoinOne(); }
  void YieldCore() override { YieldIfItPays(); }
  void RunWorker(Worker& worker, Role role, WorkerGroup& group);
  void RunErrands(Worker& worker);
  absl::Status StartThread(std::string name, absl::AnyInvocable<void()> body);
  bool JoinOne();  // Waits for any of the threads to end. False if none is left.

  // vm_thread.cc
  void RunScheduler();
  bool AwaitWork() ABSL_EXCLUSIVE_LOCKS_REQUIRED(scheduler_mutex_);
  void Sleep() ABSL_EXCLUSIVE_LOCKS_REQUIRED(scheduler_mutex_);
  bool LeaveToWorker() ABSL_EXCLUSIVE_LOCKS_REQUIRED(scheduler_mutex_);
  bool OfferToStandIn(Worker& worker, WorkerGroup& group);  // Returns whether it has stood in.
  bool KeepTryingToStandIn(bool runs_user_code, SchedulerAction action);
  bool YieldToCaller() ABSL_EXCLUSIVE_LOCKS_REQUIRED(scheduler_mutex_);
  void FinishBriefBacklog() ABSL_EXCLUSIVE_LOCKS_REQUIRED(scheduler_mutex_);

  JobQueue& releases_;
  Point scheduler_end_;         // Null until the VM thread has been started.
  Timeline scheduler_stopped_;  // These two go from 0 to 1, in this order.
  Timeline stopping_;

  // The VM thread leaves its work to a worker only after this many more batches, and twice as many
  // each time that the worker soon gives it back.
  int batches_before_worker_ ABSL_GUARDED_BY(scheduler_mutex_) = 0;
  int worker_back_off_ ABSL_GUARDED_BY(scheduler_mutex_) = 1;
  uint64_t order_after_worker_ ABSL_GUARDED_BY(scheduler_mutex_) = 0;
  // The group whose leader offers to stand in, and the one whose offer has been taken up. Each is
  // set by one side, and cleared by whichever is first.
  alignas(kCacheLine) std::atomic<WorkerGroup*> offer_ = nullptr;
  std::atomic<WorkerGroup*> accepted_ = nullptr;

  // How often the workers of streams and pools have parked, and gone on again.
  alignas(kCacheLine) Timeline sleeps_;
  std::atomic<uint64_t> wakes_ = 0;

  alignas(kCacheLine) Mutex threads_mutex_;
  std::condition_variable_any one_ended_;
  std::list<std::thread> running_ ABSL_GUARDED_BY(threads_mutex_);
  std::list<std::thread> ended_ ABSL_GUARDED_BY(threads_mutex_);
  // For each worker of a stream or pool.
  Map<Worker*, Vector<std::shared_ptr<Errand>>> errands_ ABSL_GUARDED_BY(threads_mutex_);
};

}  // namespace eagervm::internal
