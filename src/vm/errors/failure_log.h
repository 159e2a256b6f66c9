// Failures that one kind of observer has yet to report: Synchronize, say, or the compute callbacks.
// Each observer gets the earliest submitted failure between the previous observer and itself.
#pragma once

#include <absl/status/status.h>

#include <atomic>
#include <cstdint>

#include "vm/base/timeline.h"

namespace eagervm::internal {

// Thread-safe.
class FailureLog {
 public:
  bool any() const { return any_.load(); }
  void Add(uint64_t order, const absl::Status& error);

  // The VM thread announces each observer at its place in the order.
  void Expect(uint64_t order) {
    // Later instructions reach their threads through a queue's count, which carries this along.
    last_observer_.store(order, std::memory_order_relaxed);
  }
  // Observers that run side by side also enter and leave, so that none takes another's failure. One
  // that leaves without taking passes its failure to the next.
  void Enter(uint64_t order);
  void Leave(uint64_t order);

  // Everything before `order` must have finished. kNever takes all.
  absl::Status Take(uint64_t order);

 private:
  using Failures = Map<uint64_t, absl::Status>;  // By order.
  void KeepFirstBetween(uint64_t begin, uint64_t end, Failures& dropped)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  std::atomic<bool> any_ = false;  // Written under mutex_.
  Mutex mutex_;
  Failures failures_ ABSL_GUARDED_BY(mutex_);
  Set<uint64_t> entered_ ABSL_GUARDED_BY(mutex_);
  std::atomic<uint64_t> last_observer_ = 0;
};

}  // namespace eagervm::internal
