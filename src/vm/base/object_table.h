// Which objects exist. An id is a stamp that no other object in the process has, and a slot that
// indexes the scheduler's tables. Thread-safe.
//
// Making and dropping an object take no lock: unused ids wait in a ring, which is filled in
// batches.
#pragma once

#include <eagervm/object.h>

#include <array>
#include <atomic>
#include <cassert>
#include <cstdint>
#include <memory>
#include <utility>

#include "vm/base/message.h"

namespace eagervm::internal {

using ReleaseFn = absl::AnyInvocable<void()>;

class ObjectTable {
 public:
  ObjectTable();
  ~ObjectTable();

  // The new object has one owner. Returns 0, leaving `options` alone, if the table is full.
  uint64_t New(ObjectOptions& options);

  // A slot that holds no object has an id that no handle with that slot has.
  [[gnu::always_inline]] bool IsLive(uint64_t id) const {
    return PageOf(id).ids[id % kPageSlots].load() == id;
  }

  void AddOwner(uint64_t id) {
    assert(IsLive(id));
    ++RecordOf(id).owners;
  }
  bool AddOwnerIfLive(uint64_t id);
  // For the last owner, makes the id stale and returns the object's options, to be moved from.
  // That owner must then call FinishDrop, which may destroy the table.
  ObjectOptions* RemoveOwner(uint64_t id);
  void FinishDrop() {
    if (++dropped_ == kAllDropped) [[unlikely]] {
      std::exchange(container_, nullptr).reset();
    }
  }
  // Keeps what contains the table alive until then, so that handles need no reference count for it.
  // Neither New nor live may be called afterwards.
  void KeepUntilAllDropped(std::shared_ptr<void> container);

  // Until the slot is recycled.
  bool IsRecoverable(uint32_t slot) const { return RecordOf(slot).options.recoverable; }

  void Recycle(Vector<uint32_t>& slots);  // Their last uses have finished. Empties `slots`.
  uint64_t live() const {
    const uint64_t dropped = dropped_.load();  // First, so that it is not ahead.
    return taken_.load() - dropped;
  }

 private:
  static constexpr uint64_t kAllDropped = uint64_t{1} << 63;
  static constexpr int kPageBits = 13;
  static constexpr size_t kPageSlots = 1 << kPageBits;

  struct Record {
    // The count is in the low half. The high half is of the stamp, so that one compare-and-swap
    // can add an owner to the right object.
    std::atomic<uint64_t> owners = 0;
    ObjectOptions options;
  };
  struct Page {
    std::array<std::atomic<uint64_t>, kPageSlots> ids = {};  // Apart, since Submit reads them.
    // Each is constructed when its slot is first used, so a small Vm touches little memory.
    alignas(Record) char records[kPageSlots][sizeof(Record)];
  };

  static uint64_t NoOwners(uint64_t id) { return id >> kSlotBits << 32; }
  Page& PageOf(uint64_t id) const { return *pages_[SlotOf(id) >> kPageBits].load(); }
  Record& RecordOf(uint64_t id) const {
    return *reinterpret_cast<Record*>(PageOf(id).records[id % kPageSlots]);
  }
  bool Refill();  // False if the ring is empty, and no slot is left.
  void FillRing() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  std::array<std::atomic<Page*>, 1 << (kSlotBits - kPageBits)> pages_ = {};

  // The ring holds the ids from number `taken_` to `filled_`.
  std::array<std::atomic<uint64_t>, kRingIds> ring_ = {};
  alignas(kCacheLine) std::atomic<uint64_t> taken_ = 0;
  // KeepUntilAllDropped raises this so that the last drop brings it to kAllDropped.
  std::atomic<uint64_t> dropped_ = 0;
  std::shared_ptr<void> container_;
  alignas(kCacheLine) std::atomic<uint64_t> filled_ = 0;  // Written under mutex_.

  alignas(kCacheLine) Mutex mutex_;
  Vector<uint32_t> free_ ABSL_GUARDED_BY(mutex_);    // Slots that are not in the ring yet.
  uint32_t used_slots_ ABSL_GUARDED_BY(mutex_) = 1;  // Slot 0 is that of default handles.
  uint64_t next_stamp_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace eagervm::internal
