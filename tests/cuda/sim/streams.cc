// Streams, and queueing work on them.
#include <fmt/format.h>

#include <utility>

#include "cuda/sim/graph.h"

namespace eagervm::sim {

static std::shared_ptr<Stream> NewStream() {
  auto stream = std::make_shared<Stream>();
  stream->device = this_thread.device;
  stream->number = TheState().devices[stream->device].streams_made++;
  return stream;
}

cudaError_t FindStream(cudaStream_t handle, std::shared_ptr<Stream>& stream) {
  if (handle == nullptr || handle == cudaStreamPerThread) {
    return Refuse("a default stream is not ordered with non-blocking ones");
  }
  State& state = TheState();
  if (handle == cudaStreamLegacy) {  // Whoever names it has not just forgotten to give a stream.
    std::shared_ptr<Stream>& legacy = state.legacy_streams[this_thread.device];
    if (legacy == nullptr) legacy = NewStream();
    stream = legacy;
    return state.devices[stream->device].fault;
  }
  const auto found = state.streams.find(handle);
  if (found == state.streams.end()) return Refuse("no such stream", cudaErrorInvalidResourceHandle);
  stream = found->second;
  return state.devices[stream->device].fault;
}

cudaError_t Submit(const std::shared_ptr<Stream>& stream, Operation operation,
                   std::vector<Range> uses) {
  if (stream->capture.graph) return AddNode(stream->capture, std::move(operation), std::move(uses));
  const Point end = Push(stream, std::move(operation));
  for (const Range& range : uses) NoteUse(range, end);
  return cudaSuccess;
}

cudaError_t Enqueue(const char* function, cudaStream_t handle, std::function<void()> work,
                    const WorkOptions& options) {
  return Call(function, [&](State&, Lock& lock) {
    Load(lock, options.kernel);
    std::shared_ptr<Stream> stream;
    if (const cudaError_t error = FindStream(handle, stream)) return error;
    if (!options.any_device && stream->device != this_thread.device) {
      return Refuse(fmt::format("the stream is on device {}, but device {} is current",
                                stream->device, this_thread.device),
                    cudaErrorInvalidResourceHandle);
    }
    for (const Range& range : options.uses) {
      if (range.bytes == 0) continue;
      if (const cudaError_t error = CheckUse(stream.get(), range)) return error;
      if (!CanReach(stream->device, range)) return Refuse("the device cannot reach that memory");
    }
    return Submit(stream,
                  {std::move(work), options.may_block ? Operation::kMayBlock : Operation::kBrief},
                  options.uses);
  });
}

}  // namespace eagervm::sim

using namespace eagervm::sim;

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* handle, unsigned flags) {
  return Call(__func__, [&](State& state, Lock&) {
    if (flags != cudaStreamNonBlocking) return Refuse("a blocking stream waits for stream 0");
    if (const cudaError_t fault = state.devices[this_thread.device].fault) return fault;
    *handle = state.NewHandle<cudaStream_t>();
    state.streams[*handle] = NewStream();
    return cudaSuccess;
  });
}

cudaError_t cudaStreamDestroy(cudaStream_t handle) {
  return Call(__func__, [&](State& state, Lock&) {
    std::shared_ptr<Stream> stream;
    const cudaError_t error = FindStream(handle, stream);
    if (stream == nullptr) return error;
    if (stream->capture.graph) return Refuse("the stream is still capturing");
    state.streams.erase(handle);
    stream->after.clear();  // Two streams may hold each other.
    if (stream->done < stream->queued) Need({stream, stream->queued});
    return error == cudaSuccess && stream->pageable_copy
               ? Refuse("a copy of pageable memory was not followed by cudaStreamSynchronize")
               : error;
  });
}

cudaError_t cudaStreamGetDevice(cudaStream_t handle, int* device) {
  return Call(__func__, [&](State&, Lock&) {
    std::shared_ptr<Stream> stream;
    if (const cudaError_t error = FindStream(handle, stream)) return error;
    if (stream->capture.graph) return Invalidate(stream->capture);
    *device = stream->device;
    return cudaSuccess;
  });
}

cudaError_t cudaStreamSynchronize(cudaStream_t handle) {
  return Call(__func__, [&](State&, Lock& lock) {
    std::shared_ptr<Stream> stream;
    const cudaError_t error = FindStream(handle, stream);
    if (stream == nullptr) return error;
    if (stream->capture.graph) return Invalidate(stream->capture);
    stream->pageable_copy = false;
    const Clock clock = ClockOf(stream);
    if (const cudaError_t fault = Await(lock, {stream, stream->queued})) return fault;
    TellHost(clock);
    return cudaSuccess;
  });
}

cudaError_t cudaStreamQuery(cudaStream_t handle) {
  return Call(__func__, [&](State&, Lock&) {
    std::shared_ptr<Stream> stream;
    if (const cudaError_t error = FindStream(handle, stream)) return error;
    if (stream->capture.graph) return Invalidate(stream->capture);
    if (stream->done < stream->queued) {
      Need({stream, stream->queued});
      return cudaErrorNotReady;
    }
    TellHost(ClockOf(stream));
    return cudaSuccess;
  });
}

// As with the real driver, one that blocks holds up every other host function.
cudaError_t cudaLaunchHostFunc(cudaStream_t handle, cudaHostFn_t function, void* data) {
  return Call(__func__, [&](State& state, Lock&) {
    std::shared_ptr<Stream> stream;
    if (const cudaError_t error = FindStream(handle, stream)) return error;
    auto work = [&state, function, data, clock = ClockOf(stream)] {
      Lock lock(state.mutex);
      TellHost(clock);
      lock.unlock();
      function(data);
    };
    return Submit(stream, {std::move(work), Operation::kHostFunction});
  });
}
