// The framework reports errors as exceptions, and eagervm as statuses.
#pragma once

#include <absl/status/statusor.h>
#include <eagervm/error.h>

#include <utility>

namespace training {

inline void Check(const absl::Status& status) {
  if (!status.ok()) eagervm::ThrowIfError(status);
}

template <class T>
T Check(absl::StatusOr<T> result) {
  Check(result.status());
  return *std::move(result);
}

}  // namespace training
