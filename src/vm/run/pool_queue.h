// A pool on the host: a queue with no order of its own.
//
// Each entry is a *task*, with a timeline to itself, so other work can wait for exactly that one.
// The VM thread only appends tasks. Workers look at them in turn, and only as far as they need to:
//
//   new --> waits for a task of this pool (on that one's list), or for any other point (a watcher)
//    |        |
//    '--------+--> ready (in a heap or a list, by rank) --> running --> free
//
// So a lone worker that keeps up finds each task ready, and builds no graph at all.
//
// A pool of n workers has n *seats*, and a thread must claim one to run tasks. The WorkerGroup
// treats seats as it does streams, so there is one protocol for sleeping and waking. A seat with
// nothing to run goes idle, and waits to be called. While a task is new or ready, some seat has
// been called or none is idle.
#pragma once

#include "vm/run/queue.h"

namespace eagervm::internal {

class PoolQueue final : public Queue {
 public:
  // Each level of priority lets a task overtake `window` older ones, so none starves.
  PoolQueue(Options options, QueueContext& context, const PoolOptions& pool, int window);

  static PoolQueue* Of(Point point);  // The pool that reaches it, if any.

  bool keeps_apart() const { return keeps_apart_; }
  Timeline& num_finished() override { return num_finished_; }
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
  struct Task;
  struct Deferred;
  class Seat final : public Claimable {
   public:
    explicit Seat(PoolQueue& pool) : Claimable(kTinyTask, {&calls, 1}, nullptr), pool_(pool) {}
    int Run(int most, bool brief_only) override;
    uint64_t HeadOrder() override;
    bool RunEarlierStep(uint64_t order) override {
      return running != nullptr && pool_.RunEarlierTask(*this, order);
    }
    bool WaitInStep(Point point, Deadline deadline) override;
    using Claimable::StopAt;
    bool MayRun(const Task& task) const {
      return task.number <= needed_up_to || task.needed_for == needed_for;
    }

    Timeline calls;
    bool idle = true;  // Under the pool's mutex. The others are for the thread that has the claim.
    Task* running = nullptr;
    int in_a_row = 0;  // Its tasks that have each put a successor first.
    // A task may run if its number is no higher than the first, or it is marked with the second.
    uint64_t needed_up_to = kNever;
    uint64_t needed_for = kNever;

   private:
    PoolQueue& pool_;
  };
  struct TaskList {
    void Append(Task* first, Task* last) {
      (head != nullptr ? tail->next : head) = first;
      tail = last;
    }
    void Prepend(Task* task) {
      task->next = std::exchange(head, task);
      if (task->next == nullptr) tail = task;
    }
    Task* head = nullptr;
    Task* tail = nullptr;
  };
  enum class Activity : uint8_t { kWaiting, kRunning, kDeferred };
  struct Task : QueueTimeline {
    explicit Task(Queue& pool) : QueueTimeline(pool, Kind::kTask) {}
    Entry& entry() const { return *reinterpret_cast<Entry*>(storage.get()); }

    // The VM thread writes these while the task is free.
    std::unique_ptr<char[]> storage;
    uint32_t capacity = 0;
    bool has_lead = false;  // A priority, or a simulation's seed, has moved its rank.
    uint64_t uses = 0;      // Its timeline reaches this when it has finished.
    uint64_t number = 0;
    int64_t rank = 0;
    // These are under the pool's mutex.
    uint32_t waits_met = 0;
    uint32_t chain = 0;  // The most tasks in a row that are known to follow it.
    uint64_t needed_for = 0;
    Task* next = nullptr;  // In its list: new, ready, free or another task's successors.
    TaskList successors;
    Task* older = nullptr;  // Among those that have been looked at and are unfinished.
    Task* newer = nullptr;
    // These are for the thread that runs it.
    std::atomic<Activity> activity = Activity::kWaiting;
    Deferred* deferred = nullptr;
  };
  // Ready tasks start in this order. The heap holds the keys, as another core may have the tasks.
  struct Ready {
    bool operator<(const Ready& other) const {
      return std::pair(rank, number) > std::pair(other.rank, other.number);
    }
    int64_t rank;
    uint64_t number;
    Task* task;
  };
  // What must be done once the mutex is released, since watchers may take it.
  struct Notices {
    uint64_t finished = 0;
    Seat* called = nullptr;
  };

  void TakeFreeTask();
  bool RunTask(Seat& seat, Task& task);  // False if it waits for its Completion.
  bool RunInPhases(Task& task);
  // Counts `finished`, if given, and starts the next task if the seat `goes_on`.
  Task* Exchange(Seat& seat, Task* finished, bool goes_on, bool brief_only);
  bool RunEarlierTask(Seat& seat, uint64_t order);
  void Resume(Task& task);  // What it waited for outside the pool has happened.
  void Send(Notices notices);

  Task* FindNext(uint64_t look_up_to) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Task* FindOldest() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Task* BestReady() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool AnyToStart() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void PushReady(Task& task) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void MoveListedToHeap() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void PopReady(Task& best) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool CheckWaits(Task& task) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool GoesFirst(const Seat& seat, const Task& successor) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void PushFirst(Task& task) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void RankByLongestChain() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  uint64_t Unlink(Seat& seat, Task& finished) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Seat* CallSeatIfNeeded() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Task* OwnTask(Point point);

  const bool callers_help_;
  const bool keeps_apart_;
  const int64_t window_;
  const uint64_t most_ranked_;  // See RankByLongestChain.
  Deque<Seat> seats_;

  // The VM thread's.
  alignas(2 * kCacheLine) Deque<Task> tasks_;
  Task* spare_ = nullptr;  // Free tasks. The first is the next to be pushed.
  TaskList unpublished_;
  uint64_t last_urgent_ = 0;  // The number of the last task that may overtake.
  size_t storage_bytes_ = 0;

  alignas(2 * kCacheLine) Mutex mutex_;
  TaskList new_ ABSL_GUARDED_BY(mutex_);
  uint64_t urgent_up_to_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t looked_at_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t finished_up_to_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t ranked_up_to_ ABSL_GUARDED_BY(mutex_) = 0;
  Task* newest_ ABSL_GUARDED_BY(mutex_) = nullptr;
  Vector<Ready> ready_ ABSL_GUARDED_BY(mutex_);
  // Ready tasks that went first or last of all. They are in order of rank, so they need no heap.
  TaskList listed_ ABSL_GUARDED_BY(mutex_);
  TaskList free_ ABSL_GUARDED_BY(mutex_);
  Vector<Seat*> idle_ ABSL_GUARDED_BY(mutex_);
  Vector<Task*> to_mark_ ABSL_GUARDED_BY(mutex_);
  Timeline num_finished_;
};

}  // namespace eagervm::internal
