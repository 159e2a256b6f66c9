// The one way in which anything waits for anything: a counter, and a number for it to reach.
#pragma once

#include <absl/container/inlined_vector.h>
#include <absl/functional/any_invocable.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <utility>

#include "mutex.h"
#include "vm/base/memory.h"

namespace eagervm::internal {

inline constexpr uint64_t kNever = ~uint64_t{0};  // A number that no counter reaches.

// A count that only rises. Thread-safe, except where stated.
class Timeline {
 public:
  using Ticket = std::pair<uint64_t, uint64_t>;  // The number waited for, and a serial.
  static constexpr Ticket kReached = {0, 0};

  enum class Kind : uint8_t {
    // It counts a queue's entries. Another core keeps writing it, so each look would miss the
    // cache, and the VM thread looks only when it calls Sample.
    kQueue,
    kTask,  // It stands for one entry of a pool at a time.
    kOther,
  };

  explicit Timeline(Kind kind) : kind_(kind) {}
  Timeline() = default;

  uint64_t count() const { return count_.load(); }
  void Advance(uint64_t by = 1) {
    // Either this sees the watcher or Watch sees the count, since both write first and then read.
    if (count_.fetch_add(by) + by >= first_watched_.load()) [[unlikely]] {
      RunWatchers();
    }
  }

  // Has the thread that advances the count to `number` call `action`, which must be short and call
  // no user code. If the count is there already, returns kReached and leaves `action` alone.
  Ticket Watch(uint64_t number, absl::AnyInvocable<void()>&& action);
  void Unwatch(Ticket ticket);  // The action may still be running when this returns.
  bool watched() const { return first_watched_.load() != kNever; }
  Kind kind() const { return kind_; }

  // For the VM thread.

  void Sample() { known_count_ = count(); }
  bool KnownToReach(uint64_t number) {
    return known_count_ >= number || (kind_ != Kind::kQueue && (known_count_ = count()) >= number);
  }
  const char* label() const { return label_; }  // What Explain calls it.
  void set_label(const char* label) { label_ = label; }

 private:
  struct Watchers : Map<Ticket, absl::AnyInvocable<void()>> {
    uint64_t serial = 0;
  };

  void RunWatchers();
  void UpdateFirstWatched() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  std::atomic<uint64_t> count_ = 0;
  std::atomic<uint64_t> first_watched_ = kNever;  // Written under mutex_.
  Mutex mutex_;
  std::unique_ptr<Watchers> watchers_ ABSL_GUARDED_BY(mutex_);  // Most timelines never have any.
  // These come last, so that they are not on the count's cache line.
  uint64_t known_count_ = 0;
  const char* label_ = "";
  const Kind kind_ = Kind::kOther;
};

struct Point {
  Timeline* timeline = nullptr;  // Null for a point that needs no waiting.
  uint64_t number = 0;

  bool Reached() const { return timeline == nullptr || timeline->count() >= number; }
  // The same for the VM thread, but cheaper, and possibly behind the times.
  bool KnownReached() const { return timeline == nullptr || timeline->KnownToReach(number); }
  bool operator==(const Point&) const = default;
};

inline Point NextPoint(Timeline& timeline) { return {&timeline, timeline.count() + 1}; }

// Points of which none was known to be reached when the VM thread added it.
class Waits : public absl::InlinedVector<Point, 4, RetryingAllocator<Point>> {
 public:
  using InlinedVector::InlinedVector;

  // Keeps one point for each timeline.
  [[gnu::always_inline]] void Add(Point point) {
    if (point.KnownReached()) return;
    for (Point& wait : *this) {
      if (wait.timeline != point.timeline) continue;
      wait.number = std::max(wait.number, point.number);
      return;
    }
    push_back(point);
  }
  // Like Add, but in constant time on average, so a long list may name a timeline twice.
  void Merge(Point point);
  // Likewise, but it looks for no other point on the same timeline.
  void AddNew(Point point) {
    if (size() == capacity()) MakeRoom(/*merges=*/false);
    push_back(point);
  }
  void Reset() {  // Unlike clear, keeps the storage.
    while (!empty()) pop_back();
  }

 private:
  void MakeRoom(bool merges);
};

// Calls `action` once all of `waits` are reached: now, or as a watcher's action.
void WhenReached(Waits waits, absl::AnyInvocable<void()> action);

}  // namespace eagervm::internal
