// What a worker claims, to run steps from it: a stream's queue, or one seat of a pool.
#pragma once

#include <atomic>
#include <cassert>

#include "vm/base/parking.h"
#include "vm/base/steering.h"

namespace eagervm::internal {

class WorkerGroup;

class Claimable {
 public:
  // Steps under `tiny_step` are left to one worker (see WorkerGroup); 0 is for never. `appended`,
  // if given, is what it waits for when it is empty.
  Claimable(Clock::duration tiny_step, Point blocker, const Timeline* appended)
      : tiny_step_(tiny_step), appended_(appended) {
    StopAt(blocker);
  }
  Claimable(const Claimable&) = delete;
  virtual ~Claimable() = default;

  Clock::duration tiny_step() const { return tiny_step_; }
  WorkerGroup* workers() const { return workers_; }               // Null if the VM thread runs it.
  void set_workers(WorkerGroup* workers) { workers_ = workers; }  // Before it has any work.

  // For the thread that has the claim.

  // Runs up to `most` steps, stopping if the next must wait or, if asked, is not brief. Returns how
  // many it ran.
  virtual int Run(int most, bool brief_only) = 0;
  // Learns how long each step of the last Run took. Returns what to compare with tiny_step().
  virtual Clock::duration NoteStepTime(Clock::duration each_took) { return each_took; }
  // The order of the step that is running. Between steps, the earliest order that could run next.
  virtual uint64_t HeadOrder() = 0;
  // While its step is waiting, runs a ready step that came before `order` and has nowhere else to
  // run. Returns whether there was one.
  virtual bool RunEarlierStep(uint64_t /*order*/) { return false; }
  // For a step that waits for `point`, which only earlier work can hold up. False if it gave up.
  virtual bool WaitInStep(Point point, Deadline deadline) = 0;
  void NoteCore() {  // That of the calling thread.
    // It orders nothing, so it pairs with nothing.
    if (const int now = sched_getcpu(); now != core()) core_.store(now, std::memory_order_relaxed);
  }
  void Unclaim() {
    assert(claimed());
    claimed_.store(false);
  }

  // For any thread.

  bool TryClaim() { return !claimed_.load() && !claimed_.exchange(true); }
  bool claimed() const { return claimed_.load(); }
  int core() const { return core_.load(); }  // Where its steps have lately run. It is a hint.
  // What stopped the last Run. Without the claim this is only a hint, and its two halves may be
  // from different moments. That is harmless, since no timeline is freed before its Vm.
  Point blocker() const {
    // The claim orders these for its holder.
    return {blocker_timeline_.load(std::memory_order_relaxed),
            blocker_number_.load(std::memory_order_relaxed)};
  }
  bool TryClaimIfReady() { return !claimed() && blocker().Reached() && TryClaim(); }
  bool StoppedEmpty() const { return appended_ != nullptr && blocker().timeline == appended_; }

 protected:
  std::nullptr_t StopAt(Point blocker) {
    // See blocker().
    blocker_timeline_.store(blocker.timeline, std::memory_order_relaxed);
    blocker_number_.store(blocker.number, std::memory_order_relaxed);
    return nullptr;
  }

 private:
  const Clock::duration tiny_step_;
  const Timeline* const appended_;
  WorkerGroup* workers_ = nullptr;
  alignas(2 * kCacheLine) std::atomic<bool> claimed_ = false;
  std::atomic<int> core_ = kNoCore;
  std::atomic<Timeline*> blocker_timeline_;
  std::atomic<uint64_t> blocker_number_;
};

}  // namespace eagervm::internal
