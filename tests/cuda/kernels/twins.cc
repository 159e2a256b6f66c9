#include "twins.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace eagervm::testing {
namespace {

// Calls `function` with every axis of the inputs seen from its far end.
template <class Args, class F>
auto WithReversedInputs(Args args, const F& function) {
  std::vector<TensorView> inputs(args.inputs.begin(), args.inputs.end());
  std::vector<Dims> strides(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    TensorView& view = inputs[i];
    if (view.numel() == 0 || view.strides.size() != view.shape.size()) continue;
    for (int axis = 0; axis < view.rank(); ++axis) {
      const int64_t to_last = (view.shape[axis] - 1) * view.strides[axis] * SizeOf(view.dtype);
      if (view.data != nullptr) view.data = view.As<char>() + to_last;
      strides[i].push_back(-view.strides[axis]);
    }
    view.strides = strides[i];
  }
  args.inputs = inputs;
  return function(args);
}

OperatorDef Reversed(OperatorDef def) {
  def.name = "reversed_" + std::string(def.name.view());
  for (KernelDef& kernel : def.kernels) {
    kernel.run = [run = kernel.run](const KernelArgs& args) {
      return WithReversedInputs(args, run);
    };
    if (!kernel.scratch_bytes) continue;
    kernel.scratch_bytes = [need = kernel.scratch_bytes](const OperatorArgs& args) {
      return WithReversedInputs(args, need);
    };
  }
  return def;
}

std::string Describe(const Tensor& x) { return ToString(x.dtype()) + ToString(x.shape()); }

// Empty if there is none.
std::string Difference(const Twin& twin, double tolerance) {
  if (Describe(twin.gpu) != Describe(twin.cpu))
    return Describe(twin.gpu) + " for " + Describe(twin.cpu);
  if (BytesOf(twin.gpu).value() == BytesOf(twin.cpu).value()) return "";
  const auto widened = [](const Tensor& x) {
    return Get(ops::Cast(Get(ops::To(x, Device::Cpu())), kF64)).Read<double>().value();
  };
  const std::vector<double> cpu = widened(twin.cpu);
  const std::vector<double> gpu = widened(twin.gpu);
  for (size_t i = 0; i < cpu.size(); ++i) {
    const bool close = std::isfinite(cpu[i]) &&
                       std::abs(gpu[i] - cpu[i]) <= tolerance * std::max(1.0, std::abs(cpu[i]));
    if (close || gpu[i] == cpu[i] || (std::isnan(gpu[i]) && std::isnan(cpu[i]))) continue;
    return fmt::format("element {} is {}, not {}", i, gpu[i], cpu[i]);
  }
  return twin.cpu.dtype() <= kBF16 ? "" : "the integers' low bits differ";
}

template <class F>
void Change(Twin& twin, F view) {
  twin = {Get(view(twin.cpu)), Get(view(twin.gpu))};
}

}  // namespace

Twins::Twins() {
  ContextOptions options;
  cuda::AddTo(options);
  for (OperatorDef def : std::vector(options.operators))
    options.operators.push_back(Reversed(std::move(def)));
  context = Context::Create(std::move(options)).value();
}

Dims Twins::AnyShape() {
  Dims shape(Below(8) == 0 ? kMaxRank : Below(5));
  for (int64_t& size : shape) size = Below(40) == 0 ? 0 : 1 + Below(shape.size() > 4 ? 2 : 6);
  return shape;
}

Dims Twins::Broadcastable(DimSpan shape) {
  Dims result(shape.begin() + (Below(2) == 0 ? 0 : Below(std::ssize(shape) + 1)), shape.end());
  for (int64_t& size : result) size = Below(4) == 0 ? 1 : size;
  return result;
}

Operand Twins::Dense(DType type, DimSpan shape, Choices values) {
  std::vector<double> drawn(TensorView{nullptr, type, shape}.numel());
  for (double& value : drawn) value = values[Below(std::ssize(values))];
  const Tensor cpu = Get(ops::Cast(Get(context->FromHost<double>(drawn, shape)), type));
  const Twin twin = {cpu, Get(ops::To(cpu, Device::Cuda()))};
  return {twin, twin};
}

Operand Twins::AnyView(DType type, DimSpan shape, Choices values, bool writable) {
  const int64_t rank = std::ssize(shape);
  if (rank == 0 || Below(4) == 0) return Dense(type, shape, values);
  const int64_t sliced = Below(rank), expanded = Below(rank), first = Below(rank),
                second = Below(rank);
  const int64_t begin = Below(2), step = 1 + Below(2);
  Dims stored(shape.begin(), shape.end());
  if (!writable && Below(3) == 0) stored[expanded] = 1;
  const int64_t end = stored[sliced] = begin + stored[sliced] * step;
  std::swap(stored[first], stored[second]);

  Operand operand = Dense(type, stored, values);
  Change(operand.view, [&](const Tensor& x) { return x.Transpose(first, second); });
  Change(operand.view, [&](const Tensor& x) { return x.Slice(sliced, begin, end, step); });
  Change(operand.view, [&](const Tensor& x) { return x.Expand(shape); });
  return operand;
}

void Twins::Compare(const std::string& name, const std::vector<Operand>& inputs,
                    absl::Span<const NamedAttribute> attributes, double tolerance) {
  std::string call = name;
  std::vector<TensorArg> on_cpu, on_gpu;
  for (const Operand& input : inputs) {
    call += " " + Describe(input.view.cpu) + " by " + ToString(input.view.cpu.strides());
    on_cpu.emplace_back(input.view.cpu);
    on_gpu.emplace_back(input.view.gpu);
  }
  INFO(call);
  const absl::StatusOr<Tensors> cpu = context->Call(name, {on_cpu, attributes, Device::Cpu()});
  const absl::StatusOr<Tensors> gpu = context->Call(name, {on_gpu, attributes, Device::Cuda()});
  ThrowIfError(cpu.status());
  ThrowIfError(gpu.status());
  for (size_t i = 0; i < cpu->size(); ++i)
    ExpectText(Difference({(*cpu)[i], (*gpu)[i]}, tolerance), "");
  for (const Operand& input : inputs) ExpectText(Difference(input.whole, tolerance), "");
}

}  // namespace eagervm::testing
