#include "tensor/ops/deferred_call.h"

#include <utility>

#include "status_macros.h"
#include "tensor/ops/layout.h"

namespace eagervm::internal {
namespace {

void SetLayout(DeferredState& state, DType type, DimSpan shape) {
  state.layout.dtype = type;
  state.layout.shape.assign(shape.begin(), shape.end());
  SetContiguousStrides(state.layout);
}

absl::Status Allocate(Allocator& allocator, DeferredState& state) {
  const uint64_t bytes = *CheckedBytes(state.layout.dtype, state.layout.shape);
  EAGERVM_TRY(allocator.AllocateDeferred(bytes, state.grant));
  state.data.store(state.grant.block->data);
  return absl::OkStatus();
}

}  // namespace

DeferredView::DeferredView(const Tensor& tensor)
    : own_layout_(!TensorAccess::HasDeferredLayout(tensor)),
      layout_(own_layout_ ? *TensorAccess::KnownLayout(tensor) : Layout()),
      data_(StorageOf(tensor).base()) {
  if (const Storage::Deferred* deferred = StorageOf(tensor).AsDeferredOrBorrowed())
    state_ = deferred->state;
}

absl::StatusOr<TensorView> DeferredView::Get(bool with_data) const {
  // Borrowed memory is replaced at a later call, ahead of this step, so what was known then counts.
  char* const base = data_ == nullptr && state_ != nullptr ? state_->data.load() : data_;
  // Only after ClearError, since otherwise the failure that left it so would skip this call.
  if ((!own_layout_ && !state_->resolved.load()) ||
      (with_data && state_ != nullptr && base == nullptr)) {
    return absl::FailedPreconditionError("a tensor's error was cleared, but it was never computed");
  }
  return ViewOf(own_layout_ ? layout_ : state_->layout, with_data ? base : nullptr);
}

DeferredCall::DeferredCall(const Operator& op, Device kernel_device, Allocator& allocator,
                           absl::Span<const Tensor* const> inputs, absl::Span<const Tensor> outputs,
                           const Tensor* scratch, absl::Span<const Attribute> attributes,
                           Signature signature)
    : op_(op),
      kernel_device_(kernel_device),
      allocator_(allocator),
      outputs_(outputs.begin(), outputs.end()),
      attributes_(attributes),
      signature_(std::move(signature)) {
  for (const Tensor* input : inputs) inputs_.emplace_back(*input);
  if (scratch == nullptr) return;
  scratch_.emplace(*scratch);
  scratch_allocator_ = &StorageOf(*scratch).allocator();
}

bool DeferredCall::IsNew(size_t output) const {
  return outputs_[output].unresolved() != nullptr &&
         !(op_.in_place && op_.def.outputs[output].may_reuse);
}

absl::Status DeferredCall::GetInputs(bool with_data, Views& views) const {
  for (size_t i = 0; i < inputs_.size(); ++i) {
    EAGERVM_ASSIGN(views.emplace_back(),
                   inputs_[i].Get(with_data && !op_.def.inputs[i].shape_only));
  }
  return absl::OkStatus();
}

absl::Status DeferredCall::Infer() {
  if (signature_.kernel != nullptr) return absl::OkStatus();
  Views inputs;
  EAGERVM_TRY(GetInputs(/*with_data=*/false, inputs));
  EAGERVM_TRY(InferSignature(op_, {inputs, attributes_.get()}, kernel_device_, signature_));
  if (op_.def.data_dependent_shape) return absl::OkStatus();
  for (size_t i = 0; i < outputs_.size(); ++i) {
    const TensorSpec& spec = signature_.outputs[i];
    if (!IsNew(i)) continue;
    SetLayout(*outputs_[i].unresolved(), spec.dtype, spec.shape);
    outputs_[i].unresolved()->known = outputs_[i].unresolved()->resolved = true;
  }
  return absl::OkStatus();
}

absl::Status DeferredCall::AddScratch(Views& outputs) {
  if (signature_.scratch_bytes == 0) return absl::OkStatus();
  if (DeferredState* state = scratch_->unresolved()) {
    SetLayout(*state, DType::kU8, {static_cast<int64_t>(signature_.scratch_bytes)});
    state->resolved = true;
    EAGERVM_TRY(Allocate(*scratch_allocator_, *state));
  }
  EAGERVM_ASSIGN(outputs.emplace_back(), scratch_->Get(/*with_data=*/true));
  return absl::OkStatus();
}

absl::Status DeferredCall::Compute(const StepContext& context) {
  Views inputs;
  EAGERVM_TRY(GetInputs(/*with_data=*/true, inputs));
  Views outputs(outputs_.size());
  EAGERVM_TRY(AddScratch(outputs));
  if (!op_.def.data_dependent_shape) {
    for (size_t i = 0; i < outputs_.size(); ++i) {
      if (IsNew(i)) EAGERVM_TRY(Allocate(allocator_, *outputs_[i].unresolved()));
      EAGERVM_ASSIGN(outputs[i], outputs_[i].Get(/*with_data=*/true));
    }
    return signature_.kernel->run({{inputs, attributes_.get()}, outputs, context, RefuseToResolve});
  }

  const auto resolve = [&](int i, DimSpan shape) {
    if (i < 0 || i >= std::ssize(outputs_) || outputs[i].data != nullptr) {
      return absl::InvalidArgumentError("the kernel resolved an output twice, or one it has not");
    }
    const DType type = signature_.outputs[i].dtype;
    EAGERVM_TRY(CheckedBytes(type, shape).status());
    DeferredState& state = *outputs_[i].unresolved();
    SetLayout(state, type, shape);
    EAGERVM_TRY(Allocate(allocator_, state));
    outputs[i] = ViewOf(state.layout, state.data.load());
    return absl::OkStatus();
  };
  absl::Status status =
      signature_.kernel->run({{inputs, attributes_.get()}, outputs, context, resolve});
  for (const TensorView& output : outputs) {
    if (status.ok() && output.data == nullptr) {
      status = absl::InternalError("the kernel did not resolve the shape of every output");
    }
  }
  // Only now, so that a shape is never known for a step that goes on to fail.
  for (const DeferredView& output : outputs_) {
    output.unresolved()->resolved = status.ok();
    if (kernel_device_.is_cpu()) output.unresolved()->known = status.ok();
  }
  return status;
}

}  // namespace eagervm::internal
