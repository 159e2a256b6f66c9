// The library's way into a GlobalTensor, and an operator's call on them.
#pragma once

#include <eagervm/global/tensor.h>

#include "tensor/ops/runtime.h"

namespace eagervm::internal {

class GlobalCall {
 public:
  // Checks all but the shards, and leaves those empty.
  static absl::StatusOr<GlobalTensor> Describe(Runtime& runtime, const TensorSpec& spec,
                                               global::Distribution where);
  static absl::StatusOr<GlobalTensor> Convert(const GlobalTensor& x, const global::Distribution& to,
                                              bool may_share, Site site);
  static absl::StatusOr<GlobalTensor> Apply(std::string_view name,
                                            absl::Span<const GlobalTensor> inputs,
                                            absl::Span<const NamedAttribute> attributes, Site site);
  // For a call that has failed with no plan to say which groups its peers may have used for it.
  // `target` is empty unless it is a conversion.
  static void NoteUnplannedRefusal(absl::Span<const GlobalTensor> inputs,
                                   const global::Placement& target);

 private:
  // This rank leaves out a conversion that its peers may make.
  static void Skip(const GlobalTensor& x, const global::Distribution& to, const absl::Status& why,
                   Site site);
  static absl::StatusOr<GlobalTensor> Reshard(const GlobalTensor& x, const global::Distribution& to,
                                              bool shape_only, Site site);
  // For an in-place call that no rule allows: computes a new tensor, and copies that back.
  static absl::StatusOr<GlobalTensor> ThroughCopy(const Operator& op,
                                                  absl::Span<const GlobalTensor> inputs,
                                                  absl::Span<const NamedAttribute> attributes,
                                                  Site site);
};

}  // namespace eagervm::internal
