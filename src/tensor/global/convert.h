// Carrying out this rank's part of a plan.
#pragma once

#include <eagervm/global/layout.h>

#include "tensor/ops/runtime.h"

namespace eagervm::internal {

// With `may_share`, a result may be a view of a source, and need not be contiguous.
absl::StatusOr<Tensors> Convert(Runtime& runtime, const global::Plan& plan, DType dtype,
                                const Tensors& shards, bool may_share, Site site);

// For a plan that this rank has not carried out. The peers may have gone on with it, so this keeps
// their calls from being paired with this rank's next ones. Convert calls it when it fails.
void NoteRefusal(Runtime& runtime, const global::Plan& plan, const absl::Status& status, Site site);

// The part `box` of a tensor whose own first element is at `origin`.
absl::StatusOr<Tensor> Cut(Tensor tensor, DimSpan origin, const global::Box& box);

}  // namespace eagervm::internal
