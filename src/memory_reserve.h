// Memory that is set aside and never touched, to be given up when the heap refuses. What must still
// be done then, such as reporting the error, finds room. Thread-safe.
#pragma once

#include <sys/mman.h>

#include <atomic>
#include <cstddef>
#include <cstdlib>

namespace eagervm::internal {

// It has no destructor, and so is safe during exit.
class MemoryReserve {
 public:
  constexpr explicit MemoryReserve(size_t bytes) noexcept : bytes_(bytes) {}

  // Returns false if it had been given up, and there is still no room for it.
  bool Refill() {
    if (mapped_.load() != nullptr || allocated_.load() != nullptr) return true;
    // A mapping occupies no memory, whatever malloc is in use. But once the address space has been
    // full, what the program frees may stay with malloc.
    void* const mapped =
        mmap(nullptr, bytes_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped != MAP_FAILED) return Replace(mapped, nullptr), true;
    void* const allocated = std::malloc(bytes_);
    return allocated != nullptr && (Replace(nullptr, allocated), true);
  }
  bool GiveUp() { return Replace(nullptr, nullptr); }  // False if it was gone already.

 private:
  bool Replace(void* mapped, void* allocated) {
    mapped = mapped_.exchange(mapped);
    allocated = allocated_.exchange(allocated);
    const bool had_any = mapped != nullptr || allocated != nullptr;
    if (mapped != nullptr) munmap(mapped, bytes_);
    std::free(allocated);
    return had_any;
  }

  const size_t bytes_;
  std::atomic<void*> mapped_ = nullptr;
  std::atomic<void*> allocated_ = nullptr;
};

}  // namespace eagervm::internal
