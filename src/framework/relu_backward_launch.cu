#include <cuda_runtime.h>

#include "relu_backward_launch.h"

namespace training {
namespace {

constexpr int kThreads = 256;

__global__ void ReluBackward(const float* dy, const float* x, float* dx, int64_t count) {
  const int64_t i = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (i < count) dx[i] = x[i] > 0 ? dy[i] : 0;
}

}  // namespace

cudaError_t LaunchReluBackward(cudaStream_t stream, const float* dy, const float* x, float* dx,
                               int64_t count) {
  if (count == 0) return cudaSuccess;  // CUDA refuses an empty grid.
  cudaLaunchConfig_t config = {};
  config.gridDim = static_cast<unsigned>((count + kThreads - 1) / kThreads);
  config.blockDim = kThreads;
  config.stream = stream;
  return cudaLaunchKernelEx(&config, ReluBackward, dy, x, dx, count);
}

}  // namespace training
