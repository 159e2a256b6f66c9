// An entry of a pool. It has a timeline to itself, so other work can wait for exactly that one.
#pragma once

#include <array>
#include <utility>

#include "vm/run/queue.h"

namespace eagervm::internal {

struct Task;

struct TaskList {
  void Append(Task& task);
  void Prepend(Task& task);

  Task* head = nullptr;
  Task* tail = nullptr;
};

// A pool numbers its tasks from 1, and uses them again. The timeline jumps to the task's number
// when that has finished.
struct alignas(kCacheLine) Task : QueueTimeline {
  enum class Activity : uint8_t { kWaiting, kRunning, kDeferred };
  struct Deferred;

  explicit Task(Queue& pool) : QueueTimeline(pool, Kind::kTask) {}
  Entry& entry() const { return *reinterpret_cast<Entry*>(storage.get()); }
  bool finished() const { return count() == number; }
  void set_activity(Activity now) {
    activity.store(now, std::memory_order_relaxed);  // Only Explain reads it.
  }

  void Prefetch() const {
    for (size_t offset = 0; offset < sizeof(Task); offset += kCacheLine)
      PrefetchForWrite(reinterpret_cast<const char*>(this) + offset);
  }
  // Calls `prefetch` for each line of an entry of the usual size.
  void PrefetchEntry(auto prefetch) const {
    const size_t bytes = std::min<size_t>(capacity, 3 * kCacheLine);
    for (size_t offset = 0; offset < bytes; offset += kCacheLine) prefetch(storage.get() + offset);
  }

  // The VM thread writes these while the task is free.
  std::unique_ptr<char[]> storage;
  uint64_t number = 0;
  int64_t rank = 0;  // Of the ready tasks, the lowest starts first.
  uint32_t capacity = 0;
  // It waits only for tasks of its pool that are at least this much older. 0 if for anything else.
  uint16_t distance = 0;
  bool has_lead = false;  // A priority, or a simulation's seed, has moved its rank.
  // These are for the thread that runs it.
  std::atomic<Activity> activity = Activity::kWaiting;
  Deferred* deferred = nullptr;
  // These are the TaskGraph's.
  uint32_t waits_met = 0;
  uint32_t chain = 0;  // The most tasks in a row that are known to follow it.
  uint64_t needed_for = 0;
  Task* next = nullptr;  // In its list: of ready tasks, or of another task's successors.
  TaskList successors;
  Task* older = nullptr;  // Among those that have been looked at and are not yet removed.
  Task* newer = nullptr;
};

inline void TaskList::Append(Task& task) {
  (head != nullptr ? tail->next : head) = &task;
  tail = &task;
}

inline void TaskList::Prepend(Task& task) {
  task.next = std::exchange(head, &task);
  if (task.next == nullptr) tail = &task;
}

// Tasks are made several at a time, since each aligned allocation wastes up to a line or two.
struct TaskBlock {
  template <size_t... kEach>
  TaskBlock(Queue& pool, std::index_sequence<kEach...> /*each*/)
      : tasks{(void(kEach), Task(pool))...} {}
  explicit TaskBlock(Queue& pool) : TaskBlock(pool, std::make_index_sequence<kTasksAtOnce>()) {}

  std::array<Task, kTasksAtOnce> tasks;
};

// The task of `pool` that reaches `point`, if any.
inline Task* TaskOf(Point point, const Queue& pool) {
  const bool own = point.timeline->kind() == Timeline::Kind::kTask && OwnerOf(point) == &pool;
  return own ? static_cast<Task*>(point.timeline) : nullptr;
}

// Which tasks a thread may run. A worker may run all, and a caller those that it is waiting for.
struct TaskFilter {
  bool Admits(const Task& task) const {
    return task.number <= up_to || task.needed_for == needed_for;
  }

  uint64_t up_to = kNever;
  uint64_t needed_for = kNever;
};

}  // namespace eagervm::internal
