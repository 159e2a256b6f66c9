// Handing blocks out and accepting them back. How they reach other streams and the system is in
// reclaim.cc.
#include "tensor/memory/allocator.h"

#include <eagervm/error.h>
#include <fmt/format.h>

#include <algorithm>
#include <cassert>
#include <new>
#include <optional>
#include <thread>
#include <utility>

#include "status_macros.h"
#include "tensor/memory/heap.h"

namespace eagervm::internal {
namespace {

using End = WaitQueue::End;

// A program with few small tensors takes only what it needs. After that many, each segment is half
// as large as all before it, up to the page size of a GPU.
constexpr size_t kAllocationsBeforeSegments = 16;
constexpr size_t kLargestSegment = 2 << 20;

// Without a capacity nothing says what must fit, so a call stops waiting for blocks that other
// threads go on dropping after this many rounds.
constexpr int kMostRounds = 64;

constexpr int kMostDoublings = 20;  // Of the wait for more credit, so that it cannot overflow.

// What this thread may take past one allocator's budget, after a stall.
struct Credit {
  const Allocator* allocator = nullptr;
  uint64_t bytes = 0;
  int grants = 0;
};
thread_local Credit credit;

MemoryOptions WithResource(MemoryOptions options) {
  if (options.resource == nullptr) options.resource = std::make_shared<Heap>();
  return options;
}

uint64_t Reserved(const MemoryStats& stats) { return stats.live + stats.pending + stats.cached; }

absl::Status Inherited() {
  return absl::FailedPreconditionError("the Context belongs to the parent of this forked process");
}

}  // namespace

Allocator::Allocator(Vm& vm, Device device, std::string place, MemoryOptions options,
                     bool simulated)
    : vm_(vm),
      device_(device),
      place_(std::move(place)),
      counter_("memory " + place_),
      simulated_(simulated),
      makes_segments_(options.resource != nullptr),  // The heap does that itself.
      scarce_(options.capacity != 0),
      options_(WithResource(std::move(options))),
      deferred_order_(vm.NewObject()),
      budget_queue_(vm, "the budget of the memory " + place_, simulated, /*strict=*/false),
      room_queue_(vm, "room in the memory " + place_, simulated, /*strict=*/true),
      cache_(/*splits=*/options_.capacity == 0) {}

absl::StatusOr<Block*> Allocator::Allocate(size_t bytes, const Stream& stream, Timing timing) {
  absl::StatusOr<Block*> block = Obtain(RoundSize(bytes), stream, timing);
  if (!block.ok() || *block == nullptr || (*block)->object || GiveObject(**block)) return block;
  Free(*block, stream);
  return absl::ResourceExhaustedError("out of memory: the Vm could not make an object");
}

absl::StatusOr<Block*> Allocator::Obtain(size_t size, const Stream& stream, Timing timing,
                                         bool for_lease_holder) {
  if (vm_.InForkedChild()) return Inherited();
  if (timing != Timing::kInStep && deferred_turns_.load() != 0) {
    EAGERVM_ASSIGN(const bool in_turn, AwaitEarlierDeferredCalls());
    if (!in_turn && timing == Timing::kAtCallOrInStep && MayFitLater(size)) return nullptr;
  }
  // Whoever already waits for room gets the blocks that return.
  if (!room_queue_.empty()) return AwaitRoom(size, stream, timing, for_lease_holder);
  Block* block = draining_.load() == 0 ? FromCache(size, stream) : nullptr;
  if (block != nullptr) return block;

  // Sizes that keep changing would otherwise fill the cache with blocks that never fit again.
  if (IsOverfull()) {
    FreeUnused();
    RetireCached();
  } else if (timing != Timing::kInStep && !scarce_) {
    ShareCached(stream);
  }
  EAGERVM_TRY(AwaitBudget(size, [&] { return (block = FromCache(size, stream)) != nullptr; }));
  if (block == nullptr) block = FromCache(size, stream);
  if (block != nullptr) return block;
  absl::StatusOr<Block*> fresh = room_queue_.empty() ? FromSystem(size) : nullptr;
  return !fresh.ok() || *fresh != nullptr ? fresh
                                          : AwaitRoom(size, stream, timing, for_lease_holder);
}

// Earlier instructions get their memory first. Returns false if this thread cannot wait for that.
absl::StatusOr<bool> Allocator::AwaitEarlierDeferredCalls() {
  if (vm_.InStepOrCallback()) return false;
  // An earlier call's error is not this one's, and receiving it would count as reporting it.
  vm_.ReleaseAfter(deferred_order_, [] {}, /*vacated=*/{deferred_order_});
  StallWatch watch(vm_, kPatienceToPass);
  for (;;) {
    const Deadline check = simulated_ ? Deadline() : watch.NextCheck();
    absl::Status status = vm_.WaitValue(deferred_order_, check);
    if (status.ok() || GetErrorInfo(status) != nullptr) return true;
    if (absl::IsFailedPrecondition(status)) return false;
    if (!absl::IsDeadlineExceeded(status)) return status;
    if (simulated_) return false;  // Its one thread holds whatever is in the way.
    if (!check.expired()) return status;
    if (watch.GivesUp(0)) return false;
  }
}

absl::Status Allocator::AwaitBudget(size_t size, absl::FunctionRef<bool()> served) {
  const bool within = IsWithinBudget();
  if (credit.allocator != this || within) credit = {this};
  if (within || (simulated_ && vm_.InStep())) return absl::OkStatus();
  if (credit.bytes > size && vm_.holdups().by_anyone) {
    credit.bytes -= size;
    return absl::OkStatus();
  }
  std::optional<uint64_t>
      returned;  // As of the last `reclaim`. Set once this is first in the queue.
  std::optional<ScopedCount> drain;
  const auto retry = [&] {
    if (((returned || draining_.load() == 0) && served()) || IsWithinBudget()) return true;
    const Lock lock(mutex_);
    if (returned && !drain && backlog_.older_bytes() == 0) drain.emplace(draining_);
    return false;
  };
  const auto reclaim = [&] {
    if (vm_.InStepOrCallback()) return false;
    const Lock lock(mutex_);
    if (!returned) backlog_.EndEpoch();
    // Waiting again is of use only if the last wait has brought something back.
    const uint64_t now = budget_queue_.bytes_returned();
    return std::exchange(returned, now) != now;
  };
  // A step that is running will free memory, and a thread that is not the cause of a stall should
  // gain memory ever more slowly.
  StallWatch::Patience patience = kPatienceToPass;
  patience.outlasts_steps = true;
  patience.otherwise *= 1 << std::min(credit.grants, kMostDoublings);
  const absl::StatusOr<End> end = budget_queue_.Wait({size, retry, reclaim, patience});
  if (!end.ok()) {
    // A simulation's one thread holds whatever is in the way.
    return simulated_ && absl::IsDeadlineExceeded(end.status()) ? absl::OkStatus() : end.status();
  }
  if (*end != End::kHeldUp) return absl::OkStatus();
  // Without a lease of its own, any of the waiting threads may be the cause, so they share.
  const size_t claimants = vm_.holdups().by_caller ? 1 : 1 + budget_queue_.length();
  credit = {this, options_.budget / claimants, credit.grants + 1};
  return absl::OkStatus();
}

absl::StatusOr<Block*> Allocator::AwaitRoom(size_t size, const Stream& stream, Timing timing,
                                            bool for_lease_holder) {
  if (options_.capacity != 0 && size > options_.capacity) return OutOfMemory(size, false);
  absl::StatusOr<Block*> block = nullptr;
  const auto attempt = [&] {
    block = FromCache(size, stream);
    if (*block == nullptr) block = FromSystem(size);
    return !block.ok() || *block != nullptr;
  };
  const auto retry = [&] {
    if (attempt()) return true;
    FreeUnused();
    return attempt();
  };
  // The memory is really gone only if no block was dropped during a whole wait for those before.
  std::optional<uint64_t> drops_before;
  int rounds = 0;
  const auto reclaim = [&] {
    if (vm_.InStep()) return false;  // A step can wait only for what was dropped before it.
    bool again = false;
    {
      const Lock lock(mutex_);
      const bool fits =
          options_.capacity != 0 ? stats_.live + size <= options_.capacity : rounds < kMostRounds;
      again = std::exchange(drops_before, drops_) != drops_ && fits;
    }
    RetireCached();
    if (retiring_.load() == 0) {
      ++rounds;
    } else {
      drops_before.reset();
      std::this_thread::yield();
    }
    return again;
  };
  if (timing != Timing::kInStep && vm_.InStep()) RetireCached();  // For the next call, at least.
  // A lease holder may be waiting for this step, and so keeping its memory from it.
  const StallWatch::Patience patience =
      timing == Timing::kAtCallOrInStep || for_lease_holder ? kPatienceToDefer : kPatienceToFail;
  EAGERVM_ASSIGN(const End end, room_queue_.Wait({size, retry, reclaim, patience}));
  if (end == End::kServed || retry()) return block;
  const bool cut_short = end == End::kHeldUp || vm_.InStepOrCallback();
  if (cut_short && timing == Timing::kAtCallOrInStep && MayFitLater(size)) return nullptr;
  return OutOfMemory(size, end == End::kHeldUp);
}

bool Allocator::MayFitLater(size_t size) const {
  const MemoryStats now = stats();
  return options_.capacity != 0 ? now.live + size <= options_.capacity
                                : now.pending + now.cached != 0;
}

absl::Status Allocator::OutOfMemory(size_t size, bool held_up) const {
  const MemoryStats now = stats();
  return absl::ResourceExhaustedError(fmt::format(
      "out of memory {}: {} bytes were asked for, with {} live, {} pending and {} cached, and {}{}",
      place_, size, now.live, now.pending, now.cached,
      options_.capacity != 0 ? fmt::format("a capacity of {}", options_.capacity)
                             : "the system has no more",
      held_up ? "; a lease or an open Completion holds up what is pending" : ""));
}

Block* Allocator::FromCache(size_t size, const Stream& stream) {
  const Lock lock(mutex_);
  Block* block = cache_.Take(size, stream);
  if (block == nullptr) return nullptr;
  stats_.cached -= size;
  NoteLive(size);
  return block;
}

// How much to take from the system for a block of `size`.
size_t Allocator::SegmentSizeFor(size_t size) const {
  if (!makes_segments_ || scarce_ || size >= kLargeBlock ||
      small_allocations_ < kAllocationsBeforeSegments) {
    return size;
  }
  return std::max(size, std::min(RoundSize(small_bytes_ / 2), kLargestSegment));
}

absl::StatusOr<Block*> Allocator::FromSystem(size_t size) {
  const Lock system_lock(system_mutex_);
  if (options_.capacity != 0 && Reserved(stats()) + size > options_.capacity) return nullptr;
  auto block = std::make_unique<Block>();
  block->small = size < kLargeBlock;
  block->size = SegmentSizeFor(size);
  block->data = static_cast<char*>(options_.resource->Allocate(device_, block->size));
  if (block->data == nullptr) {
    EAGERVM_TRY(options_.resource->Fault(device_));
    scarce_ = true;
    return nullptr;
  }
  if (block->small) {
    ++small_allocations_;
    small_bytes_ += block->size;
  }
  const Lock lock(mutex_);
  ++stats_.system_allocations;
  stats_.peak = std::max(stats_.peak, Reserved(stats_) + block->size);
  if (block->size > size) {
    stats_.cached += block->size;
    cache_.PutSegment(block.release());
    block.reset(cache_.Take(size, {}));
    stats_.cached -= size;
  }
  NoteLive(size);
  return block.release();
}

bool Allocator::GiveObject(Block& block) {
  try {
    block.returns = std::make_shared<Block*>();
    block.object = vm_.NewObject({.on_release = [this, returns = block.returns] {
      if (*returns != nullptr) Return(*returns);
    }});
  } catch (const std::bad_alloc&) {
    return false;
  }
  return static_cast<bool>(block.object);
}

void Allocator::Free(Block* block, const Stream& only_user) {
  if (vm_.InForkedChild()) return;
  {
    const Lock lock(mutex_);
    NoteDropped(block->size);
    // A deferred call that has yet to be submitted comes after this drop, and its step could not
    // have a block that a stream has cached.
    if (only_user && !closed_ && unsubmitted_deferred_turns_.load() == 0) {
      stats_.cached += block->size;
      return cache_.Put(block, only_user);
    }
    ++retiring_;
    NotePending(*block);
  }
  Retire(block);
  --retiring_;
}

absl::StatusOr<DeferredTurn> Allocator::PrepareDeferred() {
  if (vm_.InForkedChild()) return Inherited();
  EAGERVM_TRY(AwaitBudget());
  DeferredTurn turn;
  if (options_.capacity != 0)
    turn = {deferred_order_, ScopedCount(unsubmitted_deferred_turns_),
            ScopedCount(deferred_turns_)};
  // The step can wait only for releases that come before it.
  scarce_ ? RetireCached() : ShareCached({});
  return turn;
}

absl::Status Allocator::AllocateDeferred(size_t bytes, DeferredGrant& grant) {
  return Grant(bytes, Timing::kInStep, grant);
}

absl::Status Allocator::AllocateAtCall(size_t bytes, DeferredGrant& grant) {
  return Grant(bytes, Timing::kAtCall, grant);
}

absl::Status Allocator::Grant(size_t bytes, Timing timing, DeferredGrant& grant) {
  EAGERVM_ASSIGN(Block* const block, Obtain(RoundSize(bytes), {}, timing, grant.for_lease_holder));
  assert(block != nullptr);
  const Lock lock(mutex_);
  grant.block = block;
  if (grant.dropped) {
    NoteDropped(grant.block->size);
    NotePending(*grant.block);
  }
  return absl::OkStatus();
}

void Allocator::DropDeferred(DeferredGrant& grant, Object object) {
  if (vm_.InForkedChild()) return;
  {
    const Lock lock(mutex_);
    ++retiring_;
    grant.dropped = true;
    if (grant.block != nullptr) {
      NoteDropped(grant.block->size);
      NotePending(*grant.block);
    }
  }
  object.Reset();
  --retiring_;
}

void Allocator::FreeDeferred(DeferredGrant& grant) {
  if (grant.block != nullptr) Return(grant.block);
}

ScopedBytes Allocator::NoteAwaitsPeer(size_t bytes) {
  const size_t size = RoundSize(bytes);
  awaiting_peers_ += size;
  return {&awaiting_peers_, {size}};
}

uint64_t Allocator::AddPendingImport(uint64_t bytes) {
  const Lock lock(mutex_);
  return backlog_.Add(bytes);
}

void Allocator::RemovePendingImport(uint64_t bytes, uint64_t epoch) {
  {
    const Lock lock(mutex_);
    backlog_.Remove(bytes, epoch);
  }
  budget_queue_.NoteReturned(bytes);
}

bool Allocator::IsWithinBudget() const {
  const Lock lock(mutex_);
  return backlog_.bytes() <= options_.budget;
}

void Allocator::NotePending(Block& block) {
  stats_.pending += block.size;
  block.epoch = backlog_.Add(block.size);
}

void Allocator::NoteNotPending(const Block& block) {
  assert(stats_.pending >= block.size);
  stats_.pending -= block.size;
  backlog_.Remove(block.size, block.epoch);
}

void Allocator::NoteLive(size_t size) {
  stats_.live += size;
  stats_.peak_live = std::max(stats_.peak_live, stats_.live);
  ReportLive();
}

void Allocator::NoteDropped(size_t size) {
  assert(stats_.live >= size);
  stats_.live -= size;
  ++drops_;
  ReportLive();
}

void Allocator::ReportLive() {
  if (!closed_ && vm_.profiling()) vm_.RecordCounter(counter_, static_cast<int64_t>(stats_.live));
}

MemoryStats Allocator::stats() const {
  if (vm_.InForkedChild()) return {};
  const Lock lock(mutex_);
  return stats_;
}

}  // namespace eagervm::internal
