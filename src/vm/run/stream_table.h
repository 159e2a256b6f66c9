// Which streams exist, and all of a Vm's queues. Thread-safe.
//
// Objects' histories and waiting threads point to a queue's timeline for as long as they like, so a
// queue is never freed. A released one goes on counting for the next stream of its kind.
#pragma once

#include <absl/status/statusor.h>
#include <eagervm/options.h>

#include <array>
#include <string_view>
#include <tuple>

#include "vm/run/host_queue.h"

namespace eagervm::internal {

// The queues that every Vm has. The VM thread runs the first two.
struct BuiltinQueues {
  explicit BuiltinQueues(QueueContext& context);
  std::array<Queue*, 4> all() {
    return {&control, &barriers, &infer_callbacks, &compute_callbacks};
  }

  HostQueue control;
  HostQueue barriers;  // Also the source instructions that a barrier holds back.
  HostQueue infer_callbacks;
  HostQueue compute_callbacks;
};

class StreamTable {
 public:
  struct Opened {
    Vector<Queue*> queues;  // One, but for a pool on a device.
    uint16_t id;
    uint32_t key;  // A handle is good while its stream has this key.
  };

  StreamTable(const VmOptions& options, QueueContext& context);

  bool IsOpen(uint16_t id, uint32_t key) const { return keys_[id].load() == key; }
  uint32_t control_key() const { return keys_[0].load(); }
  BuiltinQueues& builtin() { return builtin_; }
  bool AnyRunning();  // It is a hint.

  absl::StatusOr<Opened> Open(Device device, const StreamOptions& options, const PoolOptions* pool);
  // Makes the handles stale, and returns the queues. None if the handles were stale already.
  Vector<Queue*> Close(uint16_t id, uint32_t key);
  void Recycle(uint16_t id);  // Once it is closed, and its work has finished.
  void Clear();               // At shutdown.

 private:
  // Device type and index, and then the fields of StreamOptions and PoolOptions that shape a queue.
  using StreamKind = std::tuple<std::string_view, int, bool, int, int, bool, bool>;
  struct Slot {
    Vector<Queue*> queues;
    StreamKind kind;
  };

  Vector<Queue*> NewQueues(size_t id, Device device, const StreamOptions& options,
                           const PoolOptions& pool, const Backend* backend)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Vector<Queue*> AllQueues();

  const VmOptions& options_;
  QueueContext& context_;
  BuiltinQueues builtin_{context_};
  std::array<std::atomic<uint32_t>, kMaxStreams + 1> keys_ = {};  // By id. 0 while it is closed.

  Mutex mutex_;
  Vector<std::unique_ptr<Queue>> queues_ ABSL_GUARDED_BY(mutex_);
  Vector<Slot> slots_ ABSL_GUARDED_BY(mutex_);  // From id 1.
  Map<StreamKind, Vector<uint16_t>> idle_ ABSL_GUARDED_BY(mutex_);
  // By device: how many queues share its workers.
  Map<std::pair<std::string_view, int>, size_t> sharing_workers_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace eagervm::internal
