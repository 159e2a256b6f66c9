// The queue from every producer to the VM thread: a ring of cache lines, and an overflow list for
// messages that may not wait for room in it. One compare-and-swap gives a message its place in the
// submission order, counts it against the in-flight limit and finds out whether to wake the reader.
#pragma once

#include <atomic>
#include <cassert>
#include <cstdint>
#include <memory>
#include <utility>

#include "vm/base/message.h"
#include "vm/base/parking.h"

namespace eagervm::internal {

// The stages of shutdown, in order.
enum class Stage : uint8_t {
  kOpen,
  kClosing,  // Only steps and callbacks may add work.
  kSealed,   // Nobody may; releases and waits still pass.
  kClosed,
};

inline absl::Status ShutDownError() {
  return absl::FailedPreconditionError("the Vm has been shut down");
}

class Intake {
 public:
  // Who asks for a place.
  enum class Sender : uint8_t {
    kOutside,      // With work, which must keep within the limit.
    kFirstInLine,  // Likewise, but not kept out by KeepOthersOut.
    kOnCredit,     // With work from outside that may overflow. See Admission.
    kInside,       // With work from a step or callback, which overflows.
    kRequest,      // With a release or a wait, which is not counted and overflows.
  };
  static bool KeepsToLimit(Sender sender) { return sender <= Sender::kFirstInLine; }

  struct Place {
    Message* message = nullptr;  // Null if there is no room, or the stage forbids it.
    uint32_t stamp = 0;
    uint8_t reader = 0;  // kAsleep or kNapping, if it was.
  };

  // The backlog of releases is how far `releases_due` is ahead of `releases_run`.
  Intake(int limit, const Timeline& releases_due, Timeline& releases_run);

  // For producers, on any thread. Every place that is taken must be published.

  // The message counts as `count` instructions. More than the limit need the whole window.
  // It may throw bad_alloc, and has then taken nothing.
  [[gnu::always_inline]] Place Reserve(size_t bytes, Sender sender, uint32_t count = 1) {
    const uint32_t counted = sender != Sender::kRequest ? count : 0;
    const Place place = TryReserve(bytes, counted);
    return place.message != nullptr ? place : ReserveSlowly(bytes, sender, counted);
  }

  // Without a lock, and so only while the Vm is open and there is known to be room in the ring.
  [[gnu::always_inline]] Place TryReserve(size_t bytes, uint32_t counted) {
    if (bytes > kMaxRingMessage) return {};
    const uint32_t length = WholeLines(bytes);
    uint64_t tail = tail_.load();
    while ((tail & kStageMask) == 0 && length <= RingRoom(tail) &&
           (counted == 0 || static_cast<int32_t>(counted) <= CountRoom(tail, count_end_.load())))
        [[likely]] {
      if (tail_.compare_exchange_weak(tail, Advanced(tail, length, counted))) [[likely]] {
        return RingPlace(tail, length);
      }
    }
    return {};
  }

  void Publish(Place place) {
    if (place.reader != 0) [[unlikely]] {
      return PublishToSleeper(place);
    }
    Stamp(place);
  }

  Stage stage() const { return StageOf(tail_.load()); }
  void Enter(Stage stage);  // Stages only move forward.
  // How often steps and callbacks have added work since shutdown began.
  uint64_t late_work() const { return late_work_.load(); }
  void NoteLateWork() { ++late_work_; }

  // Counted work has finished as these timelines advance. `queued`, if known, is how far their sum
  // will go.
  void CountFinishesOn(Vector<Timeline*> counts, const Timeline* queued = nullptr);
  uint32_t InFlight();
  uint64_t Finished();
  // While this is set, Sender::kOutside finds no room.
  void KeepOthersOut(bool keep);
  bool keeps_others_out() const { return keeps_others_out_.load(); }
  uint32_t limit() const { return limit_; }
  // Whether an outside producer has at least 1/`share` of the window and of the ring to itself,
  // and room for `count`.
  bool HasRoom(uint32_t share, uint32_t count);
  // Points of which one is reached when about 1/`share` of the unfinished work has finished.
  Waits RoomPoints(uint32_t share);
  static constexpr uint32_t kAnyRoom = 1U << 30;  // As a share.

  // For the VM thread.

  Message* Peek() {
    Message* message = At(head_);
    // Pairs with the release in Stamp.
    const uint32_t stamp = std::atomic_ref(message->stamp).load(std::memory_order_acquire);
    // Read second: an overflow that came before this message is visible once the message is.
    if (overflowing_.load()) [[unlikely]] {
      if (Overflow* first = FirstOverflow()) return first->Published();
    }
    return (stamp ^ head_) < kCacheLine ? message : nullptr;
  }

