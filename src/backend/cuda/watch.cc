#include "backend/cuda/watch.h"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <thread>

#include "backend/cuda/device.h"

namespace eagervm::cuda {
namespace {

// Of the whole process, since a stream of any device may be waiting for the work.
std::atomic<int> watches = 0;
// Held to raise the count. One memory resource may wrap another, and both ask IfUnwatched.
std::recursive_mutex starting;

// What was queued before a moment without watches cannot be held up by a later one's work.
template <class Handle>
absl::Status PollOrBlock(Handle handle, cudaError_t (*query)(Handle), cudaError_t (*block)(Handle),
                         const char* what) {
  for (const Backoff backoff;; backoff.Pause()) {
    // Read first: a watch whose work is stuck ends only after CUDA has been given up.
    const bool watched = watches.load() != 0;
    if (absl::Status status = CheckProcess(); !status.ok()) return status;
    if (!watched) return Check(block(handle), what);
    if (const cudaError_t error = query(handle); error != cudaErrorNotReady) {
      return Check(error, what);
    }
    cudaGetLastError();  // "Not ready" must not fail a step.
  }
}

}  // namespace

Watch::Watch() {
  const std::lock_guard lock(starting);
  ++watches;
}

Watch::~Watch() { --watches; }

bool IfUnwatched(absl::FunctionRef<void()> call) {
  const std::lock_guard lock(starting);
  if (watches.load() != 0) return false;
  call();
  return true;
}

absl::Status Await(cudaEvent_t event) {
  return PollOrBlock(event, cudaEventQuery, cudaEventSynchronize, "cudaEventSynchronize");
}

absl::Status Await(cudaStream_t stream) {
  return PollOrBlock(stream, cudaStreamQuery, cudaStreamSynchronize, "cudaStreamSynchronize");
}

void Backoff::Pause() const {
  using std::chrono::nanoseconds;
  constexpr nanoseconds kShortestSleep = std::chrono::microseconds(60);  // The kernel's slack.
  constexpr nanoseconds kLongestSleep = std::chrono::milliseconds(1);
  const nanoseconds waited = std::chrono::steady_clock::now() - began_;
  if (waited < kShortestSleep) return std::this_thread::yield();
  std::this_thread::sleep_for(std::min(waited / 10, kLongestSleep));
}

}  // namespace eagervm::cuda
