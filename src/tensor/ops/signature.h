// Checking a call against its operator's declaration: in the caller, or later on the VM thread.
#pragma once

#include <absl/container/inlined_vector.h>
#include <eagervm/tensor/context.h>

#include "tensor/ops/registry.h"

namespace eagervm::internal {

using Attributes = absl::InlinedVector<Attribute, 4>;
using Views = absl::InlinedVector<TensorView, 4>;

// Attributes with their own copies of the lists.
class OwnedAttributes {
 public:
  OwnedAttributes() = default;
  explicit OwnedAttributes(absl::Span<const Attribute> attributes);
  OwnedAttributes(OwnedAttributes&&) = default;
  OwnedAttributes& operator=(OwnedAttributes&&) = default;

  absl::Span<const Attribute> get() const { return values_; }

 private:
  std::vector<Attribute> values_;
  std::vector<std::vector<int64_t>> lists_;
};

// What a call comes to, for inputs of given types and shapes.
struct Signature {
  absl::InlinedVector<TensorSpec, 2> outputs;
  double output_elements = 0;  // Of all the outputs together.
  const KernelDef* kernel = nullptr;
  uint64_t scratch_bytes = 0;
};

// Puts the given attributes in the declaration's order, and fills in the defaults.
absl::Status BindAttributes(const Operator& op, absl::Span<const NamedAttribute> given,
                            Attributes& bound);

// Runs the infer function, checks what it says, and picks the kernel for `device`. For a
// collective, `signature.outputs` must already have its length.
absl::Status InferSignature(const Operator& op, const OperatorArgs& args, Device device,
                            Signature& signature);

// Puts the operator and its inputs' types and shapes in front of the message.
absl::Status InCall(const Operator& op, absl::Span<const TensorView> inputs,
                    const absl::Status& status);
absl::Status BadCall(const Operator& op, const std::string& why);
// For a tensor that is unset, belongs to another Context, or is a stray placeholder.
const char* WhyUnusable(const Tensor& tensor);
absl::Status UnusableInput(const Operator& op, size_t input, const Tensor& tensor);

// KernelArgs::resolve for an operator that has declared no data-dependent shape.
absl::Status RefuseToResolve(int output, DimSpan shape);

}  // namespace eagervm::internal
