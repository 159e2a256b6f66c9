// Reverse-mode differentiation. The tape never looks at a value, so it never waits for one.
// Not thread-safe.
#pragma once

#include <absl/functional/any_invocable.h>
#include <eagervm/tensor/context.h>

#include <vector>

namespace training {

using eagervm::Device;
using eagervm::Tensor;

// A tensor and its place on a tape. One with no place is a constant, and gets no gradient.
struct Variable {
  bool needs_gradient() const { return node >= 0; }

  Tensor value;
  int node = -1;
};

class Tape {
 public:
  // Receives the gradient of a function's result, and accumulates those of its arguments.
  using BackwardFn = absl::AnyInvocable<void(Tape&, const Tensor& gradient)>;

  Tape(eagervm::Context& context, Device device);  // For tensors on that device.

  // Backward calls `backward` as soon as the gradient is final, which is when it has passed all
  // that was recorded later. So record a parameter just before its first use.
  Variable Record(Tensor value, BackwardFn backward);
  void Accumulate(const Variable& variable, Tensor gradient);

  // `loss` is an f32 scalar on this tape. Ends the life of all the tape's variables.
  void Backward(const Variable& loss);

 private:
  struct Node {
    BackwardFn backward;
    Tensor gradient = {};
  };

  Tensor one_;
  std::vector<Node> nodes_;
};

}  // namespace training
