// All that the core knows of a profiler.
#pragma once

#include <absl/status/status.h>
#include <eagervm/stream.h>
#include <eagervm/supplement.h>

#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>

namespace eagervm::internal {

struct Message;

using Ticks = int64_t;  // Nanoseconds of the steady clock. 0 is unset.
inline Ticks TicksOf(std::chrono::steady_clock::time_point time) {
  return std::chrono::nanoseconds(time.time_since_epoch()).count();
}
inline Ticks NowInTicks() { return TicksOf(std::chrono::steady_clock::now()); }

// Written as an instruction goes, and readable once it has `finished`.
struct Times {
  Ticks infer = 0;
  Ticks start = 0;  // Stays unset if the step is skipped.
  Ticks end = 0;
  Ticks device_start = 0;
  Ticks device_end = 0;
  absl::StatusCode error = absl::StatusCode::kOk;  // With which its own step failed.
  std::atomic<bool> finished = false;
};

// What a traced message carries. It belongs to whichever thread has the message.
struct Tracing {
  void Note(Ticks Times::* field, Ticks time) const {
    for (Times* times : recordings) {
      if (times != nullptr) times->*field = time;
    }
  }
  void NoteFailure(const absl::Status& status) const {
    for (Times* times : recordings) {
      if (times != nullptr) times->error = status.code();
    }
  }
  void Finish() const {
    Note(&Times::end, NowInTicks());
    for (Times* times : recordings) {
      // Pairs with the load of whoever reads the recording.
      if (times != nullptr) times->finished.store(true, std::memory_order_release);
    }
  }

  Ticks submit = 0;
  // When the sink took the message, until it is inferred or queued. A step that runs inline starts
  // at that time, which spares it a look at the clock.
  Ticks taken = 0;
  std::array<Times*, 2> recordings = {};  // The sink sets these.
};

class Sink {
 public:
  virtual ~Sink() = default;

  // The VM thread calls these two, in submission order. `at_once` says that it has done nothing
  // since the previous call but deal with that message.
  virtual void Take(Message& traced, const Device& device, bool at_once) = 0;
  virtual void NoteNewObject(uint32_t slot) = 0;  // Later uses of the slot are of another object.
  virtual void Close() = 0;                       // At shutdown, once all work has finished.

  // Any thread calls these, and only while a recording runs. `lease` tells leases apart.
  virtual void NoteWait(const char* call, Ticks start) = 0;  // It ends now.
  virtual void BeginLease(const void* lease, const char* name) = 0;
  virtual void EndLease(const void* lease) = 0;
};

// Records its own lifetime as a wait in `call`, unless `start` is unset.
class WaitTimer {
 public:
  WaitTimer(Sink& sink, const char* call, Ticks start) : sink_(sink), call_(call), start_(start) {}
  WaitTimer(const WaitTimer&) = delete;
  ~WaitTimer() {
    if (start_ != 0) [[unlikely]] {
      sink_.NoteWait(call_, start_);
    }
  }

 private:
  Sink& sink_;
  const char* const call_;
  const Ticks start_;
};

struct SupplementAccess {
  using Item = Supplement::Item;
  static absl::Span<const int64_t> Words(const Supplement& supplement) { return supplement.words_; }
};

}  // namespace eagervm::internal
