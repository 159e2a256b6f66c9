// A symmetric matrix in square tiles, and the four kernels of its Cholesky factorisation.
#pragma once

#include <cblas.h>

#include <cmath>
#include <cstddef>
#include <vector>

// From LAPACK, which OpenBLAS includes. The last argument is the length of the first.
extern "C" void dpotrf_(const char*, const blasint*, double*, const blasint*, blasint*, size_t);

// The tiles on and below the diagonal of the Lehmer matrix, whose factor is known in closed form.
class Tiles {
 public:
  Tiles(int count, int size) : count_(count), size_(size), values_(Index(count, 0) * size * size) {
    ForEachElement([](double& value, double row, double column) { value = column / row; });
  }

  int count() const { return count_; }  // Along one side.
  static size_t Index(size_t i, size_t j) { return i * (i + 1) / 2 + j; }
  double* at(int i, int j) { return &values_[Index(i, j) * size_ * size_]; }

  bool IsFactor() {
    bool right = true;
    ForEachElement([&](double value, double row, double column) {
      right &= std::abs(value * row / std::sqrt(2 * column - 1) - 1) < 1e-6;
    });
    return right;
  }

  // Factorises (k, k). Returns false if the matrix is not positive definite.
  bool Potrf(int k) {
    blasint error = 0;
    dpotrf_("L", &size_, at(k, k), &size_, &error, 1);
    return error == 0;
  }
  // Divides (i, k) by the transpose of (k, k).
  void Trsm(int i, int k) {
    cblas_dtrsm(CblasColMajor, CblasRight, CblasLower, CblasTrans, CblasNonUnit, size_, size_, 1,
                at(k, k), size_, at(i, k), size_);
  }
  // Subtracts from (i, i) the product of (i, k) and its transpose.
  void Syrk(int i, int k) {
    cblas_dsyrk(CblasColMajor, CblasLower, CblasNoTrans, size_, size_, -1, at(i, k), size_, 1,
                at(i, i), size_);
  }
  // Subtracts from (i, j) the product of (i, k) and the transpose of (j, k).
  void Gemm(int i, int j, int k) {
    cblas_dgemm(CblasColMajor, CblasNoTrans, CblasTrans, size_, size_, size_, -1, at(i, k), size_,
                at(j, k), size_, 1, at(i, j), size_);
  }

 private:
  // Visits the lower triangle. Rows and columns count from 1.
  void ForEachElement(auto visit) {
    for (int j = 0; j < count_; ++j) {
      for (int i = j; i < count_; ++i) {
        for (int c = 0; c < size_; ++c) {
          for (int r = i == j ? c : 0; r < size_; ++r)
            visit(at(i, j)[c * size_ + r], i * size_ + r + 1, j * size_ + c + 1);
        }
      }
    }
  }

  int count_;
  blasint size_;
  std::vector<double> values_;
};
