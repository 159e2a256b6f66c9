// A queue whose work completes later than its launch. A worker launches a batch and records an
// event after it; another thread waits for the events in turn and retires the batches.
#pragma once

#include <eagervm/backend.h>
#include <eagervm/collective_lane.h>

#include <memory>
#include <optional>

#include "vm/run/fifo_queue.h"

namespace eagervm::internal {

class DeviceQueue final : public FifoQueue {
 public:
  DeviceQueue(Options options, QueueContext& context, const Backend* backend)
      : FifoQueue(std::move(options), context), backend_(backend) {}

  // These are for a queue that has no unfinished work.
  void SetStream(std::unique_ptr<DeviceStream> stream);
  DeviceStream& stream() { return *stream_; }

  int Run(int most, bool brief_only) override;
  bool WaitInStep(Point point, Deadline deadline) override;
  const char* Activity(uint64_t number) override;

  // A queue of the same back end waits only for the launch, and the device does the rest. This also
  // asks for an event right after the entry, so that the wait covers no later work.
  Point WaitFor(uint64_t number, const Queue* waiter) override;

  // For a step that is being launched. See CollectiveLane::ConfirmLaunch.
  void ConfirmLaunch(CollectiveLane::Confirmation confirm);

  // For the retiring thread.

  // Blocks on the device alone. Returns what must be reached before it can do more.
  Point RetireBatch();

 private:
  struct Batch {
    uint64_t last;
    std::shared_ptr<DeviceEvent> event;  // Null if it could not be recorded.
    absl::Status error;
    CollectiveLane::Confirmation confirm = nullptr;  // If set, the batch is that one launch.
  };

  Point next_launch() { return {&launched_, finished().count() + 1}; }
  absl::Status OutcomeOnDevice(Entry& entry, Batch& batch);
  absl::Status Confirm(Entry& entry, Batch& batch);
  absl::Status Launch(Entry& entry);
  bool MayBeSkipped(Entry& entry);
  // Earlier launches may yet fail or heal what the head uses, so it acts on poison, or leaves any,
  // only after this has waited for them to finish.
  void AwaitEarlier(Entry& entry);
  absl::Status WaitOnDevice(Entry& entry);
  void EndBatch();  // Records an event after the launches that have none yet.
  std::shared_ptr<DeviceEvent> EventAfter(uint64_t number);

  const Backend* const backend_;
  std::shared_ptr<DeviceStream> stream_;

  alignas(kCacheLine) QueueTimeline launched_{*this};  // Entries that have an event after them.
  uint32_t launches_ = 0;
  CollectiveLane::Confirmation confirm_;  // Of the latest launch, until its batch ends.
  Mutex mutex_;
  Deque<Batch> batches_ ABSL_GUARDED_BY(mutex_);
  // The entries after which someone wants an event, and the first of them.
  Set<uint64_t> events_wanted_ ABSL_GUARDED_BY(mutex_);
  std::atomic<uint64_t> first_wanted_ = kNever;
  Timeline requests_;             // Advances after each addition.
  Entry* retire_head_ = &start_;  // These two are the retiring thread's.
  std::optional<Batch> retiring_;
};

}  // namespace eagervm::internal
