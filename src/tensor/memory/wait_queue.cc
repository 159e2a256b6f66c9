#include "tensor/memory/wait_queue.h"

#include <algorithm>
#include <condition_variable>
#include <optional>
#include <utility>

namespace eagervm::internal {
namespace {

using Clock = std::chrono::steady_clock;

// A shorter pause would notice a stall sooner, and wake a blocked thread more often.
constexpr StallWatch::Duration kLongestPause{250};
// The first in the queue may be waiting for a step that in turn waits for a thread behind it.
constexpr StallWatch::Duration kOutOfTurnAfter{1000};

// Whether this thread is in a queue. Its block hook may allocate too, and cannot wait behind it.
thread_local bool is_queued = false;

absl::StatusOr<WaitQueue::End> EndOf(const absl::Status& status) {
  if (status.ok()) return WaitQueue::End::kServed;
  if (absl::IsResourceExhausted(status) || absl::IsFailedPrecondition(status)) {
    return WaitQueue::End::kNothingLeft;
  }
  return status;
}

}  // namespace

Deadline StallWatch::NextCheck() { return pause_ = std::min(2 * pause_, kLongestPause); }

StallWatch::Duration StallWatch::stalled_for() const {
  return std::chrono::duration_cast<Duration>(Clock::now() - since_);
}

bool StallWatch::GivesUp(uint64_t progress) {
  const Holdups holdups = vm_.holdups();
  const bool moved = std::exchange(progress_, progress) != progress;
  may_be_cause_ = holdups.by_anyone && !moved;
  if (moved || (patience_.outlasts_steps && holdups.running && !vm_.InStep())) {
    since_ = Clock::now();
    return false;
  }
  const bool own = holdups.by_caller && !holdups.running;
  return holdups.by_anyone &&
         stalled_for() >= (own ? patience_.with_own_lease : patience_.otherwise);
}

class WaitQueue::Waiter {
 public:
  Waiter(WaitQueue& queue, size_t size) : queue_(queue) {
    std::list<Waiter*> node = {this};  // Made first, so that a failure leaves the queue as it was.
    const Lock lock(queue_.mutex_);
    by_size_ = queue_.by_size_.emplace(size, this);
    entry_ = node.begin();
    queue_.waiters_.splice(queue_.waiters_.end(), node);
    ++queue_.length_;
    is_queued = true;
  }
  Waiter(const Waiter&) = delete;
  ~Waiter() {
    is_queued = false;
    const Lock lock(queue_.mutex_);
    queue_.by_size_.erase(by_size_);
    queue_.waiters_.erase(entry_);
    --queue_.length_;
    if (!queue_.waiters_.empty()) queue_.waiters_.front()->wake_.notify_one();
  }

  bool first() const {
    const Lock lock(queue_.mutex_);
    return queue_.waiters_.front() == this;
  }

  // Returns true once this is first or has been woken, and false at the deadline.
  bool Sleep(Deadline until) {
    const Lock lock(queue_.mutex_);
    for (bool timed_out = false;
         !std::exchange(woken_, false) && queue_.waiters_.front() != this;) {
      if (timed_out) return false;
      timed_out = wake_.wait_until(queue_.mutex_, until.when()) == std::cv_status::timeout;
    }
    return true;
  }
  void Wake() {  // Under the queue's mutex.
    woken_ = true;
    wake_.notify_one();
  }

 private:
  WaitQueue& queue_;
  std::list<Waiter*>::iterator entry_;
  std::multimap<size_t, Waiter*>::iterator by_size_;
  std::condition_variable_any wake_;
  bool woken_ = false;
};

absl::StatusOr<WaitQueue::End> WaitQueue::Wait(const Request& request) {
  // A step waits only for what came before it, so it must not wait for a caller's turn.
  std::optional<Waiter> waiter;
  if (!simulated_ && !is_queued && !vm_.InStepOrCallback()) waiter.emplace(*this, request.size);
  const uint64_t at_start = bytes_returned();
  StallWatch watch(vm_, request.patience);
  bool reclaimed = false;
  for (;;) {
    const Deadline check = simulated_ ? Deadline() : watch.NextCheck();
    const bool first = !waiter || waiter->first();
    if (first && !std::exchange(reclaimed, true)) {
      if (request.retry()) return End::kServed;
      request.reclaim();
    }
    const absl::Status status =
        first ? vm_.WaitForRelease(request.retry, check)
              : vm_.Block([&](Deadline until) { return waiter->Sleep(until); }, check, reason_);
    const bool check_due = absl::IsDeadlineExceeded(status) && check.expired();
    if (first && absl::IsResourceExhausted(status) && request.reclaim()) continue;
    if (!check_due && (first || !status.ok())) return EndOf(status);

    if (first) request.reclaim();  // Blocks may have been dropped meanwhile.
    const bool gives_up = check_due && watch.GivesUp(bytes_returned() - at_start);
    const bool stalled =
        check_due && (watch.MayBeTheCause() || watch.stalled_for() >= kOutOfTurnAfter);
    if ((!strict_ || stalled) && request.retry()) return End::kServed;
    if (gives_up) return End::kHeldUp;
  }
}

void WaitQueue::NoteReturned(size_t size) {
  bytes_returned_ += size;
  if (strict_ || empty()) return;
  const Lock lock(mutex_);
  const auto found = by_size_.lower_bound(size);
  if (found != by_size_.end() && found->first == size) found->second->Wake();
}

}  // namespace eagervm::internal
