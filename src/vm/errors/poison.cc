#include "vm/errors/poison.h"

#include <algorithm>
#include <bit>

#include "vm/base/timeline.h"
#include "vm/errors/error.h"

namespace eagervm::internal {

// An error owns the embedder's tag, whose destructor must not run under the mutex. So errors that
// lose their last reference go on a list, which this frees after unlocking.
class ABSL_SCOPED_LOCKABLE PoisonTable::FreeingLock {
 public:
  explicit FreeingLock(PoisonTable& table) ABSL_EXCLUSIVE_LOCK_FUNCTION(table.mutex_)
      : table_(table) {
    table.mutex_.lock();
  }
  FreeingLock(const FreeingLock&) = delete;
  ~FreeingLock() ABSL_UNLOCK_FUNCTION() {
    Error* dead = std::exchange(table_.dead_, nullptr);
    table_.mutex_.unlock();
    while (dead != nullptr) delete std::exchange(dead, dead->next_dead);
  }

 private:
  PoisonTable& table_;
};

void PoisonTable::Errors::Include(const Errors& other) {
  for (const auto field : {&Errors::first, &Errors::first_damage, &Errors::first_uninitialized}) {
    const std::shared_ptr<const Error>& theirs = other.*field;
    std::shared_ptr<const Error>& ours = this->*field;
    if (theirs != nullptr && (ours == nullptr || theirs->order < ours->order)) ours = theirs;
  }
  has_healthy_part |= other.has_healthy_part;
}

void PoisonTable::Errors::Apply(const Errors& other) {
  if (!has_healthy_part) return;
  Include(other);
  has_healthy_part = false;
}

absl::Status PoisonTable::Errors::Before(uint64_t order) const {
  for (const Error* error : {first_uninitialized.get(), first_damage.get(), first.get()}) {
    if (error != nullptr && error->order < order) return error->status;
  }
  return absl::OkStatus();
}

PoisonTable::Probe::Probe(PoisonTable& table, const Target& target, uint64_t order)
    : table_(table), target_(target), order_(order) {
  RetryAllocation([&] {
    const FreeingLock lock(table_);
    const int width = std::bit_width(target.range.end - target.range.begin);
    entry_ =
        table_.probes_.emplace(std::tuple(target.slot, width, target.range.begin, order), this);
  });
}

PoisonTable::Probe::~Probe() {
  const FreeingLock lock(table_);
  table_.probes_.erase(entry_);
  replaced_ = {};
}

absl::Status PoisonTable::Probe::Read() const {
  const FreeingLock lock(table_);
  Errors errors = table_.Summary(target_.slot, target_.range);
  errors.Include(replaced_);
  return errors.Before(order_);
}

PoisonTable::Errors PoisonTable::Summary(uint32_t slot, Range range) {
  Errors summary;
  if (const auto object = objects_.find(slot); object != objects_.end()) {
    object->second.Visit(range, [&](const Errors& errors) { summary.Include(errors); });
  }
  return summary;
}

absl::Status PoisonTable::Find(Operand operand, uint64_t order) {
  if (!MayHave(operand.slot())) return absl::OkStatus();
  const FreeingLock lock(*this);
  return Summary(operand.slot(), operand.range()).Before(order);
}

void PoisonTable::Replace(Operand operand, uint64_t order, Errors errors) {
  const uint32_t slot = operand.slot();
  const Range range = operand.range();
  // The probes that came between an old error and this instruction must still see that error.
  const Errors old = Summary(slot, range);
  auto entry = old.Empty() ? probes_.end() : probes_.lower_bound({slot, 0, 0, 0});
  while (entry != probes_.end() && std::get<0>(entry->first) == slot) {
    const auto [same_slot, width, begin, probed_at] = entry->first;
    // A probe of this width that begins any earlier ends before the range.
    const uint64_t earliest = range.begin - std::min(range.begin, kNever >> (64 - width));
    if (begin >= range.end) {
      entry = probes_.lower_bound({slot, width + 1, 0, 0});
    } else if (begin < earliest || probed_at < old.first->order) {
      entry = probes_.lower_bound({slot, width, std::max(begin, earliest), old.first->order});
    } else if (probed_at >= order) {
      entry = probes_.upper_bound({slot, width, begin, kNever});
    } else {
      Probe& probe = *(entry++)->second;
      const Range shared = {std::max(begin, range.begin),
                            std::min(probe.target_.range.end, range.end)};
      if (shared.begin < shared.end) probe.replaced_.Include(Summary(slot, shared));
    }
  }
  objects_.at(slot).Assign(range, std::move(errors));
}

void PoisonTable::Poison(Operand operand, uint64_t order, const absl::Status& error,
                         bool keep_earlier) {
  const bool damage = IsDamage(error), uninitialized = IsUninitialized(error);
  const FreeingLock lock(*this);
  const auto shared = RetryAllocation([&] {
    return std::shared_ptr<Error>(new Error{order, error}, [this](Error* dead) {
      dead->next_dead = std::exchange(dead_, dead);
    });
  });
  Errors errors = {shared, damage ? shared : nullptr, uninitialized ? shared : nullptr,
                   /*has_healthy_part=*/false};
  const auto [object, added] = objects_.try_emplace(operand.slot());
  if (added) {
    ++filter_[operand.slot() % filter_.size()];
    ++num_objects_;
  }
  if (keep_earlier) return object->second.Apply(operand.range(), errors);
  Replace(operand, order, std::move(errors));
}

void PoisonTable::Heal(Operand operand, uint64_t order) {
  if (!MayHave(operand.slot())) return;
  const FreeingLock lock(*this);
  if (!Summary(operand.slot(), operand.range()).Empty()) Remove(operand, order);
}

Vector<Target> PoisonTable::HealIntact(uint64_t before, uint64_t order,
                                       absl::FunctionRef<bool(uint32_t slot)> may_heal) {
  const FreeingLock lock(*this);
  Vector<Target> intact;
  for (auto& object : objects_) {
    if (!may_heal(object.first)) continue;
    object.second.ForEach([&](Range range, const Errors& errors) {
      if (!errors.Empty() && errors.first_damage == nullptr && errors.first->order < before)
        intact.emplace_back(object.first, range);
    });
  }
  for (const Target& part : intact) Remove(part.As(Use::kWrite), order);
  return intact;
}

void PoisonTable::Remove(Operand operand, uint64_t order) {
  Replace(operand, order, {});
  if (!Summary(operand.slot(), {}).Empty()) return;
  objects_.erase(operand.slot());
  --filter_[operand.slot() % filter_.size()];
  --num_objects_;
}

void PoisonTable::Clear() {
  const FreeingLock lock(*this);
  objects_.clear();
  for (auto& count : filter_) count.store(0);
  num_objects_.store(0);
}

}  // namespace eagervm::internal
