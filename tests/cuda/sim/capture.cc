// Stream capture. What the real runtime detects gets its error code, and the rest is a breach.
#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <utility>

#include "cuda/sim/graph.h"

namespace eagervm::sim {
namespace {

// Whether a node after `nodes` follows every one of `earlier`.
bool Descends(const Graph& graph, std::set<int> nodes, std::set<int> earlier) {
  while (!earlier.empty() && !nodes.empty() && *nodes.rbegin() >= *earlier.rbegin()) {
    const int last = nodes.extract(std::prev(nodes.end())).value();
    earlier.erase(last);
    nodes.insert(graph.nodes[last].after.begin(), graph.nodes[last].after.end());
  }
  return earlier.empty();
}

}  // namespace

Graph::~Graph() {
  for (const auto& [address, unused] : memory) FreeGraphMemory(address);
}

Graph::Memory* Graph::MemoryOf(Range range) {
  const auto* begin = static_cast<const char*>(range.begin);
  auto found = memory.upper_bound(begin);
  if (range.bytes == 0 || found == memory.begin()) return nullptr;
  --found;
  return begin < found->first + found->second.bytes ? &found->second : nullptr;
}

cudaError_t Invalidate(const Frontier& place, cudaError_t error) {
  if (place.graph->origin != nullptr) place.graph->invalid = true;
  return error;
}

static std::atomic<int> foreign_captures = 0;

cudaError_t CheckCaptureMode() {
  static constexpr auto kUnsafe = std::to_array<std::string_view>(
      {"cudaMalloc", "cudaHostAlloc", "cudaFree", "cudaFreeHost", "cudaMemPoolCreate",
       "cudaStreamSynchronize", "cudaStreamQuery", "cudaEventSynchronize", "cudaEventQuery"});
  const std::shared_ptr<Graph> graph = this_thread.strict_capture.lock();
  if (this_thread.capture_mode == cudaStreamCaptureModeRelaxed ||
      std::ranges::count(kUnsafe, this_thread.function) == 0) {
    return cudaSuccess;
  }
  if (graph != nullptr) return Invalidate({graph, {}});
  const bool restricted =
      this_thread.capture_mode == cudaStreamCaptureModeGlobal && foreign_captures > 0;
  return restricted ? Refuse("another thread is capturing in global mode") : cudaSuccess;
}

ForeignCapture::ForeignCapture() { ++foreign_captures; }
ForeignCapture::~ForeignCapture() { --foreign_captures; }

cudaError_t WaitInCapture(Frontier& stream, const Frontier& event) {
  if (event.graph == nullptr) return Invalidate(stream, cudaErrorStreamCaptureIsolation);
  if (event.graph->origin == nullptr) return Refuse("the event's capture has ended");
  if (stream.graph != nullptr && stream.graph != event.graph) {
    Invalidate(event);
    return Invalidate(stream, cudaErrorStreamCaptureMerge);
  }
  if (const cudaError_t error = event.graph->Health()) return error;
  stream.graph = event.graph;
  stream.nodes.insert(event.nodes.begin(), event.nodes.end());
  return cudaSuccess;
}

cudaError_t AddNode(Frontier& stream, Operation operation, std::vector<Range> uses) {
  Graph& graph = *stream.graph;
  if (const cudaError_t error = graph.Health()) return error;
  for (const Range& range : uses) {
    const Graph::Memory* memory = graph.MemoryOf(range);
    if (memory == nullptr) continue;
    if (memory->freed) return Refuse("the memory has been freed");
    if (!Descends(graph, stream.nodes, {*memory->users.begin()})) {
      return Refuse("nothing orders this after the allocation node");
    }
  }
  const int node = static_cast<int>(graph.nodes.size());
  for (const Range& range : uses) {
    if (Graph::Memory* memory = graph.MemoryOf(range)) memory->users.insert(node);
  }
  graph.nodes.push_back(
      {std::move(operation), std::move(uses), std::exchange(stream.nodes, {node})});
  return cudaSuccess;
}

cudaError_t AddAllocationNode(Frontier& stream, char* memory, size_t bytes) {
  Graph& graph = *stream.graph;
  graph.memory[memory] = {bytes, {static_cast<int>(graph.nodes.size())}};
  return AddNode(stream, {[=] { std::memset(memory, kNewByte, bytes); }}, {});
}

cudaError_t AddFreeNode(Frontier& stream, char* memory) {
  Graph& graph = *stream.graph;
  if (const cudaError_t error = graph.Health()) return error;
  const auto found = graph.memory.find(memory);
  if (found == graph.memory.end() || found->second.freed) {
    return Refuse("a capture can free only its own live allocations");
  }
  if (!Descends(graph, stream.nodes, found->second.users)) {
    return Refuse("another branch of the graph may still use the memory");
  }
  found->second.freed = true;
  const size_t bytes = found->second.bytes;
  return AddNode(stream, {[=] { std::memset(memory, kFreedByte, bytes); }}, {});
}

}  // namespace eagervm::sim

