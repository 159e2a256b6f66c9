// Which parts of which objects hold an error in place of a value. Poison is written and read at an
// instruction's turn, like the value itself, so the dependencies order it too. Thread-safe.
//
// An `order` is a place in the submission order, as the VM thread numbers them.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <tuple>

#include "vm/base/message.h"

namespace eagervm::internal {

class PoisonTable {
  struct Error {
    uint64_t order;  // Of the instruction that left it.
    absl::Status status;
    Error* next_dead = nullptr;
  };
  // The errors of one position, or the earliest among several.
  struct Errors {
    std::shared_ptr<const Error> first;
    std::shared_ptr<const Error> first_damage;
    std::shared_ptr<const Error> first_uninitialized;
    bool has_healthy_part = true;

    void Include(const Errors& other);
    void Apply(const Errors& other);  // Poisons what is healthy.
    bool Empty() const { return first == nullptr; }
    // The earliest of the gravest kind, since a mere skip would pass for an intact value.
    absl::Status Before(uint64_t order) const;
  };

 public:
  class Probe;
  // Probes by slot, by the bit width of their length, by where they begin, and by order.
  using Probes = std::multimap<std::tuple<uint32_t, int, uint64_t, uint64_t>, Probe*>;

  // A part's error as of one place in the order, although later writers may run before it is read.
  // Made on the VM thread at that place, and read once the earlier writers have finished.
  class Probe {
   public:
    Probe(PoisonTable& table, const Target& target, uint64_t order);
    Probe(const Probe&) = delete;
    ~Probe();
    absl::Status Read() const;

   private:
    friend class PoisonTable;
    PoisonTable& table_;
    const Target target_;
    const uint64_t order_;
    Errors replaced_;  // What later writers have removed from the table.
    Probes::iterator entry_;
  };

  ~PoisonTable() { Clear(); }

  bool any() const { return num_objects_.load() != 0; }

  absl::Status Find(Operand operand, uint64_t order);  // Sees only poison from before `order`.
  void Poison(Operand operand, uint64_t order, const absl::Status& error, bool keep_earlier);
  void Heal(Operand operand, uint64_t order);
  // Heals all that was only skipped, by instructions before `before`. Returns those parts.
  Vector<Target> HealIntact(uint64_t before, uint64_t order,
                            absl::FunctionRef<bool(uint32_t slot)> may_heal);
  void Clear();

 private:
  class FreeingLock;

  bool MayHave(uint32_t slot) const { return filter_[slot % filter_.size()].load() != 0; }
  Errors Summary(uint32_t slot, Range range) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Remove(Operand operand, uint64_t order) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Replace(Operand operand, uint64_t order, Errors errors)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // Both are written under mutex_, and spare healthy objects the lock.
  std::atomic<size_t> num_objects_ = 0;
  std::array<std::atomic<uint32_t>, 1024> filter_ = {};

  Mutex mutex_;
  Error* dead_ = nullptr;                                             // See FreeingLock.
  Map<uint32_t, RangeTree<Errors>> objects_ ABSL_GUARDED_BY(mutex_);  // By slot.
  Probes probes_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace eagervm::internal
