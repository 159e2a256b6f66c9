// cuBLAS's handles and errors.
#pragma once

#include <absl/status/statusor.h>
#include <cublas_v2.h>

#include <memory>

namespace eagervm::cuda {

// The error of the call named `what`, as a status.
absl::Status CheckBlas(cublasStatus_t error, const char* what);

struct ReturnBlasHandle {
  void operator()(cublasHandle_t handle) const;
  int device;
};
using BlasHandle = std::unique_ptr<cublasContext, ReturnBlasHandle>;

// For a step, whose device is current. Destroying a handle waits for the whole GPU, so all Contexts
// share them, and there are as many as calls have overlapped. Thread-safe.
absl::StatusOr<BlasHandle> BorrowBlasHandle(int device);

}  // namespace eagervm::cuda
