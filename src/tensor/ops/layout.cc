#include "tensor/ops/layout.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <utility>

namespace eagervm {

const char* ToString(DType type) {
  const auto index = static_cast<size_t>(type);
  return index < kNumDTypes ? internal::kDTypeNames[index].c_str() : "unknown";
}

std::string ToString(DimSpan dims) { return fmt::format("[{}]", fmt::join(dims, ", ")); }

bool TensorView::is_contiguous() const {
  int64_t expected = 1;
  for (int axis = rank() - 1; axis >= 0; expected *= shape[axis--]) {
    if (shape[axis] != 1 && strides[axis] != expected) return numel() == 0;
  }
  return true;
}

namespace internal {

namespace {

[[gnu::cold, gnu::noinline]] absl::StatusOr<uint64_t> BadShape(DType type, DimSpan shape,
                                                               const char* why) {
  return absl::InvalidArgumentError(fmt::format("{}{} {}", ToString(type), ToString(shape), why));
}

}  // namespace

absl::StatusOr<uint64_t> CheckedBytes(DType type, DimSpan shape) {
  if (static_cast<size_t>(type) >= kNumDTypes) return BadShape(type, shape, "has no valid type");
  if (shape.size() > kMaxRank) return BadShape(type, shape, "has more than 8 axes");
  // Zeros are left out of the product, since the strides are worked out without them too.
  int64_t bytes = SizeOf(type);
  bool empty = false;
  for (const int64_t size : shape) {
    if (size < 0) return BadShape(type, shape, "has a negative size");
    empty |= size == 0;
    if (__builtin_mul_overflow(bytes, std::max<int64_t>(size, 1), &bytes) ||
        bytes > kMaxTensorBytes) {
      return BadShape(type, shape, "is too large: over 2^56 bytes");
    }
  }
  return empty ? 0 : bytes;
}

void SetContiguousStrides(Layout& layout) {
  const Dims shape = layout.shape;
  layout.shape.clear();
  layout.strides.clear();
  SetContiguous(layout, layout.dtype, shape);
}

bool MayOverlapItself(const Layout& layout) {
  if (TensorView{nullptr, layout.dtype, layout.shape, layout.strides}.is_contiguous()) return false;
  absl::InlinedVector<std::pair<int64_t, int64_t>, kMaxRank> axes;
  for (size_t axis = 0; axis < layout.shape.size(); ++axis) {
    if (layout.shape[axis] > 1)
      axes.emplace_back(std::abs(layout.strides[axis]), layout.shape[axis]);
  }
  std::ranges::sort(axes);
  int64_t reach = 0;  // Of the axes with smaller strides, together.
  for (const auto& [stride, size] : axes) {
    if (stride <= reach) return true;
    reach += (size - 1) * stride;
  }
  return false;
}

bool IsDense(const Layout& layout) {
  const ByteRange range = BoundingRange(layout);
  return range.end - range.begin ==
         TensorView{nullptr, {}, layout.shape}.numel() * SizeOf(layout.dtype);
}

void CopyRowMajor(const TensorView& view, void* out) {
  const int64_t size = SizeOf(view.dtype);
  char* next = static_cast<char*>(out);
  ForEachRow(view.shape, {&view}, [&](const Offsets& offsets, const Offsets& steps, int64_t count) {
    const int64_t run = steps[0] == 1 ? count : 1;
    for (int64_t i = 0; i < count; i += run, next += run * size) {
      std::memcpy(next, view.As<char>() + (offsets[0] + i * steps[0]) * size, run * size);
    }
  });
}

std::optional<Dims> Broadcast(DimSpan a, DimSpan b) {
  if (a.size() < b.size()) std::swap(a, b);
  Dims result(a.begin(), a.end());
  for (size_t axis = 0; axis < b.size(); ++axis) {
    int64_t& size = result[a.size() - b.size() + axis];
    if (size == 1) {
      size = b[axis];
    } else if (b[axis] != size && b[axis] != 1) {
      return std::nullopt;
    }
  }
  return result;
}

absl::StatusOr<int> CheckedAxis(int64_t axis, int rank) {
  if (axis >= -rank && axis < rank) return static_cast<int>(axis < 0 ? axis + rank : axis);
  return absl::InvalidArgumentError(fmt::format("there is no axis {} among {}", axis, rank));
}

std::string Describe(const TensorView& view) { return ToString(view.dtype) + ToString(view.shape); }

void ForEachRow(DimSpan shape, absl::Span<const TensorView* const> operands, RowFn row) {
  const auto [empty, rank, sizes, steps] = MergedAxes(shape, operands);
  if (empty) return;
  Offsets offsets = {};
  if (rank == 0) return row(offsets, {}, 1);
  for (std::array<int64_t, kMaxRank> index = {};;) {
    row(offsets, steps[0], sizes[0]);
    size_t axis = 1;
    for (; axis < rank; ++axis) {
      const bool wraps = ++index[axis] == sizes[axis];
      for (size_t i = 0; i < kMaxWalked; ++i) {
        offsets[i] += wraps ? (1 - sizes[axis]) * steps[axis][i] : steps[axis][i];
      }
      if (!wraps) break;
      index[axis] = 0;
    }
    if (axis == rank) return;
  }
}

}  // namespace internal
}  // namespace eagervm
