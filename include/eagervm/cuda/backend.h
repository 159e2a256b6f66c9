// Streams and events on NVIDIA GPUs: the library eagervm-cuda, which needs only the CUDA runtime.
// Thread-safe. A function that fails leaves no CUDA error behind on its thread, and none changes
// the thread's current device.
#pragma once

#include <absl/status/statusor.h>
#include <cuda_runtime_api.h>
#include <eagervm/backend.h>
#include <eagervm/instruction.h>

#include <memory>

namespace eagervm::cuda {

// For VmOptions::backends. It calls CUDA only once a stream is asked for.
EAGERVM_API std::shared_ptr<Backend> NewBackend();

// OK if the GPU can be used. Otherwise one line that says why not: no driver, or no such device.
EAGERVM_API absl::Status CheckDevice(int index);

// The error of the call named `what`, as a status. Clears it from the thread, where it would fail
// the step's instruction even if the step has recovered.
EAGERVM_API absl::Status Check(cudaError_t error, const char* what);

// The rest is for a compute step on a CUDA stream, which runs with its device current.

// For StreamOf. It names the caller's copy of the CUDA runtime, whose errors the library's own copy
// does not see if the two are linked apart.
using LastErrorGetter = cudaError_t (*)();
EAGERVM_API void NoteRuntime(LastErrorGetter runtime);

// The stream to launch on. It is hidden so that each program or library has its own.
__attribute__((visibility("hidden"))) inline cudaStream_t StreamOf(const StepContext& context) {
  NoteRuntime(&cudaGetLastError);
  return static_cast<cudaStream_t>(context.native_stream);
}

// A word that the step's kernels may set to anything but 0. Once they have finished, that fails
// this instruction alone with `error`, and the host has not waited for them.
EAGERVM_API absl::StatusOr<int*> FailureFlag(absl::Status error);

}  // namespace eagervm::cuda
