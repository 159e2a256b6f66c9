#include "relu_backward.h"

namespace training {
namespace {

using eagervm::DType;
using eagervm::TensorView;

absl::Status Infer(const eagervm::OperatorArgs& args, absl::Span<eagervm::TensorSpec> outputs) {
  const TensorView& dy = args.inputs[0];
  const TensorView& x = args.inputs[1];
  if (dy.dtype != x.dtype || dy.shape != x.shape || !dy.is_contiguous() || !x.is_contiguous()) {
    return absl::InvalidArgumentError("the inputs must be contiguous, of one type and shape");
  }
  outputs[0] = {dy.dtype, {dy.shape.begin(), dy.shape.end()}};
  return absl::OkStatus();
}

absl::Status Kernel(const eagervm::KernelArgs& args) {
  const float* dy = args.inputs[0].As<float>();
  const float* x = args.inputs[1].As<float>();
  float* dx = args.outputs[0].As<float>();
  const int64_t count = args.outputs[0].numel();
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    const float slope = dy[i];  // A load under the condition would not vectorise.
    dx[i] = x[i] > 0 ? slope : 0;
  }
  return absl::OkStatus();
}

}  // namespace

eagervm::OperatorDef ReluBackwardOperator() {
  return {.name = "relu_backward",
          .inputs = {{"dy"}, {"x"}},
          .outputs = {{"dx"}},
          .infer = Infer,
          .kernels = {{"cpu", {DType::kF32}, Kernel}}};
}

}  // namespace training
