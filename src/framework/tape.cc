#include "tape.h"

#include <eagervm/tensor/ops.h>

#include <utility>

#include "check.h"

namespace training {

namespace ops = eagervm::ops;

Tape::Tape(eagervm::Context& context, Device device)
    : one_(Check(ops::Full(context, {}, 1, {.device = device}))) {}

Variable Tape::Record(Tensor value, BackwardFn backward) {
  nodes_.push_back({std::move(backward)});
  return {std::move(value), static_cast<int>(nodes_.size()) - 1};
}

void Tape::Accumulate(const Variable& variable, Tensor gradient) {
  Tensor& sum = nodes_.at(variable.node).gradient;
  // Not in place, since two variables may have been given one tensor.
  sum = sum ? Check(ops::Add(sum, gradient)) : std::move(gradient);
}

void Tape::Backward(const Variable& loss) {
  Accumulate(loss, one_);
  for (int i = loss.node; i >= 0; --i) {
    Node& node = nodes_[i];
    if (!node.gradient) continue;
    node.backward(*this, node.gradient);
    // Queued kernels still read these tensors, but the next call may already have their memory.
    node = {};
  }
  nodes_.clear();
}

}  // namespace training
