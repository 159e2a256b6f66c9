// A thread's last CUDA error. Each copy of the runtime keeps its own, and nvcc by default links a
// copy into each program or library, where a failed launch is not seen by ours.
#pragma once

#include <absl/container/inlined_vector.h>
#include <eagervm/cuda/backend.h>

namespace eagervm::cuda {

// Returns and clears this thread's last error, in our runtime and in those of the running step.
EAGERVM_API cudaError_t TakeLastError();

// Collects, while it lasts, the other runtimes from which this thread calls StreamOf.
class StepRuntimes {
 public:
  StepRuntimes();
  StepRuntimes(const StepRuntimes&) = delete;
  ~StepRuntimes();

  void Add(LastErrorGetter runtime);
  cudaError_t TakeLastError() const;

 private:
  StepRuntimes* const outer_;
  absl::InlinedVector<LastErrorGetter, 2> runtimes_;
};

}  // namespace eagervm::cuda
