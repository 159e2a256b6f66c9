// The scheduler's mutex. A thread that stands in for the VM thread takes it for each step, so this
// is inline, and unlocks with a plain store. Stand-ins only call try_lock: at most one thread at a
// time may wait in lock.
#pragma once

#include <algorithm>
#include <atomic>

#include "vm/base/parking.h"

namespace eagervm::internal {

class ABSL_LOCKABLE SchedulerMutex {
 public:
  bool try_lock() ABSL_EXCLUSIVE_TRYLOCK_FUNCTION(true) { return !held_.exchange(true); }
  void lock() ABSL_EXCLUSIVE_LOCK_FUNCTION() {
    const auto take = [this] { return !held_.load() && !held_.exchange(true); };
    if (Spin(take)) return;
    awaited_.store(true);
    // An unlock at this very moment may miss the flag, while its store is not yet visible here.
    // Then nobody wakes this thread, so it parks with a deadline.
    for (Clock::duration pause = kNap; !take();
         pause = std::min<Clock::duration>(4 * pause, kLongestPause)) {
      waiter_.Park(pause);
    }
    awaited_.store(false);
  }
  void unlock() ABSL_UNLOCK_FUNCTION() {
    held_.store(false, std::memory_order_release);  // Pairs with each exchange.
    if (awaited_.load()) [[unlikely]] {
      waiter_.Unpark();
    }
  }

 private:
  std::atomic<bool> held_ = false;
  std::atomic<bool> awaited_ = false;
  Parker waiter_;
};

}  // namespace eagervm::internal
