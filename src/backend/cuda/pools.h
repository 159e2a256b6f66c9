// What a stream needs for every batch and is slow to make. Each pool is thread-safe, and gives only
// while a device is current.
#pragma once

#include <eagervm/cuda/backend.h>

#include <vector>

#include "mutex.h"

namespace eagervm::cuda {

class EAGERVM_API EventPool {
 public:
  EventPool() = default;  // For events to wait for, which keep no time.
  explicit EventPool(unsigned flags) : flags_(flags) {}

  absl::StatusOr<cudaEvent_t> Take();
  void Put(cudaEvent_t event);  // Nothing may wait for it, or be about to.
  void Clear();                 // With its device current, once all that it gave has come back.

 private:
  const unsigned flags_ = cudaEventDisableTiming | cudaEventBlockingSync;
  internal::Mutex mutex_;
  std::vector<cudaEvent_t> free_ ABSL_GUARDED_BY(mutex_);
};

// Words of pinned memory, which a kernel writes and the host reads at the same address. All streams
// share one pool, since freeing pinned memory waits for the whole GPU.
class FlagPool {
 public:
  static FlagPool& Get();

  absl::StatusOr<int*> Take(int device);  // It is 0. `device` is the current one.
  void Put(int* flag);

 private:
  struct Page {
    int device;
    void* memory;
  };

  bool IsUnused() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void FreeIfUnused();

  internal::Mutex mutex_;
  std::vector<int*> free_ ABSL_GUARDED_BY(mutex_);
  std::vector<Page> pages_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace eagervm::cuda
