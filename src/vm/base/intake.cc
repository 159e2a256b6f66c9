#include "vm/base/intake.h"

#include <algorithm>

namespace eagervm::internal {

Intake::Intake(int limit, const Timeline& releases_due, Timeline& releases_run)
    : limit_(limit),
      releases_due_(releases_due),
      releases_run_(releases_run),
      ring_(std::make_unique<Line[]>(kRingLines + kMaxRingMessageLines + kPrefetchLines)),
      count_end_(limit) {}

Intake::Place Intake::ReserveSlowly(size_t bytes, Sender sender, uint32_t counted) {
  const uint32_t length = WholeLines(bytes);
  const Stage last_stage = sender == Sender::kRequest  ? Stage::kSealed
                           : sender == Sender::kInside ? Stage::kClosing
                                                       : Stage::kOpen;
  std::list<Overflow> overflow;
  const Lock lock(mutex_);
  RefreshEnds();
  const uint32_t count_end = sender == Sender::kOutside ? count_end_.load() : first_in_line_end_;
  for (uint64_t tail = tail_.load();;) {
    if (StageOf(tail) > last_stage) return {};
    const bool too_long = length > kMaxRingMessage;
    const bool fits = !too_long && length <= RingRoom(tail);
    const bool over_limit =
        counted != 0 && std::cmp_less(CountRoom(tail, count_end), std::min(counted, limit_));
    if (KeepsToLimit(sender) && (over_limit || !(fits || too_long))) return {};
    if (!fits) {
      // Both come before the place is taken: the first because it may throw, and the second so
      // that whoever sees a later message sees it too.
      if (overflow.empty()) overflow.push_back({0, std::make_unique<Line[]>(length / kCacheLine)});
      overflowing_.store(true);
    }
    if (!tail_.compare_exchange_strong(tail, Advanced(tail, fits ? length : 0, counted))) continue;
    if (sender == Sender::kInside && StageOf(tail) != Stage::kOpen) NoteLateWork();
    if (fits) return RingPlace(tail, length);
    overflow.back().position = PositionOf(tail);
    overflow_.splice(overflow_.end(), overflow);
    return {overflow_.back().message(), kStamped, kAsleep};
  }
}

void Intake::PublishToSleeper(Place place) {
  const Message& message = *place.message;
  const bool is_request = message.kind == Kind::kRequest;
  const bool must_wake = message.NeedsVmThread() || place.stamp % kCacheLine == 0;
  const bool can_wait =
      place.reader == kNapping &&
      (message.brief() || (!is_request && message.stream == patient_stream_.load()));
  // A brief request is a drop. A brief step may not run on a thread that is not blocked.
  const bool may_take_in = is_request == message.brief();
  Stamp(place);
  if (must_wake || !(can_wait || (may_take_in && stand_in_()))) Wake();
}

uint64_t Intake::RefreshEnds() {
  uint64_t finished = finished_unqueued_.load();
  for (const Finishes& finishes : finishes_) {
    for (const Timeline* timeline : finishes.counts) finished += timeline->count();
  }
  // Producers read these on every call, so an unchanged value is not written again.
  const auto update = [](std::atomic<uint32_t>& end, uint32_t value) {
    if (end.load() != value) end.store(value);
  };
  first_in_line_end_ = finished + (ReleasesInBounds(kAnyRoom).Reached() ? limit_ : 0);
  update(count_end_, keeps_others_out_.load() ? finished : first_in_line_end_);
  update(position_end_, freed_.count() + kRingBytes);
  return finished;
}

Point Intake::ReleasesInBounds(uint32_t share) {
  const uint32_t bound = std::max(limit_, kLeastReleaseBacklog);
  const uint64_t due = releases_due_.count();
  return {&releases_run_, due - std::min<uint64_t>(due, bound - std::max(bound / share, 1U))};
}

void Intake::KeepOthersOut(bool keep) {
  const Lock lock(mutex_);
  keeps_others_out_.store(keep);
  RefreshEnds();
}

void Intake::Enter(Stage stage) {
  for (uint64_t tail = tail_.load(); StageOf(tail) < stage;) {
    const uint64_t next = (tail & ~kStageMask) | uint64_t{static_cast<uint8_t>(stage)} << 1;
    if (tail_.compare_exchange_weak(tail, next)) break;
  }
  Wake();
}

void Intake::CountFinishesOn(Vector<Timeline*> counts, const Timeline* queued) {
  const Lock lock(mutex_);
  finishes_.push_back({std::move(counts), queued});
}

uint32_t Intake::InFlight() {
  const Lock lock(mutex_);
  const uint64_t finished = RefreshEnds();
  return CountOf(tail_.load()) - finished;
}

uint64_t Intake::Finished() {
  const Lock lock(mutex_);
  return RefreshEnds();
}

bool Intake::HasRoom(uint32_t share, uint32_t count) {
  const Lock lock(mutex_);
  RefreshEnds();
  const uint64_t tail = tail_.load();
  return ReleasesInBounds(share).Reached() &&
         std::cmp_greater_equal(CountRoom(tail, first_in_line_end_),
                                std::max(limit_ / share, std::min(count, limit_))) &&
         RingRoom(tail) >= std::max(kRingBytes / share, kMaxRingMessage);
}

Waits Intake::RoomPoints(uint32_t share) {
  if (const Point releases = ReleasesInBounds(share); !releases.Reached()) return {releases};
  // Work that has yet to reach a queue does so in a batch, after which the caller asks again.
  Waits points = {NextPoint(freed_)};
  const Lock lock(mutex_);
  for (const auto& [counts, queued] : finishes_) {
    const size_t first = points.size();
    uint64_t done = 0;
    for (Timeline* timeline : counts) {
      points.push_back({timeline, timeline->count()});
      done += points.back().number;
    }
    const uint64_t backlog = queued != nullptr ? queued->count() - done : 1;
    if (backlog == 0) points.resize(first);
    for (Point& point : absl::MakeSpan(points).subspan(first))
      point.number += std::max<uint64_t>(backlog / share / counts.size(), 1);
  }
  return points;
}

Intake::Overflow* Intake::FirstOverflow() {
  const Lock lock(mutex_);
  if (overflow_.empty()) overflowing_.store(false);
  const bool due = !overflow_.empty() && overflow_.front().position == PositionOf(head_);
  return due ? &overflow_.front() : nullptr;
}

absl::Span<const Message*> Intake::PeekAll(absl::Span<const Message*> room) const {
  size_t count = 0;
  for (uint32_t position = head_, last = end(); PositionOf(position) != last;) {
    Message* const message = At(position);
    // Pairs with the release in Stamp.
    const uint32_t lines =
        std::atomic_ref(message->stamp).load(std::memory_order_acquire) ^ position;
    if (lines >= kCacheLine || count == room.size()) return {};
    room[count++] = message;
    position = (position + lines * kCacheLine) | kStamped;
  }
  return room.first(overflowing() ? 0 : count);
}

void Intake::PopOverflow() {
  const Lock lock(mutex_);
  overflow_.pop_front();
  popped_overflow_ = true;
}

void Intake::FreePopped() {
  if (head_ == freed_head_ && !std::exchange(popped_overflow_, false)) return;
  const uint32_t bytes = PositionOf(head_ - std::exchange(freed_head_, head_));
  freed_.Advance(bytes != 0 ? bytes : kPositionMask + kCacheLine);
}

bool Intake::Empty() {
  const Lock lock(mutex_);
  return PositionOf(tail_.load()) == PositionOf(head_) && overflow_.empty();
}

bool Intake::BeginRest(Rest rest, uint32_t head) {
  // An overflow always wakes the reader, so only the ring needs the flag.
  static_assert(kAsleep == static_cast<int>(Rest::kSleep) &&
                kNapping == static_cast<int>(Rest::kNap));
  if (rest == Rest::kNap) CountNap();
  uint64_t tail = tail_.load();
  return PositionOf(tail) == PositionOf(head) &&
         tail_.compare_exchange_strong(tail, tail | static_cast<uint8_t>(rest));
}

}  // namespace eagervm::internal
