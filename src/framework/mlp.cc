#include "mlp.h"

#include <absl/functional/function_ref.h>
#include <eagervm/comm/collectives.h>
#include <eagervm/tensor/ops.h>

#include <cmath>
#include <utility>
#include <vector>

#include "check.h"
#include "functions.h"

namespace training {
namespace {

namespace ops = eagervm::ops;

Tensor Weight(eagervm::Context& context, Device device, int64_t rows, int64_t columns,
              uint32_t layer) {
  std::vector<float> values(rows * columns);
  uint32_t index = layer << 24;
  for (float& value : values) {
    uint32_t x = index++ * 0x9E3779B1U;
    x = (x ^ (x >> 15)) * 0x85EBCA6BU;
    x ^= x >> 13;
    value = static_cast<float>((x / 0x1p32 - 0.5) * 2 / std::sqrt(rows));
  }
  return Check(context.FromHost<float>(values, {rows, columns}, device));
}

Tensor Bias(eagervm::Context& context, Device device, int64_t size) {
  return Check(ops::Full(context, {size}, 0, {.device = device}));
}

// `parameter` is asked for each one just before the layer that uses it.
Variable Logits(Tape& tape, absl::FunctionRef<Variable(int)> parameter, const Tensor& images) {
  const auto layer = [&](const Variable& x, int index) {
    const Variable weight = parameter(2 * index);
    return Linear(tape, x, weight, parameter(2 * index + 1));
  };
  return layer(Relu(tape, layer({images}, 0)), 1);
}

Tensor Rows(const Tensor& all, eagervm::Share share, Device device) {
  if (share.size == all.shape()[0] && all.device() == device) return all;
  Tensor rows = Check(all.Slice(0, share.begin, share.end()));
  return rows.device() == device ? std::move(rows) : Check(ops::To(rows, device));
}

}  // namespace

Mlp::Mlp(eagervm::Context& context, eagervm::Group group, int64_t hidden)
    : context_(context), group_(std::move(group)) {
  replicas_.reserve(group_.info().local.size());
  for (const int member : group_.info().local) {
    const Device device = group_.info().members[member].device;
    replicas_.push_back(
        {member,
         device,
         {Weight(context, device, kPixels, hidden, 1), Bias(context, device, hidden),
          Weight(context, device, hidden, kClasses, 2), Bias(context, device, kClasses)},
         Tape(context, device)});
  }
}

Tensor Mlp::Step(const Examples& batch, double learning_rate) {
  const int members = group_.info().size();
  eagervm::Tensors losses;
  std::array<eagervm::Tensors, kParameters> gradients;
  // A collective takes a tensor from every replica in this process.
  const auto contribute = [&](eagervm::Tensors& parts, const Tensor& part) {
    parts.push_back(part);
    if (members > 1 && parts.size() == replicas_.size()) {
      Check(ops::AllReduceInPlace(parts, group_));
    }
  };

  for (Replica& replica : replicas_) {
    Tape& tape = replica.tape;
    const auto watch = [&](int i) {
      return tape.Record(replica.parameters[i], [&, i](Tape&, const Tensor& gradient) {
        contribute(gradients[i], gradient);
      });
    };
    const eagervm::Share share(batch.size(), members, replica.member);
    const Variable logits = Logits(tape, watch, Rows(batch.images, share, replica.device));
    Variable loss = CrossEntropy(tape, logits, Rows(batch.labels, share, replica.device));
    if (members > 1) {
      // Shares differ in size, so the mean of their means would not be the batch's.
      const double weight = static_cast<double>(share.size) / static_cast<double>(batch.size());
      loss = Scale(tape, loss, Check(ops::Full(context_, {}, weight, {.device = replica.device})));
    }
    contribute(losses, loss.value);
    tape.Backward(loss);
  }

  // Only now: an update waits for its all-reduce, and would hold up the stream behind it.
  for (int i = kParameters - 1; i >= 0; --i) {
    for (size_t r = 0; r < replicas_.size(); ++r) {
      Check(ops::AxpyInPlace(replicas_[r].parameters[i], -learning_rate, gradients[i][r]));
    }
  }
  return losses[0];
}

double Mlp::Accuracy(const Examples& examples) {
  const auto constant = [&](int i) { return Variable{parameters()[i]}; };
  const Variable logits = Logits(replicas_[0].tape, constant, examples.images);
  const Tensor guesses = Check(ops::ArgMax(logits.value, {1}));
  const Tensor right = Check(ops::Sum(Check(ops::Equal(guesses, examples.labels))));
  return static_cast<double>(Check(right.Item<int64_t>())) / static_cast<double>(examples.size());
}

}  // namespace training
