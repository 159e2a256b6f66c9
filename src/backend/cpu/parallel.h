// Spreading one kernel over several cores.
#pragma once

#include <absl/functional/function_ref.h>

namespace eagervm::cpu {

// While it lives, this thread counts as keeping a core busy, and helpers leave that core to it.
class BusyCore {
 public:
  BusyCore();
  BusyCore(const BusyCore&) = delete;
  ~BusyCore();
};

// Calls `part` with each index below `count`, and returns when all have returned. This thread takes
// parts until none is left, and the process's helper threads join in, in this thread's
// floating-point mode, while fewer than `cores` are busy. So the call ends even if no helper is
// free or can be started. `part` must not throw. Thread-safe.
void ParallelFor(int count, int cores, absl::FunctionRef<void(int)> part);

}  // namespace eagervm::cpu
