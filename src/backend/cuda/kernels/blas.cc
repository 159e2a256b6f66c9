// The product of floating-point matrices, by cuBLAS.
#include <algorithm>
#include <bit>

#include "backend/blas_layout.h"
#include "backend/cuda/kernels/blas_handle.h"
#include "backend/cuda/kernels/kernels.h"
#include "backend/cuda/kernels/tuning.h"
#include "status_macros.h"

namespace eagervm::cuda {
namespace {

// cuBLAS reads by columns, so a matrix that lies by rows is its own transpose there.
struct Transpose {
  const void* data;
  cublasOperation_t operation;
  int leading;
};

absl::StatusOr<Transpose> TransposeOf(Step& step, const TensorView& view) {
  if (const std::optional<BlasLayout> layout = BlasLayoutOf(view)) {
    return Transpose{view.data, layout->by_columns ? CUBLAS_OP_T : CUBLAS_OP_N, layout->leading};
  }
  const absl::StatusOr<void*> copy = CopyToScratch(step, view, view.dtype);
  if (!copy.ok()) return copy.status();
  return Transpose{*copy, CUBLAS_OP_N, static_cast<int>(view.shape[1])};
}

// Only the shapes decide it, so a product has the same algorithm whatever memory is free.
size_t WorkspaceBytes(const TensorView& a, const TensorView& b) {
  const size_t elements = static_cast<size_t>(a.numel()) + b.numel() + a.shape[0] * b.shape[1];
  const size_t wanted =
      std::min(elements, kMaxBlasWorkspaceBytes) * SizeOf(a.dtype) * kBlasWorkspacePerByte;
  return std::clamp(std::bit_ceil(wanted), kMinBlasWorkspaceBytes, kMaxBlasWorkspaceBytes);
}

}  // namespace

size_t GemmScratch(const TensorView& a, const TensorView& b) {
  size_t bytes = WorkspaceBytes(a, b);
  for (const TensorView* matrix : {&a, &b}) {
    if (!BlasLayoutOf(*matrix)) bytes += ScratchBytes(matrix->numel() * SizeOf(matrix->dtype));
  }
  return bytes;
}

absl::Status Gemm(Step step, void* out, const TensorView& a, const TensorView& b) {
  EAGERVM_ASSIGN(const Transpose left, TransposeOf(step, b));
  EAGERVM_ASSIGN(const Transpose right, TransposeOf(step, a));
  const size_t workspace_bytes = WorkspaceBytes(a, b);
  EAGERVM_ASSIGN(char* const workspace, step.Scratch<char>(workspace_bytes));
  EAGERVM_ASSIGN(const BlasHandle handle, BorrowBlasHandle(step.device()));
  // In this order, since setting the stream resets the workspace.
  EAGERVM_TRY(CheckBlas(cublasSetStream(handle.get(), step.stream()), "cublasSetStream"));
  EAGERVM_TRY(CheckBlas(cublasSetWorkspace(handle.get(), workspace, workspace_bytes),
                        "cublasSetWorkspace"));

  const auto m = static_cast<int>(a.shape[0]);
  const auto k = static_cast<int>(a.shape[1]);
  const auto n = static_cast<int>(b.shape[1]);
  // The transpose of a b is the transpose of b times that of a.
  const auto run = [&]<class T>(auto gemm, T one, T zero) {
    return gemm(handle.get(), left.operation, right.operation, n, m, k, &one,
                static_cast<const T*>(left.data), left.leading, static_cast<const T*>(right.data),
                right.leading, &zero, static_cast<T*>(out), n);
  };
  return a.dtype == DType::kF32 ? CheckBlas(run(cublasSgemm, 1.0F, 0.0F), "cublasSgemm")
                                : CheckBlas(run(cublasDgemm, 1.0, 0.0), "cublasDgemm");
}

}  // namespace eagervm::cuda
