#include "vm/run/job_queue.h"

#include <algorithm>
#include <cassert>
#include <utility>

namespace eagervm::internal {

JobQueue::JobQueue(const char* label, const VmOptions& options, ByteBudget& budget)
    : options_(options), budget_(budget) {
  finished_.set_label(label);
  waited_.set_label(label);
}

void JobQueue::Add(Job job, Waits waits) {
  mutex_.lock();
  job.waited = waiting_.insert(waiting_.end(), {++num_added_, job.order});
  mutex_.unlock();
  auto held = NewUnique<Job>();
  *held = std::move(job);
  WhenReached(std::move(waits), [this, held = std::move(held)] {
    budget_.Take(held->bytes, /*within_limit=*/false);
    mutex_.lock();
    next_batch_.push_back(std::move(*held));
    ++num_due_;
    mutex_.unlock();
    due_.Advance();
    Hurry();
  });
}

void JobQueue::AddDue(Vector<Job>& jobs) {
  mutex_.lock();
  std::ranges::move(jobs, std::back_inserter(next_batch_));
  num_due_.store(num_due_.load() + jobs.size(), std::memory_order_release);  // For its loads.
  const bool many = next_batch_.size() >= kLeastReleaseBacklog;
  mutex_.unlock();
  due_.Advance(jobs.size());
  jobs.clear();
  if (many) Hurry();
}

void JobQueue::RunHere(absl::AnyInvocable<void()>& run) const {
  if (const absl::Status status = Guarded(run); !status.ok()) {
    WarnIfError(options_, "a release function failed", status);
  }
  run = nullptr;  // Its captures are gone before it counts as finished.
}

Pause JobQueue::RunDue() {
  const Point hurry = NextPoint(hurries_);
  mutex_.lock();
  batch_.clear();
  if (batch_.capacity() > 8 * kLeastReleaseBacklog) batch_.shrink_to_fit();
  batch_.swap(next_batch_);
  finished_before_batch_ = finished_.count();
  assert(finished_before_batch_ + batch_.size() == num_due_.load());
  mutex_.unlock();
  bool naps = false;
  for (Job& job : batch_) {
    RunHere(job.run);
    budget_.Return(job.bytes);
    finished_.Advance();
    naps |= !job.waited;
    if (job.waited) {
      mutex_.lock();
      waiting_.erase(*job.waited);
      const uint64_t up_to = waiting_.empty() ? num_added_.load() : waiting_.front().number - 1;
      mutex_.unlock();
      waited_.Advance(up_to - waited_.count());
    }
    progress_.Advance();
  }
  if (expects_another_.exchange(false)) naps = false;
  return naps ? Pause{hurry, /*at_most_a_nap=*/true} : Pause{{&due_, finished_.count() + 1}};
}

bool JobQueue::AnyUnfinishedBefore(uint64_t order) {
  const Lock lock(mutex_);
  const auto earlier = [order](const auto& job) { return job.order < order; };
  const auto running = absl::MakeSpan(batch_).subspan(finished_.count() - finished_before_batch_);
  return std::ranges::any_of(waiting_, earlier) || std::ranges::any_of(running, earlier) ||
         std::ranges::any_of(next_batch_, earlier);
}

size_t JobQueue::unfinished() {
  const Lock lock(mutex_);
  const auto running = absl::MakeSpan(batch_).subspan(finished_.count() - finished_before_batch_);
  const auto never_waited = [](const Job& job) { return !job.waited; };
  return waiting_.size() + std::ranges::count_if(running, never_waited) +
         std::ranges::count_if(next_batch_, never_waited);
}

}  // namespace eagervm::internal
