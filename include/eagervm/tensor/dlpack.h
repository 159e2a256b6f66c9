// Exchange with other frameworks, without a copy, for CPU tensors. Thread-safe.
#pragma once

#include <absl/status/statusor.h>
#include <eagervm/tensor/context.h>

#include <concepts>

struct DLManagedTensor;
struct DLManagedTensorVersioned;  // From DLPack 1.0.

namespace eagervm {

// Takes `managed` over if it succeeds, and calls its deleter once the tensor has been dropped and
// its last use has finished. Work on memory that overlaps other imports, or a tensor that is
// exported at the time, is ordered with the work on those.
EAGERVM_API absl::StatusOr<Tensor> FromDLPack(Context& context, DLManagedTensor* managed);
// The same, and a tensor with the read-only flag cannot be written. The major version must be 1.
EAGERVM_API absl::StatusOr<Tensor> FromDLPackVersioned(Context& context,
                                                       DLManagedTensorVersioned* managed);
// Lets either struct be passed to FromDLPack, and leaves `nullptr` unambiguous.
template <std::same_as<DLManagedTensorVersioned> Managed>
absl::StatusOr<Tensor> FromDLPack(Context& context, Managed* managed) {
  return FromDLPackVersioned(context, managed);
}

// Waits for the work that uses `tensor`, and keeps its storage until the deleter is called. The
// Vm cannot see what the consumer does: once more work is submitted, the consumer needs a lease on
// Tensor::object(). This struct has no flags, so a read-only tensor is refused.
EAGERVM_API absl::StatusOr<DLManagedTensor*> ToDLPack(const Tensor& tensor, Deadline deadline = {});
// The same, as version 1.0. The read-only flag is set if the tensor is read-only, or if some of its
// elements may share memory.
EAGERVM_API absl::StatusOr<DLManagedTensorVersioned*> ToDLPackVersioned(const Tensor& tensor,
                                                                        Deadline deadline = {});

}  // namespace eagervm
