// matmul, and its kernel for what cuBLAS does not take: integers, and sizes of 0 or beyond an int.
#include "backend/blas_layout.h"
#include "backend/cuda/kernels/kernels.h"
#include "backend/cuda/kernels/launch.cuh"
#include "backend/cuda/kernels/matrix.cuh"

namespace eagervm::cuda {
namespace {

template <class T>
struct Product {
  __device__ void operator()(int64_t index) const {
    const int64_t row = index / b.columns;
    const int64_t column = index % b.columns;
    T sum = 0;
    for (int64_t i = 0; i < a.columns; ++i) sum = formulas::Axpy<T>{a(row, i)}(sum, b(i, column));
    out[index] = sum;
  }
  T* out;
  Matrix<T> a, b;
};

bool UsesBlas(const TensorView& a, const TensorView& b) {
  return (a.dtype == DType::kF32 || a.dtype == DType::kF64) &&
         FitsBlas(a.shape[0], a.shape[1], b.shape[1]);
}

template <class T>
absl::Status MatMul(const Step& step, const TensorView& out, const TensorView& a,
                    const TensorView& b) {
  if (UsesBlas(a, b)) return Gemm(step, out.data, a, b);
  return ForEachIndex(step.stream(), out.numel(),
                      Product<T>{out.As<T>(), MatrixOf<T>(a), MatrixOf<T>(b)});
}

}  // namespace

size_t MatMulScratch(const OperatorArgs& args) {
  const TensorView &a = args.inputs[0], &b = args.inputs[1];
  return UsesBlas(a, b) ? GemmScratch(a, b) : 0;
}

void AddMatMulKernels(KernelTable& kernels) {
  kernels.Add("matmul", WideNumbers(), []<class T>(const KernelArgs& args) {
    return MatMul<T>(Step(args), args.outputs[0], args.inputs[0], args.inputs[1]);
  });
}

}  // namespace eagervm::cuda
