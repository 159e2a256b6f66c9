#include "functions.h"

#include <eagervm/tensor/ops.h>

#include <utility>

#include "check.h"

namespace training {

namespace ops = eagervm::ops;

Variable Linear(Tape& tape, const Variable& x, const Variable& weight, const Variable& bias) {
  Tensor y = Check(ops::MatMul(x.value, weight.value));
  Check(ops::AddInPlace(y, bias.value));
  if (!x.needs_gradient() && !weight.needs_gradient() && !bias.needs_gradient()) return {y};
  return tape.Record(std::move(y), [x, weight, bias](Tape& tape, const Tensor& dy) {
    if (bias.needs_gradient()) tape.Accumulate(bias, Check(ops::Sum(dy, {0})));
    if (weight.needs_gradient()) {
      tape.Accumulate(weight, Check(ops::MatMul(Check(x.value.Transpose()), dy)));
    }
    if (x.needs_gradient()) {
      tape.Accumulate(x, Check(ops::MatMul(dy, Check(weight.value.Transpose()))));
    }
  });
}

Variable Relu(Tape& tape, const Variable& x) {
  Tensor y = Check(ops::Relu(x.value));
  if (!x.needs_gradient()) return {y};
  return tape.Record(std::move(y), [x](Tape& tape, const Tensor& dy) {
    tape.Accumulate(x, Check(ops::Apply("relu_backward", {{dy, x.value}})));
  });
}

Variable Scale(Tape& tape, const Variable& x, const Tensor& factor) {
  Tensor y = Check(ops::Mul(x.value, factor));
  if (!x.needs_gradient()) return {y};
  return tape.Record(std::move(y), [x, factor](Tape& tape, const Tensor& dy) {
    tape.Accumulate(x, Check(ops::Mul(dy, factor)));
  });
}

Variable CrossEntropy(Tape& tape, const Variable& logits, const Tensor& labels) {
  ops::CrossEntropy result = labels.numel() != 0
                                 ? Check(ops::SoftmaxCrossEntropy(logits.value, labels))
                                 : ops::CrossEntropy{Check(ops::Sum(logits.value)), logits.value};
  if (!logits.needs_gradient()) return {result.loss};
  return tape.Record(std::move(result.loss),
                     [logits, slope = std::move(result.gradient)](Tape& tape, const Tensor& dy) {
                       tape.Accumulate(logits, Check(ops::Mul(slope, dy)));
                     });
}

}  // namespace training
