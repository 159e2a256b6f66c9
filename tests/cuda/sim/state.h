// The simulated runtime's state. One mutex guards all of it, and is held in the functions here
// unless they say otherwise. It is not held while queued work runs.
#pragma once

#include <absl/functional/function_ref.h>

#include <chrono>
#include <condition_variable>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <random>
#include <set>

#include "cuda/sim/sim.h"

namespace eagervm::sim {

using Lock = std::unique_lock<std::mutex>;

struct Stream;
struct Graph;
struct Executable;

// The end of a stream's first `count` operations.
struct Point {
  std::shared_ptr<Stream> stream;
  uint64_t count = 0;
};

// At most one point of each stream. Rules are checked against these, and not against what has
// happened to run, so that a missing order is a breach under every seed.
using Clock = std::vector<Point>;

struct Operation {
  enum Kind { kBrief, kMayBlock, kHostFunction };

  std::function<void()> work = nullptr;
  Kind kind = kBrief;
  Point awaits = {};
  Point behind = {};  // The operation before it in its connection, which must have started.
};

// A place in a capture: after these nodes of this graph. No graph if it is in none.
struct Frontier {
  std::shared_ptr<Graph> graph;
  std::set<int> nodes;
};

struct Stream {
  int device = 0;
  int number = 0;                    // Among the streams of its device.
  std::deque<Operation> operations;  // Those that have not started.
  bool running = false;
  bool in_brief_work = false;
  // Counts of operations.
  uint64_t queued = 0;
  uint64_t needed = 0;
  uint64_t done = 0;
  uint64_t known = 0;  // The host has been told that these are done.
  std::condition_variable advanced;
  Clock after;                 // What the next operation follows on other streams.
  bool pageable_copy = false;  // One was queued after the last synchronisation.
  Frontier capture;
};

struct Event {
  int device = 0;
  unsigned flags = 0;
  Point recorded;  // No stream if it never was.
  Clock clock;
  int synchronizers = 0;
  Frontier capture;  // Of the last record.
  // When the last record was reached, by its device's clock. Null if it keeps no time.
  std::shared_ptr<std::chrono::nanoseconds> time;
};

struct Pool {
  int device = 0;
  std::set<int> peers;
};

struct Allocation {
  size_t bytes = 0;
  int device = -1;             // Or pinned memory.
  std::shared_ptr<Pool> pool;  // Null unless it is stream-ordered.
  Point made;                  // Likewise.
  Clock uses;
  bool freed = false;
  const Graph* graph = nullptr;  // Whose memory node made it.
};

struct Device {
  cudaError_t fault = cudaSuccess;
  size_t capacity = size_t{4} << 30;
  size_t used = 0;
  std::chrono::nanoseconds clock_skew{0};
  bool has_context = false;
  std::set<const void*> loaded = {};  // Kernels.
  int loading = 0;                    // Threads that are loading one.
  int streams_made = 0;
  std::map<int, Point> connections = {};  // The last operation in each.
};

struct Injection {
  std::string function;
  int call;
  cudaError_t error;
};

struct State {
  static constexpr int kMostDevices = 16;

  // Handles are never reused, so that a stale one is always found out.
  template <class Handle>
  Handle NewHandle() {
    return reinterpret_cast<Handle>(last_handle += 16);
  }

  std::mutex mutex;
  int device_count = 0;
  std::vector<Device> devices;
  std::mt19937_64 random;
  std::map<std::string_view, int> calls;
  std::vector<Injection> injections;
  int pageable_copies = 0;
  bool lazy_loading = false;
  int connections = 0;
  std::condition_variable kernel_loaded;

  uintptr_t last_handle = 4096;
  std::map<cudaStream_t, std::shared_ptr<Stream>> streams;
  std::map<int, std::shared_ptr<Stream>> legacy_streams;  // By device.
  std::map<cudaEvent_t, std::shared_ptr<Event>> events;
  std::map<cudaMemPool_t, std::shared_ptr<Pool>> pools;
  std::map<cudaGraph_t, std::shared_ptr<Graph>> graphs;
  std::map<cudaGraphExec_t, std::shared_ptr<Executable>> executables;

  std::map<const char*, Allocation> allocations;  // Those in quarantine too.
  std::deque<char*> quarantine;
  size_t quarantined_bytes = 0;
  size_t pinned_bytes = 0;

  std::vector<std::shared_ptr<Stream>> busy;  // With work left, even if they have been destroyed.
  std::condition_variable work_is_needed;
  std::condition_variable went_idle;
  bool idle = true;  // The engine found nothing to start, and nothing has been needed since.
  bool engine_started = false;
  bool in_host_function = false;
};

struct ThisThread {
  int device = 0;
  bool has_context = false;
  cudaError_t last_error = cudaSuccess;
  int host_waits = 0;
  bool runs_queued_work = false;
  const char* function = "";            // The call that it is in.
  std::weak_ptr<Graph> strict_capture;  // One that it began and that is not relaxed.
  cudaStreamCaptureMode capture_mode = cudaStreamCaptureModeGlobal;
};

inline thread_local ThisThread this_thread;

// process.cc. These three are called without the mutex.

State& TheState();
int64_t Setting(const char* variable, int64_t otherwise);
// What every runtime function does around its `body`: locks, and keeps the rules common to all.
cudaError_t Call(const char* function, absl::FunctionRef<cudaError_t(State&, Lock&)> body);
// Reports a breach in the current call, and returns `error`.
cudaError_t Refuse(std::string_view why, cudaError_t error = cudaErrorInvalidValue);

// devices.cc

void MakeCurrent(int device);  // Makes its context if it has none.
void Load(Lock& lock, const void* kernel);

// engine.cc

Point Push(const std::shared_ptr<Stream>& stream, Operation operation);
void Need(const Point& point);
// These return the device's fault if it has one.
cudaError_t Await(Lock& lock, const Point& point);
cudaError_t AwaitDevice(Lock& lock, int device);

// clock.cc

void Merge(Clock& clock, const Point& point);
Clock ClockOf(const std::shared_ptr<Stream>& stream);  // All that its next operation follows.
void TellHost(const Clock& clock);
// Whether the next operation of `stream`, or of the host if that is null, must follow `point`.
bool Follows(const Stream* stream, const Point& point);

// streams.cc

// Sets `stream` unless the handle is bad, and returns the device's fault if it has one.
cudaError_t FindStream(cudaStream_t handle, std::shared_ptr<Stream>& stream);
// Queues an operation whose `uses` have been checked, or captures it.
cudaError_t Submit(const std::shared_ptr<Stream>& stream, Operation operation,
                   std::vector<Range> uses = {});

// memory.cc

MemoryInfo DescribeLocked(Range range);
// Whether the next operation of `stream`, or the host if that is null, may use `range`.
cudaError_t CheckUse(const Stream* stream, Range range);
void NoteUse(Range range, const Point& until);
bool CanReach(int device, Range range);
void FreeGraphMemory(char* memory);  // Once the launches that use it have run.

}  // namespace eagervm::sim
