// The device's storages. Each is one object of the Vm. Thread-safe, as far as PyTorch's are.
#pragma once

#include <ATen/core/Tensor.h>
#include <eagervm/object.h>

#include <atomic>

#include "runtime.h"

namespace eagervm::pytorch {

// What a storage's DataPtr owns. That pointer's address is unique but maps no memory, so that
// nothing can bypass the dispatcher and read a value too early.
struct Buffer {
  Object object;
  // Where kernels find the value. Steps share it, so it is freed with its last use. The memory of
  // an operator's result is null until that has run.
  c10::Storage memory;
  uintptr_t address = 0;
  std::atomic<bool> used = false;  // Whether any operator has had it as an operand.
  uint64_t made_after = LastOrder();
  // If it is known to have no value: the operator whose failure has left it so.
  std::atomic<const char*> lost_to = nullptr;
};

Buffer& BufferOf(const c10::Storage& storage);
// Sets `lost_to` in each buffer that is not lost yet. `judge` may block.
using Judge = absl::FunctionRef<const char*(ObjectRef object, uint64_t made_after)>;
void MarkLostBuffers(Judge judge);

c10::Allocator* DeviceAllocator();
c10::Storage NewStorage(c10::Storage memory);
c10::Storage UnallocatedMemory(size_t bytes);
void EnsureAllocated(const c10::Storage& memory);
// Gives `storage` a new buffer, of the size of `memory`.
void ReplaceMemory(const c10::Storage& storage, c10::Storage memory);
void ResizeStorage(const c10::Storage& storage, size_t bytes);  // Keeps the value.
at::Tensor BytesOf(const c10::Storage& storage);
// Grows the storage if it must. No strides means contiguous ones.
void SetLayout(const at::Tensor& tensor, at::IntArrayRef sizes, at::IntArrayRef strides,
               int64_t offset);

// A layout is a type, sizes, strides, an offset, and whether values are conjugated or negated.
at::Tensor DeviceTensor(c10::Storage storage, const at::Tensor& layout);
at::Tensor KernelTensor(c10::Storage memory, const at::Tensor& layout);
void CopyLayout(const at::Tensor& from, const at::Tensor& to);  // All but the type.
bool SameLayout(const at::Tensor& a, const at::Tensor& b);

}  // namespace eagervm::pytorch
