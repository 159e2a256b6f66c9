// Memory that is set aside and never touched, to be given up when the heap refuses. What must still
// be done then, such as reporting the error, finds room. Thread-safe.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdlib>

namespace eagervm::internal {

// It comes from malloc and not from mmap, since what the program frees afterwards may stay with
// malloc. It has no destructor, and so is safe during exit.
class MemoryReserve {
 public:
  constexpr explicit MemoryReserve(size_t bytes) noexcept : bytes_(bytes) {}

  // Returns false if it had been given up, and there is still no room for it.
  bool Refill() {
    if (memory_.load() != nullptr) return true;
    void* const memory = std::malloc(bytes_);
    return memory != nullptr && (Replace(memory), true);
  }
  bool GiveUp() { return Replace(nullptr); }  // False if it was gone already.

 private:
  bool Replace(void* memory) {
    void* const old = memory_.exchange(memory);
    const bool had_any = old != nullptr;
    std::free(old);
    return had_any;
  }

  const size_t bytes_;
  std::atomic<void*> memory_ = nullptr;
};

}  // namespace eagervm::internal
