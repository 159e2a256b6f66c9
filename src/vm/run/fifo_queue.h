// A first-in first-out queue. Whichever thread has claimed it runs its head.
#pragma once

#include "vm/run/queue.h"

namespace eagervm::internal {

class FifoQueue : public Queue, public Claimable {
 public:
  FifoQueue(Options options, QueueContext& context);

  Vector<Claimable*> claimables() final { return {this}; }
  bool IsRunning() final {
    return published().count() > finished().count() && (StoppedEmpty() || blocker().Reached());
  }
  Entry& Push(Message& message, uint64_t order, const Waits& waits, Inference* inference) final;
  void Refresh() final;
  void ForEachUnfinished(Visitor visit) final;
  uint64_t HeadOrder() final {
    return started_ < published().count() ? head_->Resolve()->order : kNever;
  }
  bool WaitInStep(Point point, Deadline deadline) override {
    return context_.waiter->WaitForAll({point}, deadline);
  }

 protected:
  virtual const char* Activity(uint64_t number) = 0;  // See Visitor.

  // The head, if it may start. Otherwise null, with the blocker set.
  Entry* ReadyHead() {
    if (started_ == known_published_) {
      known_published_ = published().count();
      if (started_ == known_published_) return StopAt({&published(), started_ + 1});
    }
    Entry* entry = head_->Resolve();
    for (const Point& wait : entry->waits()) {
      if (wait.timeline->count() < wait.number) return StopAt(wait);
    }
    return entry;
  }
  void PopHead(Entry& entry) {
    assert(started_ < known_published_);
    head_ = entry.end();
    ++started_;
  }

  // The thread that has the claim writes these.
  alignas(2 * kCacheLine) Entry* head_ = &start_;
  uint64_t started_ = 0;
  uint64_t known_published_ = 0;
  Entry start_ = {};  // An empty chunk, so that a stream that is never used costs no memory.

 private:
  void Grow(size_t bytes);

  // The VM thread's.
  alignas(2 * kCacheLine) Entry* tail_ = &start_;
  size_t room_ = 0;
  Vector<uint64_t> waited_for_;  // By queue index: how far the entries so far have waited for it.
  Deque<Chunk> chunks_;
};

}  // namespace eagervm::internal
