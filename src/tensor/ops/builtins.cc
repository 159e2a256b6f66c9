#include "tensor/ops/builtins.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <optional>
#include <utility>

#include "status_macros.h"
#include "tensor/ops/layout.h"

namespace eagervm::internal {
namespace {

using Outputs = absl::Span<TensorSpec>;
using Type = Attribute::Type;

absl::Status Invalid(const char* why) { return absl::InvalidArgumentError(why); }
Dims ToDims(DimSpan shape) { return {shape.begin(), shape.end()}; }

absl::Status LikeFirst(const OperatorArgs& args, Outputs outputs) {
  outputs[0].dtype = args.inputs[0].dtype;
  for (const int64_t size : args.inputs[0].shape) outputs[0].shape.push_back(size);
  return absl::OkStatus();
}

[[gnu::noinline]] absl::Status BroadcastInto(Dims& shape, DimSpan other) {
  std::optional<Dims> both = Broadcast(shape, other);
  if (!both) return Invalid("the shapes do not broadcast");
  shape = *std::move(both);
  return absl::OkStatus();
}

// The output has the inputs' broadcast shape, and the type of the last two, which must agree.
absl::Status Elementwise(const OperatorArgs& args, Outputs outputs) {
  auto& [dtype, shape] = outputs[0];
  dtype = args.inputs.back().dtype;
  if (args.inputs[args.inputs.size() - 2].dtype != dtype) {
    return Invalid("the types differ; Cast one of them");
  }
  const DimSpan first = args.inputs[0].shape;
  for (const int64_t size : first) shape.push_back(size);
  for (const TensorView& input : args.inputs.subspan(1)) {
    if (!std::ranges::equal(input.shape, first, std::equal_to()))
      EAGERVM_TRY(BroadcastInto(shape, input.shape));
  }
  return absl::OkStatus();
}

absl::Status Compare(const OperatorArgs& args, Outputs outputs) {
  absl::Status status = Elementwise(args, outputs);
  outputs[0].dtype = DType::kBool;
  return status;
}

absl::Status Where(const OperatorArgs& args, Outputs outputs) {
  if (args.inputs[0].dtype != DType::kBool) return Invalid("the condition must be bool");
  return Elementwise(args, outputs);
}

// Whether a number can be an element of `type` as it is.
absl::Status CheckScalar(const Attribute& value, DType type) {
  if (IsFloating(type) || type == DType::kBool) return absl::OkStatus();
  if (type == DType::kI64 && value.type() == Type::kInt) return absl::OkStatus();
  const double number = value.AsNumber();
  // Found by its bits, since it compares equal to 0 if the caller has set denormals-are-zero.
  const uint64_t magnitude = std::bit_cast<uint64_t>(number) << 1;
  const bool subnormal = magnitude != 0 && magnitude >> 53 == 0;
  const double end = type == DType::kU8 ? 0x1p8 : type == DType::kI32 ? 0x1p31 : 0x1p63;
  const bool fits = !subnormal && number == std::trunc(number) &&
                    number >= (type == DType::kU8 ? 0 : -end) && number < end;
  return fits ? absl::OkStatus() : Invalid("the number is not a value of the integer type");
}

absl::Status Axpy(const OperatorArgs& args, Outputs outputs) {
  EAGERVM_TRY(Elementwise(args, outputs));
  return CheckScalar(args.attributes[0], outputs[0].dtype);
}

absl::Status Fill(const OperatorArgs& args, Outputs outputs) {
  LikeFirst(args, outputs).IgnoreError();
  return CheckScalar(args.attributes[0], outputs[0].dtype);
}

absl::Status FromAttributes(const OperatorArgs& args, Outputs outputs) {
  outputs[0] = {args.attributes[1].AsDType(), ToDims(args.attributes[0].AsInts())};
  return absl::OkStatus();
}

absl::Status Full(const OperatorArgs& args, Outputs outputs) {
  FromAttributes(args, outputs).IgnoreError();
  return CheckScalar(args.attributes[2], outputs[0].dtype);
}

absl::Status Cast(const OperatorArgs& args, Outputs outputs) {
  outputs[0] = {args.attributes[0].AsDType(), ToDims(args.inputs[0].shape)};
  return absl::OkStatus();
}

absl::Status Copy(const OperatorArgs& args, Outputs outputs) {
  LikeFirst(args, outputs).IgnoreError();
  return Broadcast(args.inputs[0].shape, args.inputs[1].shape) == outputs[0].shape
             ? absl::OkStatus()
             : Invalid("the source does not broadcast to the destination");
}

enum class Reduction { kSum, kMax, kArgMax };

template <Reduction kKind>
absl::Status Reduce(const OperatorArgs& args, Outputs outputs) {
  const TensorView& x = args.inputs[0];
  EAGERVM_ASSIGN(const auto reduced, ReducedAxes(args.attributes[0].AsInts(), x.rank()));
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (!reduced[axis]) {
      outputs[0].shape.push_back(x.shape[axis]);
      continue;
    }
    if (kKind != Reduction::kSum && x.shape[axis] == 0)
      return Invalid("an empty axis has no maximum");
    if (args.attributes[1].AsBool()) outputs[0].shape.push_back(1);
  }
  const bool counts =
      kKind == Reduction::kArgMax || (kKind == Reduction::kSum && !IsFloating(x.dtype));
  outputs[0].dtype = counts ? DType::kI64 : x.dtype;
  return absl::OkStatus();
}

absl::Status MatMul(const OperatorArgs& args, Outputs outputs) {
  const TensorView& a = args.inputs[0];
  const TensorView& b = args.inputs[1];
  if (a.rank() != 2 || b.rank() != 2) return Invalid("both inputs must be matrices");
  if (a.shape[1] != b.shape[0]) return Invalid("the inner sizes differ");
  if (a.dtype != b.dtype) return Invalid("the types differ; Cast one of them");
  outputs[0] = {a.dtype, {a.shape[0], b.shape[1]}};
  return absl::OkStatus();
}

absl::Status CrossEntropy(const OperatorArgs& args, Outputs outputs) {
  const TensorView& logits = args.inputs[0];
  const TensorView& labels = args.inputs[1];
  if (logits.rank() != 2 || logits.numel() == 0)
    return Invalid("the logits must be a matrix that is not empty");
  if (labels.dtype != DType::kI64 || labels.shape != logits.shape.first(1)) {
    return Invalid("the labels must be i64, one for each row");
  }
  outputs[0] = {logits.dtype, {}};
  outputs[1] = {logits.dtype, ToDims(logits.shape)};
  return absl::OkStatus();
}

absl::Status Nonzero(const OperatorArgs& /*args*/, Outputs outputs) {
  outputs[0].dtype = DType::kI64;
  return absl::OkStatus();
}

// For operators whose formula costs `factor` additions.
auto CostPerElement(double factor) {
  return [factor](const OperatorArgs& args) {
    const DimSpan shape = args.inputs.empty() ? args.attributes[0].AsInts() : args.inputs[0].shape;
    return factor * static_cast<double>(TensorView{nullptr, {}, shape}.numel());
  };
}

double MatMulCost(const OperatorArgs& args) {
  const DimSpan a = args.inputs[0].shape;
  const DimSpan b = args.inputs[1].shape;
  return static_cast<double>(a[0]) * static_cast<double>(b[1]) *
         (1 + static_cast<double>(a[1]) / 4);
}

}  // namespace

