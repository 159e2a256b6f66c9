// The dependency rules: a read follows the last write; a write follows that and the reads since.
// Accesses are remembered as points on timelines, not as edges. VM thread only.
#pragma once

#include <cstdint>
#include <memory>

#include "vm/base/holds.h"
#include "vm/base/message.h"
#include "vm/base/timeline.h"

namespace eagervm::internal {

class Hazards {
 public:
  // With `holds`, a long list of accesses becomes one point, so that it is not copied for each use.
  explicit Hazards(Holds* holds) : holds_(holds) {}

  // Adds what the operand must wait for, leaving out points on the timeline `own`.
  void Collect(Operand operand, const Timeline* own, Waits& waits) {
    if (operand.slot() >= size_) return;
    History& object = objects_[operand.slot()];
    if (object.whole.more_reads != nullptr && operand.writes())
      Shorten(*object.whole.more_reads, own);
    object.whole.Collect(operand.writes(), own, waits);
    if (object.parts != nullptr) [[unlikely]] {
      CollectParts(object, operand, own, waits);
    }
  }

  void Collect(const Message& message, Waits& waits);

  // Remembers that the use is over at `point`, which comes after all that Collect gave.
  [[gnu::always_inline]] void Record(Operand operand, Point point) {
    if (operand.use() == Use::kAfter) return;
    if (operand.slot() >= size_) [[unlikely]] {
      objects_.resize(size_ = operand.slot() + 1);
    }
    History& object = objects_[operand.slot()];
    if (operand.part != nullptr) [[unlikely]] {
      return RecordPart(object, operand, point);
    }
    object.whole.Record(operand.writes(), point);
    if (operand.writes()) object.parts.reset();
  }

  // Both, for all operands of an instruction that is over at `point`.
  [[gnu::always_inline]] void Order(const Message& message, Point point, Waits& waits) {
    const Range* range = message.ranges();
    for (const uint32_t word : message.words()) {
      const Operand operand(word, nullptr);
      if (word & (Operand::kRanged | Operand::kPlanned) || operand.slot() >= size_ ||
          objects_[operand.slot()].parts != nullptr) [[unlikely]] {
        Order({word, word & Operand::kRanged ? range++ : nullptr}, point, waits);
        continue;
      }
      // What the overload comes to in the usual case.
      Accesses& accesses = objects_[operand.slot()].whole;
      accesses.Collect(operand.writes(), point.timeline, waits);
      if (operand.use() != Use::kAfter) accesses.Record(operand.writes(), point);
    }
  }
  void Order(Operand operand, Point point, Waits& waits);

  void Forget(uint32_t slot) {
    if (slot < size_) objects_[slot] = {};
  }

 private:
  struct Accesses {
    Point write;
    // The reads since that write. Two timelines are nearly always enough.
    Point reads[2];
    std::unique_ptr<Waits> more_reads;

    [[gnu::always_inline]] void Collect(bool writes, const Timeline* own, Waits& waits) const {
      if (write.timeline != own) waits.Add(write);
      if (!writes) return;
      if (reads[0].timeline != own) waits.Add(reads[0]);
      if (reads[1].timeline != own) waits.Add(reads[1]);
      if (more_reads != nullptr) [[unlikely]] {
        CollectMore(own, waits);
      }
    }
    [[gnu::always_inline]] void Record(bool writes, Point point) {
      if (writes) {
        write = point;
        reads[0].timeline = reads[1].timeline = nullptr;
        if (more_reads != nullptr) ForgetMoreReads();
      } else if (reads[0].timeline == point.timeline || reads[0].timeline == nullptr) {
        reads[0] = point;
      } else if (reads[1].timeline == point.timeline || reads[1].timeline == nullptr) {
        reads[1] = point;
      } else {
        AddRead(point);
      }
    }
    void CollectMore(const Timeline* own, Waits& waits) const;
    void AddRead(Point point);
    void ForgetMoreReads();
  };

  // The last write and the reads since, of one range or of several together. See RangeTree.
  struct PartAccesses {
    Waits writes;
    Waits reads;

    void Include(const PartAccesses& other);
    void Apply(const PartAccesses& other) { Include(other); }
    bool Empty() const;
  };
  struct alignas(kCacheLine) History {
    Accesses whole;
    std::unique_ptr<RangeTree<PartAccesses>> parts;  // Since the last write of the whole.
  };

  static void RecordPart(History& object, Operand operand, Point point);
  void Shorten(Waits& accesses, const Timeline* own);
  void CollectParts(History& object, Operand operand, const Timeline* own, Waits& waits);

  Holds* const holds_;
  Vector<History> objects_;  // By slot.
  size_t size_ = 0;          // Of `objects_`, which would have to work it out.
};

}  // namespace eagervm::internal
