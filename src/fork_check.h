// Tells whether this process has been forked since some moment. Thread-safe, and safe during exit.
#pragma once

#include <pthread.h>

#include <atomic>
#include <cstdint>
#include <optional>

namespace eagervm::internal {

// In a forked child the threads are gone and any lock may be held, so what was made in the parent
// must not be touched. Each shared library counts forks for itself.
class ForkCheck {
 public:
  ForkCheck() noexcept {
    // pthread_once, unlike a static's guard, survives a fork in the middle of it.
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, [] { pthread_atfork(nullptr, nullptr, [] { ++forks_; }); });
    forks_before_ = forks_.load();
  }

  bool forked() const { return forks_.load() != forks_before_; }

 private:
  [[gnu::visibility("hidden")]] static inline std::atomic<uint32_t> forks_ = 0;
  uint32_t forks_before_;
};

// The same for something that the process keeps once it has used it, such as CUDA or MPI.
class FirstUse {
 public:
  void Note() {
    if (!since_.load()) since_.store(ForkCheck());
  }
  bool forked() const {
    const std::optional<ForkCheck> since = since_.load();
    return since && since->forked();
  }

 private:
  std::atomic<std::optional<ForkCheck>> since_;
};

}  // namespace eagervm::internal
