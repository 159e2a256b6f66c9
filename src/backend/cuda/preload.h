// By default CUDA loads a kernel at its first launch. That waits for the whole GPU, which may be
// waiting for a peer, and holds up every other thread's calls meanwhile. So the built-in kernels
// are listed here, and loaded when a Vm gets its first stream on a GPU. Thread-safe.
#pragma once

#include <eagervm/export.h>

namespace eagervm::cuda {

// `kernel` is the address of a __global__ function. This calls no CUDA, and always returns true.
EAGERVM_API bool ListKernel(const void* kernel) noexcept;

// On the current device. A kernel that cannot be loaded reports that when it is launched.
void LoadListedKernels();

}  // namespace eagervm::cuda
