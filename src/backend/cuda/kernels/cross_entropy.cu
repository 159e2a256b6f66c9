// softmax_cross_entropy, in four passes: each row's greatest, its sum, the loss and the gradient.
#include <string>

#include "backend/cuda/kernels/kernels.h"
#include "backend/cuda/kernels/matrix.cuh"
#include "backend/cuda/kernels/reduce.cuh"

namespace eagervm::cuda {
namespace {

template <class T>
struct Rows {
  // Each row is shifted to a greatest of 0, so that nothing overflows.
  __device__ T Shifted(int64_t row, int64_t column) const {
    return logits(row, column) - greatest[row];
  }
  __device__ int64_t Label(int64_t row) const { return labels[row * label_step]; }

  Matrix<T> logits;
  const int64_t* labels;
  int64_t label_step;
  T* greatest;
  double* sums;  // Of the shifted logits' exponentials.
};

template <class T>
struct ExpSumRule {
  using Combine = AdditionOf<T>;
  using State = typename Combine::State;

  __device__ State Load(int64_t row, int64_t /*offset*/, int64_t column) const {
    return Combine::Of(formulas::Exp()(rows.Shifted(row, column)));
  }
  __device__ void Store(int64_t row, State state) const { rows.sums[row] = Combine::Total(state); }

  Rows<T> rows;
};

template <class T>
struct LossRule {
  using Combine = AdditionOf<T>;
  using State = typename Combine::State;

  __device__ State Load(int64_t /*output*/, int64_t /*offset*/, int64_t row) const {
    const int64_t label = rows.Label(row);
    if (label >= 0 && label < rows.logits.columns) {
      return Combine::Of(formulas::Log()(rows.sums[row]) - rows.Shifted(row, label));
    }
    *failed = 1;
    return Combine::Empty();
  }
  __device__ void Store(int64_t /*output*/, State state) const {
    *loss = static_cast<T>(Combine::Total(state) / static_cast<double>(rows.logits.rows));
  }

  Rows<T> rows;
  T* loss;
  int* failed;
};

template <class T>
struct Gradient {
  __device__ void operator()(int64_t index) const {
    const int64_t row = index / rows.logits.columns;
    const int64_t column = index % rows.logits.columns;
    const auto scale = static_cast<T>(1 / (rows.sums[row] * static_cast<double>(rows.logits.rows)));
    const T share = formulas::Exp()(rows.Shifted(row, column)) * scale;
    out[index] = column == rows.Label(row) ? share - 1 / static_cast<T>(rows.logits.rows) : share;
  }

  Rows<T> rows;
  T* out;
};

template <class T>
absl::Status CrossEntropy(const KernelArgs& args) {
  Step step(args);
  const TensorView& logits = args.inputs[0];
  const TensorView& labels = args.inputs[1];
  const int64_t count = logits.shape[0];
  const int64_t classes = logits.shape[1];
  const absl::StatusOr<int*> failed = FailureFlag(absl::InvalidArgumentError(
      "a label is out of range: there are " + std::to_string(classes) + " classes"));
  if (!failed.ok()) return failed.status();
  const absl::StatusOr<T*> greatest = step.Scratch<T>(count);
  if (!greatest.ok()) return greatest.status();
  const absl::StatusOr<double*> sums = step.Scratch<double>(count);
  if (!sums.ok()) return sums.status();
  const Rows<T> rows = {MatrixOf<T>(logits), labels.As<int64_t>(), labels.strides[0], *greatest,
                        *sums};

  absl::Status status = Max(step, *greatest, logits, {1});
  if (status.ok()) {
    status = Reduce(step, ExpSumRule<T>{rows}, WalkAlong(count, logits.strides[0]),
                    WalkAlong(classes, logits.strides[1]));
  }
  if (status.ok()) {
    status = Reduce(step, LossRule<T>{rows, args.outputs[0].As<T>(), *failed}, WalkAlong(1, 0),
                    WalkAlong(count, 1));
  }
  if (!status.ok()) return status;
  return ForEachIndex(step.stream(), logits.numel(), Gradient<T>{rows, args.outputs[1].As<T>()});
}

}  // namespace

size_t CrossEntropyScratch(const OperatorArgs& args) {
  const TensorView& logits = args.inputs[0];
  const int64_t count = logits.shape[0];
  const size_t borrowed = std::max({SumOrMaxScratch(logits, {1}),
                                    ReduceScratch(WalkAlong(count, logits.strides[0]),
                                                  WalkAlong(logits.shape[1], logits.strides[1])),
                                    ReduceScratch(WalkAlong(1, 0), WalkAlong(count, 1))});
  return ScratchBytes(count * SizeOf(logits.dtype)) + ScratchBytes(count * sizeof(double)) +
         borrowed;
}

void AddCrossEntropyKernels(KernelTable& kernels) {
  kernels.Add("softmax_cross_entropy", Floats(),
              []<class T>(const KernelArgs& args) { return CrossEntropy<T>(args); });
}

}  // namespace eagervm::cuda
