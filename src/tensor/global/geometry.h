// Which part of a global tensor a member holds.
#pragma once

#include <eagervm/global/layout.h>

#include <algorithm>

namespace eagervm::global {

inline bool IsSplit(Layout layout) { return layout.kind() == Layout::Kind::kSplit; }
inline bool IsPartial(Layout layout) { return layout.kind() == Layout::Kind::kPartial; }
inline int SizeOf(const Placement& placement) { return static_cast<int>(placement.size()); }

inline int64_t CountOf(DimSpan shape) { return TensorView{nullptr, {}, shape}.numel(); }

inline Box BoxOf(DimSpan shape, const Distribution& where, int member) {
  Box box = {Dims(shape.size(), 0), {shape.begin(), shape.end()}};
  if (IsSplit(where.layout)) {
    const int axis = where.layout.axis();
    const Share share(shape[axis], SizeOf(where.placement), member);
    box.begin[axis] = share.begin;
    box.shape[axis] = share.size;
  }
  return box;
}

inline Box Overlap(Box a, const Box& b) {
  for (size_t axis = 0; axis < a.shape.size(); ++axis) {
    const int64_t end = std::min(a.begin[axis] + a.shape[axis], b.begin[axis] + b.shape[axis]);
    a.begin[axis] = std::max(a.begin[axis], b.begin[axis]);
    a.shape[axis] = std::max<int64_t>(end - a.begin[axis], 0);
  }
  return a;
}

// Checks the members and the axis, which it makes non-negative.
absl::StatusOr<Distribution> Checked(DimSpan shape, Distribution where);

const char* NameOf(Plan::Step::Kind kind);  // "all_gather"

}  // namespace eagervm::global
