// Operators on global tensors. Thread-safe. A call picks the one of its operator's `global_layouts`
// that moves the least, converts its inputs to that on the first input's placement, and runs the
// kernel on each shard. An in-place call keeps the placement and layout of the input that it
// writes.
#pragma once

#include <eagervm/global/tensor.h>
#include <eagervm/tensor/ops.h>

namespace eagervm::ops {

using GlobalResult = absl::StatusOr<GlobalTensor>;

EAGERVM_API GlobalResult ApplyGlobal(std::string_view name, absl::Span<const GlobalTensor> inputs,
                                     absl::Span<const NamedAttribute> attributes = {},
                                     Site site = Site::Current());

// Add, MatMul, Sum and the other shorthands of <eagervm/tensor/ops.h>.
EAGERVM_COMMON_OPERATORS(GlobalTensor, ApplyGlobal)

}  // namespace eagervm::ops
