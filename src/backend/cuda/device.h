// Making a GPU current for a while, on a thread that may not be ours.
#pragma once

#include <eagervm/cuda/backend.h>

#include <optional>

#include "backend/cuda/process.h"

namespace eagervm::cuda {

// While one lasts, this thread's calls of FailureFlag go to it: a graph keeps its flags' addresses.
class EAGERVM_API FlagSource {
 public:
  static FlagSource* Current();

  FlagSource();
  FlagSource(const FlagSource&) = delete;
  virtual ~FlagSource();
  virtual absl::StatusOr<int*> NewFlag(absl::Status error) = 0;

 private:
  FlagSource* const outer_;
};

// Sets this thread's mode, and returns the old one. Unless it is relaxed, an embedder that captures
// a graph on another thread makes our waits and allocations fail, and they ruin its capture.
// Set the device first: on a thread that has none, this makes a context on cuda:0.
cudaStreamCaptureMode SwapCaptureMode(cudaStreamCaptureMode mode);

// The index of the GPU that `stream` is on. Some device must be current.
absl::StatusOr<int> DeviceOf(cudaStream_t stream);

class EAGERVM_API DeviceScope {
 public:
  explicit DeviceScope(int index);
  DeviceScope(const DeviceScope&) = delete;
  ~DeviceScope();

  // After an error CUDA must not be called: this may be a forked child.
  const absl::Status& status() const { return status_; }

 private:
  const CallScope calls_;
  absl::Status status_;
  std::optional<cudaStreamCaptureMode> capture_mode_;
  int restore_ = -1;
  bool lent_ = false;  // The thread had no context, and is to have none again.
};

}  // namespace eagervm::cuda
