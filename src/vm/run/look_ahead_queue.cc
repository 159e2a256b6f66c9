#include "vm/run/look_ahead_queue.h"

#include <algorithm>

namespace eagervm::internal {
namespace {

// The queue keeps a Completion and hands on metadata for its head alone. A step that takes memory
// may have to wait for a release that comes after the head.
bool MayOvertake(Entry& entry) {
  const Extras* extras = entry.message().extras();
  return entry.RunsInOnePhase() && (extras == nullptr || extras->bytes == 0);
}

}  // namespace

int LookAheadQueue::Run(int most, bool brief_only) {
  for (int ran = 0; ran < most; ++ran) {
    if (HostQueue::Run(1, brief_only) == 0) {
      if (brief_only || StoppedEmpty() || !Overtake()) return ran;
      continue;
    }
    uint64_t done = done_.load() >> 1;
    uint64_t passed = 0;
    for (; (done & 1) != 0; done >>= 1, ++passed) PopHead(*head_->Resolve());
    done_.store(done);
    if (passed != 0) finished().Advance(passed);
  }
  StopAt({});
  return most;
}

// Runs the first entry after the head that may start. If there is none, sets the blocker.
bool LookAheadQueue::Overtake() {
  Points blockers = {blocker()};
  known_published_ = published().count();  // It must cover what is popped for having run ahead.
  const uint64_t queued = known_published_ - started_;
  const uint64_t window = window_;
  if (queued <= window) blockers.push_back({&published(), started_ + queued + 1});
  Entry* entry = head_->Resolve();
  for (uint64_t place = 1; place < queued && place <= window; ++place) {
    entry = entry->end()->Resolve();
    if ((done_.load() >> place & 1) != 0 || !MayOvertake(*entry)) continue;
    const absl::Span<Point> waits = entry->waits();
    const auto behind = [this](Point wait) {
      return wait.timeline == &finished() && !wait.Reached();
    };
    if (std::ranges::any_of(waits, behind)) continue;  // That takes the head to finish.
    const Point* wait = std::ranges::find_if_not(waits, &Point::Reached);
    if (wait == waits.end()) {
      RunStep(entry->message(), entry->order);
      done_ |= uint64_t{1} << place;
      return true;
    }
    const auto same = std::ranges::find(blockers, wait->timeline, &Point::timeline);
    if (same == blockers.end()) {
      blockers.push_back(*wait);
    } else {
      same->number = std::min(same->number, wait->number);
    }
  }
  StopAtAny(blockers);
  return false;
}

void LookAheadQueue::StopAtAny(const Points& points) {
  for (const auto& [timeline, ticket] : std::exchange(watched_, {})) timeline->Unwatch(ticket);
  StopAt(points.size() == 1 ? points[0] : NextPoint(news_));
  if (points.size() == 1) return;
  for (const Point& point : points) {
    const Timeline::Ticket ticket =
        point.timeline->Watch(point.number, [this] { news_.Advance(); });
    if (ticket == Timeline::kReached) return news_.Advance();
    watched_.emplace_back(point.timeline, ticket);
  }
}

const char* LookAheadQueue::Activity(uint64_t number) {
  const uint64_t place = number - finished().count() - 1;
  return place < 64 && (done_.load() >> place & 1) != 0 ? "has run ahead of its turn"
                                                        : HostQueue::Activity(number);
}

}  // namespace eagervm::internal
