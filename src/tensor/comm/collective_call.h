// From a collective's call to its one instruction, which carries every local piece.
#pragma once

#include "tensor/comm/group_route.h"

namespace eagervm::internal {

// The kernel of a call that only meets its peers.
const KernelDef& EmptyKernel();

absl::Status CallCollective(CallSink& sink, const Operator& op, const OperatorCall& call, Site site,
                            Tensors& outputs);

}  // namespace eagervm::internal
