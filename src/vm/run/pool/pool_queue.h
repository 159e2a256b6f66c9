// A pool on the host: a queue with no order of its own. The VM thread only appends tasks to its
// TaskGraph, and workers take them from there.
//
// A pool of n workers has n *seats*, and a thread must claim one to run tasks. The WorkerGroup
// treats seats as it does streams, so there is one protocol for sleeping and waking. A seat with
// nothing to run goes idle, and waits to be called. While a task is new or ready, some seat has
// been called or none is idle.
//
// When there are many short tasks, a seat takes a TaskBatch of them at once. No batch is open while
// a seat is idle, so a task that blocks keeps none from a worker that is free.
#pragma once

#include "vm/run/pool/batch.h"
#include "vm/run/pool/busy_mutex.h"
#include "vm/run/pool/task_graph.h"

namespace eagervm::internal {

class PoolQueue final : public Queue {
 public:
  // Each level of priority lets a task overtake `window` older ones, so none starves.
  PoolQueue(Options options, QueueContext& context, const PoolOptions& pool, int window);

  static PoolQueue* Of(Point point);  // The pool that reaches it, if any.
  static void Resume(Task& task);     // What it waited for outside its pool has happened.

  bool keeps_apart() const { return keeps_apart_; }
  Vector<Timeline*> finish_counts() override;
  Vector<Claimable*> claimables() override;
  bool IsRunning() override;
  Entry& Push(Message& message, uint64_t order, const Waits& waits, Inference* inference) override;
  void Publish() override;
  void Refresh() override;
  void ForEachUnfinished(Visitor visit) override;

  // For a caller that is blocked until `point`, in the wait that has this `order`.

  bool callers_help() const { return callers_help_; }
  WorkerGroup& workers() { return *seats_.front().workers(); }
  // Claims a seat, if one has work, which then runs only the tasks that `point` depends on. Any
  // other might block until the caller has returned.
  Claimable* LendSeat(Point point, uint64_t order);
  static void ReturnSeat(Claimable& seat);
  bool HasWorkToStart();

 private:
  class Seat final : public Claimable {
   public:
    Seat(PoolQueue& pool, Timeline& count)
        : Claimable(kTinyTask, {&calls, 1}, nullptr), num_finished(count), pool_(pool) {}
    int Run(int most, bool brief_only) override;
    Clock::duration NoteStepTime(Clock::duration each_took) override;
    uint64_t HeadOrder() override;
    bool RunEarlierStep(uint64_t order) override {
      return running != nullptr && pool_.RunEarlierTask(*this, order);
    }
    bool WaitInStep(Point point, Deadline deadline) override;
    using Claimable::StopAt;

    Timeline calls;
    Timeline& num_finished;
    // These are under the pool's mutex.
    bool idle = true;
    uint64_t batch_number = 0;
    // These are for the thread that has the claim.
    Task* running = nullptr;
    TaskFilter filter;
    int in_a_row = 0;  // Its tasks that have each put a successor first.
    BatchSizer sizer;
    TaskBatch batch;

   private:
    PoolQueue& pool_;
    bool ran_in_batches_ = false;  // In its last Run.
  };
  struct alignas(2 * kCacheLine) FinishCount : Timeline {};

  void TakeFreeTask();
  bool RunTask(Seat& seat, Task& task);  // False if it waits for its Completion.
  bool RunInPhases(Task& task);
  // Counts `finished`, if given, and starts a batch of up to `most`. Returns its first task.
  Task* Exchange(Seat& seat, Task* finished, int most, bool brief_only);
  bool RunEarlierTask(Seat& seat, uint64_t order);

  Task* FindNext() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Remove(Seat& seat, Task& finished) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool MayBatch() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void FillBatch(Seat& seat, int size) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void CloseBatch(Seat& seat, bool is_own) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void CloseBatchesUpTo(uint64_t batch_number) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Then shows what has finished, and calls a seat if one is needed. Watchers may take the mutex.
  void Unlock(bool may_call_seat = true) ABSL_UNLOCK_FUNCTION(mutex_);

  const bool callers_help_;
  const bool keeps_apart_;
  const int64_t window_;
  Deque<Seat> seats_;
  std::array<FinishCount, kFinishCounts> finish_counts_;

  // The VM thread's.
  alignas(2 * kCacheLine) Deque<TaskBlock> blocks_;
  Vector<Task*> spare_;  // Free tasks. The last is the next to be pushed.
  Vector<Task*> unpublished_;
  uint64_t last_urgent_ = 0;  // The number of the last task that may overtake.
  uint64_t last_alone_ = 0;   // The next value of `alone_up_to_`.
  size_t storage_bytes_ = 0;

  alignas(2 * kCacheLine) BusyMutex mutex_;
  uint64_t shown_up_to_ ABSL_GUARDED_BY(mutex_) = 0;  // Where finished() is, or is about to be.
  uint64_t alone_up_to_ ABSL_GUARDED_BY(mutex_) = 0;  // See MayBatch.
  uint64_t batches_ ABSL_GUARDED_BY(mutex_) = 0;
  Vector<Seat*> idle_ ABSL_GUARDED_BY(mutex_);
  // The seats with an open batch, the oldest first. A batch of one counts as closed.
  Vector<Seat*> with_batch_ ABSL_GUARDED_BY(mutex_);
  TaskGraph graph_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace eagervm::internal
