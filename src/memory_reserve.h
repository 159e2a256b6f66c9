// Memory that is set aside and never touched, to be given up when the heap refuses. What must still
// be done then, such as reporting the error, finds room. Thread-safe.
#pragma once

#include <sys/mman.h>

#include <atomic>
#include <cstddef>

namespace eagervm::internal {

// It is mapped, so that it goes back to the system whatever malloc is in use, and so that no
// debugging malloc fills it. It has no destructor, and so is safe during exit.
class MemoryReserve {
 public:
  constexpr explicit MemoryReserve(size_t bytes) : bytes_(bytes) {}

  // Returns false if it had been given up, and there is still no room for it.
  bool Refill() {
    if (memory_.load() != nullptr) return true;
    void* const mapped =
        mmap(nullptr, bytes_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return mapped != MAP_FAILED && (Replace(mapped), true);
  }
  bool GiveUp() { return Replace(nullptr); }  // False if it was gone already.

 private:
  bool Replace(void* memory) {
    void* const old = memory_.exchange(memory);
    return old != nullptr && munmap(old, bytes_) == 0;
  }

  const size_t bytes_;
  std::atomic<void*> memory_ = nullptr;
};

}  // namespace eagervm::internal
