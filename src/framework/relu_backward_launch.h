// The CUDA kernel of relu_backward. It needs no header of eagervm, so nvcc sees none.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

namespace training {

// Only enqueues the kernel.
cudaError_t LaunchReluBackward(cudaStream_t stream, const float* dy, const float* x, float* dx,
                               int64_t count);

}  // namespace training
