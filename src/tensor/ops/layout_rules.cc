// The layouts in which the built-in operators can run shard by shard. No rule multiplies a partial
// tensor, because a filler's 0 times an infinity would give a NaN that one device would not.
#include <cmath>

#include "tensor/ops/builtins.h"

namespace eagervm {
namespace {

using global::LayoutRules;

constexpr global::Layout kWhole = global::Layout::Broadcast(), kSum = global::Layout::Partial();
constexpr global::Layout kRows = global::Layout::Split(0), kColumns = global::Layout::Split(1);

}  // namespace

LayoutRules global::ElementwiseRules(const OperatorArgs& args, DimSpan output) {
  LayoutRules rules = {{std::vector(args.inputs.size(), kWhole), kWhole}};
  for (int axis = 0; axis < std::ssize(output); ++axis) {
    LayoutRule& split = rules.emplace_back(LayoutRule{{}, global::Layout::Split(axis)});
    for (const TensorView& input : args.inputs) {
      const int own = axis - (static_cast<int>(output.size()) - input.rank());
      const bool has_axis = own >= 0 && input.shape[own] == output[axis];
      split.inputs.push_back(has_axis ? global::Layout::Split(own) : kWhole);
    }
  }
  return rules;
}

LayoutRules internal::AdditionRules(const OperatorArgs& args, DimSpan output) {
  LayoutRules rules = global::ElementwiseRules(args, output);
  if (args.attributes.empty() || std::isfinite(args.attributes[0].AsNumber())) {
    rules.push_back({{kSum, kSum}, kSum});
  }
  return rules;
}

LayoutRules internal::CloneRules(const OperatorArgs& args, DimSpan output) {
  LayoutRules rules = global::ElementwiseRules(args, output);
  for (int type = 0; type <= static_cast<int>(ReduceType::kAll); ++type) {
    const auto partial = global::Layout::Partial(static_cast<ReduceType>(type));
    rules.push_back({{partial}, partial});
  }
  return rules;
}

LayoutRules internal::SumRules(const OperatorArgs& args, DimSpan /*output*/) {
  const TensorView& x = args.inputs[0];
  const auto reduced = *ReducedAxes(args.attributes[0].AsInts(), x.rank());
  LayoutRules rules = {{{kWhole}, kWhole}};
  for (int axis = 0, kept = 0; axis < x.rank(); ++axis) {
    rules.push_back(
        {{global::Layout::Split(axis)}, reduced[axis] ? kSum : global::Layout::Split(kept)});
    if (!reduced[axis] || args.attributes[1].AsBool()) ++kept;
  }
  // Narrower integers wrap when their parts are added, and the sum's i64 would not.
  if (IsFloating(x.dtype) || x.dtype == DType::kI64) rules.push_back({{kSum}, kSum});
  return rules;
}

LayoutRules internal::MatMulRules(const OperatorArgs& /*args*/, DimSpan /*output*/) {
  return {{{kWhole, kWhole}, kWhole},
          {{kRows, kWhole}, kRows},
          {{kWhole, kColumns}, kColumns},
          {{kColumns, kRows}, kSum}};
}

}  // namespace eagervm
