#include "tensor/ops/signature.h"

#include <fmt/format.h>

#include <algorithm>
#include <string>

#include "reworded.h"
#include "status_macros.h"
#include "tensor/ops/layout.h"
#include "tensor/ops/storage.h"

namespace eagervm::internal {
namespace {

const char* TypeName(Attribute::Type type) {
  constexpr const char* kNames[] = {"a bool",       "an integer", "a number",
                                    "a type",       "a name",     "a list of integers",
                                    "a ReduceType", "a group",    "a program"};
  return kNames[static_cast<size_t>(type)];
}

[[gnu::noinline]] absl::Status CheckInPlace(const Operator& op, const OperatorArgs& args,
                                            const Signature& signature) {
  for (size_t i = 0; i < signature.outputs.size(); ++i) {
    const TensorSpec& spec = signature.outputs[i];
    const std::optional<int> reused = op.def.outputs[op.def.pieces ? 0 : i].may_reuse;
    if (!reused) continue;
    const TensorView& target = args.inputs[op.def.pieces ? i : *reused];
    if (target.dtype != spec.dtype || target.shape != DimSpan(spec.shape)) {
      return absl::InvalidArgumentError(
          fmt::format("the result is {}, which does not fit in `{}`",
                      internal::Describe({nullptr, spec.dtype, spec.shape}),
                      op.def.inputs[*reused].name.view()));
    }
  }
  return absl::OkStatus();
}

absl::Status RunInfer(const Operator& op, const OperatorArgs& args, Device device,
                      Signature& signature) {
  EAGERVM_TRY(op.def.infer(args, absl::MakeSpan(signature.outputs)));
  for (const TensorSpec& spec : signature.outputs) {
    EAGERVM_ASSIGN(const auto bytes, CheckedBytes(spec.dtype, spec.shape));
    signature.output_elements += static_cast<double>(bytes) / SizeOf(spec.dtype);
  }
  if (op.in_place) EAGERVM_TRY(CheckInPlace(op, args, signature));
  const DType type =
      args.inputs.empty() ? signature.outputs[0].dtype : args.inputs[op.def.typed_by].dtype;
  if (device.is_cpu()) signature.kernel = op.cpu_kernels[static_cast<size_t>(type)];
  if (signature.kernel == nullptr) signature.kernel = op.FindKernel(device, type);
  if (signature.kernel == nullptr) {
    return absl::InvalidArgumentError(
        fmt::format("there is no kernel for {} on {}", ToString(type), device.ToString()));
  }
  if (signature.kernel->scratch_bytes)
    signature.scratch_bytes = signature.kernel->scratch_bytes(args);
  if (signature.scratch_bytes <= kMaxTensorBytes) return absl::OkStatus();
  return absl::ResourceExhaustedError("the kernel needs over 2^56 bytes of scratch memory");
}

}  // namespace

OwnedAttributes::OwnedAttributes(absl::Span<const Attribute> attributes)
    : values_(attributes.begin(), attributes.end()) {
  for (Attribute& value : values_) {
    if (value.type() != Attribute::Type::kInts) continue;
    value = DimSpan(lists_.emplace_back(value.AsInts().begin(), value.AsInts().end()));
  }
}

absl::Status BadCall(const Operator& op, const std::string& why) {
  return absl::InvalidArgumentError(fmt::format("{}: {}", op.name, why));
}

const char* WhyUnusable(const Tensor& tensor) {
  return !tensor                 ? "names no tensor"
         : IsPlaceholder(tensor) ? "is a placeholder from a capture, and has no value here"
                                 : "belongs to another Context";
}

absl::Status UnusableInput(const Operator& op, size_t input, const Tensor& tensor) {
  return BadCall(
      op, fmt::format("input `{}` {}", op.def.inputs[input].name.view(), WhyUnusable(tensor)));
}

absl::Status InCall(const Operator& op, absl::Span<const TensorView> inputs,
                    const absl::Status& status) {
  std::string list;
  for (const TensorView& input : inputs)
    list += (list.empty() ? "" : ", ") + internal::Describe(input);
  return Reworded(status, fmt::format("{}({}): {}", op.name, list, std::string(status.message())));
}

absl::Status BindAttributes(const Operator& op, absl::Span<const NamedAttribute> given,
                            Attributes& bound) {
  const auto name_of = [](const AttributeDef& def) { return def.name.view(); };
  for (const NamedAttribute& attribute : given) {
    if (std::ranges::count(op.def.attributes, attribute.name, name_of) == 0) {
      return BadCall(op, fmt::format("there is no attribute `{}`", attribute.name));
    }
    if (std::ranges::count(given, attribute.name, &NamedAttribute::name) > 1) {
      return BadCall(op, fmt::format("attribute `{}` is given twice", attribute.name));
    }
  }
  for (const AttributeDef& def : op.def.attributes) {
    const auto* found = std::ranges::find(given, def.name.view(), &NamedAttribute::name);
    if (found == given.end() && !def.default_at_call && !def.default_value) {
      return BadCall(op, fmt::format("attribute `{}` is required", def.name.view()));
    }
    Attribute& value = bound.emplace_back(found != given.end()  ? found->value
                                          : def.default_at_call ? def.default_at_call()
                                                                : *def.default_value);
    if (value.is_large_unsigned() && def.type == Attribute::Type::kInt) {
      if (def.name != "seed") {  // A seed is any 64 bits, and its sign means nothing.
        return BadCall(op, fmt::format("attribute `{}` must be less than 2^63", def.name.view()));
      }
      value = value.AsInt();
    }
    if (!Fits(value, def.type)) {
      return BadCall(op, fmt::format("attribute `{}` must be {}, not {}", def.name.view(),
                                     TypeName(def.type), TypeName(value.type())));
    }
    if (def.type == Attribute::Type::kGroup && value.AsGroup().members.empty()) {
      return BadCall(op, fmt::format("attribute `{}` names no group", def.name.view()));
    }
  }
  return absl::OkStatus();
}

absl::Status InferSignature(const Operator& op, const OperatorArgs& args, Device device,
                            Signature& signature) {
  for (size_t left = op.def.pieces ? 0 : op.def.outputs.size(); left > 0; --left)
    signature.outputs.emplace_back();
  absl::Status status = RunInfer(op, args, device, signature);
  if (!status.ok()) status = InCall(op, args.inputs, status);
  return status;
}

absl::Status RefuseToResolve(int /*output*/, DimSpan /*shape*/) {
  return absl::FailedPreconditionError("the operator has not declared a data-dependent shape");
}

}  // namespace eagervm::internal
