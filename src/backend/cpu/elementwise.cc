#include <functional>

#include "backend/cpu/kernels.h"

namespace eagervm::cpu {
namespace {

template <class F>
void AddArithmetic(Kernels& kernels, const char* name) {
  kernels.Add(name, Numbers(), []<class T>(const KernelArgs& args) {
    return Map<T, T>(args.outputs[0], args.inputs.data(), F{});
  });
}

template <class Relation>
void AddComparison(Kernels& kernels, const char* name) {
  kernels.Add(name, NumbersAndBool(), []<class T>(const KernelArgs& args) {
    return Map<T, T>(args.outputs[0], args.inputs.data(), formulas::Compare<Relation>());
  });
}

// a > b is b < a, so the two share their loops.
template <class Relation>
void AddSwappedComparison(Kernels& kernels, const char* name) {
  kernels.Add(name, NumbersAndBool(), []<class T>(const KernelArgs& args) {
    const TensorView swapped[] = {args.inputs[1], args.inputs[0]};
    return Map<T, T>(args.outputs[0], swapped, formulas::Compare<Relation>());
  });
}

template <class F>
void AddTranscendental(Kernels& kernels, const char* name) {
  kernels.Add(name, Floats(), []<class T>(const KernelArgs& args) {
    const TensorView &out = args.outputs[0], &in = args.inputs[0];
    ForEachRow(out.shape, {&out, &in}, [&](const Offsets& at, const Offsets& steps, int64_t count) {
      MapRowInBlocks(out.As<T>() + at[0], steps[0], count, F{},
                     Strided<T>{in.As<T>() + at[1], steps[1]});
    });
    return absl::OkStatus();
  });
}

template <class T>
bool HasZero(const TensorView& view) {
  bool found = false;
  ForEachRow(view.shape, {&view}, [&](const Offsets& offsets, const Offsets& steps, int64_t count) {
    for (int64_t i = 0; i < count; ++i) found |= view.As<T>()[offsets[0] + i * steps[0]] == 0;
  });
  return found;
}

}  // namespace

void AddElementwiseKernels(Kernels& kernels) {
  AddArithmetic<formulas::Add>(kernels, "add");
  AddArithmetic<formulas::Sub>(kernels, "sub");
  AddArithmetic<formulas::Mul>(kernels, "mul");
  kernels.Add("div", Numbers(), []<class T>(const KernelArgs& args) {
    if constexpr (std::is_integral_v<T>) {
      if (args.outputs[0].numel() != 0 && HasZero<T>(args.inputs[1])) {
        return absl::InvalidArgumentError(formulas::kDivisionByZero);
      }
    }
    return Map<T, T>(args.outputs[0], args.inputs.data(), formulas::Div());
  });
  AddComparison<std::equal_to<>>(kernels, "eq");
  AddComparison<std::not_equal_to<>>(kernels, "ne");
  AddComparison<std::less<>>(kernels, "lt");
  AddComparison<std::less_equal<>>(kernels, "le");
  AddSwappedComparison<std::less<>>(kernels, "gt");
  AddSwappedComparison<std::less_equal<>>(kernels, "ge");

  kernels.Add("axpy", Numbers(), []<class T>(const KernelArgs& args) {
    return Map<T, T>(args.outputs[0], args.inputs.data(),
                     formulas::Axpy<T>{Scalar<T>(args.attributes[0])});
  });
  kernels.Add("where", AllTypes(), []<class T>(const KernelArgs& args) {
    return Map<uint8_t, T, T>(args.outputs[0], args.inputs.data(), formulas::Where());
  });
  kernels.Add("relu", Numbers(), []<class T>(const KernelArgs& args) {
    return Map<T>(args.outputs[0], args.inputs.data(), formulas::Relu());
  });
  AddTranscendental<formulas::Exp>(kernels, "exp");
  AddTranscendental<formulas::Log>(kernels, "log");
}

}  // namespace eagervm::cpu
