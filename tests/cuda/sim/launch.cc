// Kernel launches.
#include <cuda_runtime.h>

#include <utility>

#include "cuda/sim/state.h"

namespace eagervm::sim {
namespace {

constexpr const char* kFunction = "cudaLaunchKernelEx";

bool IsWithin(dim3 size, dim3 most) {
  return size.x > 0 && size.y > 0 && size.z > 0 && size.x <= most.x && size.y <= most.y &&
         size.z <= most.z;
}

uint64_t Volume(dim3 size) { return uint64_t{size.x} * size.y * size.z; }

void RunBlock(const std::function<void()>& thread) {
  for (unsigned z = blockDim.z; z-- > 0;) {
    for (unsigned y = blockDim.y; y-- > 0;) {
      for (unsigned x = blockDim.x; x-- > 0;) {
        threadIdx = {x, y, z};
        thread();
      }
    }
  }
}

void RunGrid(dim3 grid, dim3 block, const std::function<void()>& thread) {
  gridDim = grid;
  blockDim = block;
  for (unsigned z = 0; z < grid.z; ++z) {
    for (unsigned y = 0; y < grid.y; ++y) {
      for (unsigned x = 0; x < grid.x; ++x) {
        blockIdx = {x, y, z};
        RunBlock(thread);
      }
    }
  }
}

}  // namespace

cudaError_t LaunchKernel(const cudaLaunchConfig_t& config, const void* kernel,
                         std::function<void()> thread, std::vector<Range> pointers) {
  const dim3 grid = config.gridDim, block = config.blockDim;
  if (!IsWithin(grid, {0x7fffffff, 65535, 65535}) || !IsWithin(block, {1024, 1024, 64}) ||
      Volume(block) > 1024 || config.dynamicSmemBytes > 48 << 10) {
    return Call(kFunction, [](State&, Lock&) { return cudaErrorInvalidConfiguration; });
  }
  return Enqueue(kFunction, config.stream,
                 [grid, block, thread = std::move(thread)] { RunGrid(grid, block, thread); },
                 {.uses = std::move(pointers), .kernel = kernel});
}

}  // namespace eagervm::sim
