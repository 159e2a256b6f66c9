// Arithmetic on shapes and strides.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>
#include <eagervm/tensor/tensor.h>

#include <algorithm>
#include <array>
#include <cassert>
#include <optional>
#include <utility>

namespace eagervm::internal {

inline constexpr Name kDTypeNames[kNumDTypes] = {"f32", "f64", "f16", "bf16",
                                                 "i32", "i64", "u8",  "bool"};

// Sizes up to this leave room to round, add and index without overflow.
inline constexpr int64_t kMaxTensorBytes = int64_t{1} << 56;

// Refuses an unknown type, too many axes, a negative size or an overflow.
absl::StatusOr<uint64_t> CheckedBytes(DType type, DimSpan shape);
void SetContiguousStrides(Layout& layout);
// Fills in a new Layout for a shape that CheckedBytes has accepted, and returns its size in bytes.
inline uint64_t SetContiguous(Layout& layout, DType type, DimSpan shape) {
  assert(layout.shape.empty() && layout.strides.empty());
  layout.dtype = type;
  for (const int64_t size : shape) {
    layout.shape.push_back(size);
    layout.strides.push_back(size);
  }
  int64_t* const strides = layout.strides.data();
  int64_t stride = 1, count = 1;
  for (size_t axis = shape.size(); axis-- > 0; count *= shape[axis]) {
    strides[axis] = std::exchange(stride, stride * std::max<int64_t>(shape[axis], 1));
  }
  return count * SizeOf(type);
}

// From the start of the storage. Empty if the view is.
struct ByteRange {
  int64_t begin = 0;
  int64_t end = 0;
};
inline ByteRange BoundingRange(const Layout& layout) {
  int64_t first = layout.offset;
  int64_t last = layout.offset;
  const int64_t* stride = layout.strides.data();
  for (const int64_t size : layout.shape) {
    if (size == 0) return {};
    const int64_t reach = (size - 1) * *stride++;
    first += std::min<int64_t>(reach, 0);
    last += std::max<int64_t>(reach, 0);
  }
  return {first * SizeOf(layout.dtype), (last + 1) * SizeOf(layout.dtype)};
}
// Whether two of its indices might name one element.
bool MayOverlapItself(const Layout& layout);
// Whether it fills its bounding range. It must not overlap itself.
bool IsDense(const Layout& layout);

std::optional<Dims> Broadcast(DimSpan a, DimSpan b);
absl::StatusOr<int> CheckedAxis(int64_t axis, int rank);
std::string Describe(const TensorView& view);  // "f32[2, 3]"

void CopyRowMajor(const TensorView& view, void* out);

inline constexpr size_t kMaxWalked = 4;
using Offsets = std::array<int64_t, kMaxWalked>;

// The axes of a shape, innermost first, without those of size 1, and merged where every operand
// allows. Entries from `rank` on are not set.
struct MergedAxes {
  // Each operand is broadcast to `shape`.
  MergedAxes(DimSpan shape, absl::Span<const TensorView* const> operands) {
    for (size_t from_end = 1; from_end <= shape.size() && !empty; ++from_end) {
      const int64_t size = shape[shape.size() - from_end];
      empty = size == 0;
      if (size <= 1) continue;
      Offsets step = {};
      bool merges = rank > 0;
      for (size_t i = 0; i < operands.size(); ++i) {
        const TensorView& view = *operands[i];
        const size_t axis = view.shape.size() - from_end;
        if (from_end <= view.shape.size() && view.shape[axis] != 1) step[i] = view.strides[axis];
        merges = merges && step[i] == steps[rank - 1][i] * sizes[rank - 1];
      }
      if (merges) {
        sizes[rank - 1] *= size;
      } else {
        sizes[rank] = size;
        steps[rank++] = step;
      }
    }
  }

  bool empty = false;  // The shape has no elements, and the other fields mean nothing.
  size_t rank = 0;
  std::array<int64_t, kMaxRank> sizes;
  std::array<Offsets, kMaxRank> steps;  // For each operand, in elements.
};

// Walks the merged axes in row-major order, a row at a time. `row` gets, for each operand, the
// row's offset and its step, both in elements.
using RowFn = absl::FunctionRef<void(const Offsets& offsets, const Offsets& steps, int64_t count)>;
void ForEachRow(DimSpan shape, absl::Span<const TensorView* const> operands, RowFn row);

}  // namespace eagervm::internal
