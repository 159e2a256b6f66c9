#pragma once

#include <eagervm/tensor/memory.h>

#include <cstddef>
#include <memory>
#include <new>

#include "mutex.h"

namespace eagervm::internal {

// The C++ heap, as the default source of host memory. Thread-safe.
//
// It holds a reserve, never touched, that it frees when the heap refuses. So once tensors have
// taken all there is, the Vm can still report the error, finish its work and take the tensors back.
class Heap final : public MemoryResource {
 public:
  void* Allocate(Device /*device*/, size_t bytes) override {
    const Lock lock(mutex_);
    if (reserve_ == nullptr) reserve_.reset(new (std::nothrow) char[kReserveBytes]);
    void* memory = reserve_ != nullptr ? operator new(bytes, kAlignment, std::nothrow) : nullptr;
    if (memory == nullptr) reserve_.reset();
    return memory;
  }
  void Free(Device /*device*/, void* memory, size_t /*bytes*/) override {
    operator delete(memory, kAlignment);
  }

 private:
  static constexpr std::align_val_t kAlignment{64};
  static constexpr size_t kReserveBytes = 4 << 20;

  Mutex mutex_;
  std::unique_ptr<char[]> reserve_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace eagervm::internal
