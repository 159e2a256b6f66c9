// All that the scheduler can be asked, beside running instructions, callbacks and barriers. A
// request travels through the intake, so it takes effect at its own place in the submission order.
// To add one, add a struct here and an overload of Scheduler::Serve in requests.cc.
#pragma once

#include <absl/functional/any_invocable.h>
#include <absl/status/status.h>

#include <memory>
#include <optional>
#include <string>

#include "vm/base/holds.h"
#include "vm/base/object_table.h"
#include "vm/order/schedule.h"
#include "vm/run/queue.h"

namespace eagervm::internal {

// Requests that nobody waits for.

struct AddStream {
  uint16_t id;
  Vector<Queue*> queues;
};
struct RemoveStream {  // `release` follows the stream's work.
  uint16_t id;
  ReleaseFn release;
};
struct DropObject {
  uint32_t slot;
  bool brief;
  ReleaseFn release;  // It may be empty.
};
struct ReleaseAfterStream {
  uint16_t id;
  ReleaseFn release;
};
struct ReleaseAfterRange {
  Target range;
  Vector<Target> vacated;
  ReleaseFn release;
};
struct ClearError {  // Counts as one instruction.
  Target target;
};
struct ClearMetadataError {  // For a lease that has overwritten the object.
  uint32_t slot;
  uint64_t order;  // The lease's.
};
struct FinishRecovery {  // Once the waits of BeginRecovery are over.
  uint64_t began;
};
struct CallWhenReady {  // Counts as one instruction.
  Vector<Target> targets;
  absl::AnyInvocable<void(absl::Status)> callback;
  Site site;
  bool reads;  // The callback holds a reader's turn at the targets.
};
struct RunSchedule {  // Counts as its instructions do.
  std::shared_ptr<const ScheduleRun> run;
};
struct PlaceCancel {};
// For what needs a place in the order, or the VM thread, and nothing of the scheduler.
struct RunInOrder {
  absl::AnyInvocable<void()> function;
};

// Requests that have an Answer. The VM thread never waits: it answers with the points to wait for,
// and the caller waits for those itself.

struct WaitForObject {  // As an instruction with this use would.
  Target target;
  Use use;
};
struct WaitForMetadata {
  uint32_t slot;
};
struct WaitForStream {
  uint16_t id;
  bool takes_failure;
};
struct WaitForQueues {};  // For instructions, barriers and callbacks.
struct WaitForAll {       // For those, release functions and OnReady callbacks.
  bool takes_failure;
};
struct BeginRecovery {};  // Waits for all, as an observer of every kind of failure.
struct Acquire {
  Target target;
  Use use;
};
struct Explain {};
struct FindReleases {};  // Makes all earlier drops known to the JobQueue, and waits for nothing.

// Shared by the caller and the VM thread, since the caller may give up first. Whichever is last
// undoes what the answer set up.
struct Answer {
  Answer() = default;
  Answer(const Answer&) = delete;
  [[gnu::always_inline]] ~Answer() {
    if (failures != nullptr) failures->Leave(order);
    if (hold != nullptr) holds->Abandon(hold, std::move(waits));
  }

  Point given() { return {&timeline, 1}; }
  [[gnu::always_inline]] absl::Status TakeError() {  // Once `waits` are reached.
    if (failures != nullptr) return MarkReported(failures->Take(order));
    if (probe) return MarkReported(probe->Read());
    return metadata != nullptr && hold == nullptr ? MarkReported(metadata->error)
                                                  : absl::OkStatus();
  }

  Timeline timeline;  // The VM thread writes all below before it advances this.
  uint64_t order = 0;
  bool is_short = false;  // It is one of a run of short waits. See kShortRun.
  Waits waits;
  // Where the error is to be found, if there may be one.
  FailureLog* failures = nullptr;
  std::optional<PoisonTable::Probe> probe;
  std::shared_ptr<Metadata> metadata;
  // Of a lease that has not been handed over.
  Timeline* hold = nullptr;
  Holds* holds = nullptr;
  std::string text;
};

template <class Request>
struct WithAnswer {
  Request request;
  std::shared_ptr<Answer> answer;
};

}  // namespace eagervm::internal
