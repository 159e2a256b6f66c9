// How threads wait: spin, yield, then park.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/types/span.h>
#include <eagervm/deadline.h>

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "vm/base/timeline.h"
#include "vm/base/tuning.h"

namespace eagervm::internal {

using Clock = Deadline::Clock;

inline void RelaxCore() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// Whether this thread should yield before it parks. Beside threads that never block, a yield
// costs a whole time slice, where a parked thread would be woken at once.
bool YieldingPays(Clock::time_point now);
void NoteYield(Clock::time_point start, Clock::time_point end);
void YieldIfItPays();

// Polls `ready` for about as long as parking would cost. Returns its last answer.
template <class F, class Yield = void (*)()>
bool Spin(F ready, Yield yield = std::this_thread::yield) {
  if (ready()) return true;
  const Clock::time_point start = Clock::now();
  for (;;) {
    for (int i = 0; i < 4; ++i) {
      RelaxCore();
      if (ready()) return true;
    }
    const Clock::time_point now = Clock::now();
    if (now - start <= kSpin) continue;
    if (now - start > kYield || !YieldingPays(now)) return ready();
    yield();
    NoteYield(now, Clock::now());
  }
}

// Polls `done` for up to `patience`, and never yields. Returns whether it held.
bool PollFor(Clock::duration patience, auto done) {
  for (const Clock::time_point end = Clock::now() + patience; Clock::now() < end; RelaxCore()) {
    if (done()) return true;
  }
  return false;
}

inline void PrefetchForWrite(const void* address) {
#if defined(__x86_64__)
  asm("prefetchw (%0)" : : "r"(address));  // A no-op where unknown.
#else
  __builtin_prefetch(address, 1);
#endif
}

// Puts one thread to sleep. An Unpark that comes first is remembered, so none is lost.
class Parker {
 public:
  bool Park(Deadline deadline = {});  // False if the deadline passed first.
  void Unpark();
  bool unparked() const { return state_.load() == kNotified; }

 private:
  enum State { kAwake, kParked, kNotified };
  std::atomic<State> state_ = kAwake;
  std::mutex mutex_;
  std::condition_variable wake_;
};

// Sleeps until one of the points is reached. False if the deadline passed first.
bool ParkForAny(absl::Span<const Point> points, Deadline deadline = {});

// What a thread's loop waits for before its next turn.
struct Pause {
  Point until;
  bool at_most_a_nap = false;
};

// How a thread passes time in a Vm: by sleeping or, in a simulation, by running the Vm's other
// work. It is the part of the Driver that the lower layers see.
class Waiter {
 public:
  virtual ~Waiter() = default;

  // Whether the Vm's work goes on while a thread is doing something else.
  virtual bool runs_by_itself() const = 0;
  virtual int Jitter() { return 0; }  // How many tasks the next one overtakes for no reason.
  virtual Clock::time_point Now() = 0;
  virtual bool SpinFor(absl::FunctionRef<bool()> ready) = 0;
  // Both return false if the deadline passed first, or if a simulation can go no further.
  virtual bool WaitForAny(absl::Span<const Point> points, Deadline deadline = {}) = 0;
  bool WaitForAll(absl::Span<const Point> points, Deadline deadline = {});
  // Waits for what may never come, and is worth a short wait only if time passes meanwhile.
  virtual bool Linger(absl::Span<const Point> points, Deadline deadline) = 0;
};

}  // namespace eagervm::internal
