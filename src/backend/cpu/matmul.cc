// The matrix product. Its output is cut into one part for each thread, and each part is computed in
// blocks. The cuts depend on the shapes and the number of threads, and never on timing.
#include <algorithm>
#include <array>
#include <memory>
#include <new>

#include "backend/blas_layout.h"
#include "backend/cpu/kernels.h"
#include "backend/cpu/openblas.h"
#include "backend/cpu/parallel.h"

namespace eagervm::cpu {
namespace {

// The fewest multiplications that repay the waking of another thread.
constexpr double kWorkPerPart = 1 << 22;
// Parts begin at multiples of this, so that they fill the processor's vectors and cache lines.
constexpr int64_t kPartAlignment = 16;
// OpenBLAS packs its operands again for each block, so blocks should be large. But a fork or an
// exit waits for the block in progress.
constexpr int64_t kBlockSide = 4096;
constexpr int64_t kBlockDepth = 2048;
// The side of a block whose operand must be copied, which keeps each copy within 2 MiB.
constexpr int64_t kCopiedSide = 128;

// A matrix, or a block of one.
template <class T>
struct Matrix {
  Matrix Block(int64_t row, int64_t column, int64_t most_rows, int64_t most_columns) const {
    return {data + row * strides[0] + column * strides[1],
            {std::min(most_rows, rows() - row), std::min(most_columns, columns() - column)},
            strides};
  }
  int64_t rows() const { return shape[0]; }
  int64_t columns() const { return shape[1]; }
  TensorView view() const { return {data, kTypeOf<T>, shape, strides}; }

  T* data;
  std::array<int64_t, 2> shape;
  std::array<int64_t, 2> strides;
};

template <class T>
Matrix<T> MatrixOf(const TensorView& view) {
  return {view.As<T>(), {view.shape[0], view.shape[1]}, {view.strides[0], view.strides[1]}};
}

// Sets out = a b, or adds that to it, without OpenBLAS and without allocating. Short runs of terms
// are added up apart, which keeps the rounding error of floats near OpenBLAS's.
template <class T>
void MultiplyByLoops(const Matrix<T>& a, const Matrix<T>& b, const Matrix<T>& out, bool adds) {
  constexpr int64_t kRun = 256, kWidth = 1024;
  T partial[kWidth];
  for (int64_t row = 0; row < out.rows(); ++row) {
    for (int64_t column = 0; column < out.columns(); column += kWidth) {
      const int64_t width = std::min(kWidth, out.columns() - column);
      T* const total = out.data + row * out.strides[0] + column;
      if (!adds) std::fill_n(total, width, T{});
      for (int64_t first = 0; first < a.columns(); first += kRun) {
        std::fill_n(partial, width, T{});
        for (int64_t i = first; i < std::min(first + kRun, a.columns()); ++i) {
          MapRow(partial, 1, width,
                 formulas::Axpy<T>{a.data[row * a.strides[0] + i * a.strides[1]]},
                 Strided<T>{partial, 1},
                 Strided<T>{b.data + i * b.strides[0] + column * b.strides[1], b.strides[1]});
        }
        VectorLoop(total, width, formulas::Add(), total, partial);
      }
    }
  }
}

// Hands an operand's blocks to OpenBLAS, as copies if it cannot take their strides.
template <class T>
class BlasOperand {
 public:
  // Returns nothing if there is no memory for a copy.
  std::optional<BlasMatrix<T>> Prepare(const Matrix<T>& block) {
    const TensorView view = block.view();
    if (const std::optional<BlasLayout> layout = BlasLayoutOf(view)) return {{block.data, *layout}};
    if (view.numel() > capacity_) {
      copy_.reset(new (std::nothrow) T[view.numel()]);
      capacity_ = copy_ != nullptr ? view.numel() : 0;
    }
    if (copy_ == nullptr) return std::nullopt;
    T* row = copy_.get();
    for (int64_t i = 0; i < block.rows(); ++i, row += block.columns()) {
      MapRow(row, 1, block.columns(), formulas::ConvertTo<T>(),
             Strided<T>{block.data + i * block.strides[0], block.strides[1]});
    }
    return {{copy_.get(), {false, static_cast<int>(block.columns())}}};
  }

