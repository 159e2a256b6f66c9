// Keeps a reader of the intake well behind a sender that is streaming.
//
// A reader that catches up takes away the cache lines that the sender is about to write, and each
// look at the end of the intake costs the sender one more. So the reader pauses when it comes near,
// and for longer each time that the sender has kept up its pace.
#pragma once

#include <algorithm>
#include <atomic>

#include "vm/base/intake.h"

namespace eagervm::internal {

// For one thread, which need not hold the scheduler.
class Pacer {
 public:
  // A caller sets `wanted` when it is waiting for the reader, and that ends a pause.
  Pacer(const Intake& intake, std::atomic<bool>& wanted) : intake_(intake), wanted_(wanted) {}

  // Call this after each batch. `may_lag` is whether the reader has run all of its steps itself,
  // so that no worker waits for the next.
  void KeepBehind(bool full_batch, bool may_lag) {
    if (!may_lag) {
      if (!full_batch) Pause(pause_ = kBatchDelay);
      return;
    }
    if (full_batch && (IsFarBehind() || (LookAtEnd(), IsFarBehind()))) return;
    if (full_batch && pause_ == kBatchDelay) return;
    if (!full_batch) LookAtEnd();
    const uint32_t before = end_;
    const bool whole = Pause(pause_);
    LookAtEnd();
    const int sent = Intake::LinesBetween(before, end_);
    if (!whole || sent * kSlowestLine < pause_) {
      pause_ = kBatchDelay;
    } else if (sent < static_cast<int>(intake_.limit() / kLagShare)) {
      pause_ = std::min(2 * pause_, kLongestBatchDelay);
    }
  }

 private:
  void LookAtEnd() { end_ = intake_.end(); }
  bool IsFarBehind() const { return intake_.UnreadLinesBefore(end_) >= kLeastLag; }
  bool Pause(std::chrono::nanoseconds length) {  // False if it was cut short.
    const bool cut_short = PollFor(length, [this] { return wanted_.load(); });
    if (cut_short) wanted_.store(false);
    return !cut_short;
  }

  const Intake& intake_;
  std::atomic<bool>& wanted_;
  uint32_t end_ = intake_.end();
  std::chrono::nanoseconds pause_ = kBatchDelay;
};

}  // namespace eagervm::internal
