#include <cuda_runtime.h>

#include "backend/cuda/preload.h"
#include "cuda/device/device.h"

namespace eagervm::testing {
namespace {

__global__ void Store(int* word, int value) { *word = value; }

// Its first launch may come while another kernel is waiting for the test.
[[maybe_unused]] const bool kStoreListed = cuda::ListKernel(reinterpret_cast<const void*>(&Store));

}  // namespace

void StoreOnDevice(cudaStream_t stream, int* word, int value) {
  const cudaLaunchConfig_t config = {1, 1, 0, stream, nullptr, 0};
  cudaLaunchKernelEx(&config, Store, word, value);
}

}  // namespace eagervm::testing
