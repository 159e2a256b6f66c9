// An operator of the framework's own. The built-in ones would need two calls and a mask.
#pragma once

#include <eagervm/tensor/operator.h>

namespace training {

// relu_backward(dy, x) is dy where x is positive, and 0 elsewhere.
eagervm::OperatorDef ReluBackwardOperator();

}  // namespace training
