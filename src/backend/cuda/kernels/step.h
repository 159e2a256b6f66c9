// One run of a kernel: its stream, and the scratch memory that its operator declared.
#pragma once

#include <eagervm/cuda/backend.h>
#include <eagervm/tensor/operator.h>

#include <cstddef>

namespace eagervm::cuda {

inline constexpr size_t kScratchAlignment = 256;  // What cuBLAS wants of a workspace.

// What an array of this size takes of a step's scratch memory.
constexpr size_t ScratchBytes(size_t bytes) {
  return (bytes + kScratchAlignment - 1) / kScratchAlignment * kScratchAlignment;
}

// A copy hands out the same memory again, so a function that takes a Step by value borrows its
// scratch memory only until it returns. That is safe, since the stream runs in order.
class Step {
 public:
  explicit Step(const KernelArgs& args)
      : device_(args.context.device.index()),
        stream_(StreamOf(args.context)),
        scratch_(args.scratch) {}

  int device() const { return device_; }
  cudaStream_t stream() const { return stream_; }

  // Room for `count` elements.
  template <class T>
  absl::StatusOr<T*> Scratch(size_t count) {
    const absl::StatusOr<void*> memory = Take(count * sizeof(T));
    if (!memory.ok()) return memory.status();
    return static_cast<T*>(*memory);
  }

 private:
  absl::StatusOr<void*> Take(size_t bytes);

  int device_;
  cudaStream_t stream_;
  absl::Span<std::byte> scratch_;  // What is left.
};

}  // namespace eagervm::cuda
