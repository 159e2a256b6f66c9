#include "backend/cuda/kernels/blas_handle.h"

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "backend/cuda/device.h"
#include "mutex.h"
#include "status_macros.h"

namespace eagervm::cuda {
namespace {

struct IdleHandles {
  static IdleHandles& Get() {
    static auto* const kIdle = new IdleHandles;  // Never destroyed: a stream may outlive main.
    return *kIdle;
  }

  internal::Mutex mutex;
  std::map<int, std::vector<cublasHandle_t>> by_device ABSL_GUARDED_BY(mutex);
  bool destruction_requested ABSL_GUARDED_BY(mutex) = false;
};

void DestroyIdleHandles() {
  IdleHandles& idle = IdleHandles::Get();
  internal::UniqueLock lock(idle.mutex);
  const auto by_device = std::exchange(idle.by_device, {});
  idle.destruction_requested = false;
  lock.unlock();
  for (const auto& [device, handles] : by_device) {
    const DeviceScope scope(device);
    if (!scope.status().ok()) continue;
    for (cublasHandle_t handle : handles) cublasDestroy(handle);
  }
}

}  // namespace

absl::Status CheckBlas(cublasStatus_t error, const char* what) {
  if (error == CUBLAS_STATUS_SUCCESS) return absl::OkStatus();
  return {error == CUBLAS_STATUS_ALLOC_FAILED ? absl::StatusCode::kResourceExhausted
                                              : absl::StatusCode::kInternal,
          std::string(what) + ": " + cublasGetStatusName(error)};
}

void ReturnBlasHandle::operator()(cublasHandle_t handle) const {
  IdleHandles& idle = IdleHandles::Get();
  internal::UniqueLock lock(idle.mutex);
  idle.by_device[device].push_back(handle);
  if (std::exchange(idle.destruction_requested, true)) return;
  lock.unlock();
  AfterLastStream(DestroyIdleHandles);
}

absl::StatusOr<BlasHandle> BorrowBlasHandle(int device) {
  IdleHandles& idle = IdleHandles::Get();
  cublasHandle_t handle = nullptr;
  if (const internal::Lock lock(idle.mutex); !idle.by_device[device].empty()) {
    handle = idle.by_device[device].back();
    idle.by_device[device].pop_back();
  }
  // A new handle has the default math mode, in which f32 products do not use TF32.
  if (handle == nullptr) EAGERVM_TRY(CheckBlas(cublasCreate(&handle), "cublasCreate"));
  return BlasHandle(handle, {device});
}

}  // namespace eagervm::cuda
