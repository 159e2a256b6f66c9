// What holds for the whole process: whether CUDA may be called, what happens at exit, and what the
// CUDA streams of all Vms share. Thread-safe.
#pragma once

#include <eagervm/cuda/backend.h>
#include <eagervm/deadline.h>

#include <chrono>
#include <functional>

namespace eagervm::cuda {

// An error where CUDA must not be called: in a forked child, once it is being unloaded, and once it
// has been given up.
EAGERVM_API absl::Status CheckProcess();

// For work that will not leave its GPU. From now on every launch and wait fails with `why`, and no
// memory is freed. It covers all GPUs, since a stream of any may be waiting for that work.
EAGERVM_API void GiveUp(absl::Status why);

// Call it after CUDA's first use, so that our exit handler runs before the one that unloads CUDA.
// The handler finishes the streams' work, refuses further calls, and waits for those in progress.
void WatchExit();

// A GPU has finished a batch of launches. The exit handler waits for as long as that goes on.
void NoteProgress();
// Waits for the streams' work, until none of it has finished for `patience`.
EAGERVM_API void DrainStreams(std::chrono::milliseconds patience);

// Surrounds calls to CUDA, so that another thread's exit does not unload it in the middle of them.
// It ends on the thread that made it.
class CallScope {
 public:
  CallScope();
  CallScope(const CallScope&) = delete;
  ~CallScope();

  // That of CheckProcess. After an error CUDA must not be called.
  const absl::Status& status() const { return status_; }

 private:
  absl::Status status_;
};

// Each CUDA stream of a Vm holds one for as long as it exists.
class StreamRegistration {
 public:
  StreamRegistration();
  StreamRegistration(const StreamRegistration&) = delete;
  ~StreamRegistration();

  void SetDrain(const std::function<void(Deadline)>& drain);  // See DeviceStream::SetDrain.
};

// For freeing what CUDA frees only by waiting for a whole GPU, such as a cuBLAS handle. That could
// wait for another Vm's collective, and so for a peer that waits for this thread. So `release` is
// called once no Vm has a CUDA stream, which may be now. Requests for one function count as one.
EAGERVM_API void AfterLastStream(void (*release)());

}  // namespace eagervm::cuda
