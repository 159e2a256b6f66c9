// The driver's contexts.
#include <cuda.h>

#include "backend/cuda/driver_library.h"
#include "cuda/sim/state.h"

using namespace eagervm::sim;

namespace {

char contexts[State::kMostDevices];  // Only their addresses are used.

CUresult GetDevice(CUdevice* device, int index) {
  const Lock lock(TheState().mutex);
  *device = index;
  return index >= 0 && index < TheState().device_count ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUcontext ContextOf(int device) { return reinterpret_cast<CUcontext>(&contexts[device]); }

CUresult Retain(CUcontext* context, CUdevice device) {
  *context = ContextOf(device);
  return CUDA_SUCCESS;
}

CUresult GetCurrent(CUcontext* context) {
  *context = this_thread.has_context ? ContextOf(this_thread.device) : nullptr;
  return CUDA_SUCCESS;
}

CUresult SetCurrent(CUcontext context) {
  const Lock lock(TheState().mutex);
  this_thread.device = 0;
  this_thread.has_context = false;
  if (context != nullptr)
    MakeCurrent(static_cast<int>(reinterpret_cast<char*>(context) - contexts));
  return CUDA_SUCCESS;
}

CUresult GetCurrentDevice(CUdevice* device) {
  *device = this_thread.device;
  return this_thread.has_context ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult GetStreamContext(CUstream handle, CUcontext* context) {
  const Lock lock(TheState().mutex);
  std::shared_ptr<Stream> stream;
  FindStream(handle, stream);
  if (stream == nullptr) return CUDA_ERROR_INVALID_HANDLE;
  *context = ContextOf(stream->device);
  return CUDA_SUCCESS;
}

}  // namespace

void* eagervm::cuda::FindDriverFunction(const char* name) {
  const std::map<std::string_view, void*> functions = {
      {"cuDeviceGet", reinterpret_cast<void*>(GetDevice)},
      {"cuDevicePrimaryCtxRetain", reinterpret_cast<void*>(Retain)},
      {"cuCtxGetCurrent", reinterpret_cast<void*>(GetCurrent)},
      {"cuCtxSetCurrent", reinterpret_cast<void*>(SetCurrent)},
      {"cuCtxGetDevice", reinterpret_cast<void*>(GetCurrentDevice)},
      {"cuStreamGetCtx", reinterpret_cast<void*>(GetStreamContext)}};
  return functions.at(name);
}
