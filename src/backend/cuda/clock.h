// Turns the times of a GPU's events into the host's. Thread-safe.
#pragma once

#include <eagervm/backend.h>
#include <eagervm/cuda/backend.h>

#include <chrono>
#include <optional>

#include "mutex.h"

namespace eagervm::cuda {

// Two timing events around a launch.
struct Stopwatch {
  cudaEvent_t start = nullptr;
  cudaEvent_t end = nullptr;
  std::chrono::steady_clock::time_point began = {};  // Before `start` was recorded.
};

// CUDA gives only the time between two events. So this keeps an anchor: an event on an idle stream
// of its own, which the host saw happen. A GPU's streams share one, so that their times agree.
// Until the first Read it holds nothing of CUDA's.
class DeviceClock {
 public:
  explicit DeviceClock(int device) : device_(device) {}
  DeviceClock(const DeviceClock&) = delete;
  ~DeviceClock();

  // Both events must have been reached, and the device must be current.
  std::optional<LaunchTimes> Read(const Stopwatch& stopwatch);

 private:
  using Time = std::chrono::steady_clock::time_point;

  std::optional<Time> TimeOf(cudaEvent_t event);
  void Renew() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Records `spare_`, and returns the moments between which it happened.
  std::optional<LaunchTimes> WatchSpare() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const int device_;
  internal::Mutex mutex_;
  cudaStream_t stream_ ABSL_GUARDED_BY(mutex_) = nullptr;
  cudaEvent_t anchor_ ABSL_GUARDED_BY(mutex_) = nullptr;
  cudaEvent_t spare_ ABSL_GUARDED_BY(mutex_) = nullptr;
  std::optional<Time> anchor_time_ ABSL_GUARDED_BY(mutex_);
  Time renew_at_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace eagervm::cuda
