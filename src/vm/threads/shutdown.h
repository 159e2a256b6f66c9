// Shutdown runs on a thread of its own if it can, so that any number of callers can wait for it
// through the block hook, and give up, and so that a step can begin it. Thread-safe.
#pragma once

#include "vm/threads/blocking.h"

namespace eagervm::internal {

class Shutdown {
 public:
  // `free_resources` is called last, once all work has finished.
  Shutdown(Intake& intake, Outcomes& outcomes, Driver& driver, Blocker& blocker,
           absl::AnyInvocable<void()> free_resources)
      : intake_(intake),
        outcomes_(outcomes),
        driver_(driver),
        blocker_(blocker),
        free_resources_(std::move(free_resources)) {}

  void Begin(ShutdownMode mode, std::shared_ptr<void> owner);  // `owner` owns all of the above.
  absl::Status Await();
  bool Detach();  // Lets it finish with nobody waiting. False if it has no thread to do so.
  Point begun() { return {&begun_, 1}; }
  // While this is held, the intake does not move on to kClosed.
  Mutex& mutex() ABSL_LOCK_RETURNED(mutex_) { return mutex_; }

 private:
  bool Drain();  // These two return false only in a simulation that can go no further.
  bool Close();

  Intake& intake_;
  Outcomes& outcomes_;
  Driver& driver_;
  Blocker& blocker_;
  absl::AnyInvocable<void()> free_resources_;
  Timeline begun_, ended_;             // Both go from 0 to 1.
  std::atomic<bool> closing_ = false;  // Some thread is in Close, or has finished it.
  Mutex mutex_;
  std::thread closer_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace eagervm::internal
