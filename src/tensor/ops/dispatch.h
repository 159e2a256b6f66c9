// Where every operator's call begins: the operator is looked up, and the call goes to this thread's
// sink.
#pragma once

#include <eagervm/tensor/context.h>

#include "tensor/ops/runtime.h"
#include "tensor/ops/signature.h"

namespace eagervm::internal {

absl::StatusOr<const Operator*> FindOperator(const Runtime& runtime, std::string_view name);
absl::Status Dispatch(Runtime& runtime, std::string_view name, const OperatorCall& call, Site site,
                      Tensors& outputs);

// BindAttributes, and with a generator a `position` of 0, if the operator can take one.
absl::Status BindCall(const Operator& op, const OperatorCall& call, Attributes& bound);

// A recorded call always has a supplement, since the profiler may be on when it runs.
inline const Supplement* SupplementIfWanted(const CallSink& sink, const OperatorDef& op,
                                            const OperatorArgs& args) {
  return sink.runtime().vm->profiling() || sink.records() ? SupplementOf(op, args) : nullptr;
}

absl::StatusOr<Tensor> Full(Runtime& runtime, const TensorSpec& spec, Attribute value,
                            Device device, Site site);
// A tensor whose value is yet to be written, by in-place copies of each part once. It is ready
// after the last writes of `after`, except in a program.
absl::StatusOr<Tensor> Empty(Runtime& runtime, const TensorSpec& spec, Device device, Site site,
                             Operands after = {});

}  // namespace eagervm::internal
