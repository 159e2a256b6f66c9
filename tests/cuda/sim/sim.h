// A strict stand-in for the CUDA runtime, which a test links instead of libcudart. This header is
// for tests and for simulated libraries. Thread-safe, and all but Enqueue, Settle and Reset may be
// called from work that a stream is running.
//
// Queued work runs only once the host waits for it, polls it or could otherwise notice it, or by
// chance while other work runs. A timing event on an idle stream is reached at once.
// The environment configures a process:
//   EAGERVM_SIM_DEVICES=n     how many GPUs there are (4); 0 is a machine without a driver
//   EAGERVM_SIM_SEED=n        seeds the choice of the stream that goes next
//   EAGERVM_SIM_DROP_WAITS=1  cudaStreamWaitEvent does nothing, to show that tests notice
//   EAGERVM_SIM_LAZY_LOADING=1  as LoadLazily
//   EAGERVM_SIM_CONNECTIONS=n   as SetConnections
#pragma once

#include <cuda_runtime_api.h>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace eagervm::sim {

// For simulated libraries.

struct Range {
  const void* begin;
  size_t bytes;
};

struct WorkOptions {
  // Each must be memory that the stream's device can reach, and is in use until the work has run.
  std::vector<Range> uses = {};
  // The work gets a thread of its own, holds up its stream alone, and starts without being awaited.
  bool may_block = false;
  bool any_device = false;       // Otherwise the stream's device must be current.
  const void* kernel = nullptr;  // Any address that names the code to be loaded; see LoadLazily.
};

// Acts as a runtime call named `function`, which must be a literal. `work` may not call CUDA.
// If the stream is capturing, each launch of the graph runs a copy of `work`.
cudaError_t Enqueue(const char* function, cudaStream_t stream, std::function<void()> work,
                    const WorkOptions& options = {});

enum class MemoryKind {
  kPageable,  // Anything that CUDA did not allocate.
  kPinned,
  kDevice,
  kInvalid,  // Freed, or running past the end of its allocation.
};

struct MemoryInfo {
  MemoryKind kind;
  int device;  // -1 unless it is device memory.
};

MemoryInfo Describe(const void* begin, size_t bytes);

// Reports a breach of CUDA's rules. Aborts the process, unless a BreachCatcher exists.
void Breach(std::string_view what);

// For tests.

// Every byte of new and of freed memory. As a float the first is a NaN.
inline constexpr unsigned char kNewByte = 0xff;
inline constexpr unsigned char kFreedByte = 0xfd;

// Collects breaches in place of aborting, but aborts in the end for any that was not taken. At most
// one exists at a time.
class BreachCatcher {
 public:
  BreachCatcher();
  BreachCatcher(const BreachCatcher&) = delete;
  ~BreachCatcher();

  std::string Take();  // Those since the last call, a line each.
};

// While one lasts, it is as if a thread of the embedder's were capturing a graph in global mode.
class ForeignCapture {
 public:
  ForeignCapture();
  ForeignCapture(const ForeignCapture&) = delete;
  ~ForeignCapture();
};

// The `nth` call of `function` from now does nothing but return `error`.
void FailCall(std::string_view function, cudaError_t error, int nth = 1);
// A sticky error: the device drops its queued work, wakes its waiters and fails every later call.
void Fault(int device, cudaError_t error = cudaErrorIllegalAddress);
void SetCapacity(int device, size_t bytes);
// Events that are recorded from now on get times this far from the host's.
void SkewClock(int device, std::chrono::nanoseconds skew);
void SetDeviceCount(int count);
void Seed(uint64_t seed);
// As CUDA does by default: a kernel's first launch on a GPU, or cudaFuncGetAttributes before that,
// waits for the whole GPU, and so does every call meanwhile by a thread that has it current.
void LoadLazily();
// A GPU's streams share this many queues, 8 by default on a real one, and work starts only after
// all that was put into its queue before. With 0, as at first, each stream has its own.
void SetConnections(int count);
// Undoes all of these, forgets contexts and loaded kernels, and zeroes the counts of calls.
void Reset();

struct Counters {
  int streams = 0;  // These seven are of what is live.
  int events = 0;
  int pools = 0;
  int graphs = 0;
  int executables = 0;
  size_t device_bytes = 0;
  size_t pinned_bytes = 0;
  int pageable_copies = 0;  // Those that were meant to be asynchronous.
};

Counters Count();
// Whether the GPU has had a context since the last Reset. cudaSetDevice makes one, and on a thread
// with no current device nearly any other call makes one on GPU 0.
bool HasContext(int device);
int Calls(std::string_view function);
// How many calls this thread has made that can wait for a device.
int HostWaitsOfThisThread();

// Runs all queued work that can run, and returns once the rest is behind work that may block.
void Settle();

// A breach if anything is live. The end of the process does this too.
void CheckForLeaks();

}  // namespace eagervm::sim
