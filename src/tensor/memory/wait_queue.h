// How callers wait for memory: in turn, and never for work that only they can let go on.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>
#include <eagervm/vm.h>

#include <atomic>
#include <chrono>
#include <list>
#include <map>

#include "mutex.h"

namespace eagervm::internal {

// Decides when a wait for memory should end because a lease or an open Completion may be what holds
// it up. Nobody knows which thread has a Completion, or has been handed a lease, so that takes a
// while without progress. For one thread.
class StallWatch {
 public:
  using Duration = std::chrono::milliseconds;
  struct Patience {
    Duration
        with_own_lease;  // When nothing runs, and work waits for a lease that this thread took.
    Duration otherwise;
    bool outlasts_steps = false;  // Whether to go on waiting for as long as another step runs.
  };

  StallWatch(const Vm& vm, Patience patience) : vm_(vm), patience_(patience) {}

  Deadline NextCheck();  // When to ask GivesUp next. The intervals grow.
  // `progress` is any count that changes when the wait gets nearer to its end.
  bool GivesUp(uint64_t progress);
  bool MayBeTheCause() const { return may_be_cause_; }  // As of the last GivesUp.
  Duration stalled_for() const;

 private:
  const Vm& vm_;
  const Patience patience_;
  Duration pause_{5};
  uint64_t progress_ = 0;
  bool may_be_cause_ = false;
  std::chrono::steady_clock::time_point since_ = std::chrono::steady_clock::now();
};

// A thread that stops waiting for the budget, or for an earlier call, only uses more memory. So if
// the work may be waiting for that very thread, it stops soon.
inline constexpr StallWatch::Patience kPatienceToPass = {StallWatch::Duration(10),
                                                         StallWatch::Duration(250)};
// For a wait at the capacity whose end fails nothing: the call's step allocates instead.
inline constexpr StallWatch::Patience kPatienceToDefer = {
    std::chrono::seconds(1), std::chrono::seconds(3), /*outlasts_steps=*/true};
// For one that ends in an error. Another thread's lease or Completion will end by itself, so the
// second time only breaks the deadlock of a caller that holds one which it did not acquire.
inline constexpr StallWatch::Patience kPatienceToFail = {
    std::chrono::seconds(1), std::chrono::minutes(10), /*outlasts_steps=*/true};

// The threads that wait for one limit. Only the first wakes at each release, so the cost of a
// release does not grow with their number. Thread-safe.
class WaitQueue {
 public:
  enum class End {
    kServed,
    kNothingLeft,  // No release is left to wait for, or this thread may not wait.
    kHeldUp        // See StallWatch.
  };
  struct Request {
    size_t size;  // Of the block that would serve it, or 0.
    absl::FunctionRef<bool()> retry;
    // Called at the head of the queue, first and whenever no release is left. It may cause more,
    // and returns whether to wait again.
    absl::FunctionRef<bool()> reclaim;
    StallWatch::Patience patience;
  };

  // If `strict`, a thread retries out of turn only after a stall. A simulation has no clock and no
  // other threads, so no thread queues there. Explain says that its threads wait for `reason`.
  WaitQueue(Vm& vm, const Label& reason, bool simulated, bool strict)
      : vm_(vm), reason_(reason), simulated_(simulated), strict_(strict) {}

  // An error is the block hook's, or that of a simulation that can go no further.
  absl::StatusOr<End> Wait(const Request& request);
  void NoteReturned(size_t size);  // A pending block has become free.

  size_t length() const { return length_.load(); }
  bool empty() const { return length() == 0; }
  uint64_t bytes_returned() const { return bytes_returned_.load(); }

 private:
  class Waiter;

  Vm& vm_;
  const Label reason_;
  const bool simulated_;
  const bool strict_;
  std::atomic<uint64_t> bytes_returned_ = 0;
  std::atomic<size_t> length_ = 0;  // Written under `mutex_`.

  Mutex mutex_;
  std::list<Waiter*> waiters_ ABSL_GUARDED_BY(mutex_);
  std::multimap<size_t, Waiter*> by_size_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace eagervm::internal
