// Turns a call of an operator into an instruction. Thread-safe.
#pragma once

#include "operator.h"

namespace eagervm::pytorch {

// Replaces the operator's arguments, which are last on `stack`, with its results.
void CallOperator(Operator& op, c10::Stack& stack);

}  // namespace eagervm::pytorch
