// All that the framework needs in order to run on a GPU. A build links gpu.cc or no_gpu.cc.
#pragma once

#include <eagervm/tensor/context.h>

namespace training {

// Adds the CUDA back end to `options`, and a CUDA kernel to its operators. Makes the first GPU
// current on this thread and on the Vm's. Throws, with one line, if any cannot be used.
void UseGpus(int first, int count, eagervm::ContextOptions& options);

}  // namespace training
