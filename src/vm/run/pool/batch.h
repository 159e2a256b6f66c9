// Tasks that a seat has taken together, to run in order. It goes from one to the next without the
// pool's mutex. Any of them may block, so any thread can close the batch, and take back all but the
// one that the seat is at.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>

#include "vm/run/pool/task.h"

namespace eagervm::internal {

class TaskBatch {
 public:
  struct Others {
    absl::Span<Task* const> finished;
    absl::Span<Task* const> unstarted;
  };

  // For the seat, under the mutex.
  void StartWith(Task& first) {
    size_ = 0;
    cursor_.store(0, std::memory_order_relaxed);  // The mutex orders it.
    Add(first);
  }
  void Add(Task& task) { tasks_[size_++] = &task; }

  // For the seat.
  int size() const { return size_; }
  const Task& last() const { return *tasks_[size_ - 1]; }
  // Leaves the task that has just finished to whoever closes the batch, and returns the next. If
  // that was the last, or the batch is closed, this returns null and the seat must count it.
  Task* Next() {
    int current = cursor_.load();
    const bool moved = current != kClosed && current + 1 < size_ &&
                       cursor_.compare_exchange_strong(current, current + 1);
    return moved ? tasks_[current + 1] : nullptr;
  }

  // For any thread, under the mutex, at most once for each start.
  Others Close() {
    const int current = cursor_.exchange(kClosed);
    const absl::Span<Task* const> all(tasks_.data(), size_);
    return {all.first(current), all.subspan(current + 1)};
  }

 private:
  static constexpr int kClosed = -1;

  std::atomic<int> cursor_ = kClosed;  // The task that the seat is at.
  int size_ = 0;
  std::array<Task*, kTasksInBatch> tasks_ = {};
};

// Decides how many tasks a seat takes at once. A batch pays only if its tasks are short, and if so
// many are ready that it fills, and no other seat needs to take them back.
class BatchSizer {
 public:
  void NoteTaskTime(Clock::duration time) {
    full_size_ = time * kTasksInBatch <= kNap ? kTasksInBatch : static_cast<int>(kNap / time);
  }
  int Choose(int most) {
    if (to_skip_ > 0) return --to_skip_, 1;
    return chosen_ = std::min(most, full_size_);
  }
  void NoteRun(int tasks) {  // How many of a batch have run.
    const int chosen = std::exchange(chosen_, 0);
    if (tasks < chosen) {
      to_skip_ = std::exchange(back_off_, std::min(2 * back_off_ + 1, kLongestBatchBackOff));
    } else if (chosen == full_size_) {
      back_off_ = 0;
    }
  }

 private:
  int full_size_ = 1;
  int chosen_ = 0;
  int to_skip_ = 0;
  int back_off_ = 0;
};

}  // namespace eagervm::internal
