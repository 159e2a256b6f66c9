// The built-in operators' declarations, which are the same for every device. Back ends add kernels.
#pragma once

#include <absl/status/statusor.h>
#include <eagervm/tensor/operator.h>

#include <bitset>
#include <vector>

namespace eagervm::internal {

std::vector<OperatorDef> DeclareBuiltins();

// Values for OperatorDef::global_layouts. An addition may have a factor as its attribute.
global::LayoutRules AdditionRules(const OperatorArgs& args, DimSpan output);
global::LayoutRules CloneRules(const OperatorArgs& args, DimSpan output);
global::LayoutRules SumRules(const OperatorArgs& args, DimSpan output);
global::LayoutRules MatMulRules(const OperatorArgs& args, DimSpan output);

// Which axes a reduction's `axes` attribute names.
absl::StatusOr<std::bitset<kMaxRank>> ReducedAxes(DimSpan axes, int rank);

}  // namespace eagervm::internal
