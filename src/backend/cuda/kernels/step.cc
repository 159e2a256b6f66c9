#include "backend/cuda/kernels/step.h"

#include <memory>

namespace eagervm::cuda {

absl::StatusOr<void*> Step::Take(size_t bytes) {
  void* memory = scratch_.data();
  size_t left = scratch_.size();
  if (std::align(kScratchAlignment, bytes, memory, left) == nullptr) {
    return absl::InternalError("a kernel needs more scratch memory than it has declared");
  }
  scratch_ = scratch_.last(left - bytes);
  return memory;
}

}  // namespace eagervm::cuda
