// Running an operator on the CPU and on cuda:0, with equal operands, and comparing the results.
#pragma once

#include <eagervm/cuda/tensor.h>
#include <eagervm/tensor.h>

#include <limits>
#include <random>
#include <string>
#include <vector>

#include "cuda/tensor/reading.h"
#include "tensor/lab.h"

namespace eagervm::testing {

using enum DType;
inline constexpr DType kFloats[] = {kF32, kF64};
inline constexpr DType kNumbers[] = {kF32, kF64, kI32, kI64, kU8};
inline constexpr DType kNumbersAndBool[] = {kF32, kF64, kI32, kI64, kU8, kBool};
inline constexpr DType kAllTypes[] = {kF32, kF64, kF16, kBF16, kI32, kI64, kU8, kBool};

// Elements are drawn from one of these, and cast.
using Choices = absl::Span<const double>;
inline constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
inline constexpr double kInf = std::numeric_limits<double>::infinity();
// Their sums and products are exact, so the order does not matter.
inline constexpr double kSmall[] = {-8, -5.25, -3, -1, -0.5, 0, 0, 0.25, 1, 2, 3.75, 6, 7, 8};
inline constexpr double kEdges[] = {
    kNan, kInf,  -kInf,   0,        -0.0,      1,      -1,      0.1,    -1.9,    7,    255.9, 256,
    2049, 65520, 0x3p-25, 0x1p-140, 0x1p-1070, 0x1p31, -0x1p31, 0x1p63, -0x1p63, 1e30, -1e300};

struct Twin {
  Tensor cpu, gpu;
};

// Views of equal storage.
struct Operand {
  Twin view, whole;
};

// Each built-in operator also has a namesake, "reversed_add" say, whose kernels see every axis of
// their inputs from the far end. No call of the API gives a GPU's tensor negative strides.
struct Twins {
  Twins();

  int64_t Below(int64_t end) { return static_cast<int64_t>(random() % end); }
  Dims AnyShape();                    // Up to 8 axes, and sometimes empty.
  Dims Broadcastable(DimSpan shape);  // Fewer axes, and some of size 1.

  Operand Dense(DType type, DimSpan shape, Choices values = kSmall);
  // Perhaps transposed, with gaps and an offset, and unless `writable` perhaps expanded.
  Operand AnyView(DType type, DimSpan shape, Choices values = kSmall, bool writable = false);

  // Floats match within `tolerance` times the greater of 1 and their size, and NaN matches NaN. The
  // inputs' whole storage is compared too.
  void Compare(const std::string& name, const std::vector<Operand>& inputs,
               absl::Span<const NamedAttribute> attributes = {}, double tolerance = 0);

  std::unique_ptr<Context> context;
  std::mt19937_64 random{1};
};

// The CPU's exp and log are within 4 units in the last place, and CUDA's within 2.
constexpr double ToleranceOf(DType type) { return type == kF32 ? 1e-6 : 1e-14; }

}  // namespace eagervm::testing
