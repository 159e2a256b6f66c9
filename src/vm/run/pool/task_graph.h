// Which of a pool's tasks are ready, and which of those starts next.
//
// Tasks arrive unlinked. They are looked at in turn, and only as far as needed:
//
//   new --> waits for a task of this pool (on that one's list), or for any other point (a watcher)
//    |        |
//    '--------+--> ready (in a heap or a list, by rank) --> taken --> free
//
// So workers that keep up find each task ready, and build no graph at all.
#pragma once

#include <algorithm>
#include <tuple>

#include "vm/run/pool/task.h"

namespace eagervm::internal {

// Not thread-safe.
class TaskGraph {
 public:
  // A watcher calls `resume` when a task's wait outside the pool is over. That must call Resume.
  TaskGraph(const Queue& pool, int seats, void (*resume)(Task&))
      : pool_(pool), resume_(resume), seats_(seats) {}

  // `last_urgent` is the number of the last task so far that may overtake.
  void Append(absl::Span<Task* const> tasks, uint64_t last_urgent);
  void Resume(Task& task) {
    if (CheckWaits(task)) PushReady(task);
  }
  void SwapFreeTasks(Vector<Task*>& empty) { free_.swap(empty); }

  // Returns the best task that is ready. It gives up after `most_looks` new ones that are not.
  Task* FindNext(uint64_t most_looks);
  // Returns the oldest that is ready, whatever its priority, and makes that the best.
  Task* FindOldest();
  void Take(Task& best);
  void PushReady(Task& task);  // Also undoes Take.
  // Frees a task that has finished. If there is a `next_run`, a successor that it admits may go
  // before all others. Returns whether one did.
  bool Remove(Task& finished, const TaskFilter* next_run);

  void RankByLongestChain();
  // Returns a filter that admits what `point` depends on, for the wait that has this `order`.
  TaskFilter FindNeeded(Point point, uint64_t order);
  void PrefetchNew(size_t count) const;

  bool AnyNew() const { return looked_at_ != appended_; }
  bool AnyToStart() const { return AnyNew() || BestReady() != nullptr; }
  bool HasDeepBacklog() const { return appended_ - removed_ > kBacklogOfSeat * seats_; }
  uint64_t last_urgent() const { return last_urgent_; }
  uint64_t removed_up_to() const { return removed_up_to_; }  // All up to this number have been.

 private:
  // Ready tasks start in this order. The heap holds the keys, as another core may have the tasks.
  struct Ready {
    bool operator<(const Ready& other) const {
      return std::tie(rank, turn, number) > std::tie(other.rank, other.turn, other.number);
    }
    int64_t rank;
    int64_t turn;
    uint64_t number;
    Task* task;
  };

  Task* BestReady() const {
    if (ready_.empty()) return listed_.head;
    const bool heap_first = listed_.head == nullptr || ready_.front().rank <= listed_.head->rank;
    return heap_first ? ready_.front().task : listed_.head;
  }
  absl::Span<Task* const> NewTasks() const {
    return {latest_.data() + latest_.size() - (appended_ - looked_at_), appended_ - looked_at_};
  }
  // The rank of a task that goes after up to `count` new ones.
  int64_t RankAfterNew(uint64_t count) const { return std::min(appended_, looked_at_ + count); }
  bool PushSuccessor(Task& task, bool may_go_first);  // Returns whether it does.
  int64_t TurnOf(const Task& task) const;
  void LookAtNew();
  bool CheckWaits(Task& task);
  void MoveListedToHeap();
  template <class F>
  void ForEachPredecessor(const Task& task, F visit) const;  // That has yet to finish.

  const Queue& pool_;
  void (*const resume_)(Task&);
  const uint64_t seats_;

  Vector<Task*> latest_;  // It ends with the new ones.
  uint64_t appended_ = 0;
  uint64_t looked_at_ = 0;
  uint64_t removed_ = 0;
  uint64_t removed_up_to_ = 0;
  uint64_t ranked_up_to_ = 0;
  uint64_t last_urgent_ = 0;
  Task* newest_ = nullptr;
  Vector<Ready> ready_;
  // Ready tasks that went first or last of all. They are in order of rank, so they need no heap.
  TaskList listed_;
  Vector<Task*> free_;
  Vector<Task*> to_mark_;
};

}  // namespace eagervm::internal
