// The differentiable functions, on f32 tensors. Each one records itself on the tape if an argument
// needs a gradient.
#pragma once

#include "tape.h"

namespace training {

// x [rows, in] times weight [in, out], plus bias [out].
Variable Linear(Tape& tape, const Variable& x, const Variable& weight, const Variable& bias);

// Its gradient needs a Context that has ReluBackwardOperator.
Variable Relu(Tape& tape, const Variable& x);

// x times a constant.
Variable Scale(Tape& tape, const Variable& x, const Tensor& factor);

// The mean over the rows of `logits`, each of which has an i64 label. With no rows it is 0.
Variable CrossEntropy(Tape& tape, const Variable& logits, const Tensor& labels);

}  // namespace training
