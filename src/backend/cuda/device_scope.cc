// A thread that has not used CUDA says that its device is 0, and going back to that with
// cudaSetDevice would make a context there, which takes hundreds of megabytes. So such a thread is
// lent the other device's context through the driver, and is left with none again.
#include <cuda.h>

#include <map>

#include "backend/cuda/device.h"
#include "backend/cuda/driver_library.h"
#include "mutex.h"

namespace eagervm::cuda {
namespace {

template <class Function>
Function* Find(const char* name) {
  return reinterpret_cast<Function*>(FindDriverFunction(name));
}

class Driver {
 public:
  static Driver& Get() {
    static auto* const kDriver = new Driver;  // Never destroyed: other threads may outlive main.
    return *kDriver;
  }

  // Returns false, and does nothing, if the thread has a context or the driver will not do it.
  bool Lend(int index) {
    if (!get_current_ || !set_current_ || !get_device_ || !retain_) return false;
    CUcontext context = nullptr;
    if (get_current_(&context) != CUDA_SUCCESS || context != nullptr) return false;
    context = PrimaryContext(index);
    return context != nullptr && set_current_(context) == CUDA_SUCCESS;
  }

  void TakeBack() const { set_current_(nullptr); }

  // The runtime can tell this only from CUDA 12.8 on.
  std::optional<int> DeviceOf(cudaStream_t stream) const {
    if (!get_current_ || !set_current_ || !context_of_ || !current_device_) return std::nullopt;
    CUcontext before = nullptr, context = nullptr;
    CUdevice device = 0;
    if (get_current_(&before) != CUDA_SUCCESS || context_of_(stream, &context) != CUDA_SUCCESS) {
      return std::nullopt;
    }
    const bool found =
        set_current_(context) == CUDA_SUCCESS && current_device_(&device) == CUDA_SUCCESS;
    set_current_(before);
    return found ? std::optional<int>(device) : std::nullopt;
  }

 private:
  // The one that the runtime uses. Like the runtime, this keeps it until the process ends.
  CUcontext PrimaryContext(int index) {
    const internal::Lock lock(mutex_);
    CUcontext& context = contexts_[index];
    if (context != nullptr) return context;
    CUdevice device = 0;
    if (get_device_(&device, index) != CUDA_SUCCESS || retain_(&context, device) != CUDA_SUCCESS) {
      context = nullptr;
    }
    return context;
  }

  decltype(&cuCtxGetCurrent) const get_current_ =
      Find<decltype(cuCtxGetCurrent)>("cuCtxGetCurrent");
  decltype(&cuCtxSetCurrent) const set_current_ =
      Find<decltype(cuCtxSetCurrent)>("cuCtxSetCurrent");
  decltype(&cuDeviceGet) const get_device_ = Find<decltype(cuDeviceGet)>("cuDeviceGet");
  decltype(&cuDevicePrimaryCtxRetain) const retain_ =
      Find<decltype(cuDevicePrimaryCtxRetain)>("cuDevicePrimaryCtxRetain");
  decltype(&cuStreamGetCtx) const context_of_ = Find<decltype(cuStreamGetCtx)>("cuStreamGetCtx");
  decltype(&cuCtxGetDevice) const current_device_ =
      Find<decltype(cuCtxGetDevice)>("cuCtxGetDevice");
  internal::Mutex mutex_;
  std::map<int, CUcontext> contexts_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

cudaStreamCaptureMode SwapCaptureMode(cudaStreamCaptureMode mode) {
  Check(cudaThreadExchangeStreamCaptureMode(&mode), "cudaThreadExchangeStreamCaptureMode")
      .IgnoreError();
  return mode;
}

absl::StatusOr<int> DeviceOf(cudaStream_t stream) {
  if (const std::optional<int> device = Driver::Get().DeviceOf(stream)) return *device;
  return absl::InvalidArgumentError("the driver does not know the CUDA stream");
}

DeviceScope::DeviceScope(int index) : status_(calls_.status()) {
  int before = 0;
  if (status_.ok()) status_ = Check(cudaGetDevice(&before), "cudaGetDevice");
  if (!status_.ok()) return;
  lent_ = before != index && Driver::Get().Lend(index);
  if (!lent_) {
    status_ = Check(cudaSetDevice(index), "cudaSetDevice");
    if (!status_.ok()) return;
    if (before != index) restore_ = before;
  }
  capture_mode_ = SwapCaptureMode(cudaStreamCaptureModeRelaxed);
}

DeviceScope::~DeviceScope() {
  if (capture_mode_) SwapCaptureMode(*capture_mode_);
  if (lent_) Driver::Get().TakeBack();
  if (restore_ >= 0) Check(cudaSetDevice(restore_), "cudaSetDevice").IgnoreError();
}

}  // namespace eagervm::cuda