 private:
  std::unique_ptr<T[]> copy_;
  int64_t capacity_ = 0;
};

template <class T>
void MultiplyByBlocks(const Matrix<T>& a, const Matrix<T>& b, const Matrix<T>& out, int parts) {
  const auto side_for = [](const Matrix<T>& operand) {
    const Matrix<T> corner = operand.Block(0, 0, kBlockSide, kBlockSide);
    return BlasLayoutOf(corner.view()) ? kBlockSide : kCopiedSide;
  };
  const int64_t height = side_for(a), width = side_for(b);
  BlasOperand<T> left, right;
  for (int64_t depth = 0; depth < a.columns(); depth += kBlockDepth) {
    for (int64_t column = 0; column < out.columns(); column += width) {
      const Matrix<T> y = b.Block(depth, column, kBlockDepth, width);
      const std::optional<BlasMatrix<T>> blas_y = right.Prepare(y);
      for (int64_t row = 0; row < out.rows(); row += height) {
        const Matrix<T> x = a.Block(row, depth, height, kBlockDepth);
        const Matrix<T> z = out.Block(row, column, height, width);
        const std::optional<BlasMatrix<T>> blas_x = left.Prepare(x);
        const std::optional<BlasLayout> blas_z = BlasLayoutOf(z.view());
        const bool done = blas_x && blas_y && blas_z && !blas_z->by_columns &&
                          TryGemm(Gemm<T>{static_cast<int>(x.rows()), static_cast<int>(x.columns()),
                                          static_cast<int>(y.columns()), *blas_x, *blas_y, z.data,
                                          blas_z->leading, depth != 0},
                                  parts);
        if (!done) MultiplyByLoops(x, y, z, depth != 0);
      }
    }
  }
}

int64_t DivideUp(int64_t a, int64_t b) { return (a + b - 1) / b; }

// The rows and columns of each of at most `parts` parts. A thread multiplies its part's area and
// packs its sides, and packing an element costs about as much as 32 multiplications.
std::array<int64_t, 2> PartShape(int64_t rows, int64_t columns, int parts) {
  const auto cut = [](int64_t size, int count) {
    return std::min(size, DivideUp(DivideUp(size, count), kPartAlignment) * kPartAlignment);
  };
  const auto cost = [](const std::array<int64_t, 2>& shape) {
    return shape[0] * shape[1] + 32 * (shape[0] + shape[1]);
  };
  std::array<int64_t, 2> best = {rows, columns};
  for (int down = parts; down >= 1; --down) {
    const std::array<int64_t, 2> shape = {cut(rows, down), cut(columns, parts / down)};
    if (cost(shape) < cost(best)) best = shape;
  }
  return best;
}

template <class T>
absl::Status MatMul(const KernelArgs& args) {
  const Matrix<T> a = MatrixOf<T>(args.inputs[0]), b = MatrixOf<T>(args.inputs[1]);
  const Matrix<T> out = MatrixOf<T>(args.outputs[0]);
  const int64_t count = args.outputs[0].numel();
  if (count == 0 || a.columns() == 0) {
    std::fill_n(out.data, count, T{});
    return absl::OkStatus();
  }
  const auto multiply = [](const Matrix<T>& x, const Matrix<T>& y, const Matrix<T>& z,
                           [[maybe_unused]] int parts) {
    if constexpr (std::is_floating_point_v<T>) {
      MultiplyByBlocks(x, y, z, parts);
    } else {
      MultiplyByLoops(x, y, z, /*adds=*/false);
    }
  };
  const double worthwhile =
      static_cast<double>(count) * static_cast<double>(a.columns()) / kWorkPerPart;
  if (worthwhile < 2) {
    multiply(a, b, out, 1);
    return absl::OkStatus();
  }
  const int cores = ThreadsPerProduct();
  const auto threads = static_cast<int>(std::min<double>(cores, worthwhile));
  const std::array<int64_t, 2> shape = PartShape(out.rows(), out.columns(), threads);
  const int64_t across = DivideUp(out.columns(), shape[1]);
  const auto parts = static_cast<int>(DivideUp(out.rows(), shape[0]) * across);
  ParallelFor(parts, cores, [&](int part) {
    const int64_t row = part / across * shape[0], column = part % across * shape[1];
    multiply(a.Block(row, 0, shape[0], a.columns()), b.Block(0, column, b.rows(), shape[1]),
             out.Block(row, column, shape[0], shape[1]), parts);
  });
  return absl::OkStatus();
}

}  // namespace

void AddMatMulKernels(Kernels& kernels) {
  PrepareOpenBlas();
  kernels.Add("matmul", WideNumbers(),
              []<class T>(const KernelArgs& args) { return MatMul<T>(args); });
}

}  // namespace eagervm::cpu
