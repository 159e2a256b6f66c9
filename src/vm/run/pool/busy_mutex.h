// A mutex that threads take in turn for a moment each, which is not worth a sleep.
#pragma once

#include <atomic>

#include "vm/base/parking.h"

namespace eagervm::internal {

class ABSL_LOCKABLE BusyMutex : public Mutex {
 public:
  // Spins before it sleeps. It does not yield, since the thread may hold the scheduler.
  void SpinLock() ABSL_EXCLUSIVE_LOCK_FUNCTION() ABSL_NO_THREAD_SAFETY_ANALYSIS {
    if (try_lock()) return;
    ++spinners_;
    const bool locked = PollFor(kYield, [this] { return try_lock(); });
    --spinners_;
    if (!locked) lock();
  }
  // For a thread that has just unlocked it, to give others a turn. That thread has the cache line,
  // so it would otherwise win every time.
  void SpinLockAfterOthers() ABSL_EXCLUSIVE_LOCK_FUNCTION() ABSL_NO_THREAD_SAFETY_ANALYSIS {
    if (spinners_.load() != 0) PollFor(kSpin, [this] { return spinners_.load() == 0; });
    SpinLock();
  }

 private:
  std::atomic<int> spinners_ = 0;
};

}  // namespace eagervm::internal
