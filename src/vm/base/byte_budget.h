// The bytes that count against VmOptions::max_bytes_in_flight. Thread-safe.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>

#include "vm/base/timeline.h"
#include "vm/base/tuning.h"

namespace eagervm::internal {

class ByteBudget {
 public:
  explicit ByteBudget(uint64_t limit) : limit_(limit) {}

  bool limited() const { return limit_ != 0; }
  uint64_t in_flight() const {
    const uint64_t returned = returned_.count();  // First, so that it is not ahead of `taken_`.
    return taken_.load() - returned;
  }

  // The point at which `bytes` fit, if nobody takes more. More than the limit fit alone.
  Point RoomFor(uint64_t bytes) { return RoomAfter(taken_.load(), bytes); }

  bool Take(uint64_t bytes, bool within_limit) {
    for (uint64_t taken = taken_.load(); bytes != 0;) {
      if (within_limit && !RoomAfter(taken, bytes).Reached()) return false;
      if (taken_.compare_exchange_weak(taken, taken + bytes)) break;
    }
    return true;
  }
  void Return(uint64_t bytes) {
    if (bytes != 0) returned_.Advance(bytes);
  }

 private:
  Point RoomAfter(uint64_t taken, uint64_t bytes) {
    if (bytes == 0 || !limited()) return {};
    const uint64_t for_others = limit_ - std::min(bytes, limit_);
    return {&returned_, taken - std::min(taken, for_others)};
  }

  const uint64_t limit_;
  std::atomic<uint64_t> taken_ = 0;
  alignas(kCacheLine) Timeline returned_;
};

}  // namespace eagervm::internal