absl::StatusOr<std::bitset<kMaxRank>> ReducedAxes(DimSpan axes, int rank) {
  std::bitset<kMaxRank> reduced;
  if (axes.empty()) return reduced.set();
  for (const int64_t axis : axes) {
    EAGERVM_ASSIGN(const int index, CheckedAxis(axis, rank));
    if (reduced[index]) return Invalid("an axis is listed twice");
    reduced.set(index);
  }
  return reduced;
}

std::vector<OperatorDef> DeclareBuiltins() {
  const std::vector<InputDef> x = {{"x"}};
  const std::vector<InputDef> a_b = {{"a"}, {"b"}};
  const std::vector<OutputDef> out = {{"out"}};
  const std::vector<OutputDef> reusing = {{"out", 0}};
  const AttributeDef shape = {"shape", Type::kInts};
  const AttributeDef dtype = {"dtype", Type::kDType, DType::kF32};
  const AttributeDef value = {"value", Type::kNumber};
  const std::vector<AttributeDef> axes = {{"axes", Type::kInts, DimSpan()},
                                          {"keep_dims", Type::kBool, false}};

  std::vector<OperatorDef> all;
  const auto add = [&all](OperatorDef def,
                          decltype(OperatorDef::global_layouts) rules = nullptr) -> OperatorDef& {
    def.global_layouts = std::move(rules);
    return all.emplace_back(std::move(def));
  };
  const auto elementwise = global::ElementwiseRules;
  const InputDef x_shape = {"x", /*shape_only=*/true}, to_shape = {"to", /*shape_only=*/true};
  add({"full", {}, out, {shape, dtype, value}, Full});
  add({"fill", {x_shape}, reusing, {value}, Fill}, elementwise);
  add({"clone", x, out, {}, LikeFirst}, CloneRules).crosses_devices = true;
  add({"cast", x, out, {{"dtype", Type::kDType}}, Cast}, elementwise).crosses_devices = true;
  add({"copy", {to_shape, {"from"}}, reusing, {}, Copy}, elementwise).crosses_devices = true;
  for (const char* name : {"add", "sub"}) add({name, a_b, reusing, {}, Elementwise}, AdditionRules);
  for (const char* name : {"mul", "div"}) add({name, a_b, reusing, {}, Elementwise}, elementwise);
  for (const char* name : {"eq", "ne", "lt", "le", "gt", "ge"}) {
    add({name, a_b, out, {}, Compare}, elementwise);
  }
  add({"axpy", {{"y"}, {"x"}}, reusing, {{"alpha", Type::kNumber, 1}}, Axpy}, AdditionRules);
  add({"where", {{"condition"}, {"a"}, {"b"}}, out, {}, Where}, elementwise).typed_by = 1;
  add({"relu", x, reusing, {}, LikeFirst}, elementwise);
  for (const char* name : {"exp", "log"}) {
    add({name, x, reusing, {}, LikeFirst}, elementwise).cost = CostPerElement(8);
  }
  add({"sum", x, out, axes, Reduce<Reduction::kSum>}, SumRules);
  add({"max", x, out, axes, Reduce<Reduction::kMax>});
  add({"argmax", x, out, axes, Reduce<Reduction::kArgMax>});
  add({"matmul", a_b, out, {}, MatMul}, MatMulRules).cost = MatMulCost;
  add({"softmax_cross_entropy",
       {{"logits"}, {"labels"}},
       {{"loss"}, {"gradient"}},
       {},
       CrossEntropy})
      .cost = CostPerElement(16);
  for (const char* name : {"uniform", "normal"}) {
    add({name,
         {},
         out,
         {shape, dtype, {"seed", Type::kInt}, {"position", Type::kInt, 0}},
         FromAttributes})
        .cost = CostPerElement(32);
  }
  add({"nonzero", x, out, {}, Nonzero}).data_dependent_shape = true;
  return all;
}

}  // namespace eagervm::internal