  void Pop(Message* message) {
    uint32_t lines = message->stamp % kCacheLine;
    if (lines == 0) [[unlikely]] {
      return PopOverflow();
    }
    assert(message == At(head_));
    // A later lap may look for a stamp on any line, and must not find a step's bytes there. The
    // first line is cleared for speed: AMD's cores do not prefetch the right to write a line that
    // they share, so each atomic of the next lap's producer would wait for the other core.
    uint32_t head = head_;
    for (; lines != 0; --lines, head = (head + kCacheLine) | kStamped) At(head)->stamp = 0;
    head_ = head;
  }

  void PrefetchAhead() const { __builtin_prefetch(At(head_ + kPrefetchLines * kCacheLine)); }
  // The messages from the head on, if they are all there and `room` holds them. Otherwise none.
  absl::Span<const Message*> PeekAll(absl::Span<const Message*> room) const;

  // How much counted work has finished straight from here. FreePopped must follow a change, and
  // wakes whoever waits for room.
  void SetFinishedUnqueued(uint64_t count) {
    // Pairs with the load in RefreshEnds.
    if (finished_unqueued_.load() != count)
      finished_unqueued_.store(count, std::memory_order_release);
  }
  void FreePopped();  // Gives the lines of the popped messages back to the producers.
  bool Empty();       // Not even an unpublished message is left.
  uint32_t head() const { return head_; }
  // Whether all messages up to `end`, an earlier end(), have been popped.
  bool HasTaken(uint32_t end) const { return PositionOf(head_ - end) < kPositionMask / 2; }
  bool overflowing() const { return overflowing_.load(); }

  // The VM thread has two ways to rest. While it sleeps, each sender must either take its message
  // in or wake it. While it naps, a brief message can wait, since it soon looks again.
  enum class Rest : uint8_t { kSleep = 1, kNap = 8 };
  bool BeginRest(Rest rest, uint32_t head);  // False if a message has come after `head`.
  bool Park(Deadline deadline) { return reader_.Park(deadline); }  // True if woken.
  bool TakeEarlierWake() { return reader_.unparked() && reader_.Park(); }
  void EndRest() { tail_ &= ~(kAsleep | kNapping); }
  // Called by a sender whose message would otherwise wake the VM thread. It returns whether it has
  // taken the message in. Set it before the first rest.
  void set_stand_in(absl::AnyInvocable<bool() const> take_in) { stand_in_ = std::move(take_in); }

  // For any thread.

  uint32_t end() const { return PositionOf(tail_.load()); }
  static int LinesBetween(uint32_t end, uint32_t later_end) {
    return PositionOf(later_end - end) / kCacheLine;
  }
  int UnreadLinesBefore(uint32_t end) const {  // As of the last FreePopped.
    const uint32_t bytes = PositionOf(end - freed_.count());
    return bytes <= kRingBytes ? bytes / kCacheLine : 0;
  }
  void Wake() {
    if (resting()) EndRest();
    reader_.Unpark();
  }
  bool resting() const { return (tail_.load() & (kAsleep | kNapping)) != 0; }
  bool napping() const { return (tail_.load() & kNapping) != 0; }
  // A number that changes at least once a nap, or 0 if the VM thread is not napping.
  uint32_t nap() const { return napping() ? naps_.load() | 1 : 0; }
  void CountNap() { naps_ += 2; }
  // During a nap, the instructions of this stream can wait too. 0 is for none.
  void set_patient_stream(uint16_t id) {
    if (patient_stream_.load() != id) patient_stream_.store(id);
  }

 private:
  // The tail word, from the top: count (32 bits) | carry | position (25 bits) | 2 unused | napping
  // | stage (2 bits) | asleep. A position counts bytes, in whole lines, so it needs no shifting.
  static constexpr uint64_t kAsleep = 1;
  static constexpr uint64_t kStageMask = 6;
  static constexpr uint64_t kNapping = 8;
  static constexpr uint32_t kPositionMask = (1U << 31) - kCacheLine;
  // A stamp is this bit, the message's position, and how many lines of the ring it has.
  static constexpr uint32_t kStamped = 1U << 31;
  static constexpr uint32_t kRingBytes = kRingLines * kCacheLine;
  static constexpr uint32_t kMaxRingMessage = kMaxRingMessageLines * kCacheLine;

