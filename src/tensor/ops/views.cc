#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "status_macros.h"
#include "tensor/ops/layout.h"
#include "tensor/ops/out_of_memory.h"
#include "tensor/ops/recording.h"
#include "tensor/ops/storage.h"

namespace eagervm {
namespace {

using namespace internal;

// Has `change` turn a copy of the tensor's layout into the view's. A recording keeps the functions
// of a placeholder's view, to make it again from other inputs, so they must own what they use.
template <class Text, class Change>
absl::StatusOr<Tensor> MakeView(const Tensor& base, const char* name, const Text& text,
                                const Change& change) {
  EAGERVM_TRY(base.WaitMetadata());
  if (RecordingSink* sink =
          IsPlaceholder(base) ? RecordingSink::Of(StorageOf(base).runtime()) : nullptr) {
    return sink->View(base, text(),
                      [=](const Tensor& own) { return MakeView(own, name, text, change); });
  }
  const Layout& before = *TensorAccess::KnownLayout(base);
  Layout layout = before;
  if (const absl::Status status = change(before, layout); !status.ok()) {
    return absl::InvalidArgumentError(fmt::format(
        "{} of {}: {}", name, Describe(ViewOf(before, nullptr)), std::string(status.message())));
  }
  Tensor view = TensorAccess::Make(TensorAccess::StorageOf(base), std::move(layout));
  TensorAccess::IsReadOnlyView(view) = base.is_read_only();
  return view;
}

int RankOf(const Layout& layout) { return static_cast<int>(layout.shape.size()); }
int64_t CountOf(const Layout& layout) { return ViewOf(layout, nullptr).numel(); }

absl::Status Impossible(const char* why, DimSpan shape) {
  return absl::InvalidArgumentError(fmt::format("{} {}", why, ToString(shape)));
}

// Each run of old axes that is contiguous in itself can be cut into new axes of the same product.
bool FindStrides(const Layout& old, Layout& view) {
  view.strides.assign(view.shape.size(), 1);
  int axis = static_cast<int>(view.shape.size()) - 1;
  int64_t run = 1;
  int64_t run_stride = 1;
  const auto cut_run = [&] {
    int64_t covered = 1;
    for (; axis >= 0 && (covered < run || view.shape[axis] == 1); covered *= view.shape[axis--]) {
      view.strides[axis] = covered * run_stride;
    }
    return covered == run;
  };
  for (size_t from = old.shape.size(); from-- > 0;) {
    if (old.shape[from] == 1) continue;
    if (run == 1 || old.strides[from] != run * run_stride) {
      if (!cut_run()) return false;
      run = 1;
      run_stride = old.strides[from];
    }
    run *= old.shape[from];
  }
  return cut_run();
}

}  // namespace

absl::StatusOr<Tensor> Tensor::Reshape(DimSpan shape) const try {
  const Dims new_shape(shape.begin(), shape.end());
  const auto text = [=] { return "reshape " + ToString(new_shape); };
  return MakeView(*this, "Reshape", text, [=](const Layout& before, Layout& view) {
    view.shape.assign(new_shape.begin(), new_shape.end());
    const auto open = std::ranges::find(view.shape, -1);
    if (open != view.shape.end()) *open = 1;
    EAGERVM_ASSIGN(const uint64_t bytes, CheckedBytes(view.dtype, view.shape));
    int64_t count = static_cast<int64_t>(bytes) / SizeOf(view.dtype);
    if (open != view.shape.end()) {
      if (count == 0) return Impossible("the -1 could be any size in", new_shape);
      *open = CountOf(before) / count;
      count *= *open;
    }
    if (count != CountOf(before))
      return Impossible("it has another number of elements than", new_shape);
    if (count == 0) {
      SetContiguousStrides(view);
    } else if (!FindStrides(before, view)) {
      return Impossible("Clone it first: its strides cannot give the shape", new_shape);
    }
    return absl::OkStatus();
  });
} catch (const std::bad_alloc&) {
  return HeapExhausted();
}

absl::StatusOr<Tensor> Tensor::Slice(int axis, int64_t begin, int64_t end, int64_t step) const try {
  const auto text = [=] {
    return fmt::format("slice {}:{}:{} of axis {}", begin, end, step, axis);
  };
  return MakeView(*this, "Slice", text, [=](const Layout& before, Layout& view) {
    EAGERVM_ASSIGN(const int index, CheckedAxis(axis, RankOf(before)));
    int64_t& size = view.shape[index];
    const int64_t first = begin < 0 ? begin + size : begin;
    const int64_t last = end < 0 ? end + size : end;
    if (step < 1 || first < 0 || first > last || last > size) {
      return absl::InvalidArgumentError(
          fmt::format("axis {} has no range from {} to {} in steps of {}", axis, begin, end, step));
    }
    size = first == last ? 0 : (last - first - 1) / step + 1;
    if (size > 0 && CountOf(before) > 0) view.offset += first * view.strides[index];
    if (size > 1) view.strides[index] *= step;
    return absl::OkStatus();
  });
} catch (const std::bad_alloc&) {
  return HeapExhausted();
}

absl::StatusOr<Tensor> Tensor::Transpose(int axis0, int axis1) const try {
  const auto text = [=] { return fmt::format("transpose {} and {}", axis0, axis1); };
  return MakeView(*this, "Transpose", text, [=](const Layout& before, Layout& view) {
    EAGERVM_ASSIGN(const int a, CheckedAxis(axis0, RankOf(before)));
    EAGERVM_ASSIGN(const int b, CheckedAxis(axis1, RankOf(before)));
    std::swap(view.shape[a], view.shape[b]);
    std::swap(view.strides[a], view.strides[b]);
    return absl::OkStatus();
  });
} catch (const std::bad_alloc&) {
  return HeapExhausted();
}

absl::StatusOr<Tensor> Tensor::Expand(DimSpan shape) const try {
  const Dims new_shape(shape.begin(), shape.end());
  const auto text = [=] { return "expand " + ToString(new_shape); };
  return MakeView(*this, "Expand", text, [=](const Layout& /*before*/, Layout& view) {
    EAGERVM_TRY(CheckedBytes(view.dtype, new_shape).status());
    const std::optional<Dims> result = Broadcast(view.shape, new_shape);
    if (result != new_shape) {
      return Impossible("it does not broadcast to", new_shape);
    }
    const size_t added = new_shape.size() - view.shape.size();
    view.strides.insert(view.strides.begin(), added, 0);
    for (size_t axis = added; axis < new_shape.size(); ++axis) {
      if (view.shape[axis - added] != new_shape[axis]) view.strides[axis] = 0;
    }
    view.shape = *result;
    return absl::OkStatus();
  });
} catch (const std::bad_alloc&) {
  return HeapExhausted();
}

}  // namespace eagervm
