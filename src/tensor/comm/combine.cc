#include "tensor/comm/combine.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "tensor/ops/formulas.h"

namespace eagervm {
namespace internal {
namespace {

using formulas::Bool;
using formulas::Convert;

template <class T, class Wide, class F>
void CombineBy(F formula, bool averages, absl::Span<const void* const> sources, T* out,
               int64_t count) {
  constexpr int64_t kChunk = 512;  // Stays in the first-level cache.
  Wide total[kChunk];
  const auto parts = static_cast<Wide>(sources.size());
  for (int64_t begin = 0; begin < count; begin += kChunk) {
    const int64_t size = std::min(kChunk, count - begin);
    const auto source = [&](size_t i) { return static_cast<const T*>(sources[i]) + begin; };
    const T* in = source(0);
#pragma omp simd
    for (int64_t i = 0; i < size; ++i) total[i] = Convert<Wide>(in[i]);
    for (size_t next = 1; next < sources.size(); ++next) {
      in = source(next);
#pragma omp simd
      for (int64_t i = 0; i < size; ++i) total[i] = formula(total[i], Convert<Wide>(in[i]));
    }
    if constexpr (std::is_floating_point_v<Wide>) {
      if (averages) {
#pragma omp simd
        for (int64_t i = 0; i < size; ++i) total[i] /= parts;
      }
    }
#pragma omp simd
    for (int64_t i = 0; i < size; ++i) out[begin + i] = Convert<T>(total[i]);
  }
}

template <class T, class Wide = T>
void CombineAs(ReduceType type, absl::Span<const void* const> sources, void* out, int64_t count) {
  const auto by = [&](auto formula) {
    CombineBy<T, Wide>(formula, type == ReduceType::kAverage, sources, static_cast<T*>(out), count);
  };
  switch (type) {
    case ReduceType::kSum:
    case ReduceType::kAverage:
      return by(formulas::Add());
    case ReduceType::kProduct:
      return by(formulas::Mul());
    case ReduceType::kMax:
    case ReduceType::kAny:
      return by([](Wide a, Wide b) { return formulas::Exceeds(b, a) ? b : a; });
    case ReduceType::kMin:
    case ReduceType::kAll:  // A NaN wins here too.
      return by([](Wide a, Wide b) { return b < a || std::isnan(b) ? b : a; });
  }
}

}  // namespace

absl::Status CheckReduction(ReduceType type, DType dtype) {
  if (type > ReduceType::kAll) return absl::InvalidArgumentError("there is no such reduction");
  const bool logical = type == ReduceType::kAny || type == ReduceType::kAll;
  if (logical == (dtype == DType::kBool) && (type != ReduceType::kAverage || IsFloating(dtype))) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(
      fmt::format("{} cannot be reduced by {}", ToString(dtype), ToString(type)));
}

void Combine(ReduceType type, DType dtype, absl::Span<const void* const> sources, void* out,
             int64_t count) {
  constexpr decltype(&CombineAs<float>) kByType[kNumDTypes] = {
      CombineAs<float>,   CombineAs<double>,  CombineAs<F16, float>, CombineAs<BF16, float>,
      CombineAs<int32_t>, CombineAs<int64_t>, CombineAs<uint8_t>,    CombineAs<Bool, uint8_t>};
  kByType[static_cast<size_t>(dtype)](type, sources, out, count);
}

Attribute IdentityOf(ReduceType type, DType dtype) {
  if (type == ReduceType::kProduct || type == ReduceType::kAll) return 1;
  if (type != ReduceType::kMax && type != ReduceType::kMin) return 0;
  const auto extreme = [type]<class T>(T least, T greatest) {
    return Attribute(type == ReduceType::kMax ? least : greatest);
  };
  if (IsFloating(dtype)) return extreme(-HUGE_VAL, HUGE_VAL);
  if (dtype == DType::kU8) return extreme(0, UINT8_MAX);
  return dtype == DType::kI32 ? extreme(INT32_MIN, INT32_MAX) : extreme(INT64_MIN, INT64_MAX);
}

}  // namespace internal

const char* ToString(ReduceType type) {
  constexpr const char* kNames[] = {"sum", "max", "min", "product", "average", "any", "all"};
  return type <= ReduceType::kAll ? kNames[static_cast<size_t>(type)] : "?";
}

}  // namespace eagervm
