#include "vm/base/parking.h"

#include <algorithm>
#include <bit>

namespace eagervm::internal {
namespace {

struct YieldHistory {
  uint16_t slow = 0;  // A bit for each of the latest yields.
  int switches = 0;   // Yields that let another thread run.
  Clock::time_point resume;
};
thread_local constinit YieldHistory yields = {};  // NOLINT(bugprone-throwing-static-initialization)

}  // namespace

bool YieldingPays(Clock::time_point now) {
  // Two threads that yield to each other stay on one core. A wake-up moves one to an idle core.
  if (yields.switches >= kSwitchesForParking) return yields.switches = 0, false;
  return now >= yields.resume;
}

void NoteYield(Clock::time_point start, Clock::time_point end) {
  yields.switches += end - start >= kSwitchingYield;
  const bool slow = end - start >= kSlowYield;
  yields.slow = yields.slow << 1 | static_cast<int>(slow);
  // One or two may be bad luck.
  if (slow && std::popcount(yields.slow) > 2) {
    yields.resume = end + kYieldPenalty * std::min<Clock::duration>(end - start, 32 * kSlowYield);
  }
}

void YieldIfItPays() {
  const Clock::time_point now = Clock::now();
  if (!YieldingPays(now)) return;
  std::this_thread::yield();
  NoteYield(now, Clock::now());
}

bool Parker::Park(Deadline deadline) {
  std::unique_lock lock(mutex_);
  if (State awake = kAwake; state_.compare_exchange_strong(awake, kParked)) {
    const auto notified = [this] { return state_.load() == kNotified; };
    if (deadline.never()) {
      wake_.wait(lock, notified);
    } else {
      wake_.wait_until(lock, deadline.when(), notified);
    }
  }
  return state_.exchange(kAwake) == kNotified;
}

void Parker::Unpark() {
  if (state_.exchange(kNotified) != kParked) return;
  // The sleeper holds the mutex from its last look at the state until it is asleep.
  mutex_.lock();
  mutex_.unlock();
  wake_.notify_one();
}

bool ParkForAny(absl::Span<const Point> points, Deadline deadline) {
  // Shared, because a watcher may still run after Unwatch.
  const auto parker = NewShared<Parker>();
  absl::InlinedVector<Timeline::Ticket, 4, RetryingAllocator<Timeline::Ticket>> tickets;
  for (const Point& point : points) {
    const Timeline::Ticket ticket =
        point.timeline->Watch(point.number, [parker] { parker->Unpark(); });
    if (ticket == Timeline::kReached) break;
    tickets.push_back(ticket);
  }
  if (tickets.size() == points.size()) parker->Park(deadline);
  for (size_t i = 0; i < tickets.size(); ++i) points[i].timeline->Unwatch(tickets[i]);
  return std::ranges::any_of(points, &Point::Reached);
}

bool Waiter::WaitForAll(absl::Span<const Point> points, Deadline deadline) {
  return std::ranges::all_of(points, [&](const Point& point) {
    return SpinFor([&] { return point.Reached(); }) || WaitForAny({point}, deadline);
  });
}

}  // namespace eagervm::internal
