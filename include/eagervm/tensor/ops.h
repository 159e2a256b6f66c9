// The built-in operators: typed shorthands for Context::Call. docs/tensors.md lists their types.
// Thread-safe. Operands have one type, with no promotion, and broadcast as in NumPy.
#pragma once

#include <absl/status/statusor.h>
#include <eagervm/tensor/context.h>

#include <atomic>
#include <cstdint>
#include <string_view>

namespace eagervm {
namespace internal {
struct ProgramData;
}

// Hands out its random numbers at the call, so they do not depend on when or where kernels run.
// Copies share one sequence. Thread-safe.
class Generator {
 public:
  explicit Generator(uint64_t seed) : seed_(seed) {}
  uint64_t seed() const { return seed_; }
  uint64_t Take(uint64_t count) { return position_->fetch_add(count); }

  friend auto operator<=>(const Generator&, const Generator&) = default;

 private:
  friend struct internal::ProgramData;

  uint64_t seed_;
  std::shared_ptr<std::atomic<uint64_t>> position_ = std::make_shared<std::atomic<uint64_t>>(0);
};

struct TensorOptions {
  DType dtype = DType::kF32;
  Device device = {};
};

namespace ops {

using Result = absl::StatusOr<Tensor>;

// Calls an operator of one output in the Context of its first input.
EAGERVM_API Result Apply(std::string_view name, const OperatorCall& call,
                         Site site = Site::Current());

EAGERVM_API Result Full(Context& context, DimSpan shape, Attribute value, TensorOptions kind = {},
                        Site site = Site::Current());
// In [0, 1), and of mean 0 and variance 1.
EAGERVM_API Result Uniform(Context& context, Generator& generator, DimSpan shape,
                           TensorOptions kind = {}, Site site = Site::Current());
EAGERVM_API Result Normal(Context& context, Generator& generator, DimSpan shape,
                          TensorOptions kind = {}, Site site = Site::Current());

// Most shorthands exist for Tensor and for GlobalTensor. These macros define them for the type T,
// by way of a function like ApplyLocal.
#define EAGERVM_UNARY(T, apply, Function, name)                                    \
  inline absl::StatusOr<T> Function(const T& x, Site site = Site::Current()) {     \
    return apply(name, {x}, {}, site);                                             \
  }                                                                                \
  inline absl::Status Function##InPlace(const T& x, Site site = Site::Current()) { \
    return apply(name "_", {x}, {}, site).status();                                \
  }
#define EAGERVM_BINARY(T, apply, Function, name)                                           \
  inline absl::StatusOr<T> Function(const T& a, const T& b, Site site = Site::Current()) { \
    return apply(name, {a, b}, {}, site);                                                  \
  }
#define EAGERVM_ARITHMETIC(T, apply, Function, name)                                           \
  EAGERVM_BINARY(T, apply, Function, name)                                                     \
  inline absl::Status Function##InPlace(const T& a, const T& b, Site site = Site::Current()) { \
    return apply(name "_", {a, b}, {}, site).status();                                         \
  }
// It reduces over `axes`, or over all if that is empty.
#define EAGERVM_REDUCTION(T, apply, Function, name)                                        \
  inline absl::StatusOr<T> Function(const T& x, DimSpan axes = {}, bool keep_dims = false, \
                                    Site site = Site::Current()) {                         \
    return apply(name, {x}, {{"axes", axes}, {"keep_dims", keep_dims}}, site);             \
  }
