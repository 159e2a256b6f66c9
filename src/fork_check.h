// Tells whether this process has been forked since some moment. Thread-safe, and safe during exit.
#pragma once

#include <pthread.h>

#include <atomic>
#include <cstdint>

namespace eagervm::internal {

// In a forked child the threads are gone and any lock may be held, so what was made in the parent
// must not be touched. Each shared library counts forks for itself.
class ForkCheck {
 public:
  ForkCheck() {
    // pthread_once, unlike a static's guard, survives a fork in the middle of it.
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, [] { pthread_atfork(nullptr, nullptr, [] { ++forks_; }); });
    forks_before_ = forks_.load();
  }

  bool forked() const { return forks_.load() != forks_before_; }
  bool made_in_child() const { return forks_before_ != 0; }  // Of a process that had made one too.

 private:
  [[gnu::visibility("hidden")]] static inline std::atomic<uint32_t> forks_ = 0;
  uint32_t forks_before_;
};

}  // namespace eagervm::internal