using namespace eagervm::sim;

cudaError_t cudaStreamBeginCapture(cudaStream_t handle, cudaStreamCaptureMode mode) {
  return Call(__func__, [&](State&, Lock&) {
    std::shared_ptr<Stream> stream;
    if (const cudaError_t error = FindStream(handle, stream)) return error;
    if (handle == cudaStreamLegacy) return cudaErrorStreamCaptureUnsupported;
    if (mode == cudaStreamCaptureModeGlobal) return Refuse("global mode restricts other threads");
    if (stream->capture.graph) return cudaErrorIllegalState;
    stream->capture.graph = std::make_shared<Graph>();
    Graph& graph = *stream->capture.graph;
    graph.device = stream->device;
    graph.origin = stream.get();
    graph.thread = std::this_thread::get_id();
    graph.relaxed = mode == cudaStreamCaptureModeRelaxed;
    if (!graph.relaxed) this_thread.strict_capture = stream->capture.graph;
    return cudaSuccess;
  });
}

cudaError_t cudaStreamIsCapturing(cudaStream_t handle, cudaStreamCaptureStatus* status) {
  return Call(__func__, [&](State&, Lock&) {
    std::shared_ptr<Stream> stream;
    if (const cudaError_t error = FindStream(handle, stream)) return error;
    const Graph* graph = stream->capture.graph.get();
    *status = graph == nullptr ? cudaStreamCaptureStatusNone
              : graph->invalid ? cudaStreamCaptureStatusInvalidated
                               : cudaStreamCaptureStatusActive;
    return cudaSuccess;
  });
}

cudaError_t cudaStreamEndCapture(cudaStream_t handle, cudaGraph_t* result) {
  return Call(__func__, [&](State& state, Lock&) {
    *result = nullptr;
    std::shared_ptr<Stream> stream;
    const cudaError_t fault = FindStream(handle, stream);
    if (stream == nullptr) return fault;
    const Frontier end = stream->capture;
    if (end.graph == nullptr) return cudaErrorIllegalState;
    Graph& graph = *end.graph;
    if (graph.origin != stream.get()) return Invalidate(end, cudaErrorStreamCaptureUnmatched);
    if (!graph.relaxed && graph.thread != std::this_thread::get_id()) {
      return Invalidate(end, cudaErrorStreamCaptureWrongThread);
    }
    bool joined = true;
    for (const auto& [unused, other] : state.streams) {
      if (other->capture.graph != end.graph) continue;
      joined = Descends(graph, end.nodes, std::exchange(other->capture, {}).nodes) && joined;
    }
    graph.origin = nullptr;
    if (!graph.relaxed) this_thread.strict_capture.reset();
    if (fault != cudaSuccess) return fault;
    if (const cudaError_t error = graph.Health()) return error;
    if (!joined) return cudaErrorStreamCaptureUnjoined;
    *result = state.NewHandle<cudaGraph_t>();
    state.graphs[*result] = end.graph;
    return cudaSuccess;
  });
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  return Call(__func__, [&](State&, Lock&) {
    std::swap(*mode, this_thread.capture_mode);
    return cudaSuccess;
  });
}
