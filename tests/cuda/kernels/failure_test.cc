#include "twins.h"

namespace eagervm::testing {
namespace {

absl::Status OutcomeOf(const Tensor& x) { return Get(ops::Cast(x, kF64)).Read<double>().status(); }

TEST_CASE("integer division by zero fails its own instruction alone", "[kernels]") {
  Twins twins;
  for (const DType type : {kI32, kI64, kU8}) {
    const Tensor ones = twins.Dense(type, {1000}, {1}).view.gpu;
    const Tensor holed = Get(ops::Clone(ones));
    ExpectOk(ops::FillInPlace(Get(holed.Slice(0, 777, 778)), 0));
    const Tensor before = Get(ops::Div(holed, ones));
    const Tensor failed = Get(ops::Div(ones, holed));
    const Tensor after = Get(ops::Div(holed, ones));
    ExpectFailure(failed, Code::kInvalidArgument, "integer division by zero");
    ExpectOk(OutcomeOf(before));
    ExpectOk(OutcomeOf(after));
    twins.Compare("div", {twins.Dense(type, {0}), twins.Dense(type, {}, {0})});
  }
}

TEST_CASE("a division in place by zero changes no element", "[kernels]") {
  Twins twins;
  const Tensor x = twins.Dense(kI32, {1000}, {6}).view.gpu;
  const Tensor divisors = twins.Dense(kI32, {1000}, {2}).view.gpu;
  ExpectOk(ops::FillInPlace(Get(divisors.Slice(0, 500, 501)), 0));
  ExpectOk(ops::DivInPlace(x, divisors));
  ExpectCode(twins.context->vm().Synchronize(), Code::kInvalidArgument);
  ExpectOk(twins.context->vm().ClearError(x.object()));
  CHECK((x.Read<int32_t>().value() == std::vector<int32_t>(1000, 6)));
}

TEST_CASE("a label out of range fails the loss and the gradient", "[kernels]") {
  Twins twins;
  const Tensor logits = twins.Dense(kF32, {50, 3}).view.gpu;
  for (const int64_t label : {int64_t{-1}, int64_t{3}, INT64_MAX, INT64_MIN}) {
    const Tensor labels = twins.Dense(kI64, {50}, {0, 1, 2}).view.gpu;
    ExpectOk(ops::FillInPlace(Get(labels.Slice(0, 49, 50)), label));
    const ops::CrossEntropy result = ops::SoftmaxCrossEntropy(logits, labels).value();
    ExpectFailure(result.loss, Code::kInvalidArgument, "there are 3 classes");
    ExpectFailure(result.gradient, Code::kInvalidArgument, "there are 3 classes");
  }
  ExpectOk(OutcomeOf(logits));
}

}  // namespace
}  // namespace eagervm::testing
