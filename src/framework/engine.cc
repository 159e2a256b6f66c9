#include "engine.h"

#include <utility>

#include "check.h"
#include "gpu.h"
#include "relu_backward.h"

namespace training {

std::vector<eagervm::OperatorDef> Operators() {
  std::vector<eagervm::OperatorDef> operators = eagervm::BuiltinOperators();
  operators.push_back(ReluBackwardOperator());
  return operators;
}

void Configure(eagervm::Device first, int count, eagervm::ContextOptions& options) {
  if (!first.is_cpu()) UseGpus(first.index(), count, options);
}

std::unique_ptr<eagervm::Context> NewContext(eagervm::Device device,
                                             eagervm::ContextOptions options) {
  Configure(device, 1, options);
  return Check(eagervm::Context::Create(std::move(options)));
}

}  // namespace training
