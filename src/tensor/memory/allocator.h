// One device's stream-ordered caching allocator. Thread-safe. In a forked child it touches nothing,
// since any of its locks may be held.
//
// A block is handed out at the call, so memory is granted in submission order. One that only its
// own stream has used can be reused on that stream at once, since the stream runs in order. Any
// other is *pending*: its object is dropped, and the block returns when the Vm releases that.
#pragma once

#include <absl/status/statusor.h>
#include <eagervm/tensor/memory.h>
#include <eagervm/vm.h>

#include <atomic>
#include <memory>
#include <string>

#include "mutex.h"
#include "tensor/memory/backlog.h"
#include "tensor/memory/block_cache.h"
#include "tensor/memory/wait_queue.h"

namespace eagervm::internal {

// Memory that is allocated only when its instruction runs, which may be after it is dropped.
struct DeferredGrant {
  Block* block = nullptr;  // It has no object.
  bool dropped = false;
  // Whether work was waiting for a lease of the thread that made the call.
  bool for_lease_holder = false;
};

// Adds one to a counter for as long as it exists.
class ScopedCount {
 public:
  ScopedCount() = default;
  explicit ScopedCount(std::atomic<int>& count) : count_(&count) { ++count; }

 private:
  struct Decrement {
    void operator()(std::atomic<int>* count) const { --*count; }
  };

  std::unique_ptr<std::atomic<int>, Decrement> count_;
};

// Takes bytes back off a counter.
struct Subtract {
  void operator()(std::atomic<uint64_t>* count) const { *count -= bytes; }
  uint64_t bytes;
};
using ScopedBytes = std::unique_ptr<std::atomic<uint64_t>, Subtract>;

// An instruction's place in the order of allocations, if its step will call AllocateDeferred.
struct DeferredTurn {
  // If this is set, the instruction must overwrite it. That keeps all grants in submission order.
  ObjectRef order;
  ScopedCount until_submitted;
  ScopedCount until_finished;
};

// When a block may be handed out.
enum class Timing {
  kAtCall,
  // At the call if that can be done. A caller that may not wait for room, or that may be what holds
  // it up, gets null and no error, and leaves the allocation to its instruction's step.
  kAtCallOrInStep,
  kInStep
};

class Allocator {
 public:
  // `place` is for errors: "on cpu:0". `simulated` is whether the Vm is.
  Allocator(Vm& vm, Device device, std::string place, MemoryOptions options, bool simulated);
  ~Allocator() { Close(); }

  // The block's first use must be on `stream` and overwrite its object. With no stream, nothing is
  // using the block, and the caller may write it.
  absl::StatusOr<Block*> Allocate(size_t bytes, const Stream& stream, Timing timing);
  // `only_user` is the one stream that has used the block, if there is one. Never blocks.
  void Free(Block* block, const Stream& only_user);

  // For memory that is allocated only when the instruction runs.
  absl::StatusOr<DeferredTurn> PrepareDeferred();                     // At the call.
  absl::Status AllocateDeferred(size_t bytes, DeferredGrant& grant);  // In the step.
  absl::Status AllocateAtCall(size_t bytes, DeferredGrant& grant);    // In place of those two.
  // Drops `object` too, whose release function must call FreeDeferred.
  void DropDeferred(DeferredGrant& grant, Object object);
  void FreeDeferred(DeferredGrant& grant);

  // An import that has been dropped counts against the budget until its last use has finished.
  absl::Status AwaitBudget() {
    return AwaitBudget(0, [] { return false; });
  }
  uint64_t AddPendingImport(uint64_t bytes);  // Returns the `epoch`.
  void RemovePendingImport(uint64_t bytes, uint64_t epoch);

  // The block that holds `address`, if it is this allocator's, is never reused or given back. It
  // must be live or pending, and will not be freed with an `only_user`.
  void Abandon(const void* address);

