// What the files of CUDA kernels offer each other. All of it is called on the host.
#pragma once

#include "backend/cuda/kernels/step.h"
#include "backend/kernel_table.h"

namespace eagervm::cuda {

using namespace backend;

void AddCopyKernels(KernelTable& kernels);
void AddElementwiseKernels(KernelTable& kernels);
void AddReductionKernels(KernelTable& kernels);
void AddNonzeroKernels(KernelTable& kernels);
void AddMatMulKernels(KernelTable& kernels);
void AddCrossEntropyKernels(KernelTable& kernels);

// The scratch memory that a call of each operator needs, as a sum of ScratchBytes.
size_t DivScratch(const OperatorArgs& args);
size_t ReductionScratch(const OperatorArgs& args);
size_t NonzeroScratch(const OperatorArgs& args);
size_t MatMulScratch(const OperatorArgs& args);
size_t CrossEntropyScratch(const OperatorArgs& args);

// Broadcasts and casts. Only contiguous tensors of one type and size may be on two devices.
absl::Status Copy(cudaStream_t stream, const TensorView& out, const TensorView& in);

// A contiguous copy, of the given type, that lasts as long as the step.
absl::StatusOr<void*> CopyToScratch(Step& step, const TensorView& in, DType type);

// As the operators of these names. `out` is contiguous.
absl::Status Sum(const Step& step, void* out, const TensorView& x, DimSpan axes);
absl::Status Max(const Step& step, void* out, const TensorView& x, DimSpan axes);
size_t SumOrMaxScratch(const TensorView& x, DimSpan axes);

// out = a b, for f32 or f64 matrices whose sizes pass FitsBlas. `out` is contiguous.
absl::Status Gemm(Step step, void* out, const TensorView& a, const TensorView& b);
size_t GemmScratch(const TensorView& a, const TensorView& b);

}  // namespace eagervm::cuda
