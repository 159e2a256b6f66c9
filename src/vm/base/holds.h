// Timelines for what is ordered like an instruction but is in no queue, such as a lease or an infer
// step that must wait. Each such *hold* borrows a timeline, and advances it once. Thread-safe.
#pragma once

#include <eagervm/options.h>

#include <atomic>
#include <thread>

#include "vm/base/timeline.h"

namespace eagervm::internal {

class Holds {
 public:
  // For the VM thread. Returns the point at which the hold is closed.
  Point Open(const char* label) {
    const Lock lock(mutex_);
    Timeline& hold = free_.empty() ? all_.emplace_back() : *free_.back();
    if (!free_.empty()) free_.pop_back();
    hold.set_label(label);
    ++open_;
    return NextPoint(hold);
  }

  void Close(Timeline* hold) {
    hold->Advance();
    const Lock lock(mutex_);
    leases_.erase(hold);
    free_.push_back(hold);
    --open_;
  }
  // For the VM thread. Replaces the points in `waits` that count no queue's entries, of which there
  // may be any number, with one. Those on `own` stay as they are.
  void Join(Waits& waits, const Timeline* own) {
    const auto first = std::partition(waits.begin(), waits.end(), [own](Point wait) {
      return wait.timeline == own || wait.timeline->kind() == Timeline::Kind::kQueue;
    });
    if (waits.end() - first < 2) return;
    const bool of_pool = first->timeline->kind() == Timeline::Kind::kTask;
    const Point joined = Open(of_pool ? "many instructions of a pool" : first->timeline->label());
    WhenReached(Waits(first, waits.end()), [this, hold = joined.timeline] { Close(hold); });
    *first = joined;
    waits.erase(first + 1, waits.end());
  }
  bool any_open() const { return open_.load() != 0; }

  // The hold is the calling thread's lease, from now until it closes.
  void GiveToCaller(Timeline* hold) {
    const Lock lock(mutex_);
    leases_.emplace(hold, std::this_thread::get_id());
  }
  // For an Acquire that has given up. Later work waits on the hold alone, so it still takes its
  // turn.
  void Abandon(Timeline* hold, Waits turn) {
    ++abandoned_;
    WhenReached(std::move(turn), [this, hold] {
      Close(hold);
      --abandoned_;
    });
  }
  size_t abandoned() const { return abandoned_.load(); }

  Holdups HoldupsByLeases() {
    bool awaited = false, held_by_caller = false;
    const Lock lock(mutex_);
    for (const auto& [hold, thread] : leases_) {
      awaited |= hold->watched();
      held_by_caller |= thread == std::this_thread::get_id();
    }
    return {.by_caller = awaited && held_by_caller, .by_anyone = awaited};
  }

 private:
  std::atomic<size_t> open_ = 0;
  std::atomic<size_t> abandoned_ = 0;
  Mutex mutex_;
  Deque<Timeline> all_ ABSL_GUARDED_BY(mutex_);
  Vector<Timeline*> free_ ABSL_GUARDED_BY(mutex_);
  Map<Timeline*, std::thread::id> leases_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace eagervm::internal
