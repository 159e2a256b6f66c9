// The example's loop with OpenMP `task depend`, on the process's cores. A tile's first element
// stands for it.
#include "peers/cholesky/harness.h"

namespace {

void Factorise(Tiles* a) {
  // clang-format off
  for (int k = 0; k < a->count(); ++k) {
#pragma omp task depend(inout : a->at(k, k)[0])
    a->Potrf(k);  // A failure shows in the result.
    for (int i = k + 1; i < a->count(); ++i) {
#pragma omp task depend(in : a->at(k, k)[0]) depend(inout : a->at(i, k)[0])
      a->Trsm(i, k);
    }
    for (int i = k + 1; i < a->count(); ++i) {
#pragma omp task depend(in : a->at(i, k)[0]) depend(inout : a->at(i, i)[0])
      a->Syrk(i, k);
      for (int j = k + 1; j < i; ++j) {
#pragma omp task depend(in : a->at(i, k)[0], a->at(j, k)[0]) depend(inout : a->at(i, j)[0])
        a->Gemm(i, j, k);
      }
    }
  }
  // clang-format on
}

}  // namespace

int main() {
  return eagervm::bench::MeasureCholesky([](Tiles& matrix) {
#pragma omp parallel
#pragma omp single
    Factorise(&matrix);
  });
}
