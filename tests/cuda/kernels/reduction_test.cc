#include <algorithm>

#include "backend/cuda/kernels/tuning.h"
#include "twins.h"

namespace eagervm::testing {
namespace {

void CompareReductions(Twins& twins, const Operand& x, DimSpan axes,
                       const std::string& prefix = "") {
  const NamedAttribute attributes[] = {{"axes", axes}, {"keep_dims", twins.Below(2) == 0}};
  INFO("over " << ToString(axes));
  twins.Compare(prefix + "sum", {x}, attributes);
  if (x.view.cpu.dtype() == kBool || x.view.cpu.numel() == 0) return;
  for (const char* name : {"max", "argmax"}) twins.Compare(prefix + name, {x}, attributes);
}

// Mostly distinct, so that a lost term changes the greatest, and with a few ties.
std::vector<double> Spread(int count) {
  std::vector<double> values(count);
  for (int i = 0; i < count; ++i) values[i] = i - 100;
  return values;
}

TEST_CASE("reductions over any axes of any view match the CPU's", "[kernels]") {
  Twins twins;
  for (const DType type : kNumbersAndBool) {
    for (int round = 0; round < 30; ++round) {
      const Dims shape = twins.AnyShape();
      Dims axes;
      for (int axis = 0; axis < std::ssize(shape); ++axis) {
        if (twins.Below(2) == 0) axes.push_back(axis - twins.Below(2) * std::ssize(shape));
      }
      const Operand x =
          twins.AnyView(type, shape, type <= kF64 ? Choices(kSmall) : Choices(kEdges));
      CompareReductions(twins, x, axes, round % 3 == 0 ? "reversed_" : "");
    }
  }
}

TEST_CASE("reductions by threads and by blocks, in one pass and in two", "[kernels]") {
  const std::pair<Dims, Dims> cases[] = {
      {{300, 32}, {1}},   // By threads, since the segments are short.
      {{5, 33}, {1}},     // By blocks that are mostly idle.
      {{3, 1000}, {1}},   // By blocks.
      {{2, 9001}, {1}},   // By blocks and then by threads.
      {{140001}, {}},     // By blocks twice.
      {{100, 40}, {0}},   // By threads twice, since the outputs are adjacent.
      {{1001, 33}, {0}},  // By threads and then by blocks.
      {{90, 3, 101}, {0, 2}}, {{0, 40}, {0}}, {{40, 0}, {0}}};
  const std::vector<double> values = Spread(20000);
  Twins twins;
  for (const DType type : kNumbersAndBool) {
    for (const auto& [shape, axes] : cases) {
      CompareReductions(
          twins, twins.Dense(type, shape, type < kU8 ? Choices(values) : Choices(kSmall)), axes);
    }
  }
  for (const auto& [shape, axes] : cases) {
    CompareReductions(twins, twins.AnyView(kF32, shape, values), axes, "reversed_");
  }
}

TEST_CASE("reductions of NaNs, infinities and the least integers", "[kernels]") {
  std::vector<double> rare_nan = Spread(500);
  rare_nan[0] = kNan;
  Twins twins;
  for (const DType type : kNumbers) {
    for (const int64_t length : {3, 700, 9001}) {
      for (const std::vector<double>& values :
           {rare_nan, {-kInf}, {kInf, -kInf, 1}, {kNan, kInf}}) {
        CompareReductions(twins, twins.Dense(type, {2, length}, values), {1});
      }
    }
  }
  twins.Compare("sum", {twins.Dense(kF32, {9001}, {0x1p24, -0x1p24, 1})});  // Only as f64 exact.
}

TEST_CASE("the error of a sum of doubles does not grow with its length", "[kernels]") {
  Twins twins;
  // Each addition of such a term to a running sum would round the same way.
  const double term = 1 + 0x1p-50;
  const Tensor one = twins.Dense(kF64, {1, 1}, {term}).view.gpu;
  // With these layouts one thread takes 32, 64 and 31 terms.
  for (const Dims& shape : {Dims{1, 32}, Dims{4096, 64}, Dims{1, 31 * 256}}) {
    const bool across = shape[0] > 1;
    const Dims stored = across ? Dims{shape[1], shape[0]} : shape;
    const Tensor x = Get(ops::Clone(Get(one.Expand(stored))));
    const std::vector<double> sums = Get(ops::Sum(x, {across ? 0 : 1})).Read<double>().value();
    CHECK(std::ranges::count(sums, term * static_cast<double>(shape[1])) == shape[0]);
  }
}

TEST_CASE("nonzero works through a long tensor chunk by chunk", "[kernels]") {
  constexpr int64_t kRow = cuda::kNonzeroChunk + 3;
  const Twins twins;
  const Tensor x = Get(ops::Full(*twins.context, {2 * kRow}, 0, {kBool, Device::Cuda()}));
  // The second chunk has no hit, and the third is short.
  for (const int64_t hit :
       {int64_t{5}, cuda::kNonzeroChunk - 1, 2 * cuda::kNonzeroChunk, 2 * kRow - 1}) {
    ExpectOk(ops::FillInPlace(Get(x.Slice(0, hit, hit + 1)), 1));
  }
  CHECK((Get(ops::Nonzero(Get(x.Reshape({2, kRow})))).Read<int64_t>().value() ==
         std::vector<int64_t>{0, 5, 0, kRow - 4, 1, kRow - 6, 1, kRow - 1}));
}

TEST_CASE("nonzero matches the CPU's", "[kernels]") {
  Twins twins;
  for (const DType type : kAllTypes) {
    for (int round = 0; round < 8; ++round) {
      twins.Compare(round % 2 == 0 ? "nonzero" : "reversed_nonzero",
                    {twins.AnyView(type, twins.AnyShape(), {0, -0.0, 0, 0.5, 3, kNan})});
    }
    twins.Compare("nonzero", {twins.Dense(type, {20000})});
    twins.Compare("nonzero", {twins.Dense(type, {7, 9}, {0})});
    twins.Compare("nonzero", {twins.Dense(type, {7, 0})});
    twins.Compare("nonzero", {twins.Dense(type, {}, {1})});
  }
}

TEST_CASE("any byte but 0 is true", "[kernels]") {
  const Twins twins;
  const uint8_t bytes[] = {0, 2, 255, 0, 1};
  const Tensor x = Get(twins.context->FromHost(kBool, bytes, 5, {5}, Device::Cuda()));
  CHECK(Get(ops::Sum(x)).Item<int64_t>().value() == 3);
  CHECK((Get(ops::Nonzero(x)).Read<int64_t>().value() == std::vector<int64_t>{1, 2, 4}));
}

// It needs a little over 4 GiB, so the simulated suite leaves it out.
TEST_CASE("indices go past 2^31", "[large]") {
  constexpr int64_t kRow = (int64_t{1} << 30) + 3;
  const Twins twins;
  const Tensor x = Get(ops::Full(*twins.context, {2, kRow}, 0, {kU8, Device::Cuda()}));
  ExpectOk(ops::FillInPlace(Get(Get(x.Slice(0, 1, 2)).Slice(1, kRow - 1, kRow)), 3));
  ExpectOk(ops::AddInPlace(x, x));
  CHECK(Get(ops::Sum(x)).Item<int64_t>().value() == 6);
  CHECK(Get(ops::ArgMax(Get(x.Transpose()))).Item<int64_t>().value() == 2 * kRow - 1);
  CHECK((Get(ops::Nonzero(x)).Read<int64_t>().value() == std::vector<int64_t>{1, kRow - 1}));
}

}  // namespace
}  // namespace eagervm::testing
