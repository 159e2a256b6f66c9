// Devices, their contexts and kernels, and each thread's last error.
#include <algorithm>
#include <array>
#include <utility>

#include "cuda/sim/graph.h"

using namespace eagervm::sim;

namespace {

struct ErrorText {
  cudaError_t error;
  const char* name;
  const char* text;
};

#define EAGERVM_ERROR(error, text) \
  ErrorText { error, #error, text }
constexpr std::array kErrors = {
    EAGERVM_ERROR(cudaSuccess, "no error"),
    EAGERVM_ERROR(cudaErrorInvalidValue, "invalid argument"),
    EAGERVM_ERROR(cudaErrorMemoryAllocation, "out of memory"),
    EAGERVM_ERROR(cudaErrorInitializationError, "initialization error"),
    EAGERVM_ERROR(cudaErrorCudartUnloading, "driver shutting down"),
    EAGERVM_ERROR(cudaErrorInvalidConfiguration, "invalid configuration argument"),
    EAGERVM_ERROR(cudaErrorStubLibrary, "CUDA driver is a stub library"),
    EAGERVM_ERROR(cudaErrorInsufficientDriver,
                  "CUDA driver version is insufficient for CUDA runtime version"),
    EAGERVM_ERROR(cudaErrorNoDevice, "no CUDA-capable device is detected"),
    EAGERVM_ERROR(cudaErrorInvalidDevice, "invalid device ordinal"),
    EAGERVM_ERROR(cudaErrorInvalidResourceHandle, "invalid resource handle"),
    EAGERVM_ERROR(cudaErrorNotReady, "device not ready"),
    EAGERVM_ERROR(cudaErrorIllegalAddress, "an illegal memory access was encountered"),
    EAGERVM_ERROR(cudaErrorAssert, "device-side assert triggered"),
    EAGERVM_ERROR(cudaErrorLaunchFailure, "unspecified launch failure"),
    EAGERVM_ERROR(cudaErrorNotPermitted, "operation not permitted"),
    EAGERVM_ERROR(cudaErrorStreamCaptureUnsupported,
                  "operation not permitted when stream is capturing"),
    EAGERVM_ERROR(cudaErrorStreamCaptureInvalidated,
                  "operation failed due to a previous error during capture"),
    EAGERVM_ERROR(cudaErrorStreamCaptureUnjoined, "capturing stream has unjoined work"),
    EAGERVM_ERROR(cudaErrorUnknown, "unknown error"),
};
#undef EAGERVM_ERROR

const ErrorText& TextOf(cudaError_t error) {
  const auto* found = std::ranges::find(kErrors, error, &ErrorText::error);
  return found == kErrors.end() ? kErrors.back() : *found;
}

bool Exists(const State& state, int device) { return device >= 0 && device < state.device_count; }

cudaError_t LastError(const char* function) {
  return Call(function, [](State& state, Lock&) {
    const cudaError_t fault = state.devices[this_thread.device].fault;
    return fault != cudaSuccess ? fault : this_thread.last_error;
  });
}

}  // namespace

void eagervm::sim::MakeCurrent(int device) {
  this_thread.device = device;
  this_thread.has_context = TheState().devices[device].has_context = true;
}

void eagervm::sim::Load(Lock& lock, const void* kernel) {
  State& state = TheState();
  Device& device = state.devices[this_thread.device];
  if (kernel == nullptr || !device.loaded.insert(kernel).second || !state.lazy_loading) return;
  ++device.loading;
  AwaitDevice(lock, this_thread.device);
  --device.loading;
  state.kernel_loaded.notify_all();
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* kernel) {
  return Call(__func__, [&](State& state, Lock& lock) {
    *attributes = {};
    Load(lock, kernel);
    return state.devices[this_thread.device].fault;
  });
}

const char* cudaGetErrorName(cudaError_t error) { return TextOf(error).name; }
const char* cudaGetErrorString(cudaError_t error) { return TextOf(error).text; }

cudaError_t cudaPeekAtLastError() { return LastError(__func__); }

cudaError_t cudaGetLastError() {
  const cudaError_t error = LastError(__func__);
  this_thread.last_error = cudaSuccess;
  return error;
}

cudaError_t cudaGetDeviceCount(int* count) {
  return Call(__func__, [&](State& state, Lock&) {
    *count = state.device_count;
    return cudaSuccess;
  });
}

cudaError_t cudaGetDevice(int* device) {
  return Call(__func__, [&](State&, Lock&) {
    *device = this_thread.device;
    return cudaSuccess;
  });
}

cudaError_t cudaSetDevice(int device) {
  return Call(__func__, [&](State& state, Lock&) {
    if (!Exists(state, device)) return cudaErrorInvalidDevice;
    MakeCurrent(device);
    return cudaSuccess;
  });
}

// Devices are peers in pairs, so that both cases occur.
cudaError_t cudaDeviceCanAccessPeer(int* can, int device, int peer) {
  return Call(__func__, [&](State& state, Lock&) {
    if (!Exists(state, device) || !Exists(state, peer)) return cudaErrorInvalidDevice;
    *can = (device ^ peer) == 1 ? 1 : 0;
    return cudaSuccess;
  });
}

cudaError_t cudaDeviceSynchronize() {
  return Call(__func__, [](State& state, Lock& lock) {
    for (const auto& [handle, stream] : state.streams) {
      if (stream->device == this_thread.device && stream->capture.graph)
        return Invalidate(stream->capture);
    }
    return AwaitDevice(lock, this_thread.device);
  });
}
