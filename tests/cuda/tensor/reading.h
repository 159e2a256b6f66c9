// Reading a tensor of any type.
#pragma once

#include <eagervm/tensor.h>

#include <string>
#include <vector>

#include "support/rig.h"

namespace eagervm::testing {

inline absl::StatusOr<std::vector<char>> BytesOf(const Tensor& x) {
  std::vector<char> bytes(x.numel() * SizeOf(x.dtype()));
  absl::Status status = x.ReadInto(x.dtype(), bytes.data(), x.numel());
  if (!status.ok()) return status;
  return bytes;
}

inline void ExpectFailure(const Tensor& x, Code code, std::string_view part,
                          Site site = Site::Current()) {
  const absl::Status status = BytesOf(x).status();
  ExpectCode(status, code, site);
  ExpectContains(std::string(status.message()), part, site);
}

}  // namespace eagervm::testing
