// Reductions across members, on the host.
#pragma once

#include <absl/status/status.h>
#include <eagervm/tensor/distributed.h>
#include <eagervm/tensor/operator.h>

namespace eagervm::internal {

absl::Status CheckReduction(ReduceType type, DType dtype);

// Reduces the sources element by element, in their order, so the result does not depend on where
// they came from. Half types are reduced as f32. `out` may be one of the sources.
void Combine(ReduceType type, DType dtype, absl::Span<const void* const> sources, void* out,
             int64_t count);

// The value that changes no result of the reduction. An average has none.
Attribute IdentityOf(ReduceType type, DType dtype);

}  // namespace eagervm::internal
