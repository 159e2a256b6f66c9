// Buffers that hold a reduction's identity, filled once and lent to every partial tensor that needs
// one. Thread-safe.
#pragma once

#include <atomic>
#include <list>
#include <memory>

#include "mutex.h"
#include "tensor/ops/storage.h"

namespace eagervm::internal {

class Fillers final : public Extension {
 public:
  explicit Fillers(Runtime& runtime) : runtime_(runtime) {}

  // The result must not be written; see Borrow.
  absl::StatusOr<Tensor> Get(Device device, DType dtype, ReduceType type, int64_t count, Site site);
  void Trim(Device device) override;

 private:
  struct Entry {
    ReduceType type;
    Tensor tensor;
    std::shared_ptr<std::atomic<bool>> failed;  // Its fill did, or was cancelled.
  };

  Tensor Find(Device device, DType dtype, ReduceType type,
              int64_t count);  // Unset if there is none.

  Runtime& runtime_;
  Mutex mutex_;
  std::list<Entry> entries_ ABSL_GUARDED_BY(mutex_);  // The most recently used is first.
};

}  // namespace eagervm::internal
