// What a Context and its tensors share. Thread-safe.
#pragma once

#include <eagervm/tensor/context.h>

#include <atomic>
#include <map>
#include <memory>
#include <string_view>
#include <typeindex>

#include "mutex.h"
#include "tensor/memory/allocator.h"
#include "tensor/ops/foreign_memory.h"
#include "tensor/ops/registry.h"
#include "tensor/ops/sink.h"

namespace eagervm::internal {

// A device's allocators and default stream. They last as long as the Runtime.
struct DeviceState {
  DeviceState(Vm& vm, Stream stream, const MemoryOptions& own, const MemoryOptions& on_host,
              bool simulated)
      : device(stream.device()),
        default_stream(stream),
        allocator(vm, device, "on " + device.ToString(), own, simulated),
        pinned(vm, device, "pinned for " + device.ToString(), on_host, simulated) {}

  const Device device;
  const bool is_cpu = device.is_cpu();
  const Stream default_stream;
  Allocator allocator;
  Allocator pinned;  // Host memory for copies to and from the device. The CPU has none.
};

enum class Direction { kFromHost, kToHost, kFromPeer };

// What a layer above keeps for each Context. It is destroyed when the Vm has stopped, so it may
// hold tensors.
class Extension {
 public:
  virtual ~Extension() = default;
  virtual void Trim(Device /*device*/) {}
};

class Runtime : public std::enable_shared_from_this<Runtime> {
 public:
  // A thread makes one, and then asks CheckOpen, before it uses an operator's functions. Those may
  // own tensors, which own the Runtime, so they are destroyed once it is closed and no scope is
  // left.
  class CallScope {
   public:
    explicit CallScope(Runtime& runtime) : runtime_(runtime) { ++runtime_.calls_; }
    CallScope(const CallScope&) = delete;
    ~CallScope() {
      if (--runtime_.calls_ == 0 && runtime_.closed_) runtime_.DropOperators();
    }

   private:
    Runtime& runtime_;
  };

  // CallSink::Call for a collective, which a layer above implements.
  using CollectiveFn = absl::Status (*)(CallSink&, const Operator&, const OperatorCall&, Site,
                                        Tensors&);

  // `options.vm` is what `own_vm` was made with.
  Runtime(std::unique_ptr<Vm> own_vm, const ContextOptions& options, CollectiveFn collective);

  // Where this thread's calls go.
  CallSink& sink() { return has_recordings() ? FindSink() : eager_sink_; }
  bool has_recordings() const { return recordings_.load() != 0; }  // On any thread.
  const CommOptions& comm() const { return comm_; }                // Close empties them.

  absl::StatusOr<DeviceState*> StateOf(Device device);  // Sets it up on first use.
  DeviceState* FindState(Device device);
  const Stream& CurrentStream(const DeviceState& state) const;
  // The streams of this thread's guards, innermost first, but for the outermost `skip`.
  absl::InlinedVector<Stream, 2> Guards(size_t skip = 0) const;
  // Where copies run that are called with `compute` current, so that they overlap its work and are
  // not held up by another stream's. A pool does that by itself.
  absl::StatusOr<const Stream*> CopyStream(const Stream& compute, Direction direction);
  void Abandon(const void* address);  // See Allocator::Abandon.
  absl::Status Trim(Device device);
  void Close();  // When the Vm has stopped.
  // Fails once it is closed, and in a forked child, where any lock may be held.
  absl::Status CheckOpen() const {
    return closed_ || vm->InForkedChild() ? Refusal() : absl::OkStatus();
  }

  // Makes it, as `T(*this)`, on first use. That must not call this Runtime.
  template <std::derived_from<Extension> T>
  absl::StatusOr<std::shared_ptr<T>> Get() {
    if (vm->InForkedChild()) return Refusal();
    const Lock lock(mutex_);
    if (closed_) return Refusal();
    std::shared_ptr<Extension>& extension = extensions_[typeid(T)];
    if (extension == nullptr) extension = std::make_shared<T>(*this);
    return std::static_pointer_cast<T>(extension);
  }

  const std::unique_ptr<Vm> vm;
  const bool simulated;
  Registry registry;
  const Operator snapshot;  // ReadAsync's copy, which must not depend on what is registered.
  ForeignMemory foreign_memory;
  const std::vector<std::shared_ptr<GraphBackend>> graphs;
  const CollectiveFn call_collective;

 private:
  friend class RecordingSink;

  struct StreamPair {
    Stream compute, copies;
  };

  CallSink& FindSink();
  absl::Status Refusal() const;
  void DropOperators();
  void ReleaseUnusedCopyStreams();
  void ForEachAllocator(absl::FunctionRef<void(Allocator&)> visit);

  CallSink eager_sink_{*this};
  CommOptions comm_;
  const MemoryOptions memory_;
  const std::vector<std::pair<Device, MemoryOptions>> device_memory_;
  const std::vector<std::pair<Name, std::shared_ptr<MemoryResource>>> resources_;
  const MemoryOptions pinned_memory_;

  Mutex mutex_;
  // By type and index.
  std::map<std::pair<std::string_view, int>, DeviceState> devices_ ABSL_GUARDED_BY(mutex_);
  // By the compute stream's id, which a release passes on to a stream of the same device.
  std::map<std::pair<int, Direction>, StreamPair> copy_streams_ ABSL_GUARDED_BY(mutex_);
  std::map<std::type_index, std::shared_ptr<Extension>> extensions_ ABSL_GUARDED_BY(mutex_);

  std::atomic<bool> closed_ = false;
  std::atomic<int> calls_ = 0;
  std::atomic<int> recordings_ = 0;
  std::atomic<bool> operators_dropped_ = false;
};

// For code that has no Context.
struct RuntimeStreamGuard : StreamGuard {
  RuntimeStreamGuard(const Runtime& runtime, Stream stream) : StreamGuard(runtime, stream) {}
};

}  // namespace eagervm::internal
