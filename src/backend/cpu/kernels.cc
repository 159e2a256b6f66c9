#include "backend/cpu/kernels.h"

#include "tensor/comm/operators.h"
#include "tensor/ops/builtins.h"
#include "tensor/program/program.h"

namespace eagervm {

std::vector<OperatorDef> BuiltinOperators() {
  std::vector<OperatorDef> operators = internal::DeclareBuiltins();
  cpu::Kernels kernels(operators);
  AddCopyKernels(kernels);
  AddElementwiseKernels(kernels);
  AddReductionKernels(kernels);
  AddMatMulKernels(kernels);
  AddCrossEntropyKernels(kernels);
  internal::DeclareCollectives(operators);
  internal::DeclarePointToPoint(operators);
  operators.push_back(internal::DeclareRunProgram());
  return operators;
}

}  // namespace eagervm
