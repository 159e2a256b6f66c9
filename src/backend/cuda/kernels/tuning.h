// The sizes that shape the launches. None depends on the GPU, so neither does the order of a sum.
#pragma once

#include <cstddef>
#include <cstdint>

namespace eagervm::cuda {

// Eight warps: it divides the threads of a multiprocessor on every architecture.
inline constexpr int kBlockThreads = 256;

// A grid-stride loop's most blocks: several times what a large GPU runs at once.
inline constexpr int64_t kMaxLoopBlocks = 4096;

// A reduction is cut into parts until it has this many threads, about what a large GPU holds...
inline constexpr int64_t kBusyThreads = int64_t{1} << 18;
// ...but no thread gets fewer terms than this, or the second pass costs more than it saves.
inline constexpr int64_t kMinTermsPerThread = 16;

// Up to a warp's worth of terms, one thread takes them all, since a block would be mostly idle.
inline constexpr int64_t kShortSegment = 32;
// From a warp's worth of adjacent outputs on, a thread for each reads whole cache lines.
inline constexpr int64_t kManyOutputs = 32;

// A product's cuBLAS workspace counts against the memory limits, so it is this many times the size
// of the three matrices: room for the partial results of a product that cuBLAS splits...
inline constexpr size_t kBlasWorkspacePerByte = 8;
// ...from a size at which no call fails for lack of it, up to what is recommended for Hopper.
inline constexpr size_t kMinBlasWorkspaceBytes = size_t{128} << 10;
inline constexpr size_t kMaxBlasWorkspaceBytes = size_t{32} << 20;

// nonzero selects among this many elements at a time. Fewer take more launches, and more take more
// scratch memory. It must fit in an int, as CUB requires before CUDA 13.
inline constexpr int64_t kNonzeroChunk = int64_t{1} << 22;

}  // namespace eagervm::cuda
