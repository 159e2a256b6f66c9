// Objects from their drop until their last use has finished, when their release function is due
// and their slot is free. For the VM thread.
//
// A watcher for each would cost more than a tiny step. So the scheduler polls the latest drops
// while it is at work anyway, and gives watchers only to those that take long, or that someone is
// about to wait for.
#pragma once

#include "vm/order/hazards.h"
#include "vm/order/inferrer.h"
#include "vm/order/requests.h"
#include "vm/run/job_queue.h"

namespace eagervm::internal {

class DroppedObjects {
 public:
  DroppedObjects(ObjectTable& objects, Hazards& hazards, Inferrer& inferrer, PoisonTable& poison,
                 JobQueue& releases, Sink& sink)
      : objects_(objects),
        hazards_(hazards),
        inferrer_(inferrer),
        poison_(poison),
        releases_(releases),
        sink_(sink) {}

  // While this is false, the thread must run neither release functions nor tags' destructors.
  void set_runs_user_code(bool runs) { runs_user_code_ = runs; }

  // The instruction's bytes most likely belong to what it writes, and are free only after that
  // object's release.
  void NoteBytes(const Message& message);
  // With `all_idle`, no instruction or lease is unfinished.
  void Add(DropObject& drop, uint64_t order, bool all_idle);

  // Each batch begins and ends with these. While the VM thread naps it is sure to come back, so the
  // releases of one `nap` can go to their thread together. 0 is for no nap.
  void Poll(Waiter& clock) {
    if (any_polled()) PollOldest(clock);
  }
  void EndBatch(uint32_t nap) {
    if (!due_.empty() &&
        (nap == 0 || std::exchange(last_nap_, nap) != nap || due_.size() >= kBatch))
      releases_.AddDue(due_);
    if (std::exchange(ran_here_, false)) releases_.NoteRanHere();
    if (free_slots_.size() >= kSlotsAtOnce) objects_.Recycle(free_slots_);
  }
  bool any_due() const { return !due_.empty(); }
  bool any_polled() const { return first_polled_ != polled_.size(); }
  // Hands every release function to the JobQueue, after which nothing needs polling.
  void StopPolling();

  // An error may be holding on to the embedder's memory until its object's slot is free.
  bool may_hold_errors() const { return !unreleased_slots_.empty() && poison_.any(); }
  void Sweep();

 private:
  struct Polled {
    DropObject drop;
    uint64_t order;
  };

  const Waits& LastUses(uint32_t slot);
  void PollOldest(Waiter& clock);
  void Watch(DropObject& drop, uint64_t order, uint64_t bytes);
  void Release(DropObject& drop, uint64_t order);
  bool TryFreeSlot(uint32_t slot);  // Its last use has finished.
  void FreeSlotLater(uint32_t slot);

  ObjectTable& objects_;
  Hazards& hazards_;
  Inferrer& inferrer_;
  PoisonTable& poison_;
  JobQueue& releases_;
  Sink& sink_;
  bool runs_user_code_ = true;
  bool ran_here_ = false;
  Waits last_uses_;

  Vector<uint64_t> bytes_;  // By slot.
  Vector<Polled> polled_;   // Those before `first_polled_` are done with.
  size_t first_polled_ = 0;
  Clock::time_point next_check_;  // Then those up to `old_order_` have been polled for too long.
  uint64_t old_order_ = 0;
  Vector<JobQueue::Job> due_;
  uint32_t last_nap_ = 0;
  Vector<uint32_t> unreleased_slots_;  // Nobody waits for these, so they are swept now and then.
  size_t sweep_at_ = 0;
  Vector<uint32_t> free_slots_;
};

// A device records an event only where someone needs one, and a wait on the host does.
inline void AskForEvents(const Waits& waits) {
  for (const Point& wait : waits) {
    if (Queue* queue = QueueOf(wait)) queue->WaitFor(wait.number, nullptr);
  }
}

}  // namespace eagervm::internal
