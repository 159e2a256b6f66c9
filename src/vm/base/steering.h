// Moves a thread to another core, without binding it there.
//
// The kernel often wakes a thread on the core of the one that woke it, and may leave the two there
// for many milliseconds beside an idle core. To bind threads would prevent that, but they could
// then not get away from other processes, and a thread that a step starts would inherit the
// binding. So a thread's affinity is narrowed only until it has arrived, and it runs no step
// meanwhile.
#pragma once

#include <sched.h>
#include <sys/types.h>

namespace eagervm::internal {

inline constexpr int kNoCore = -1;

class CoreSet {
 public:
  void Add(int core) { CPU_SET(core, &cores_); }  // These two pass over what is not a core.
  bool Has(int core) const { return CPU_ISSET(core, &cores_); }
  bool empty() const { return CPU_COUNT(&cores_) == 0; }

 private:
  friend class Steering;
  cpu_set_t cores_ = {};
};

// For one thread at a time.
class Steering {
 public:
  // Keeps `thread` off the cores that are `taken`, unless it may use no others.
  void Begin(pid_t thread, const CoreSet& taken);
  void End();  // That thread itself calls this, and has its affinity back.

  static void Leave(const CoreSet& taken);  // Both, for the calling thread.

 private:
  bool active_ = false;
  cpu_set_t allowed_ = {}, narrowed_ = {};
};

}  // namespace eagervm::internal
