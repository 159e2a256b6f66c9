#include <algorithm>
#include <set>

#include "backend/cuda/kernels/tuning.h"
#include "twins.h"

namespace eagervm::testing {
namespace {

constexpr int kRounds = 8;

std::set<DType> TypesOn(Device device, const OperatorDef& def) {
  std::set<DType> types;
  for (const KernelDef& kernel : def.kernels) {
    if (kernel.device_type != device.type()) continue;
    types.insert(kernel.dtypes.begin(), kernel.dtypes.end());
    if (kernel.dtypes.empty()) types.insert(std::begin(kAllTypes), std::end(kAllTypes));
  }
  return types;
}

// The plain call with positive and with negative strides, and then the one in place.
void CompareBinary(Twins& twins, const std::string& name, DType type, Choices a, Choices b,
                   absl::Span<const NamedAttribute> attributes = {}) {
  const Dims shape = twins.AnyShape();
  const Operand first = twins.AnyView(type, twins.Broadcastable(shape), a);
  const Operand second = twins.AnyView(type, twins.Broadcastable(shape), b);
  twins.Compare(name, {first, second}, attributes);
  twins.Compare("reversed_" + name, {first, second}, attributes);
  twins.Compare(name + "_", {twins.AnyView(type, shape, a, /*writable=*/true), second}, attributes);
}

TEST_CASE("every built-in operator has the CPU's types on a GPU", "[kernels]") {
  ContextOptions options;
  cuda::AddTo(options);
  for (const OperatorDef& def : options.operators) {
    const auto is_group = [](const AttributeDef& entry) { return entry.name.view() == "group"; };
    if (std::ranges::any_of(def.attributes, is_group)) continue;  // A collective.
    INFO(def.name.view());
    CHECK((TypesOn(Device::Cuda(), def) == TypesOn(Device::Cpu(), def)));
  }
}

TEST_CASE("operators that are absent get no kernel", "[kernels]") {
  ContextOptions options;
  options.operators.resize(1);
  cuda::AddTo(options);
  CHECK(options.operators.size() == 1);
}

TEST_CASE("arithmetic matches the CPU's exactly", "[kernels]") {
  constexpr double kDivisors[] = {1, 2, 7, 0x1p31, 0x1p63, -1, -1, -3, -0x1p63};
  Twins twins;
  for (const DType type : kNumbers) {
    const Choices divisors =
        type <= kF64 ? Choices(kEdges) : Choices(kDivisors, type == kU8 ? 5 : 9);
    for (int round = 0; round < kRounds; ++round) {
      for (const char* name : {"add", "sub", "mul"})
        CompareBinary(twins, name, type, kEdges, kEdges);
      CompareBinary(twins, "div", type, kEdges, divisors);
      CompareBinary(twins, "axpy", type, kEdges, type <= kF64 ? Choices(kSmall) : Choices(kEdges),
                    {{"alpha", 3}});
    }
    twins.Compare("div", {twins.Dense(type, {2000}, kEdges), twins.Dense(type, {2000}, divisors)});
    const Operand x = twins.Dense(type, {300}, kEdges);
    twins.Compare("mul_", {x, x});
  }
}

TEST_CASE("axpy rounds its product", "[kernels]") {
  Twins twins;
  for (const DType type : kFloats) {
    twins.Compare("axpy", {twins.Dense(type, {}, {-1}), twins.Dense(type, {}, {10})},
                  {{"alpha", 0.1}});
  }
}

TEST_CASE("comparisons and where match the CPU's", "[kernels]") {
  Twins twins;
  for (int round = 0; round < kRounds; ++round) {
    const Dims shape = round == 0 ? Dims{40, 40} : twins.AnyShape();
    const auto any = [&](DType type, Choices values) {
      return twins.AnyView(type, twins.Broadcastable(shape), values);
    };
    for (const DType type : kNumbersAndBool) {
      const std::vector<Operand> operands = {twins.AnyView(type, shape, kEdges), any(type, kEdges)};
      for (const char* name : {"eq", "ne", "lt", "le", "gt", "ge"}) twins.Compare(name, operands);
    }
    for (const DType type : kAllTypes) {
      twins.Compare(round % 2 == 0 ? "where" : "reversed_where",
                    {any(kBool, {0, 1}), any(type, kEdges), any(type, kEdges)});
    }
  }
}

TEST_CASE("relu, exp and log match the CPU's", "[kernels]") {
  Twins twins;
  for (int round = 0; round < kRounds; ++round) {
    const Dims shape = round == 0 ? Dims{300} : twins.AnyShape();
    const auto compare = [&](const std::string& name, DType type, double tolerance) {
      twins.Compare(name, {twins.AnyView(type, shape, kEdges)}, {}, tolerance);
      twins.Compare(name + "_", {twins.AnyView(type, shape, kSmall, true)}, {}, tolerance);
    };
    for (const DType type : kNumbers) compare("relu", type, 0);
    for (const DType type : kFloats) {
      for (const char* name : {"exp", "log"}) compare(name, type, ToleranceOf(type));
    }
  }
}

TEST_CASE("casts, copies and fills match the CPU's", "[kernels]") {
  Twins twins;
  for (const DType from : kAllTypes) {
    const Operand edges = twins.Dense(from, {300}, kEdges);
    for (const DType to : kAllTypes) {
      twins.Compare("cast", {edges}, {{"dtype", to}});
      const Dims shape = twins.AnyShape();
      const Operand target = twins.AnyView(to, shape, kSmall, /*writable=*/true);
      const Operand source = twins.AnyView(from, twins.Broadcastable(shape), kEdges);
      for (const char* name : {"clone", "reversed_clone"}) twins.Compare(name, {source});
      for (const char* name : {"copy", "copy_"}) twins.Compare(name, {target, source});
      for (const char* name : {"fill", "fill_"}) twins.Compare(name, {target}, {{"value", 5}});
      twins.Compare("full", {}, {{"shape", DimSpan(shape)}, {"dtype", to}, {"value", 201}});
    }
    twins.Compare("copy_", {edges, edges});
    twins.Compare("copy_", {edges, twins.Dense(from, {1})});
  }
}

TEST_CASE("a cast to a half type rounds once", "[kernels]") {
  const Twins twins;
  const auto cast = [&]<class T>(T value, DType type) {
    const Tensor x = Get(twins.context->FromHost<T>({&value, 1}, {}, Device::Cuda()));
    return Get(ops::Cast(Get(ops::Cast(x, type)), kF64)).Item<double>().value();
  };
  // Each is just above a tie, and would become the tie as a float.
  CHECK(cast(1 + 0x1p-11 + 0x1p-40, kF16) == 1 + 0x1p-10);
  CHECK(cast(0x1p-25 + 0x1p-60, kF16) == 0x1p-24);
  CHECK(cast(1 + 0x1p-8 + 0x1p-40, kBF16) == 1 + 0x1p-7);
  CHECK(cast((int32_t{1} << 30) + (1 << 22) + 1, kBF16) == 0x1p30 + 0x1p23);
  CHECK(cast((int64_t{1} << 62) + (int64_t{1} << 54) + 1, kBF16) == 0x1p62 + 0x1p55);
}

TEST_CASE("random numbers are the CPU's", "[kernels]") {
  Twins twins;
  for (const DType type : kFloats) {
    for (const Dims& shape : {Dims{}, Dims{0}, Dims{30, 50}}) {
      const NamedAttribute attributes[] = {
          {"shape", DimSpan(shape)}, {"dtype", type}, {"seed", -7}, {"position", int64_t{1} << 40}};
      twins.Compare("uniform", {}, attributes);
      twins.Compare("normal", {}, attributes, ToleranceOf(type));
    }
  }
}

TEST_CASE("a grid's threads loop over more elements than there are of them", "[kernels]") {
  Twins twins;
  constexpr int64_t kRows = cuda::kMaxLoopBlocks + 1, kColumns = cuda::kBlockThreads + 1;
  const Operand x = twins.Dense(kI32, {kRows, kColumns});
  twins.Compare("add_", {x, x});
  twins.Compare("sub", {x, twins.Dense(kI32, {kColumns})});
}

}  // namespace
}  // namespace eagervm::testing
