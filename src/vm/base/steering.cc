#include "vm/base/steering.h"

#include <utility>

namespace eagervm::internal {

void Steering::Begin(pid_t thread, const CoreSet& taken) {
  if (taken.empty() || sched_getaffinity(thread, sizeof allowed_, &allowed_) != 0) return;
  cpu_set_t avoided;
  CPU_AND(&avoided, &allowed_, &taken.cores_);
  CPU_XOR(&narrowed_, &allowed_, &avoided);
  active_ = CPU_COUNT(&avoided) != 0 && CPU_COUNT(&narrowed_) != 0 &&
            sched_setaffinity(thread, sizeof narrowed_, &narrowed_) == 0;
}

void Steering::End() {
  cpu_set_t now;
  if (!std::exchange(active_, false) || sched_getaffinity(0, sizeof now, &now) != 0) return;
  // If it differs, someone else has bound the thread meanwhile.
  if (CPU_EQUAL(&now, &narrowed_)) sched_setaffinity(0, sizeof allowed_, &allowed_);
}

void Steering::Leave(const CoreSet& taken) {
  Steering steering;
  steering.Begin(0, taken);
  steering.End();
}

}  // namespace eagervm::internal
