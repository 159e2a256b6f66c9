// The only way into OpenBLAS. Thread-safe.
//
// OpenBLAS is not safe to call as it comes. It has work buffers for only so many callers, and
// retries for ever if it cannot map one. Its threads serve one product at a time. Its handlers for
// fork and exit take those threads and buffers away from a call in progress. So callers are
// admitted here, each call runs on its caller's thread alone, and fork and exit wait for the calls.
#pragma once

#include <cstdint>

#include "backend/blas_layout.h"

namespace eagervm::cpu {

template <class T>
struct BlasMatrix {
  const T* data;
  backend::BlasLayout layout;
};

// Sets out = a b, or adds that to it. `a` has m rows and k columns, and `out` is stored by rows.
template <class T>
struct Gemm {
  int m, k, n;
  BlasMatrix<T> a, b;
  T* out;
  int out_leading;
  bool adds;
};

// These return false, having done nothing, if OpenBLAS has no memory or the process is exiting.
// `parts` is the number of such calls that the product makes side by side.
bool TryGemm(const Gemm<float>& call, int parts);
bool TryGemm(const Gemm<double>& call, int parts);

// Installs the handlers for fork. It is called before any product is submitted, since a handler
// that is added while another thread forks would miss that fork.
void PrepareOpenBlas();

// How many threads one product may use: the number that OpenBLAS itself is set to use.
int ThreadsPerProduct();

}  // namespace eagervm::cpu