  // For a dropped block of `bytes` that only another process can free. Trim does not wait for it
  // while the result exists.
  ScopedBytes NoteAwaitsPeer(size_t bytes);

  bool scarce() const { return scarce_.load(); }
  absl::Status Trim();
  void Close();  // When the Vm has stopped. Nothing is cached from then on.
  MemoryStats stats() const;

 private:
  // Getting a block, in allocator.cc.

  absl::StatusOr<Block*> Obtain(size_t size, const Stream& stream, Timing timing,
                                bool for_lease_holder = false);
  absl::StatusOr<bool> AwaitEarlierDeferredCalls();
  absl::Status AwaitBudget(size_t size, absl::FunctionRef<bool()> served);
  absl::StatusOr<Block*> AwaitRoom(size_t size, const Stream& stream, Timing timing,
                                   bool for_lease_holder);
  bool MayFitLater(size_t size) const;
  absl::Status OutOfMemory(size_t size, bool held_up) const;
  Block* FromCache(size_t size, const Stream& stream);
  absl::StatusOr<Block*> FromSystem(size_t size);  // Null if there is no room.
  size_t SegmentSizeFor(size_t size) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(system_mutex_);
  bool GiveObject(Block& block);
  absl::Status Grant(size_t bytes, Timing timing, DeferredGrant& grant);
  bool IsWithinBudget() const;

  // Taking blocks back, in reclaim.cc.

  void Retire(Block* block);  // It is pending, and returns when its object is released.
  void RetireCached();        // Makes all that streams have cached pending.
  void RetireAfterStream(Block* list);
  void ShareCached(const Stream& except);
  void Return(Block* block);  // It was pending.
  void FreeUnused();
  bool IsOverfull() const;

  // The statistics.
  void NoteLive(size_t size) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void NoteDropped(size_t size) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void NotePending(Block& block) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void NoteNotPending(const Block& block) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void ReportLive() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Vm& vm_;
  const Device device_;
  const std::string place_;
  const Name counter_;  // For the profiler.
  const bool simulated_;
  const bool makes_segments_;
  std::atomic<bool> scarce_;  // Whether running out of memory is to be expected.
  const MemoryOptions options_;
  const Object deferred_order_;
  std::atomic<int> deferred_turns_ =
      0;  // Unfinished instructions that overwrite `deferred_order_`.
  std::atomic<int> unsubmitted_deferred_turns_ = 0;
  // Set while a thread that has waited out a whole backlog is still over the budget, because others
  // reuse each block that returns. They get nothing from the cache then, so the backlog drains.
  std::atomic<int> draining_ = 0;
  // Threads that have made blocks pending, and have yet to ask the Vm for their release.
  std::atomic<int> retiring_ = 0;
  std::atomic<uint64_t> awaiting_peers_ = 0;
  std::atomic<bool> closed_ = false;
  WaitQueue budget_queue_;
  WaitQueue room_queue_;  // For the capacity, or for memory that the system has refused.

  // Held while the resource is called, which may block.
  Mutex system_mutex_ ABSL_ACQUIRED_BEFORE(mutex_);
  // The system allocations that hold small blocks.
  size_t small_allocations_ ABSL_GUARDED_BY(system_mutex_) = 0;
  size_t small_bytes_ ABSL_GUARDED_BY(system_mutex_) = 0;

  // Only an object that returns no block may be dropped under this, since after shutdown dropping
  // one runs its release function.
  mutable Mutex mutex_;
  BlockCache cache_ ABSL_GUARDED_BY(mutex_);
  MemoryStats stats_ ABSL_GUARDED_BY(mutex_);
  Backlog backlog_ ABSL_GUARDED_BY(mutex_);     // Pending blocks and imports.
  uint64_t drops_ ABSL_GUARDED_BY(mutex_) = 0;  // How many blocks have stopped being live.
  std::vector<const void*> abandoned_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace eagervm::internal