  struct alignas(kCacheLine) Line {
    char bytes[kCacheLine];
  };
  struct Finishes {
    Vector<Timeline*> counts;
    const Timeline* queued;
  };
  struct Overflow {
    uint32_t position;  // It comes before the ring's message there.
    std::unique_ptr<Line[]> lines;

    Message* message() const { return reinterpret_cast<Message*>(lines.get()); }
    Message* Published() const {
      return std::atomic_ref(message()->stamp).load() != 0 ? message() : nullptr;
    }
  };

  static uint32_t WholeLines(size_t bytes) { return (bytes + kCacheLine - 1) & -kCacheLine; }
  static uint32_t PositionOf(uint64_t tail) { return tail & kPositionMask; }
  static uint32_t CountOf(uint64_t tail) { return tail >> 32; }
  static Stage StageOf(uint64_t tail) { return static_cast<Stage>((tail & kStageMask) >> 1); }
  static uint64_t Advanced(uint64_t tail, uint32_t length, uint32_t counted) {
    return (tail + length + (uint64_t{counted} << 32)) & ~uint64_t{kStamped};
  }
  uint32_t RingRoom(uint64_t tail) const {
    return (position_end_.load() - PositionOf(tail)) & kPositionMask;
  }
  // Overflow can make it negative.
  static int32_t CountRoom(uint64_t tail, uint32_t end) { return end - CountOf(tail); }
  Message* At(uint32_t position) const {
    return reinterpret_cast<Message*>(reinterpret_cast<char*>(ring_.get()) +
                                      (position & (kRingBytes - kCacheLine)));
  }
  [[gnu::always_inline]] Place RingPlace(uint64_t tail, uint32_t length) const {
    Message* const message = At(tail);
    const char* const ahead = reinterpret_cast<char*>(message) + (kPrefetchLines - 1) * kCacheLine;
    for (size_t offset = length; PrefetchForWrite(ahead + offset), offset > kCacheLine;)
      offset -= kCacheLine;
    return {message, static_cast<uint32_t>(kStamped | PositionOf(tail) | length / kCacheLine),
            static_cast<uint8_t>(tail & (kAsleep | kNapping))};
  }

  static void Stamp(Place place) {
    // Pairs with the acquire in Peek.
    std::atomic_ref(place.message->stamp).store(place.stamp, std::memory_order_release);
  }
  void PublishToSleeper(Place place);
  Place ReserveSlowly(size_t bytes, Sender sender, uint32_t counted);
  uint64_t RefreshEnds() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);  // Returns the finished count.
  // Reached when the releases that are due no longer hold producers back.
  Point ReleasesInBounds(uint32_t share);
  Overflow* FirstOverflow();
  void PopOverflow();

  const uint32_t limit_;
  const Timeline& releases_due_;
  Timeline& releases_run_;
  // A message that runs past the last line goes on into spare ones, so each is contiguous.
  const std::unique_ptr<Line[]> ring_;
  std::atomic<bool> overflowing_ = false;  // Written under mutex_.

  // Written by producers. The ends are how far the tail may go, as last worked out under mutex_.
  alignas(2 * kCacheLine) std::atomic<uint64_t> tail_ = 0;
  std::atomic<uint32_t> position_end_ = kRingBytes;
  std::atomic<uint32_t> count_end_;
  std::atomic<uint16_t> patient_stream_ = 0;
  std::atomic<uint32_t> naps_ = 0;

  // Written by the VM thread.
  alignas(2 * kCacheLine) uint32_t head_ = kStamped;  // As a stamp, without the lines.
  uint32_t freed_head_ = head_;
  bool popped_overflow_ = false;
  // The bytes popped, modulo the range of a position. Each batch that takes something in adds to
  // it.
  alignas(2 * kCacheLine) Timeline freed_;
  std::atomic<uint64_t> finished_unqueued_ = 0;

  alignas(2 * kCacheLine) Mutex mutex_;
  std::list<Overflow> overflow_ ABSL_GUARDED_BY(mutex_);
  // What count_end_ would be if nobody were kept out.
  uint32_t first_in_line_end_ ABSL_GUARDED_BY(mutex_) = 0;
  Vector<Finishes> finishes_ ABSL_GUARDED_BY(mutex_);
  std::atomic<bool> keeps_others_out_ = false;
  std::atomic<uint64_t> late_work_ = 0;
  Parker reader_;
  absl::AnyInvocable<bool() const> stand_in_;
};

}  // namespace eagervm::internal
