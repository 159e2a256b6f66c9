// The kernels' own source, as C++.
// NOLINTBEGIN(bugprone-suspicious-include)
#include "backend/cuda/kernels/copy.cu"
#include "backend/cuda/kernels/cross_entropy.cu"
#include "backend/cuda/kernels/elementwise.cu"
#include "backend/cuda/kernels/matmul.cu"
#include "backend/cuda/kernels/nonzero.cu"
#include "backend/cuda/kernels/reductions.cu"
// NOLINTEND(bugprone-suspicious-include)
