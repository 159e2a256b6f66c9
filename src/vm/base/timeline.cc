#include "vm/base/timeline.h"

#include "vm/base/tuning.h"

namespace eagervm::internal {

Timeline::Ticket Timeline::Watch(uint64_t number, absl::AnyInvocable<void()>&& action) {
  const Lock lock(mutex_);
  if (watchers_ == nullptr) watchers_ = NewUnique<Watchers>();
  if (number < first_watched_.load()) first_watched_.store(number);
  if (count_.load() < number) {
    return watchers_->emplace(Ticket{number, ++watchers_->serial}, std::move(action)).first->first;
  }
  UpdateFirstWatched();
  return kReached;
}

void Timeline::Unwatch(Ticket ticket) {
  const Lock lock(mutex_);
  watchers_->erase(ticket);
  UpdateFirstWatched();
}

void Timeline::UpdateFirstWatched() {
  first_watched_.store(watchers_->empty() ? kNever : watchers_->begin()->first.first);
}

void Timeline::RunWatchers() {
  // An action may advance another timeline. Its watchers join the outermost call's list, so that a
  // chain of any length needs no recursion.
  using Action = absl::AnyInvocable<void()>;
  using Actions = absl::InlinedVector<Action, 2, RetryingAllocator<Action>>;
  thread_local Actions* outermost = nullptr;
  Actions due;
  {
    const Lock lock(mutex_);
    const uint64_t count = count_.load();
    while (!watchers_->empty() && watchers_->begin()->first.first <= count) {
      (outermost != nullptr ? *outermost : due).push_back(std::move(watchers_->begin()->second));
      watchers_->erase(watchers_->begin());
    }
    UpdateFirstWatched();
  }
  if (outermost != nullptr) return;
  outermost = &due;
  while (!due.empty()) {
    for (Action& action : std::exchange(due, {})) action();
  }
  outermost = nullptr;
}

void Waits::Merge(Point point) {
  if (point.KnownReached()) return;
  if (size() == capacity()) MakeRoom(/*merges=*/true);
  size() < kFewWaits ? Add(point) : push_back(point);
}

// Dropping what is reached or repeated only when the list is full spreads the cost thinly.
void Waits::MakeRoom(bool merges) {
  erase(std::remove_if(begin(), end(), [](Point wait) { return wait.KnownReached(); }), end());
  if (merges && size() > kFewWaits && 2 * size() > capacity()) {
    std::ranges::sort(*this, std::greater(),
                      [](Point wait) { return std::pair(wait.timeline, wait.number); });
    const auto same_timeline = [](Point a, Point b) { return a.timeline == b.timeline; };
    erase(std::unique(begin(), end(), same_timeline), end());
  }
  if (2 * size() > capacity()) reserve((size() <= kFewWaits ? 4 : 2) * size());
}

namespace {

struct Continuation {
  Waits waits;
  absl::AnyInvocable<void()> action;
};

void Continue(std::unique_ptr<Continuation> rest) {
  Waits& waits = rest->waits;
  while (!waits.empty() && waits.back().Reached()) waits.pop_back();
  if (waits.empty()) return rest->action();
  const Point next = waits.back();
  absl::AnyInvocable<void()> resume = [rest = std::move(rest)]() mutable {
    Continue(std::move(rest));
  };
  // NOLINTNEXTLINE(bugprone-use-after-move): Watch leaves it alone in this case.
  if (next.timeline->Watch(next.number, std::move(resume)) == Timeline::kReached) resume();
}

}  // namespace

void WhenReached(Waits waits, absl::AnyInvocable<void()> action) {
  if (std::ranges::all_of(waits, &Point::Reached)) return action();
  auto rest = NewUnique<Continuation>();
  *rest = {std::move(waits), std::move(action)};
  Continue(std::move(rest));
}

}  // namespace eagervm::internal
