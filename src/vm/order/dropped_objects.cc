#include "vm/order/dropped_objects.h"

#include <algorithm>
#include <cassert>
#include <utility>

namespace eagervm::internal {

void DroppedObjects::NoteBytes(const Message& message) {
  uint64_t outputs = 0;
  message.ForEachOperand([&](Operand operand) { outputs += operand.writes(); });
  message.ForEachOperand([&](Operand operand) {
    if (!operand.writes()) return;
    if (operand.slot() >= bytes_.size()) bytes_.resize(operand.slot() + 1);
    bytes_[operand.slot()] = std::max(bytes_[operand.slot()], message.extras()->bytes / outputs);
  });
}

const Waits& DroppedObjects::LastUses(uint32_t slot) {
  last_uses_.Reset();
  hazards_.Collect({slot, Use::kWrite}, nullptr, last_uses_);
  return last_uses_;
}

void DroppedObjects::Add(DropObject& drop, uint64_t order, bool all_idle) {
  const uint64_t bytes = drop.slot < bytes_.size() ? std::exchange(bytes_[drop.slot], 0) : 0;
  const bool unused = all_idle || LastUses(drop.slot).empty();
  if (unused && (bytes == 0 || drop.brief)) return Release(drop, order);
  if (!drop.release) return FreeSlotLater(drop.slot);
  if (!unused) AskForEvents(last_uses_);
  if (bytes != 0) return Watch(drop, order, bytes);
  polled_.push_back({std::move(drop), order});
}

void DroppedObjects::Release(DropObject& drop, uint64_t order) {
  if (drop.release && drop.brief && runs_user_code_) {
    releases_.RunHere(drop.release);
    ran_here_ = true;
  } else if (drop.release) {
    due_.emplace_back(std::move(drop.release), order);
  }
  if (!TryFreeSlot(drop.slot)) FreeSlotLater(drop.slot);
}

void DroppedObjects::Watch(DropObject& drop, uint64_t order, uint64_t bytes) {
  releases_.Add({std::move(drop.release), order, bytes}, LastUses(drop.slot));
  FreeSlotLater(drop.slot);
}

void DroppedObjects::PollOldest(Waiter& clock) {
  uint64_t watch_up_to = 0;
  if (const Clock::time_point now = clock.Now(); now >= next_check_) {
    next_check_ = now + kPollingOfDrops;
    watch_up_to = std::exchange(old_order_, polled_.back().order);
  }
  for (; any_polled(); ++first_polled_) {
    auto& [drop, order] = polled_[first_polled_];
    const bool unused = LastUses(drop.slot).empty();
    if (!unused && order > watch_up_to) break;
    unused ? Release(drop, order) : Watch(drop, order, 0);
  }
  if (2 * first_polled_ < polled_.size()) return;
  polled_.erase(polled_.begin(), polled_.begin() + std::exchange(first_polled_, 0));
}

void DroppedObjects::StopPolling() {
  for (; any_polled(); ++first_polled_)
    Watch(polled_[first_polled_].drop, polled_[first_polled_].order, 0);
  polled_.clear();
  first_polled_ = 0;
  if (!due_.empty()) releases_.AddDue(due_);
}

bool DroppedObjects::TryFreeSlot(uint32_t slot) {
  assert(LastUses(slot).empty());
  if (poison_.any()) {
    if (!runs_user_code_) return false;
    poison_.Heal({slot, Use::kWrite}, kNever);
  }
  hazards_.Forget(slot);
  inferrer_.Forget(slot);
  sink_.NoteNewObject(slot);
  free_slots_.push_back(slot);
  return true;
}

void DroppedObjects::FreeSlotLater(uint32_t slot) {
  unreleased_slots_.push_back(slot);
  if (unreleased_slots_.size() >= sweep_at_) Sweep();
}

void DroppedObjects::Sweep() {
  std::erase_if(unreleased_slots_,
                [this](uint32_t slot) { return LastUses(slot).empty() && TryFreeSlot(slot); });
  // A slot that is kept takes memory in several tables, so few may pile up.
  sweep_at_ = unreleased_slots_.size() * 5 / 4 + kBatch;
}

}  // namespace eagervm::internal
