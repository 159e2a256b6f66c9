// Launching a kernel, and the loop over indices that most kernels are.
#pragma once

#include <cuda_runtime.h>
#include <eagervm/cuda/backend.h>

#include <algorithm>
#include <cstdint>

#include "backend/cuda/kernels/tuning.h"
#include "backend/cuda/preload.h"

namespace eagervm::cuda {

// Each kernel that some code may launch is listed when the library is loaded.
template <auto kKernel>
struct Listing {
  static inline const bool kDone = ListKernel(reinterpret_cast<const void*>(kKernel));
};

template <auto kKernel, class... Args>
absl::Status Launch(cudaStream_t stream, int64_t blocks, Args... args) {
  static_cast<void>(&Listing<kKernel>::kDone);
  cudaLaunchConfig_t config = {};
  config.gridDim = dim3(static_cast<unsigned>(blocks));
  config.blockDim = dim3(kBlockThreads);
  config.stream = stream;
  return Check(cudaLaunchKernelEx(&config, kKernel, args...), "cudaLaunchKernelEx");
}

template <class Body>
__global__ void Loop(int64_t count, Body body) {
  const int64_t threads = static_cast<int64_t>(gridDim.x) * kBlockThreads;
  const int64_t first = static_cast<int64_t>(blockIdx.x) * kBlockThreads + threadIdx.x;
  for (int64_t i = first; i < count; i += threads) body(i);
}

// Calls body(i) on the device for each i below `count`, in no order.
template <class Body>
absl::Status ForEachIndex(cudaStream_t stream, int64_t count, const Body& body) {
  if (count == 0) return absl::OkStatus();
  const int64_t blocks = std::min((count + kBlockThreads - 1) / kBlockThreads, kMaxLoopBlocks);
  return Launch<&Loop<Body>>(stream, blocks, count, body);
}

}  // namespace eagervm::cuda
