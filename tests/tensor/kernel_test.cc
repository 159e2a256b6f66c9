#include <algorithm>
#include <array>
#include <cfenv>
#include <cmath>
#include <limits>
#include <random>
#include <string>

#ifdef __SSE__
#include <xmmintrin.h>
#endif

#include "../../src/tensor/ops/formulas.h"
#include "lab.h"

namespace eagervm::testing {
namespace {

using enum DType;
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr double kInf = std::numeric_limits<double>::infinity();

TEST_CASE("arithmetic and comparisons broadcast in every number type", "[kernels]") {
  const Lab lab;
  for (const DType type : {kF32, kF64, kI32, kI64, kU8}) {
    const std::string t = ToString(type) + std::string("[2, 3]");
    const Tensor x = lab.Make({2, 3}, {6, 12, 18, 24, 30, 36}, type);
    const Tensor row = lab.Make({3}, {1, 2, 3}, type);
    const Tensor column = lab.Make({2, 1}, {12, 30}, type);
    Expect(ops::Add(x, row), t, {7, 14, 21, 25, 32, 39});
    Expect(ops::Sub(column, row), t, {11, 10, 9, 29, 28, 27});
    Expect(ops::Mul(row, column), t, {12, 24, 36, 30, 60, 90});
    Expect(ops::Div(x, row), t, {6, 6, 6, 24, 15, 12});
    Expect(ops::Axpy(x, 2, row), t, {8, 16, 24, 26, 34, 42});
    Expect(ops::Equal(x, column), "bool[2, 3]", {0, 1, 0, 0, 1, 0});
    Expect(ops::NotEqual(x, column), "bool[2, 3]", {1, 0, 1, 1, 0, 1});
    Expect(ops::Less(x, column), "bool[2, 3]", {1, 0, 0, 1, 0, 0});
    Expect(ops::LessEqual(x, column), "bool[2, 3]", {1, 1, 0, 1, 1, 0});
    Expect(ops::Greater(x, column), "bool[2, 3]", {0, 0, 1, 0, 0, 1});
    Expect(ops::GreaterEqual(x, column), "bool[2, 3]", {0, 1, 1, 0, 1, 1});
    Expect(ops::Where(Get(ops::Less(x, column)), row, x), t, {1, 12, 18, 1, 30, 36});
  }
}

TEST_CASE("integers wrap, truncate and stay exact, and division by zero is an error", "[kernels]") {
  const Lab lab;
  const Tensor x = lab.Make({3}, {-0x1p31, 0x1p31 - 1, -7}, kI32);
  Expect(ops::Add(x, lab.Make({}, {1}, kI32)), "i32[3]", {-0x1p31 + 1, -0x1p31, -6});
  Expect(ops::Div(x, lab.Make({3}, {-1, -1, 2}, kI32)), "i32[3]", {-0x1p31, -0x1p31 + 1, -3});
  ExpectRefused(Get(ops::Div(x, lab.Make({}, {0}, kI32))).Read<int32_t>().status(), "by zero");
  constexpr int64_t kOdd = (int64_t{1} << 62) + 1;
  CHECK(Get(ops::Full(*lab.context, {}, kOdd, {kI64})).Item<int64_t>().value() == kOdd);
  ExpectRefused(ops::Full(*lab.context, {}, 256, {kU8}), "not a value");
  ExpectRefused(ops::Axpy(x, 0.5, x), "not a value");
}

TEST_CASE("relu, exp and log, in the vector loop and its tail", "[kernels]") {
  const Lab lab;
  Expect(ops::Relu(lab.Make({4}, {-1, 0, 2, kNan})), "f32[4]", {0, 0, 2, kNan});
  Expect(ops::Log(lab.Make({4}, {0, -1, 1, kInf})), "f32[4]", {-kInf, kNan, 0, kInf});
  Values x, exps;
  for (int i = 0; i < 37; ++i) exps.push_back(std::exp(x.emplace_back((i - 18) / 8.0)));
  Expect(ops::Exp(lab.Make({37}, x)), "f32[37]", exps, 1e-5);
  Expect(ops::Exp(lab.Make({37}, x, kF64)), "f64[37]", exps, 1e-13);
  Expect(ops::Log(lab.Make({37}, exps, kF64)), "f64[37]", x, 1e-13);
}

TEST_CASE("casts saturate, and half types round to nearest even", "[kernels]") {
  const Lab lab;
  const Tensor x = lab.Make({6}, {-1e30, -1.9, 0, 255.9, 1e30, kNan});
  Expect(ops::Cast(x, kU8), "u8[6]", {0, 0, 0, 255, 255, 0});
  Expect(ops::Cast(x, kI32), "i32[6]", {-0x1p31, -1, 0, 255, 0x1p31 - 1, 0});
  Expect(ops::Cast(x, kBool), "bool[6]", {1, 1, 0, 1, 1, 1});
  Expect(lab.Make({8}, {2049, 2051, 65519, 65520, 0x1p-25, 0x3p-25, -0x1p-14, kNan}, kF16),
         "f16[8]", {2048, 2052, 65504, kInf, 0, 0x1p-23, -0x1p-14, kNan});
  Expect(lab.Make({4}, {257, 259, -kInf, kNan}, kBF16), "bf16[4]", {256, 260, -kInf, kNan});

  std::vector<F16> all;  // But the NaNs.
  for (int bits = 0; bits < 0x10000; ++bits) {
    if ((bits & 0x7fff) <= 0x7c00) all.push_back(static_cast<F16>(bits));
  }
  const Tensor halves = Get(lab.context->FromHost<F16>(all, {std::ssize(all)}));
  CHECK((Get(ops::Cast(Get(ops::Cast(halves, kF32)), kF16)).Read<F16>().value() == all));
}

// Checks each tie between two neighbouring halves, and the doubles on either side of it.
template <class Half>
int WrongRoundings(int infinity) {
  const auto half = [](int bits) { return static_cast<Half>(bits); };
  const auto wrong = [&](double x, int bits) {
    return formulas::Convert<Half>(x) != half(bits) ||
           formulas::Convert<Half>(-x) != half(bits | 0x8000);
  };
  int count = 0;
  for (int low = 0; low < infinity; ++low) {
    const double value = formulas::Convert<double>(half(low));
    const double gap = low + 1 < infinity ? formulas::Convert<double>(half(low + 1)) - value
                                          : value - formulas::Convert<double>(half(low - 1));
    const double tie = value + gap / 2;
    count += wrong(value, low) || wrong(std::nextafter(tie, 0), low) ||
             wrong(tie, low + (low & 1)) || wrong(std::nextafter(tie, kInf), low + 1);
  }
  return count + wrong(1e300, infinity) + wrong(1e-300, 0);
}

TEST_CASE("conversions to half types round once, in any rounding mode", "[kernels]") {
  for (const int mode : {FE_UPWARD, FE_DOWNWARD, FE_TOWARDZERO, FE_TONEAREST}) {
    std::fesetround(mode);
    const int wrong = WrongRoundings<F16>(0x7c00) + WrongRoundings<BF16>(0x7f80);
    std::fesetround(FE_TONEAREST);
    CAPTURE(mode);
    CHECK(wrong == 0);
  }
  const Lab lab;
  Expect(ops::Cast(lab.Make({2}, {1 + 0x1p-11 + 0x1p-30, kNan}, kF64), kF16), "f16[2]",
         {1 + 0x1p-10, kNan});
  Expect(ops::Cast(lab.Make({1}, {0x1p30 + 0x1p22 + 1}, kI32), kBF16), "bf16[1]",
         {0x1p30 + 0x1p23});
  constexpr int64_t kTie = (int64_t{1} << 62) + (int64_t{1} << 54);
  const Tensor wide =
      Get(lab.context->FromHost<int64_t>({kTie, kTie + 1, -kTie - 1, INT64_MIN, 0}, {5}));
  Expect(ops::Cast(wide, kBF16), "bf16[5]",
         {0x1p62, 0x1p62 + 0x1p55, -0x1p62 - 0x1p55, -0x1p63, 0});
  Expect(ops::Full(*lab.context, {}, 2 * uint64_t{kTie} + 1, {kBF16}), "bf16[]", {0x1p63 + 0x1p56});
}

#ifdef __SSE__
TEST_CASE("subnormal halves survive when the processor flushes subnormal floats", "[kernels]") {
  constexpr unsigned kDenormalsAreZero = 0x40, kFlushToZero = 0x8000;
  const unsigned before = _mm_getcsr();
  _mm_setcsr(before | kDenormalsAreZero | kFlushToZero);
  int wrong = WrongRoundings<F16>(0x7c00);
  for (int units = 0; units < 0x400; ++units) {
    wrong += formulas::Convert<double>(static_cast<F16>(units)) != units * 0x1p-24;
  }
  _mm_setcsr(before);
  CHECK(wrong == 0);
}
#endif

TEST_CASE("a long sum of doubles is right to a few ulps along any axis", "[kernels]") {
  const Lab lab;
  constexpr int64_t kCount = 200'000;
  const auto tenths = [&](DimSpan shape) {
    return Get(ops::Full(*lab.context, shape, 0.1, {kF64}));
  };
  const Tensor tall = tenths({kCount, 2});
  for (const auto& sums :
       {ops::Sum(tenths({kCount})), ops::Sum(tall, {0}), ops::Sum(Get(tall.Transpose()), {1}),
        ops::Sum(Get(tenths({}).Expand({kCount}))),
        ops::Sum(Get(tall.Reshape({kCount / 2, 2, 2})), {0, 2})}) {
    for (const double sum : ValuesOf(Get(sums))) CHECK(std::abs(sum / (kCount / 10.0) - 1) < 2e-15);
  }
  const Tensor labels = Get(ops::Full(*lab.context, {kCount}, 0, {kI64}));
  const double loss = ops::SoftmaxCrossEntropy(tall, labels).value().loss.Item<double>().value();
  CHECK(std::abs(loss / std::log(2) - 1) < 2e-15);
}

// The values of a contiguous tensor with its axes reversed in memory, and with gaps between them.
std::vector<Tensor> OtherLayouts(const Lab& lab, const Tensor& x) {
  Dims wide = x.shape();
  wide.back() = 2 * wide.back() + 3;
  const Tensor room = Get(ops::Full(*lab.context, wide, 0, {x.dtype()}));
  std::vector<Tensor> layouts = {Get(Get(ops::Clone(Get(x.Transpose(0, -1)))).Transpose(0, -1))};
  for (const int64_t step : {1, 2}) {
    layouts.push_back(Get(Get(ops::Clone(room)).Slice(-1, 1, 1 + step * x.shape().back(), step)));
    ExpectOk(ops::CopyInPlace(layouts.back(), x));
  }
  return layouts;
}

TEST_CASE("reductions, exp and log give the same bits in any layout", "[kernels]") {
  const Lab lab;
  Generator generator(1);
  for (const Dims& shape : {Dims{3, 37, 131}, Dims{2, 3, 1100}, Dims{40, 9, 1}}) {
    for (const DType type : {kF32, kF64}) {
      const Tensor x = Get(ops::Uniform(*lab.context, generator, shape, {type}));
      const auto results = [](const Tensor& input) {
        std::vector<Values> all = {ValuesOf(Get(ops::Exp(input))), ValuesOf(Get(ops::Log(input)))};
        for (const Dims& axes : {Dims{}, {0}, {1}, {2}, {0, 1}, {0, 2}, {1, 2}}) {
          all.push_back(ValuesOf(Get(ops::Sum(input, axes))));
          all.push_back(ValuesOf(Get(ops::Max(input, axes))));
          all.push_back(ValuesOf(Get(ops::ArgMax(input, axes))));
        }
        return all;
      };
      const std::vector<Values> expected = results(x);
      for (const Tensor& other : OtherLayouts(lab, x)) CHECK((results(other) == expected));
    }
  }
  Values zeros(40, 0);
  zeros[0] = -1;
  zeros[1] = -0.0;
  CHECK(std::signbit(Get(ops::Max(lab.Make({40}, zeros))).Item<float>().value()));
}

TEST_CASE("reductions are right across tiles and blocks", "[kernels]") {
  const Lab lab;
  constexpr int64_t kRows = 35, kColumns = 1030;
  std::mt19937 random(1);
  Values x, by_column(kColumns), by_row(kRows), greatest(kColumns, -1), where(kColumns);
  for (int64_t row = 0; row < kRows; ++row) {
    for (int64_t column = 0; column < kColumns; ++column) {
      const double value = x.emplace_back(random() % 100);
      by_column[column] += value;
      by_row[row] += value;
      if (value > greatest[column]) where[column] = static_cast<double>(row);
      greatest[column] = std::max(greatest[column], value);
    }
  }
  const Tensor matrix = lab.Make({kRows, kColumns}, x);
  Expect(ops::Sum(matrix, {0}), "f32[1030]", by_column);
  Expect(ops::Sum(matrix, {1}), "f32[35]", by_row);
  Expect(ops::Max(matrix, {0}), "f32[1030]", greatest);
  Expect(ops::ArgMax(matrix, {0}), "i64[1030]", where);
}

TEST_CASE("copy and fill follow strides and cross devices", "[kernels]") {
  const Lab lab;
  const Tensor x = Get(ops::To(lab.Iota({2, 4}), Device::Cpu(1)));
  CHECK(x.device().index() == 1);
  ExpectOk(ops::FillInPlace(Get(x.Slice(1, 0, 4, 2)), 9));
  ExpectOk(ops::CopyInPlace(Get(x.Slice(1, 3, 4)), lab.Make({}, {-2}, kI32)));
  Expect(ops::Clone(Get(x.Transpose())), "f32[4, 2]", {9, 9, 1, 5, 9, 9, -2, -2});
  ExpectRefused(ops::CopyInPlace(x, lab.Iota({3})), "does not broadcast");
}

TEST_CASE("reductions over any axes", "[kernels]") {
  const Lab lab;
  const Tensor x = lab.Make({2, 2, 3}, {1, 9, 3, 9, 5, 6, 7, 8, 2, 0, 8, 4});
  Expect(ops::Sum(x), "f32[]", {62});
  Expect(ops::Sum(x, {0, -1}, true), "f32[1, 2, 1]", {30, 32});
  Expect(ops::Sum(Get(x.Transpose(0, 2)), {1}), "f32[3, 2]", {10, 7, 14, 16, 9, 6});
  Expect(ops::Max(x, {1}), "f32[2, 3]", {9, 9, 6, 7, 8, 4});
  Expect(ops::Max(x, {2}), "f32[2, 2]", {9, 9, 8, 8});
  Expect(ops::ArgMax(x), "i64[]", {1});
  Expect(ops::ArgMax(x, {0, 2}), "i64[2]", {1, 0});
  Expect(ops::ArgMax(x, {1}), "i64[2, 3]", {1, 0, 1, 0, 0, 1});
  Expect(ops::Sum(lab.Make({3}, {200, 200, 1}, kU8)), "i64[]", {401});
  Expect(ops::Sum(lab.Make({3}, {1, 0, 1}, kBool)), "i64[]", {2});
  Expect(ops::Sum(lab.Iota({0, 2}), {0}), "f32[2]", {0, 0});
  Expect(ops::Sum(lab.Make({3}, {0x1p24, 1, 1})), "f32[]", {0x1p24 + 2});
  Expect(ops::Max(lab.Make({2}, {-kInf, -kInf})), "f32[]", {-kInf});
  Expect(ops::Max(lab.Make({3}, {1, kNan, 2})), "f32[]", {kNan});
  Expect(ops::ArgMax(lab.Make({3}, {1, kNan, 2})), "i64[]", {1});
  Expect(ops::Max(lab.Make({2}, {-5, -3}, kI32)), "i32[]", {-3});
  ExpectRefused(ops::Max(lab.Iota({0, 2}), {0}), "no maximum");
  ExpectRefused(ops::Sum(x, {3}), "no axis 3");
  ExpectRefused(ops::Sum(x, {0, -3}), "twice");
}

TEST_CASE("matmul takes any strides", "[kernels]") {
  const Lab lab;
  for (const DType type : {kF32, kF64, kI32, kI64}) {
    const std::string t = ToString(type);
    const Tensor x = lab.Iota({2, 3}, type);
    const Tensor turned = Get(x.Transpose());
    const Tensor gapped = Get(x.Slice(1, 0, 3, 2));
    Expect(ops::MatMul(x, turned), t + "[2, 2]", {5, 14, 14, 50});
    Expect(ops::MatMul(turned, gapped), t + "[3, 2]", {9, 15, 12, 22, 15, 29});
    Expect(ops::MatMul(Get(lab.Iota({1, 2}, type).Expand({2, 2})), Get(x.Slice(1, 1, 2))),
           t + "[2, 1]", {4, 4});
    Expect(ops::MatMul(lab.Iota({1, 0}, type), lab.Iota({0, 2}, type)), t + "[1, 2]", {0, 0});
  }
}

TEST_CASE("matmul is right across parts and blocks", "[kernels]") {
  const Lab lab;
  // With a[i][j] = (i + j) % 5 and b[j][l] = (j + 2 l) % 7, the product has 35 distinct elements.
  for (const auto [m, k, n] :
       {std::array<int64_t, 3>{140, 2100, 30}, {30, 2100, 140}, {4100, 3, 2}, {2, 3, 4100}}) {
    CAPTURE(m, k, n);
    Values a, b, expected;
    double table[5][7] = {};
    for (int64_t i = 0; i < m * k; ++i) a.push_back(static_cast<double>((i / k + i % k) % 5));
    for (int64_t i = 0; i < k * n; ++i) b.push_back(static_cast<double>((i / n + 2 * (i % n)) % 7));
    for (int64_t i = 0; i < 35 * k; ++i) {
      const int64_t row = i % 5, column = i / 5 % 7, j = i / 35;
      table[row][column] += static_cast<double>((row + j) % 5 * ((j + 2 * column) % 7));
    }
    for (int64_t i = 0; i < m * n; ++i) expected.push_back(table[i / n % 5][i % n % 7]);
    for (const DType type : {kF32, kF64, kI32}) {
      const Tensor x = lab.Make({m, k}, a, type), y = lab.Make({k, n}, b, type);
      CHECK((ValuesOf(Get(ops::MatMul(x, y))) == expected));
      if (type == kI32) continue;
      const std::vector<Tensor> xs = OtherLayouts(lab, x), ys = OtherLayouts(lab, y);
      for (size_t i = 0; i < xs.size(); ++i)
        CHECK((ValuesOf(Get(ops::MatMul(xs[i], ys[i]))) == expected));
    }
  }
}

TEST_CASE("softmax cross-entropy gives the mean loss and its gradient", "[kernels]") {
  const Lab lab;
  const Tensor logits = lab.Make({2, 2}, {1000, 1000, 0, std::log(3)}, kF64);
  const auto result = ops::SoftmaxCrossEntropy(logits, lab.Make({2}, {1, 0}, kI64)).value();
  Expect(result.loss, "f64[]", {(std::log(2) + std::log(4)) / 2}, 1e-12);
  Expect(result.gradient, "f64[2, 2]", {0.25, -0.25, -0.375, 0.375}, 1e-12);
  const auto wrong = ops::SoftmaxCrossEntropy(logits, lab.Make({2}, {1, 2}, kI64)).value();
  ExpectRefused(wrong.loss.Item<double>().status(), "row 1 has label 2");
}

TEST_CASE("uniform and normal have their moments", "[kernels]") {
  const Lab lab;
  Generator generator(1);
  constexpr int kCount = 40000;
  const auto moment = [](const Values& x, int power) {
    double sum = 0;
    for (const double value : x) sum += std::pow(value, power);
    return sum / kCount;
  };
  const Values uniform = ValuesOf(Get(ops::Uniform(*lab.context, generator, {kCount})));
  CHECK((std::ranges::min(uniform) >= 0 && std::ranges::max(uniform) < 1));
  CHECK(std::abs(moment(uniform, 1) - 0.5) < 0.01);
  CHECK(std::abs(moment(uniform, 2) - 1.0 / 3) < 0.01);
  const Values normal = ValuesOf(Get(ops::Normal(*lab.context, generator, {kCount}, {kF64})));
  CHECK(std::abs(moment(normal, 1)) < 0.03);
  CHECK(std::abs(moment(normal, 2) - 1) < 0.04);
  CHECK(std::abs(moment(normal, 4) - 3) < 0.25);
}

TEST_CASE("views share storage and check their arguments", "[views]") {
  const Lab lab;
  const Tensor x = lab.Iota({2, 6});
  Expect(x.Slice(-1, -4, 6, 3), "f32[2, 2]", {2, 5, 8, 11});
  Expect(Get(x.Slice(1, 1, 5)).Reshape({2, -1, 2}), "f32[2, 2, 2]", {1, 2, 3, 4, 7, 8, 9, 10});
  Expect(Get(x.Slice(1, 0, 6, 2)).Reshape({6, 1}), "f32[6, 1]", {0, 2, 4, 6, 8, 10});
  Expect(Get(x.Slice(1, 2, 3)).Expand({1, 2, 2}), "f32[1, 2, 2]", {2, 2, 8, 8});
  Expect(Get(x.Slice(0, 2, 2)).Reshape({3, 0}), "f32[3, 0]", {});
  ExpectOk(ops::FillInPlace(Get(Get(x.Reshape({12})).Slice(0, 1, 11)), 0));
  Expect(ops::Sum(x), "f32[]", {11});

  ExpectRefused(Get(x.Transpose()).Reshape({12}), "Clone it first");
  ExpectRefused(x.Reshape({5, -1}), "Reshape of f32[2, 6]");
  ExpectRefused(x.Reshape({-1, -1}), "negative");
  ExpectRefused(x.Slice(1, 0, 7), "no range");
  ExpectRefused(x.Slice(1, 0, 6, 0), "no range");
  ExpectRefused(x.Transpose(0, 2), "no axis 2");
  ExpectRefused(x.Expand({3, 6}), "does not broadcast");
  ExpectRefused(Tensor().Reshape({1}), "names no tensor");
  ExpectRefused(x.Read<double>().status(), "cannot read f32[2, 6]");
  ExpectRefused(x.Item<float>().status(), "as 1 elements");
}

TEST_CASE("disjoint slices run side by side, and overlapping ones in order", "[views]") {
  Lab lab;
  const Tensor x = lab.Iota({4});
  lab.Sync();
  const Gate gate = lab.Hold(lab.a);
  {
    const StreamGuard guard(*lab.context, lab.a);
    ExpectOk(ops::FillInPlace(Get(x.Slice(0, 0, 2)), 7));
  }
  const Tensor back = Get(x.Slice(0, 2, 4));
  ExpectOk(ops::AddInPlace(back, back));
  Expect(back, "f32[2]", {4, 6});
  const Tensor middle = Get(ops::Clone(Get(x.Slice(0, 1, 3))));
  ExpectTimeout(middle.Read<float>(OnceIdle()).status());
  gate.Open();
  Expect(middle, "f32[2]", {7, 4});
}

TEST_CASE("an in-place call equals the plain one however its operands overlap", "[views]") {
  const Lab lab;
  const Tensor x = lab.Iota({2, 2});
  ExpectOk(ops::AddInPlace(x, Get(x.Transpose())));
  Expect(x, "f32[2, 2]", {0, 3, 3, 6});
  const Tensor y = lab.Iota({5});
  ExpectOk(ops::CopyInPlace(Get(y.Slice(0, 1, 5)), Get(y.Slice(0, 0, 4))));
  Expect(y, "f32[5]", {0, 0, 1, 2, 3});
  ExpectRefused(ops::ReluInPlace(Get(y.Expand({2, 5}))), "share memory");
  ExpectRefused(ops::AddInPlace(y, lab.Iota({2, 5})), "does not fit in `a`");
}

}  // namespace
}  // namespace eagervm::testing
