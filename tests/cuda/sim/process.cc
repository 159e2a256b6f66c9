// What all calls share: the life of the process, breaches, injected errors and counters.
#include <fmt/format.h>
#include <pthread.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <optional>
#include <utility>

#include "cuda/sim/graph.h"

namespace eagervm::sim {
namespace {

std::atomic<bool> used = false, forked = false, unloaded = false;

struct Caught {
  std::mutex mutex;
  std::optional<std::string> lines;  // While there is a catcher.
};

Caught& TheCaught() {
  static auto* const kCaught = new Caught;
  return *kCaught;
}

void Configure(State& state) {
  state.device_count = std::min<int>(Setting("EAGERVM_SIM_DEVICES", 4), State::kMostDevices);
  state.random.seed(Setting("EAGERVM_SIM_SEED", 1));
  state.devices.resize(State::kMostDevices);
  for (Device& device : state.devices) device = {.used = device.used};
  state.calls.clear();
  state.injections.clear();
  state.pageable_copies = 0;
  state.legacy_streams.clear();
  state.lazy_loading = Setting("EAGERVM_SIM_LAZY_LOADING", 0) != 0;
  state.connections = static_cast<int>(Setting("EAGERVM_SIM_CONNECTIONS", 0));
}

bool NeedsContext(std::string_view function) {
  static constexpr auto kWithout = std::to_array<std::string_view>(
      {"cudaGetDeviceCount", "cudaGetDevice", "cudaSetDevice", "cudaGetLastError",
       "cudaPeekAtLastError", "cudaDeviceCanAccessPeer"});
  return std::ranges::count(kWithout, function) == 0;
}

// Like the real runtime, this one is unloaded by an exit handler that its first call registers.
void NoteFirstCall() {
  if (used.exchange(true)) return;
  pthread_atfork(nullptr, nullptr, [] { forked.store(true); });
  std::atexit([] { unloaded.store(true); });
}

[[gnu::destructor]] void CheckAtExit() {
  if (used.load() && !forked.load()) CheckForLeaks();
}

cudaError_t Dispatch(absl::FunctionRef<cudaError_t(State&, Lock&)> body) {
  NoteFirstCall();
  if (forked.load()) return Refuse("called in a forked child", cudaErrorInitializationError);
  if (unloaded.load()) return Refuse("called after main has ended", cudaErrorCudartUnloading);
  if (this_thread.runs_queued_work) {
    return Refuse("called from a host function or a kernel", cudaErrorNotPermitted);
  }
  State& state = TheState();
  Lock lock(state.mutex);
  const int call = ++state.calls[this_thread.function];
  if (state.device_count == 0) return cudaErrorInsufficientDriver;
  if (NeedsContext(this_thread.function)) {
    if (!this_thread.has_context) MakeCurrent(0);
    state.kernel_loaded.wait(lock, [&] { return state.devices[this_thread.device].loading == 0; });
  }
  for (const Injection& injection : state.injections) {
    if (injection.call == call && injection.function == this_thread.function)
      return injection.error;
  }
  if (const cudaError_t error = CheckCaptureMode()) return error;
  return body(state, lock);
}

}  // namespace

State& TheState() {
  static State* const kState = [] {  // Never destroyed: the engine's thread outlives main.
    auto* state = new State;
    Configure(*state);
    return state;
  }();
  return *kState;
}

int64_t Setting(const char* variable, int64_t otherwise) {
  const char* text = std::getenv(variable);
  return text != nullptr && *text != '\0' ? std::stoll(text) : otherwise;
}

cudaError_t Call(const char* function, absl::FunctionRef<cudaError_t(State&, Lock&)> body) {
  this_thread.function = function;
  const cudaError_t error = Dispatch(body);
  if (error != cudaSuccess && error != cudaErrorNotReady) this_thread.last_error = error;
  return error;
}

cudaError_t Refuse(std::string_view why, cudaError_t error) {
  Breach(fmt::format("{}: {}", this_thread.function, why));
  return error;
}

void Breach(std::string_view what) {
  Caught& caught = TheCaught();
  if (const Lock lock(caught.mutex); caught.lines) {
    caught.lines->append(what).push_back('\n');
    return;
  }
  fmt::print(stderr, "a breach of CUDA's rules: {}\n", what);
  std::abort();
}

BreachCatcher::BreachCatcher() {
  const Lock lock(TheCaught().mutex);
  TheCaught().lines.emplace();
}

BreachCatcher::~BreachCatcher() {
  Lock lock(TheCaught().mutex);
  const std::string unexpected = *std::exchange(TheCaught().lines, std::nullopt);
  lock.unlock();
  if (!unexpected.empty()) Breach(unexpected);
}

std::string BreachCatcher::Take() {
  const Lock lock(TheCaught().mutex);
  return std::exchange(*TheCaught().lines, "");
}

void FailCall(std::string_view function, cudaError_t error, int nth) {
  const int call = Calls(function) + nth;
  const Lock lock(TheState().mutex);
  TheState().injections.push_back({std::string(function), call, error});
}

void SetCapacity(int device, size_t bytes) {
  const Lock lock(TheState().mutex);
  TheState().devices.at(device).capacity = bytes;
}

void SkewClock(int device, std::chrono::nanoseconds skew) {
  const Lock lock(TheState().mutex);
  TheState().devices.at(device).clock_skew = skew;
}

void SetDeviceCount(int count) {
  const Lock lock(TheState().mutex);
  TheState().device_count = std::min(count, State::kMostDevices);
}

void Seed(uint64_t seed) {
  const Lock lock(TheState().mutex);
  TheState().random.seed(seed);
}

void LoadLazily() {
  const Lock lock(TheState().mutex);
  TheState().lazy_loading = true;
}

void SetConnections(int count) {
  const Lock lock(TheState().mutex);
  TheState().connections = count;
}

void Reset() {
  State& state = TheState();
  Lock lock(state.mutex);
  // Work that a fault has dropped must not come back to life.
  for (const auto& stream : std::vector(state.busy)) {
    if (state.devices[stream->device].fault == cudaSuccess) continue;
    stream->advanced.wait(lock, [&] { return stream->done == stream->queued; });
    stream->known = stream->done;
  }
  Configure(state);
  this_thread = {};
}

Counters Count() {
  State& state = TheState();
  const Lock lock(state.mutex);
  Counters counters = {.streams = static_cast<int>(state.streams.size()),
                       .events = static_cast<int>(state.events.size()),
                       .pools = static_cast<int>(state.pools.size()),
                       .graphs = static_cast<int>(state.graphs.size()),
                       .executables = static_cast<int>(state.executables.size()),
                       .pinned_bytes = state.pinned_bytes,
                       .pageable_copies = state.pageable_copies};
  for (const Device& device : state.devices) counters.device_bytes += device.used;
  return counters;
}

bool HasContext(int device) {
  const Lock lock(TheState().mutex);
  return TheState().devices.at(device).has_context;
}

int Calls(std::string_view function) {
  const Lock lock(TheState().mutex);
  const auto found = TheState().calls.find(function);
  return found == TheState().calls.end() ? 0 : found->second;
}

int HostWaitsOfThisThread() { return this_thread.host_waits; }

void CheckForLeaks() {
  const Counters live = Count();
  const int graphs = live.graphs + live.executables;
  if (live.streams + live.events + live.pools + graphs + live.device_bytes + live.pinned_bytes == 0)
    return;
  Breach(fmt::format(
      "leaked {} streams, {} events, {} pools, {} device and {} pinned bytes, {} graphs",
      live.streams, live.events, live.pools, live.device_bytes, live.pinned_bytes, graphs));
}

}  // namespace eagervm::sim
