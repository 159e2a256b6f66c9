// A tensor that reads another's memory until it is first written. It has an object of its own, so
// it can be ordered apart from the lender and from other borrowers.
#pragma once

#include "tensor/ops/storage.h"

namespace eagervm::internal {

// `lender` is a whole allocation that is never written again, with as many elements as `shape`.
// The result is ready after the last writes of `reads` and `after`, and takes the poison of
// `reads`.
absl::StatusOr<Tensor> Borrow(const Tensor& lender, DimSpan shape, Operands reads, Operands after,
                              Site site);

// Copies the value into memory of its own.
absl::Status StopBorrowing(const Tensor& tensor, Site site);

// Must be called before anything is submitted that writes an existing tensor.
inline absl::Status MakeWritable(const Tensor& tensor, Site site) {
  if (tensor.is_read_only()) {
    return absl::InvalidArgumentError(
        "the tensor was imported as read-only, and cannot be written");
  }
  const auto* loan = StorageOf(tensor).As<Storage::Borrowed>();
  return loan != nullptr && loan->borrowing.load() ? StopBorrowing(tensor, site) : absl::OkStatus();
}

}  // namespace eagervm::internal
