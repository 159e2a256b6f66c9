// From a row-major index to the offsets of strided operands.
#pragma once

#include <cuda_runtime.h>

#include "tensor/ops/layout.h"

namespace eagervm::cuda {

// Merged axes, innermost first, as a kernel's argument. There is always at least one.
template <int kOperands>
struct Walk {
  struct Offsets {
    int64_t of[kOperands];
  };

  // Contiguous operands have one axis, and so need no division.
  __device__ Offsets At(int64_t index) const {
    Offsets offsets = {};
#ifdef __CUDACC__
#pragma unroll 1  // Each copy of the division is long, and there are seldom many axes.
#endif
    for (int axis = 0; axis + 1 < rank; ++axis) {
      const int64_t outer = index / sizes[axis];
      const int64_t inner = index - outer * sizes[axis];
      for (int i = 0; i < kOperands; ++i) offsets.of[i] += inner * steps[axis][i];
      index = outer;
    }
    for (int i = 0; i < kOperands; ++i) offsets.of[i] += index * steps[rank - 1][i];
    return offsets;
  }

  int64_t count = 1;  // Of the indices.
  int rank = 1;
  int64_t sizes[kMaxRank] = {};
  int64_t steps[kMaxRank][kOperands] = {};
};

// Each operand is broadcast to `shape`. A copy in each of the kernels' launchers would gain
// nothing.
template <class... View>
[[gnu::noinline]] Walk<sizeof...(View)> WalkOver(DimSpan shape, const View&... operands) {
  static_assert(sizeof...(View) <= internal::kMaxWalked);
  const TensorView* const views[] = {&operands...};
  const internal::MergedAxes axes(shape, views);
  Walk<sizeof...(View)> walk;
  if (axes.empty) walk.count = 0;
  for (size_t axis = 0; axis < axes.rank && !axes.empty; ++axis) {
    walk.rank = static_cast<int>(axis) + 1;
    walk.count *= axes.sizes[axis];
    walk.sizes[axis] = axes.sizes[axis];
    for (size_t i = 0; i < sizeof...(View); ++i) walk.steps[axis][i] = axes.steps[axis][i];
  }
  return walk;
}

// Over `count` elements that are `step` apart.
inline Walk<1> WalkAlong(int64_t count, int64_t step) { return {count, 1, {count}, {{step}}}; }

}  // namespace eagervm::cuda
