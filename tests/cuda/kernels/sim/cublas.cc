// Stands in for cuBLAS on the simulated runtime. A product is the runtime call "cublasGemm".
#include <cublas_v2.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <string>

#include "cuda/sim/sim.h"

using namespace eagervm::sim;

struct cublasContext {  // NOLINT(readability-identifier-naming)
  int device = -1;
  void* memory = nullptr;  // So that a handle that is never destroyed counts as a leak.
  cudaStream_t stream = nullptr;
  Range workspace = {};
  std::atomic<int> callers = 0;
};

namespace {

cublasStatus_t Refuse(const char* why) {
  Breach(std::string("cuBLAS: ") + why);
  return CUBLAS_STATUS_INVALID_VALUE;
}

template <class F>
cublasStatus_t With(cublasHandle_t handle, F body) {
  int device = -1;
  if (cudaGetDevice(&device) != cudaSuccess) return CUBLAS_STATUS_NOT_INITIALIZED;
  if (handle == nullptr || handle->device != device)
    return Refuse("the handle's device is not current");
  const cublasStatus_t status =
      ++handle->callers == 1 ? body() : Refuse("two threads use one handle");
  --handle->callers;
  return status;
}

bool IsOn(int device, Range range) { return Describe(range.begin, range.bytes).device == device; }

// A matrix that is stored by columns, as its operation presents it.
template <class T>
struct Operand {
  T& operator()(int64_t row, int64_t column) const {
    return transposed ? data[column + row * leading] : data[row + column * leading];
  }
  int64_t height() const { return transposed ? columns : rows; }
  Range range() const {
    return {data, (((transposed ? rows : columns) - 1) * leading + height()) * sizeof(T)};
  }

  T* data;
  bool transposed;
  int64_t rows, columns, leading;
};

template <class T>
cublasStatus_t Gemm(cublasHandle_t handle, const T* alpha, Operand<const T> a, Operand<const T> b,
                    const T* beta, Operand<T> c) {
  return With(handle, [&] {
    if (std::min({c.rows, c.columns, a.columns}) <= 0) return Refuse("a size is not positive");
    if (a.leading < a.height() || b.leading < b.height() || c.leading < c.height()) {
      return Refuse("a leading dimension is too small");
    }
    if (handle->stream == nullptr) return Refuse("the handle is on the legacy stream");
    if (handle->workspace.bytes == 0) return Refuse("no workspace was set after the stream");
    if (IsOn(handle->device, {alpha, 1}) || IsOn(handle->device, {beta, 1})) {
      return Refuse("alpha and beta must be on the host");
    }
    const WorkOptions options = {.uses = {a.range(), b.range(), c.range(), handle->workspace},
                                 .kernel = reinterpret_cast<const void*>(&Gemm<T>)};
    for (const Range range : options.uses) {
      if (!IsOn(handle->device, range)) return Refuse("memory is not on the handle's device");
    }
    const auto multiply = [a, b, c, scale = *alpha, keep = *beta] {
      for (int64_t column = 0; column < c.columns; ++column) {
        for (int64_t row = 0; row < c.rows; ++row) {
          T sum = 0;
          for (int64_t i = 0; i < a.columns; ++i) sum += a(row, i) * b(i, column);
          c(row, column) = scale * sum + (keep == 0 ? 0 : keep * c(row, column));
        }
      }
    };
    if (Enqueue("cublasGemm", handle->stream, multiply, options) == cudaSuccess)
      return CUBLAS_STATUS_SUCCESS;
    cudaGetLastError();  // The real library has a runtime of its own.
    return CUBLAS_STATUS_EXECUTION_FAILED;
  });
}

}  // namespace

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  int device = -1;
  void* memory = nullptr;
  if (cudaGetDevice(&device) != cudaSuccess || cudaMalloc(&memory, 1) != cudaSuccess) {
    cudaGetLastError();
    return CUBLAS_STATUS_ALLOC_FAILED;
  }
  *handle = new cublasContext{device, memory};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  const cublasStatus_t status = With(handle, [&] {
    if (cudaFree(handle->memory) != cudaSuccess) cudaGetLastError();
    return CUBLAS_STATUS_SUCCESS;
  });
  delete handle;
  return status;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  return With(handle, [&] {
    handle->stream = stream;
    handle->workspace = {};
    return CUBLAS_STATUS_SUCCESS;
  });
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void* workspace, size_t bytes) {
  return With(handle, [&] {
    if (reinterpret_cast<uintptr_t>(workspace) % 256 != 0)
      return Refuse("the workspace is not aligned");
    handle->workspace = {workspace, bytes};
    return CUBLAS_STATUS_SUCCESS;
  });
}

const char* cublasGetStatusName(cublasStatus_t status) {
  return status == CUBLAS_STATUS_ALLOC_FAILED       ? "CUBLAS_STATUS_ALLOC_FAILED"
         : status == CUBLAS_STATUS_EXECUTION_FAILED ? "CUBLAS_STATUS_EXECUTION_FAILED"
                                                    : "another CUBLAS_STATUS";
}

cublasStatus_t cublasSgemm(cublasHandle_t handle, cublasOperation_t transa,
                           cublasOperation_t transb, int m, int n, int k, const float* alpha,
                           const float* a, int lda, const float* b, int ldb, const float* beta,
                           float* c, int ldc) {
  return Gemm<float>(handle, alpha, {a, transa != CUBLAS_OP_N, m, k, lda},
                     {b, transb != CUBLAS_OP_N, k, n, ldb}, beta, {c, false, m, n, ldc});
}

cublasStatus_t cublasDgemm(cublasHandle_t handle, cublasOperation_t transa,
                           cublasOperation_t transb, int m, int n, int k, const double* alpha,
                           const double* a, int lda, const double* b, int ldb, const double* beta,
                           double* c, int ldc) {
  return Gemm<double>(handle, alpha, {a, transa != CUBLAS_OP_N, m, k, lda},
                      {b, transb != CUBLAS_OP_N, k, n, ldb}, beta, {c, false, m, n, ldc});
}
