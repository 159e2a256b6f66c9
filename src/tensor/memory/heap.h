#pragma once

#include <eagervm/tensor/memory.h>

#include <cstddef>
#include <new>

#include "memory_reserve.h"
#include "mutex.h"

namespace eagervm::internal {

// The C++ heap, as the default source of host memory. Thread-safe.
//
// It holds a reserve, never touched, that it frees when the heap refuses. So once tensors have
// taken all there is, the Vm can still report the error, finish its work and take the tensors back.
class Heap final : public MemoryResource {
 public:
  ~Heap() override { reserve_.GiveUp(); }

  void* Allocate(Device /*device*/, size_t bytes) override {
    const Lock lock(mutex_);  // Another thread's tensor must not take what the reserve has left.
    void* memory = reserve_.Refill() ? operator new(bytes, kAlignment, std::nothrow) : nullptr;
    if (memory == nullptr) reserve_.GiveUp();
    return memory;
  }
  void Free(Device /*device*/, void* memory, size_t /*bytes*/) override {
    operator delete(memory, kAlignment);
  }

 private:
  static constexpr std::align_val_t kAlignment{64};
  static constexpr size_t kReserveBytes = 4 << 20;

  Mutex mutex_;
  MemoryReserve reserve_{kReserveBytes};
};

}  // namespace eagervm::internal
