// A worker whose steps are tiny can stand in for the VM thread, and run them straight from the
// intake as if they were brief. That spares each its record, its entry and a second cache.
//
// But any of them may block. So the worker lets go of the scheduler during the step, and whoever
// takes the scheduler meanwhile first makes up for the missing record. See Scheduler::AdoptStep.
// A caller that leads a pool does the same with the steps that it is about to wait for.
#pragma once

#include <array>

#include "vm/run/queue.h"
#include "vm/run/worker_group.h"

namespace eagervm::internal {

// Shared by the worker and the scheduler, either of which may be the last to look at it.
struct InlineWorker {
  Message& message() { return *reinterpret_cast<Message*>(room.data()); }
  // Once a step has been adopted, the worker passes its end and the scheduler its hold, in either
  // order. The second to call this gets the hold, and must close it.
  Timeline* Meet(Timeline* own_hold) {
    if (own_hold != nullptr) hold = own_hold;
    return one_has_come.exchange(true) ? hold : nullptr;
  }

  bool is_caller = false;
  Queue* queue = nullptr;  // Of the step, whose message is here because the ring moves on.
  alignas(kStepAlignment) std::array<char, 4 * kCacheLine> room;
  Timeline* hold = nullptr;
  std::atomic<bool> one_has_come = false;
};

}  // namespace eagervm::internal
