// Kernels whose output is smaller than their input: sum, max, argmax and nonzero.
#include <algorithm>
#include <limits>

#include "backend/cpu/kernels.h"
#include "backend/cpu/pairwise_sum.h"
#include "status_macros.h"
#include "tensor/ops/builtins.h"

namespace eagervm::cpu {
namespace {

// How many neighbouring outputs are worked on together. Fewer would read memory in short pieces,
// and the running results of more would not stay in the fastest cache.
constexpr int64_t kTileWidth = 1024;

// A reduction's input, with its axes divided into those that are kept and those that are reduced.
// The *terms* of an output are the elements that it is made from, in row-major order.
//
// A kernel takes one output at a time if the innermost axis is reduced, and otherwise a tile of
// outputs at a time. That depends on the shape alone, so the strides cannot change a result.
template <class T>
class Reduction {
 public:
  explicit Reduction(const KernelArgs& args) : data_(args.inputs[0].As<T>()) {
    const TensorView& x = args.inputs[0];
    const auto is_reduced = *internal::ReducedAxes(args.attributes[0].AsInts(), x.rank());
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (x.shape[axis] == 1) continue;
      by_tiles_ = !is_reduced[axis];
      Axes& axes = is_reduced[axis] ? reduced_ : kept_;
      axes.shape[axes.rank] = x.shape[axis];
      axes.strides[axes.rank++] = x.strides[axis];
    }
    const TensorView reduced = reduced_.view();
    num_terms_ = reduced.numel();
    const internal::MergedAxes merged(reduced.shape, {&reduced});
    if (!merged.empty && merged.rank <= 1) even_step_ = merged.rank == 1 ? merged.steps[0][0] : 1;
  }

  bool by_tiles() const { return by_tiles_; }
  int64_t num_terms() const { return num_terms_; }

  // Calls visit(output, first_terms, width) for each tile, whose outputs are `output` and the
  // `width` - 1 after it.
  template <class F>
  void ForEachTile(F visit) const {
    const TensorView kept = kept_.view();
    int64_t output = 0;
    ForEachRow(kept.shape, {&kept}, [&](const Offsets& at, const Offsets& steps, int64_t count) {
      for (int64_t i = 0; i < count; i += kTileWidth) {
        visit(output + i, Strided<T>{data_ + at[0] + i * steps[0], steps[0]},
              std::min(kTileWidth, count - i));
      }
      output += count;
    });
  }
  // Calls visit(output, first_term).
  template <class F>
  void ForEachOutput(F visit) const {
    ForEachTile([&](int64_t output, Strided<T> first, int64_t width) {
      for (int64_t i = 0; i < width; ++i) visit(output + i, first.data + i * first.step);
    });
  }
  // Calls visit(terms, count) for each evenly spaced run of one output's terms.
  template <class F>
  void ForEachRun(const T* first, F visit) const {
    if (even_step_) return visit(Strided<T>{first, *even_step_}, num_terms_);
    const TensorView reduced = reduced_.view();
    ForEachRow(reduced.shape, {&reduced},
               [&](const Offsets& at, const Offsets& steps, int64_t count) {
                 visit(Strided<T>{first + at[0], steps[0]}, count);
               });
  }
  // Calls visit(index, terms) with the first term of each of a tile's outputs, then the second...
  template <class F>
  void ForEachTerm(Strided<T> first, F visit) const {
    int64_t index = 0;
    ForEachRun(first.data, [&](Strided<T> run, int64_t count) {
      for (int64_t i = 0; i < count; ++i)
        visit(index++, Strided<T>{run.data + i * run.step, first.step});
    });
  }

 private:
  struct Axes {
    TensorView view() const { return {nullptr, {}, {shape.data(), rank}, {strides.data(), rank}}; }

    size_t rank = 0;
    std::array<int64_t, kMaxRank> shape = {};
    std::array<int64_t, kMaxRank> strides = {};
  };