#define EAGERVM_COMMON_OPERATORS(T, apply)                                                    \
  EAGERVM_UNARY(T, apply, Relu, "relu") /* And ReluInPlace, and so on. */                     \
  EAGERVM_UNARY(T, apply, Exp, "exp")                                                         \
  EAGERVM_UNARY(T, apply, Log, "log")                                                         \
  EAGERVM_ARITHMETIC(T, apply, Add, "add") /* And AddInPlace, and so on. */                   \
  EAGERVM_ARITHMETIC(T, apply, Sub, "sub")                                                    \
  EAGERVM_ARITHMETIC(T, apply, Mul, "mul")                                                    \
  EAGERVM_ARITHMETIC(T, apply, Div, "div")                                                    \
  EAGERVM_BINARY(T, apply, Equal, "eq")                                                       \
  EAGERVM_BINARY(T, apply, NotEqual, "ne")                                                    \
  EAGERVM_BINARY(T, apply, Less, "lt")                                                        \
  EAGERVM_BINARY(T, apply, LessEqual, "le")                                                   \
  EAGERVM_BINARY(T, apply, Greater, "gt")                                                     \
  EAGERVM_BINARY(T, apply, GreaterEqual, "ge")                                                \
  EAGERVM_BINARY(T, apply, MatMul, "matmul") /* Of two matrices. */                           \
  EAGERVM_REDUCTION(T, apply, Sum, "sum")                                                     \
  /* These two make a contiguous copy. */                                                     \
  inline absl::StatusOr<T> Clone(const T& x, Site site = Site::Current()) {                   \
    return apply("clone", {x}, {}, site);                                                     \
  }                                                                                           \
  inline absl::StatusOr<T> Cast(const T& x, DType type, Site site = Site::Current()) {        \
    return apply("cast", {x}, {{"dtype", type}}, site);                                       \
  }                                                                                           \
  inline absl::Status FillInPlace(const T& x, Attribute value, Site site = Site::Current()) { \
    return apply("fill_", {x}, {{"value", value}}, site).status();                            \
  }                                                                                           \
  /* It broadcasts, casts and crosses devices as needed. */                                   \
  inline absl::Status CopyInPlace(const T& to, const T& from, Site site = Site::Current()) {  \
    return apply("copy_", {to, from}, {}, site).status();                                     \
  }                                                                                           \
  /* y + alpha * x */                                                                         \
  inline absl::StatusOr<T> Axpy(const T& y, Attribute alpha, const T& x,                      \
                                Site site = Site::Current()) {                                \
    return apply("axpy", {y, x}, {{"alpha", alpha}}, site);                                   \
  }                                                                                           \
  inline absl::Status AxpyInPlace(const T& y, Attribute alpha, const T& x,                    \
                                  Site site = Site::Current()) {                              \
    return apply("axpy_", {y, x}, {{"alpha", alpha}}, site).status();                         \
  }                                                                                           \
  inline absl::StatusOr<T> Where(const T& condition, const T& a, const T& b,                  \
                                 Site site = Site::Current()) {                               \
    return apply("where", {condition, a, b}, {}, site);                                       \
  }

inline Result ApplyLocal(std::string_view name, absl::Span<const TensorArg> inputs,
                         absl::Span<const NamedAttribute> attributes, Site site) {
  return Apply(name, {inputs, attributes}, site);
}

EAGERVM_COMMON_OPERATORS(Tensor, ApplyLocal)
EAGERVM_REDUCTION(Tensor, ApplyLocal, Max, "max")
// The first maximum's row-major index among the axes.
EAGERVM_REDUCTION(Tensor, ApplyLocal, ArgMax, "argmax")

// A contiguous copy on `device`.
inline Result To(const Tensor& x, Device device, Site site = Site::Current()) {
  return Apply("clone", {{x}, {}, device}, site);
}
// The indices of the elements that are not zero, as i64 [count, rank]: a data-dependent shape.
inline Result Nonzero(const Tensor& x, Site site = Site::Current()) {
  return Apply("nonzero", {{x}}, site);
}

struct CrossEntropy {
  Tensor loss;      // The mean over the rows.
  Tensor gradient;  // Of that loss, by the logits.
};
// `logits` is [rows, classes], and `labels` is i64 [rows].
EAGERVM_API absl::StatusOr<CrossEntropy> SoftmaxCrossEntropy(const Tensor& logits,
                                                             const Tensor& labels,
                                                             Site site = Site::Current());

}  // namespace ops
}  // namespace eagervm
