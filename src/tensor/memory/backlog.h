#pragma once

#include <cstdint>

namespace eagervm::internal {

// The bytes that count against a budget. It can tell when all that it held at one moment has
// returned, whatever has been added since. Not thread-safe.
class Backlog {
 public:
  // Returns the epoch, which Remove needs.
  uint64_t Add(uint64_t bytes) {
    bytes_ += bytes;
    return epoch_;
  }
  void Remove(uint64_t bytes, uint64_t epoch) {
    bytes_ -= bytes;
    if (epoch != epoch_) older_bytes_ -= bytes;
  }
  void EndEpoch() {
    ++epoch_;
    older_bytes_ = bytes_;
  }

  uint64_t bytes() const { return bytes_; }
  uint64_t older_bytes() const { return older_bytes_; }  // Those of epochs that have ended.

 private:
  uint64_t bytes_ = 0;
  uint64_t older_bytes_ = 0;
  uint64_t epoch_ = 0;
};

}  // namespace eagervm::internal
