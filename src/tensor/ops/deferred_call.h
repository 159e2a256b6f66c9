// The steps of a call that has, or follows, a data-dependent shape: they find out what the caller
// could not, and allocate the outputs when their sizes are known.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "tensor/ops/signature.h"
#include "tensor/ops/storage.h"

namespace eagervm::internal {

// A tensor as a step may hold it, without owning its storage.
class DeferredView {
 public:
  explicit DeferredView(const Tensor& tensor);

  // The tensor's writers must have been inferred, and for its data must have finished.
  absl::StatusOr<TensorView> Get(bool with_data) const;
  // Null if the tensor had a layout of its own at the call.
  DeferredState* unresolved() const { return own_layout_ ? nullptr : state_.get(); }

 private:
  std::shared_ptr<DeferredState> state_;
  bool own_layout_;
  Layout layout_;
  char* data_;
};

class DeferredCall {
 public:
  DeferredCall(const Operator& op, Device kernel_device, Allocator& allocator,
               absl::Span<const Tensor* const> inputs, absl::Span<const Tensor> outputs,
               const Tensor* scratch, absl::Span<const Attribute> attributes, Signature signature);

  absl::Status Infer();  // Does nothing if the caller has found the signature.
  absl::Status Compute(const StepContext& context);

 private:
  absl::Status GetInputs(bool with_data, Views& views) const;
  bool IsNew(size_t output) const;
  absl::Status AddScratch(Views& outputs);

  const Operator& op_;
  const Device kernel_device_;
  Allocator& allocator_;
  std::vector<DeferredView> inputs_;
  std::vector<DeferredView> outputs_;
  std::optional<DeferredView> scratch_;
  Allocator* scratch_allocator_ = nullptr;
  const OwnedAttributes attributes_;
  Signature signature_;
};

}  // namespace eagervm::internal
