#include <numeric>

#include "twins.h"

namespace eagervm::testing {
namespace {

TEST_CASE("matmul of any views matches the CPU's", "[kernels]") {
  constexpr int64_t kSizes[] = {0, 1, 1, 2, 3, 5, 8, 17, 40};
  Twins twins;
  const auto size = [&] { return kSizes[twins.Below(std::ssize(kSizes))]; };
  for (const DType type : {kF32, kF64, kI32, kI64}) {
    const Choices values = type <= kF64 ? Choices(kSmall) : Choices(kEdges);
    for (int round = 0; round < 50; ++round) {
      const int64_t m = size(), k = size(), n = size();
      twins.Compare(round % 5 == 0 ? "reversed_matmul" : "matmul",
                    {twins.AnyView(type, {m, k}, values), twins.AnyView(type, {k, n}, values)});
    }
  }
}

TEST_CASE("an f32 product keeps all its bits", "[kernels]") {
  Twins twins;  // TF32 would round these to 1. Their sums are exact.
  twins.Compare("matmul", {twins.Dense(kF32, {128, 128}, {1 + 0x1p-13}),
                           twins.Dense(kF32, {128, 128}, {0, 1})});
}

TEST_CASE("several streams multiply and reduce at once", "[kernels]") {
  Twins twins;
  std::vector<Twin> results;
  for (int i = 0; i < 4; ++i) {
    const StreamGuard guard(*twins.context, twins.context->vm().NewStream(Device::Cuda()).value());
    const Twin a = twins.Dense(kF64, {96, 200}).view;
    const auto work = [](const Tensor& x) {
      return Get(ops::Sum(Get(ops::MatMul(x, Get(x.Transpose())))));
    };
    for (int round = 0; round < 3; ++round) results.push_back({work(a.cpu), work(a.gpu)});
  }
  for (const Twin& result : results)
    CHECK(result.gpu.Item<double>().value() == result.cpu.Item<double>().value());
}

TEST_CASE("softmax cross-entropy matches the CPU's", "[kernels]") {
  const Dims shapes[] = {{1, 1}, {7, 10}, {64, 33}, {3, 9001}, {9001, 2}};
  const std::vector<double> pools[] = {
      {std::begin(kSmall), std::end(kSmall)}, {1000, 999, -1000}, {0, 1, 2, 3, kNan, kInf, -kInf}};
  Twins twins;
  for (const DType type : kFloats) {
    for (const Dims& shape : shapes) {
      std::vector<double> classes(shape[1]);
      std::iota(classes.begin(), classes.end(), 0);
      for (const std::vector<double>& values : pools) {
        const std::vector<Operand> operands = {twins.AnyView(type, shape, values),
                                               twins.AnyView(kI64, {shape[0]}, classes)};
        for (const char* name : {"softmax_cross_entropy", "reversed_softmax_cross_entropy"}) {
          // The CPU adds up the loss in another order, with more cancellation.
          twins.Compare(name, operands, {}, type == kF32 ? 1e-6 : 1e-11);
        }
      }
    }
  }
}

}  // namespace
}  // namespace eagervm::testing
