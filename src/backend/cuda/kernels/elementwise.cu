// Arithmetic, comparisons and `where`.
#include <functional>

#include "backend/cuda/kernels/kernels.h"
#include "backend/cuda/kernels/map.cuh"
#include "status_macros.h"

namespace eagervm::cuda {
namespace {

template <class T>
struct FindZero {
  __device__ void operator()(int64_t index) const {
    if (divisors[walk.At(index).of[0]] == 0) *found = *failed = 1;
  }
  Walk<1> walk;
  const T* divisors;
  int* found;   // On the device, where the next kernel's threads can read it quickly.
  int* failed;  // The instruction's FailureFlag.
};

struct DivUnlessZeroFound {
  template <class T>
  __device__ T operator()(T a, T b) const {
    return *found != 0 ? a : formulas::Div()(a, b);
  }
  const int* found;
};

template <class T, class F>
absl::Status MapTwo(const KernelArgs& args, F formula) {
  return Map<T, T>(StreamOf(args.context), formula, args.outputs[0], args.inputs[0],
                   args.inputs[1]);
}

// As on the CPU, all divisors are checked first, so that a call in place that fails loses nothing.
template <class T>
absl::Status Divide(const KernelArgs& args) {
  if constexpr (std::is_integral_v<T>) {
    Step step(args);
    EAGERVM_ASSIGN(int* const failed,
                   FailureFlag(absl::InvalidArgumentError(formulas::kDivisionByZero)));
    EAGERVM_ASSIGN(int* const found, step.Scratch<int>(1));
    EAGERVM_TRY(Check(cudaMemsetAsync(found, 0, sizeof(int), step.stream()), "cudaMemsetAsync"));
    const TensorView& divisors = args.inputs[1];
    const FindZero<T> find = {WalkOver(args.outputs[0].shape, divisors), divisors.As<T>(), found,
                              failed};
    EAGERVM_TRY(ForEachIndex(step.stream(), find.walk.count, find));
    return MapTwo<T>(args, DivUnlessZeroFound{found});
  } else {
    return MapTwo<T>(args, formulas::Div());
  }
}

template <class F, class List>
void AddUnary(KernelTable& kernels, const char* name, List types) {
  kernels.Add(name, types, []<class T>(const KernelArgs& args) {
    return Map<T>(StreamOf(args.context), F(), args.outputs[0], args.inputs[0]);
  });
}

template <class F, class List>
void AddBinary(KernelTable& kernels, const char* name, List types) {
  kernels.Add(name, types, []<class T>(const KernelArgs& args) { return MapTwo<T>(args, F()); });
}

// a > b is b < a, so the two share their kernels.
template <class F, class List>
void AddSwapped(KernelTable& kernels, const char* name, List types) {
  kernels.Add(name, types, []<class T>(const KernelArgs& args) {
    return Map<T, T>(StreamOf(args.context), F(), args.outputs[0], args.inputs[1], args.inputs[0]);
  });
}

}  // namespace

size_t DivScratch(const OperatorArgs& args) {
  const DType type = args.inputs[0].dtype;
  return type == DType::kF32 || type == DType::kF64 ? 0 : ScratchBytes(sizeof(int));
}

void AddElementwiseKernels(KernelTable& kernels) {
  using formulas::Compare;
  AddBinary<formulas::Add>(kernels, "add", Numbers());
  AddBinary<formulas::Sub>(kernels, "sub", Numbers());
  AddBinary<formulas::Mul>(kernels, "mul", Numbers());
  kernels.Add("div", Numbers(), []<class T>(const KernelArgs& args) { return Divide<T>(args); });
  AddBinary<Compare<std::equal_to<>>>(kernels, "eq", NumbersAndBool());
  AddBinary<Compare<std::not_equal_to<>>>(kernels, "ne", NumbersAndBool());
  AddBinary<Compare<std::less<>>>(kernels, "lt", NumbersAndBool());
  AddBinary<Compare<std::less_equal<>>>(kernels, "le", NumbersAndBool());
  AddSwapped<Compare<std::less<>>>(kernels, "gt", NumbersAndBool());
  AddSwapped<Compare<std::less_equal<>>>(kernels, "ge", NumbersAndBool());

  kernels.Add("axpy", Numbers(), []<class T>(const KernelArgs& args) {
    return MapTwo<T>(args, formulas::Axpy<T>{Scalar<T>(args.attributes[0])});
  });
  kernels.Add("where", AllTypes(), []<class T>(const KernelArgs& args) {
    return Map<uint8_t, T, T>(StreamOf(args.context), formulas::Where(), args.outputs[0],
                              args.inputs[0], args.inputs[1], args.inputs[2]);
  });
  AddUnary<formulas::Relu>(kernels, "relu", Numbers());
  AddUnary<formulas::Exp>(kernels, "exp", Floats());
  AddUnary<formulas::Log>(kernels, "log", Floats());
}

}  // namespace eagervm::cuda
