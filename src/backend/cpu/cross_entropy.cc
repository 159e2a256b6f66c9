// Softmax cross-entropy, with its gradient.
#include <fmt/format.h>

#include <algorithm>

#include "backend/cpu/kernels.h"
#include "backend/cpu/pairwise_sum.h"

namespace eagervm::cpu {
namespace {

template <class T>
absl::Status CrossEntropy(const KernelArgs& args) {
  const TensorView& logits = args.inputs[0];
  const Strided<int64_t> labels = {args.inputs[1].As<int64_t>(), args.inputs[1].strides[0]};
  const int64_t rows = logits.shape[0];
  const int64_t classes = logits.shape[1];
  T* const gradient = args.outputs[1].As<T>();

  PairwiseSum<T> chosen(rows), exps(classes);
  PairwiseSum<double> logs(rows);

  // Each row is shifted to a greatest of 0, so that nothing overflows.
  for (int64_t row = 0; row < rows; ++row) {
    if (labels[row] < 0 || labels[row] >= classes) {
      return absl::InvalidArgumentError(
          fmt::format("row {} has label {}, and there are {} classes", row, labels[row], classes));
    }
    const Strided<T> x = {logits.As<T>() + row * logits.strides[0], logits.strides[1]};
    T greatest = x[0];
    for (int64_t i = 1; i < classes; ++i) greatest = std::max(greatest, x[i]);
    MapRow(
        gradient + row * classes, 1, classes, [greatest](T value) { return value - greatest; }, x);
    chosen.Add({gradient + row * classes + labels[row], 1}, 1);
  }
  MapRowInBlocks(gradient, 1, rows * classes, formulas::Exp(), Strided<T>{gradient, 1});
  for (int64_t row = 0; row < rows; ++row) {
    T* const x = gradient + row * classes;
    exps.Add({x, 1}, classes);
    const double sum = exps.Finish(), log = std::log(sum);
    logs.Add({&log, 1}, 1);
    const auto scale = static_cast<T>(1 / (sum * static_cast<double>(rows)));
    VectorLoop(x, classes, [scale](T value) { return value * scale; }, x);
    x[labels[row]] -= 1 / static_cast<T>(rows);
  }
  const double loss = logs.Finish() - chosen.Finish();
  *args.outputs[0].As<T>() = static_cast<T>(loss / static_cast<double>(rows));
  return absl::OkStatus();
}

}  // namespace

void AddCrossEntropyKernels(Kernels& kernels) {
  kernels.Add("softmax_cross_entropy", Floats(),
              []<class T>(const KernelArgs& args) { return CrossEntropy<T>(args); });
}

}  // namespace eagervm::cpu