  const T* const data_;
  Axes kept_, reduced_;
  bool by_tiles_ = false;
  int64_t num_terms_ = 0;
  std::optional<int64_t> even_step_;  // Set if an output's terms are a single run.
};

template <class T>
absl::Status Sum(const KernelArgs& args) {
  using Total = formulas::Total<T>;
  using Out = formulas::SumOf<T>;
  Out* const out = args.outputs[0].As<Out>();
  if (args.inputs[0].numel() == 0) {
    std::fill_n(out, args.outputs[0].numel(), Out{});
    return absl::OkStatus();
  }
  const Reduction<T> reduction(args);
  const int64_t num_terms = reduction.num_terms();
  if (!reduction.by_tiles()) {
    PairwiseSum<T> sum(num_terms);
    reduction.ForEachOutput([&](int64_t output, const T* first) {
      reduction.ForEachRun(first, [&](Strided<T> terms, int64_t count) { sum.Add(terms, count); });
      out[output] = static_cast<Out>(sum.Finish());
    });
    return absl::OkStatus();
  }
  SumTrees<Total> trees(std::min(kTileWidth, args.outputs[0].numel()),
                        num_terms / kTermsInTurn + 1);
  const auto add = [](Total sum, T term) { return sum + formulas::Convert<Total>(term); };
  reduction.ForEachTile([&](int64_t output, Strided<T> first, int64_t width) {
    reduction.ForEachTerm(first, [&](int64_t index, Strided<T> terms) {
      Total* const sums = trees.next();
      if (index % kTermsInTurn == 0) std::fill_n(sums, width, Total{});
      MapRow(sums, 1, width, add, Strided<Total>{sums, 1}, terms);
      if ((index + 1) % kTermsInTurn == 0 || index + 1 == num_terms) trees.Push();
    });
    VectorLoop(
        out + output, width, [](Total sum) { return static_cast<Out>(sum); }, trees.Finish());
  });
  return absl::OkStatus();
}

// The first of the greatest, which matters for the sign of a zero and the bits of a NaN.
template <class T>
T GreatestOf(Strided<T> x, int64_t count) {
  T greatest = formulas::Least<T>();
  if (x.step == 1) {
    int nans = 0;
#pragma omp simd reduction(max : greatest) reduction(| : nans)
    for (int64_t i = 0; i < count; ++i) {
      greatest = x.data[i] > greatest ? x.data[i] : greatest;
      if constexpr (std::is_floating_point_v<T>) nans |= std::isnan(x.data[i]);
    }
    if (nans == 0 && greatest == 0) return *std::find(x.data, x.data + count, T{});
    // A compiler may start the reduction at the lowest finite value, which would hide -infinity.
    if (nans == 0 && greatest > std::numeric_limits<T>::lowest()) return greatest;
    greatest = formulas::Least<T>();
  }
  for (int64_t i = 0; i < count; ++i)
    greatest = formulas::Exceeds(x[i], greatest) ? x[i] : greatest;
  return greatest;
}

template <class T>
absl::Status Max(const KernelArgs& args) {
  if (args.inputs[0].numel() == 0) return absl::OkStatus();
  T* const out = args.outputs[0].As<T>();
  std::fill_n(out, args.outputs[0].numel(), formulas::Least<T>());
  const auto greater = [](T so_far, T x) { return formulas::Exceeds(x, so_far) ? x : so_far; };
  const Reduction<T> reduction(args);
  if (!reduction.by_tiles()) {
    reduction.ForEachOutput([&](int64_t output, const T* first) {
      reduction.ForEachRun(first, [&](Strided<T> terms, int64_t count) {
        out[output] = greater(out[output], GreatestOf(terms, count));
      });
    });
    return absl::OkStatus();
  }
  reduction.ForEachTile([&](int64_t output, Strided<T> first, int64_t width) {
    reduction.ForEachTerm(first, [&](int64_t /*index*/, Strided<T> terms) {
      MapRow(out + output, 1, width, greater, Strided<T>{out + output, 1}, terms);
    });
  });
  return absl::OkStatus();
}

template <class T>
absl::Status ArgMax(const KernelArgs& args) {
  if (args.inputs[0].numel() == 0) return absl::OkStatus();
  auto* const out = args.outputs[0].As<int64_t>();
  std::fill_n(out, args.outputs[0].numel(), 0);
  const auto consider = [out](int64_t output, int64_t index, T term, T& greatest) {
    if (!formulas::Exceeds(term, greatest)) return;
    greatest = term;
    out[output] = index;
  };
  const Reduction<T> reduction(args);
  if (!reduction.by_tiles()) {
    reduction.ForEachOutput([&](int64_t output, const T* first) {
      T greatest = formulas::Least<T>();
      reduction.ForEachTerm({first, 0}, [&](int64_t index, Strided<T> term) {
        consider(output, index, term[0], greatest);
      });
    });
    return absl::OkStatus();
  }
  reduction.ForEachTile([&](int64_t output, Strided<T> first, int64_t width) {
    T greatest[kTileWidth];
    std::fill_n(greatest, width, formulas::Least<T>());
    reduction.ForEachTerm(first, [&](int64_t index, Strided<T> terms) {
      for (int64_t i = 0; i < width; ++i) consider(output + i, index, terms[i], greatest[i]);
    });
  });
  return absl::OkStatus();
}

template <class T>
absl::Status Nonzero(const KernelArgs& args) {
  const TensorView& x = args.inputs[0];
  const auto for_each = [&x](auto visit) {
    ForEachRow(x.shape, {&x}, [&](const Offsets& offsets, const Offsets& steps, int64_t count) {
      for (int64_t i = 0; i < count; ++i) {
        visit(formulas::Convert<Bool>(x.As<T>()[offsets[0] + i * steps[0]]) != Bool{});
      }
    });
  };
  int64_t found = 0;
  for_each([&](bool nonzero) { found += nonzero; });
  EAGERVM_TRY(args.resolve(0, {found, x.rank()}));
  auto* out = args.outputs[0].As<int64_t>();
  std::array<int64_t, kMaxRank> index = {};
  for_each([&](bool nonzero) {
    if (nonzero) out = std::copy_n(index.begin(), x.rank(), out);
    for (int axis = x.rank() - 1; axis >= 0 && ++index[axis] == x.shape[axis]; --axis)
      index[axis] = 0;
  });
  return absl::OkStatus();
}

}  // namespace

void AddReductionKernels(Kernels& kernels) {
  kernels.Add("sum", NumbersAndBool(),
              []<class T>(const KernelArgs& args) { return Sum<T>(args); });
  kernels.Add("max", Numbers(), []<class T>(const KernelArgs& args) { return Max<T>(args); });
  kernels.Add("argmax", Numbers(), []<class T>(const KernelArgs& args) { return ArgMax<T>(args); });
  kernels.Add("nonzero", AllTypes(),
              []<class T>(const KernelArgs& args) { return Nonzero<T>(args); });
}

}  // namespace eagervm::cpu
