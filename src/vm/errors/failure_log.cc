#include "vm/errors/failure_log.h"

#include <iterator>

namespace eagervm::internal {

void FailureLog::Add(uint64_t order, const absl::Status& error) {
  Failures dropped;  // Destroyed after the lock is released.
  const Lock lock(mutex_);
  failures_.emplace(order, error);
  any_.store(true);
  // Of the failures after the last observer only the first can ever be reported.
  KeepFirstBetween(last_observer_.load(), kNever, dropped);
}

void FailureLog::KeepFirstBetween(uint64_t begin, uint64_t end, Failures& dropped) {
  const auto first = failures_.upper_bound(begin);
  if (first == failures_.end()) return;
  for (auto later = std::next(first); later != failures_.end() && later->first < end;) {
    dropped.insert(failures_.extract(later++));
  }
}

void FailureLog::Enter(uint64_t order) {
  Expect(order);
  const Lock lock(mutex_);
  entered_.insert(order);
}

void FailureLog::Leave(uint64_t order) {
  Failures dropped;
  const Lock lock(mutex_);
  entered_.erase(order);
  // If it gave up, the failures on both sides of it now go to one observer.
  const auto next = entered_.upper_bound(order);
  KeepFirstBetween(next == entered_.begin() ? 0 : *std::prev(next),
                   next == entered_.end() ? kNever : *next, dropped);
}

absl::Status FailureLog::Take(uint64_t order) {
  if (!any()) return absl::OkStatus();
  Failures taken;
  const Lock lock(mutex_);
  const auto own = entered_.lower_bound(order);
  auto failure = failures_.lower_bound(own == entered_.begin() ? 0 : *std::prev(own));
  while (failure != failures_.end() && failure->first < order)
    taken.insert(failures_.extract(failure++));
  any_.store(!failures_.empty());
  return taken.empty() ? absl::OkStatus() : taken.begin()->second;
}

}  // namespace eagervm::internal
