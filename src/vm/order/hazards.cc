#include "vm/order/hazards.h"

#include <algorithm>

namespace eagervm::internal {
namespace {

void MergeOthers(const Waits& points, const Timeline* own, Waits& waits) {
  for (const Point& point : points) {
    if (point.timeline != own) waits.Merge(point);
  }
}

}  // namespace

void Hazards::Accesses::CollectMore(const Timeline* own, Waits& waits) const {
  MergeOthers(*more_reads, own, waits);
}

void Hazards::Accesses::AddRead(Point point) {
  // Each task of a pool has its own timeline, so there is no earlier read to replace.
  const bool is_task = point.timeline->kind() == Timeline::Kind::kTask;
  if (is_task && more_reads != nullptr && !more_reads->empty()) return more_reads->AddNew(point);
  for (Point& read : reads) {
    if (!read.KnownReached()) continue;
    read = point;
    return;
  }
  if (more_reads == nullptr) more_reads = NewUnique<Waits>();
  more_reads->Merge(point);
}

void Hazards::Accesses::ForgetMoreReads() {
  // On a pool each reader has a timeline of its own, so a short list is soon needed again.
  more_reads->empty() || more_reads->capacity() > 4 * kFewWaits ? more_reads.reset()
                                                                : more_reads->Reset();
}

void Hazards::PartAccesses::Include(const PartAccesses& other) {
  MergeOthers(other.writes, nullptr, writes);
  MergeOthers(other.reads, nullptr, reads);
}

bool Hazards::PartAccesses::Empty() const {
  return std::ranges::all_of(writes, &Point::KnownReached) &&
         std::ranges::all_of(reads, &Point::KnownReached);
}

void Hazards::Collect(const Message& message, Waits& waits) {
  message.ForEachOperand([&](Operand operand) {
    if ((operand.word & Operand::kPlanned) == 0) Collect(operand, nullptr, waits);
  });
}

void Hazards::Order(Operand operand, Point point, Waits& waits) {
  if (operand.word & Operand::kPlanned) return;
  Collect(operand, point.timeline, waits);
  Record(operand, point);
}

void Hazards::RecordPart(History& object, Operand operand, Point point) {
  if (object.parts == nullptr) object.parts = NewUnique<RangeTree<PartAccesses>>();
  PartAccesses access;
  if (operand.writes()) {
    access.writes.push_back(point);
    object.parts->Assign(*operand.part, std::move(access));
  } else {
    access.reads.push_back(point);
    object.parts->Apply(*operand.part, access);
  }
}

void Hazards::Shorten(Waits& accesses, const Timeline* own) {
  if (holds_ != nullptr && accesses.size() > 4 * kFewWaits) holds_->Join(accesses, own);
}

void Hazards::CollectParts(History& object, Operand operand, const Timeline* own, Waits& waits) {
  bool forget = operand.part == nullptr;  // Then the object is back on the fast path.
  const auto shorten = [&](PartAccesses& accesses) {
    Shorten(accesses.writes, own);
    Shorten(accesses.reads, own);
  };
  const auto collect = [&](PartAccesses& accesses) {
    shorten(accesses);
    MergeOthers(accesses.writes, own, waits);
    if (operand.writes()) MergeOthers(accesses.reads, own, waits);
    forget = forget && accesses.Empty();
  };
  object.parts->Visit(operand.range(), collect, shorten);
  if (forget) object.parts.reset();
}

}  // namespace eagervm::internal
