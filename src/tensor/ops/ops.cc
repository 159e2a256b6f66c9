#include <eagervm/tensor/ops.h>
#include <fmt/format.h>

#include <utility>

#include "status_macros.h"
#include "tensor/ops/dispatch.h"
#include "tensor/ops/storage.h"

namespace eagervm::ops {
namespace {

using internal::TensorAccess;

[[gnu::cold, gnu::noinline]] absl::Status NoFirstInput(std::string_view name) {
  return absl::InvalidArgumentError(fmt::format("{}: the first input names no tensor", name));
}

absl::Status CallOnFirstInput(std::string_view name, const OperatorCall& call, Site site,
                              Tensors& outputs) {
  if (call.inputs.empty() || !*call.inputs[0].tensor) return NoFirstInput(name);
  return Dispatch(internal::StorageOf(*call.inputs[0].tensor).runtime(), name, call, site, outputs);
}

Result Random(const char* name, Context& context, Generator& generator, DimSpan shape,
              TensorOptions kind, Site site) {
  const NamedAttribute attributes[] = {
      {"shape", shape}, {"dtype", kind.dtype}, {"seed", generator.seed()}};
  EAGERVM_ASSIGN(Tensors outputs,
                 context.Call(name, {{}, attributes, kind.device, &generator}, site));
  return std::move(outputs.front());
}

}  // namespace

Result Apply(std::string_view name, const OperatorCall& call, Site site) {
  Tensors outputs;
  EAGERVM_TRY(CallOnFirstInput(name, call, site, outputs));
  if (outputs.empty()) return absl::InvalidArgumentError(fmt::format("{} has no output", name));
  return std::move(outputs.front());
}

Result Full(Context& context, DimSpan shape, Attribute value, TensorOptions kind, Site site) {
  return internal::Full(TensorAccess::RuntimeOf(context),
                        {kind.dtype, {shape.begin(), shape.end()}}, value, kind.device, site);
}

Result Uniform(Context& context, Generator& generator, DimSpan shape, TensorOptions kind,
               Site site) {
  return Random("uniform", context, generator, shape, kind, site);
}

Result Normal(Context& context, Generator& generator, DimSpan shape, TensorOptions kind,
              Site site) {
  return Random("normal", context, generator, shape, kind, site);
}

absl::StatusOr<CrossEntropy> SoftmaxCrossEntropy(const Tensor& logits, const Tensor& labels,
                                                 Site site) {
  Tensors outputs;
  EAGERVM_TRY(CallOnFirstInput("softmax_cross_entropy", {{logits, labels}}, site, outputs));
  return CrossEntropy{std::move(outputs[0]), std::move(outputs[1])};
}

}  // namespace eagervm::ops
