// Stands in for the toolkit's header, so that the C++ compiler can build a .cu file. A kernel runs
// block by block, and a block's threads one after another from the last to the first, so there is
// no __syncthreads.
#pragma once

#include <cuda_runtime_api.h>

#include <tuple>
#include <type_traits>
#include <utility>

#include "cuda/sim/sim.h"

#undef __global__
#undef __device__
#undef __host__
#undef __shared__
#undef __launch_bounds__
#define __global__
#define __device__
#define __host__
#define __shared__ static thread_local
#define __launch_bounds__(...)

inline constinit thread_local uint3 threadIdx = {}, blockIdx = {};
// NOLINTNEXTLINE(bugprone-throwing-static-initialization): it is constant.
inline constinit thread_local dim3 blockDim, gridDim;

namespace eagervm::sim {

cudaError_t LaunchKernel(const cudaLaunchConfig_t& config, const void* kernel,
                         std::function<void()> thread, std::vector<Range> pointers);

// Pointers inside a structure go unchecked.
template <class T>
void NotePointer(std::vector<Range>& pointers, const T& argument) {
  if constexpr (std::is_convertible_v<T, const void*>) {
    if (argument != nullptr) pointers.push_back({argument, 1});
  }
}

}  // namespace eagervm::sim

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               Arguments&&... arguments) {
  static_assert((std::is_trivially_copyable_v<Parameters> && ...), "a launch copies bytes");
  static_assert((sizeof(Parameters) + ... + 0) <= 4096, "too many bytes of parameters");
  const std::tuple<Parameters...> copies(std::forward<Arguments>(arguments)...);
  std::vector<eagervm::sim::Range> pointers;
  std::apply([&](const auto&... copy) { (eagervm::sim::NotePointer(pointers, copy), ...); },
             copies);
  return eagervm::sim::LaunchKernel(
      *config, reinterpret_cast<const void*>(kernel),
      [kernel, copies] { std::apply(kernel, copies); }, std::move(pointers));
}

template <class T>
cudaError_t cudaMalloc(T** memory, size_t bytes) {
  return cudaMalloc(reinterpret_cast<void**>(memory), bytes);
}

template <class T>
cudaError_t cudaMallocAsync(T** memory, size_t bytes, cudaStream_t stream) {
  return cudaMallocAsync(reinterpret_cast<void**>(memory), bytes, stream);
}

template <class T>
cudaError_t cudaHostAlloc(T** memory, size_t bytes, unsigned flags) {
  return cudaHostAlloc(reinterpret_cast<void**>(memory), bytes, flags);
}
