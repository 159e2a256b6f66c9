// A set of workers, and the queues that they claim; a seat of a pool counts as a queue here. It has
// no threads of its own: the Driver has each worker call RunOne until that finds nothing, and then
// sleep.
//
// A queue is not tied to a worker. One whose queue must wait lets go of it and claims another, so
// streams that alternate cost no context switch. A queue is in one of three states:
//
//              a worker claims it             a worker is about to sleep
//   runnable  ------------------->  claimed   runnable ----------------> waiting
//             <-------------------                     <----------------
//                it must wait                      its blocker is reached
//
// Workers poll the runnable queues, and a watcher looks after each waiting one. The invariant is
// that while a queue is runnable, some worker is searching, or will be within a nap. So a stream
// that is ready gets a thread however many steps block.
//
// Tiny steps cost less than moving their data between cores. A worker that meets them becomes the
// *leader* and runs them all. The others sleep, and one of them, the *guard*, wakes after each nap
// to depose a leader that has made no progress. A caller that waits after every few tiny steps can
// be the leader too, and then runs them without any other thread.
//
// The group of a pool also keeps its threads on different cores. See Steering.
#pragma once

#include <atomic>
#include <optional>
#include <vector>

#include "vm/run/claimable.h"

namespace eagervm::internal {

struct InlineWorker;

// For one thread at a time, but for the first two members.
struct alignas(kCacheLine) Worker {
  Parker parker;
  std::atomic<bool> has_errands = false;  // See Errand.
  Claimable* running = nullptr;           // The queue whose step it is in, or was last.
  size_t next = 0;                        // Where its next scan starts, so that queues take turns.
  bool searching = false;
  bool has_scheduler = false;  // What it runs meanwhile is the VM thread's work, and may not wait.
  std::optional<uint64_t> guarded_progress;  // While it guards: the leader's, when the nap began.
  std::shared_ptr<InlineWorker> inline_state;
  uint64_t inline_order = 0;       // Of its step, if that is in no queue. Otherwise 0.
  Clock::duration tiny_step = {};  // Of the queue that it last ran.
  int until_sample = 0;
  Clock::duration step_time = kLongestSample / 4;  // A moving average.
  // While it is asleep, these are for whoever wakes it.
  pid_t thread = 0;
  Steering steering;
};

// Thread-safe.
class WorkerGroup {
 public:
  WorkerGroup(size_t capacity, Waiter& clock, bool steers = false)
      : clock_(clock), steers_(steers), queues_(capacity), polled_((capacity + 63) / 64) {}

  size_t Add(Claimable& queue);  // For one caller at a time. Returns its place in a scan.
  void DismissWorker();          // One of the workers will exit, when it is free.
  void Stop();                   // All will. Every queue must have finished.

  // Claims a queue and runs up to `most` of its entries. False if it could claim none.
  bool RunOne(Worker& worker, int most);
  bool HasLeader() const { return leader_.load() != nullptr; }
  bool HasOtherLeader(const Worker& worker) const;
  // Returns until when the worker should park, or nothing if it is needed after all.
  std::optional<Deadline> BeginSleep(Worker& worker);
  void EndSleep(Worker& worker);
  bool TryExit(Worker& worker);

  // Runs the brief steps at the head of `queue` on the calling thread, if no worker has it.
  // Returns how many.
  int Help(Claimable& queue);

  // For a leader that has found nothing to claim, around a run of steps that are in no queue.
  bool IsLeader(const Worker& worker) const { return leader_.load() == &worker; }
  bool BeginInlineRun(Worker& worker);
  void EndInlineRun();
  // Makes the worker the leader, or ends that, as its steps turn out. A run that has emptied the
  // intake left nothing to share, so it has less `weight` the shorter it was.
  void NoteStepTime(Worker& worker, Clock::duration each_took, int weight = kInlineRun);

  // Makes the calling thread a worker for a moment. Returns null if another caller is one, or if
  // the work is a leader's. With `takes_over`, it takes the place of any leader.
  Worker* BeginAsCaller(bool takes_over);
  bool IsCaller(const Worker& worker) const { return &worker == &caller_; }
  void RunAsCaller(Claimable& claimed);
  void EndAsCaller(bool stays_leader);

 private:
  // Whether `predicate(queue, place)` holds for a queue that is not waiting, from `start` and
  // round.
  template <class F>
  bool AnyPolled(size_t start, F predicate);
  bool AnyRunnable();
  void SetSearching(Worker& worker, bool searching);
  bool IsCovered() const {
    return searching_workers_.load() > 0 || (guards_.load() > 0 && leader_.load() != nullptr);
  }
  void EnsureSearcher();  // Wakes a worker if the invariant needs one.
  CoreSet CoresAtWork(const Claimable* other_than);
  void KeepApart(Claimable& claimed);  // Moves this thread off a core that is at other work.
  void RunAndTime(Worker& worker, Claimable& queue, int most);
  void Resign(Worker& worker);
  void MakeWaiting(size_t place);  // Both take over the caller's claim.
  void MakeRunnable(size_t place);

  Waiter& clock_;
  const bool steers_;
  std::vector<std::atomic<Claimable*>> queues_;
  std::atomic<size_t> size_ = 0;
  std::vector<std::atomic<uint64_t>> polled_;  // A bit for each queue that is not waiting.
  std::atomic<int> dismissals_ = 0;            // Written under mutex_.

  alignas(kCacheLine) std::atomic<int> searching_workers_ = 0;
  std::atomic<Worker*> leader_ = nullptr;
  std::atomic<int> guards_ = 0;
  std::atomic<bool> any_asleep_ = false;  // It errs towards true. Written under mutex_.
  alignas(kCacheLine) std::atomic<uint64_t> leader_progress_ = 0;
  // A caller is a worker for a moment, or a worker is in an inline run. A pool's seats do not count
  // the second, so they never overlap.
  std::atomic<bool> has_guest_ = false;
  Worker caller_;  // For the thread that has set `has_guest_`.

  Mutex mutex_;
  Vector<Worker*> asleep_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace eagervm::internal
