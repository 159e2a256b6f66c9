#include "vm/base/object_table.h"

namespace eagervm::internal {
namespace {

// Tables take stamps in blocks. They repeat only after 2^38 objects, and a stale id must then meet
// the same stamp in the same slot to be mistaken for a live one.
constexpr uint64_t kStampBlock = 1 << 12;
std::atomic<uint64_t> next_stamp_block = 0;

}  // namespace

ObjectTable::ObjectTable() {
  // These zeros stand in for the pages that do not exist yet, and are never written or destroyed.
  alignas(Page) static char empty[sizeof(Page)];
  // Other threads get the table through the Vm's creation, which orders these.
  for (auto& page : pages_) page.store(reinterpret_cast<Page*>(empty), std::memory_order_relaxed);
  pages_[0].store(new Page);
  pages_[0].load()->ids[0].store(1);
}

ObjectTable::~ObjectTable() {
  // The table outlasts every handle, so by now no slot has a release function to destroy.
  for (size_t page = 0; page * kPageSlots < used_slots_; ++page) delete pages_[page].load();
}

uint64_t ObjectTable::New(ObjectOptions& options) {
  uint64_t id = 0;
  for (uint64_t taken = taken_.load();;) {
    if (taken == filled_.load()) [[unlikely]] {
      if (!Refill()) return 0;
      taken = taken_.load();
      continue;
    }
    // Its place is filled again only after `taken_` has moved on, and then the exchange fails.
    id = ring_[taken % kRingIds].load();
    if (taken_.compare_exchange_weak(taken, taken + 1)) break;
  }
  Record& record = RecordOf(id);
  assert(PageOf(id).ids[id % kPageSlots].load() == 0);
  record.options = std::move(options);
  // Whoever learns the id synchronises with this thread to do so; nothing else pairs with these.
  record.owners.store(NoOwners(id) + 1, std::memory_order_relaxed);
  PageOf(id).ids[id % kPageSlots].store(id, std::memory_order_relaxed);
  return id;
}

bool ObjectTable::Refill() {
  const Lock lock(mutex_);
  if (taken_.load() != filled_.load()) return true;
  while (free_.size() < kSlotsAtOnce && used_slots_ <= kSlotMask) {
    if (used_slots_ % kPageSlots == 0) pages_[used_slots_ >> kPageBits].store(new Page);
    new (&RecordOf(used_slots_)) Record;
    free_.insert(free_.begin(), used_slots_++);
  }
  if (free_.empty()) return false;
  FillRing();
  return true;
}

void ObjectTable::FillRing() {
  uint64_t filled = filled_.load();
  for (const uint64_t end = taken_.load() + kRingIds; filled < end && !free_.empty(); ++filled) {
    if (next_stamp_ % kStampBlock == 0) next_stamp_ = next_stamp_block.fetch_add(kStampBlock);
    // The store to `filled_` publishes it.
    ring_[filled % kRingIds].store(next_stamp_++ << kSlotBits | free_.back(),
                                   std::memory_order_relaxed);
    free_.pop_back();
  }
  filled_.store(filled);
}

void ObjectTable::Recycle(Vector<uint32_t>& slots) {
  const Lock lock(mutex_);
  free_.insert(free_.end(), slots.rbegin(), slots.rend());
  slots.clear();
  FillRing();
}

bool ObjectTable::AddOwnerIfLive(uint64_t id) {
  if (!IsLive(id)) return false;
  std::atomic<uint64_t>& owners = RecordOf(id).owners;
  for (uint64_t seen = owners.load(); seen >> 32 == NoOwners(id) >> 32 && seen != NoOwners(id);) {
    if (owners.compare_exchange_weak(seen, seen + 1)) return true;
  }
  return false;
}

ObjectOptions* ObjectTable::RemoveOwner(uint64_t id) {
  assert(IsLive(id));
  Record& record = RecordOf(id);
  if (--record.owners != NoOwners(id)) return nullptr;
  // As in New: a use that is not ordered with the drop may see either value.
  PageOf(id).ids[id % kPageSlots].store(0, std::memory_order_relaxed);
  return &record.options;
}

void ObjectTable::KeepUntilAllDropped(std::shared_ptr<void> container) {
  container_ = std::move(container);
  dropped_ += kAllDropped - taken_.load() - 1;
  FinishDrop();
}

}  // namespace eagervm::internal
