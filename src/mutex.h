// The standard mutex, annotated so that clang's -Wthread-safety checks what it guards.
#pragma once

#include <absl/base/thread_annotations.h>

#include <condition_variable>
#include <mutex>

namespace eagervm::internal {

class ABSL_LOCKABLE Mutex {
 public:
  void lock() ABSL_EXCLUSIVE_LOCK_FUNCTION() { mutex_.lock(); }
  bool try_lock() ABSL_EXCLUSIVE_TRYLOCK_FUNCTION(true) { return mutex_.try_lock(); }
  void unlock() ABSL_UNLOCK_FUNCTION() { mutex_.unlock(); }

 private:
  friend class Condition;
  std::mutex mutex_;
};

template <class M>
class ABSL_SCOPED_LOCKABLE Lock {
 public:
  explicit Lock(M& mutex) ABSL_EXCLUSIVE_LOCK_FUNCTION(mutex) : mutex_(mutex) { mutex.lock(); }
  Lock(const Lock&) = delete;
  ~Lock() ABSL_UNLOCK_FUNCTION() { mutex_.unlock(); }

 private:
  M& mutex_;
};

// A Lock that can let go for a while.
class ABSL_SCOPED_LOCKABLE UniqueLock {
 public:
  explicit UniqueLock(Mutex& mutex) ABSL_EXCLUSIVE_LOCK_FUNCTION(mutex) : lock_(mutex) {}
  ~UniqueLock() ABSL_UNLOCK_FUNCTION() = default;

  void lock() ABSL_EXCLUSIVE_LOCK_FUNCTION() { lock_.lock(); }
  void unlock() ABSL_UNLOCK_FUNCTION() { lock_.unlock(); }

 private:
  std::unique_lock<Mutex> lock_;
};

// A condition variable. Call Wait in a loop, since the analysis does not see into a predicate.
// Unlike std::condition_variable_any it allocates nothing, so a kernel may make one.
class Condition : private std::condition_variable {
 public:
  using condition_variable::notify_all;
  using condition_variable::notify_one;

  void Wait(Mutex& mutex) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    std::unique_lock lock(mutex.mutex_, std::adopt_lock);
    wait(lock);
    lock.release();
  }
};

}  // namespace eagervm::internal
