// sum, max and argmax.
#include "backend/cuda/kernels/kernels.h"
#include "backend/cuda/kernels/reduce.cuh"

namespace eagervm::cuda {
namespace {

template <class T>
struct SumRule {
  using Combine = AdditionOf<T>;
  using State = typename Combine::State;

  __device__ State Load(int64_t /*output*/, int64_t offset, int64_t /*index*/) const {
    return Combine::Of(formulas::Convert<formulas::Total<T>>(x[offset]));
  }
  __device__ void Store(int64_t output, State state) const {
    out[output] = static_cast<formulas::SumOf<T>>(Combine::Total(state));
  }

  const T* x;
  formulas::SumOf<T>* out;
};

// Of equals it takes the first, in whichever order it meets them.
template <class T>
struct Greater {
  struct State {
    T value;
    int64_t index;
  };

  __device__ static State Empty() { return {formulas::Least<T>(), INT64_MAX}; }
  __device__ State operator()(State a, State b) const {
    if (formulas::Exceeds(a.value, b.value)) return a;
    return formulas::Exceeds(b.value, a.value) || b.index < a.index ? b : a;
  }
};

template <class T>
struct MaxRule {
  // As wide as the index, so that a State has no padding that is read without being written.
  using Combine = Greater<std::conditional_t<std::is_floating_point_v<T>, double, int64_t>>;
  using State = typename Combine::State;

  __device__ State Load(int64_t /*output*/, int64_t offset, int64_t index) const {
    return {x[offset], index};
  }
  __device__ void Store(int64_t output, State best) const {
    if (values != nullptr) values[output] = static_cast<T>(best.value);
    if (indices != nullptr) indices[output] = best.index;
  }

  const T* x;
  T* values;
  int64_t* indices;
};

// Over the axes of `x` that are reduced, or over the others. Infer has checked `axes`.
Walk<1> WalkOverAxes(const TensorView& x, DimSpan axes, bool reduced) {
  int64_t shape[kMaxRank] = {};
  for (int axis = 0; axis < x.rank(); ++axis) {
    bool listed = axes.empty();
    for (const int64_t entry : axes) listed |= entry == axis || entry == axis - x.rank();
    shape[axis] = listed == reduced ? x.shape[axis] : 1;
  }
  return WalkOver(DimSpan(shape, x.shape.size()), x);
}

template <class Rule>
absl::Status ReduceAxes(const Step& step, const Rule& rule, const TensorView& x, DimSpan axes) {
  return Reduce(step, rule, WalkOverAxes(x, axes, false), WalkOverAxes(x, axes, true));
}

absl::Status FindGreatest(const Step& step, void* values, void* indices, const TensorView& x,
                          DimSpan axes) {
  return WithType(Numbers(), x.dtype, [&]<class T>() {
    const MaxRule<T> rule = {x.As<T>(), static_cast<T*>(values), static_cast<int64_t*>(indices)};
    return ReduceAxes(step, rule, x, axes);
  });
}

absl::Status ArgMax(const Step& step, void* out, const TensorView& x, DimSpan axes) {
  return FindGreatest(step, nullptr, out, x, axes);
}

}  // namespace

absl::Status Sum(const Step& step, void* out, const TensorView& x, DimSpan axes) {
  return WithType(NumbersAndBool(), x.dtype, [&]<class T>() {
    return ReduceAxes(step, SumRule<T>{x.As<T>(), static_cast<formulas::SumOf<T>*>(out)}, x, axes);
  });
}

absl::Status Max(const Step& step, void* out, const TensorView& x, DimSpan axes) {
  return FindGreatest(step, out, nullptr, x, axes);
}

size_t SumOrMaxScratch(const TensorView& x, DimSpan axes) {
  return ReduceScratch(WalkOverAxes(x, axes, false), WalkOverAxes(x, axes, true));
}

size_t ReductionScratch(const OperatorArgs& args) {
  return SumOrMaxScratch(args.inputs[0], args.attributes[0].AsInts());
}

void AddReductionKernels(KernelTable& kernels) {
  const auto kernel = [](decltype(&Sum) reduce) {
    return [reduce]<class T>(const KernelArgs& args) {
      return reduce(Step(args), args.outputs[0].data, args.inputs[0], args.attributes[0].AsInts());
    };
  };
  kernels.Add("sum", NumbersAndBool(), kernel(Sum));
  kernels.Add("max", Numbers(), kernel(Max));
  kernels.Add("argmax", Numbers(), kernel(ArgMax));
}

}  // namespace eagervm::cuda
