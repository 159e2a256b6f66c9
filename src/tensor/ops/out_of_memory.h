// Reporting a full heap as a status, without needing the heap to do so.
#pragma once

#include <absl/status/status.h>

#include <new>

namespace eagervm::internal {

inline absl::Status HeapExhausted() {
  try {
    return absl::ResourceExhaustedError("out of memory on the host's heap");
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("");  // A status with no message allocates nothing.
  }
}

// `call` returns a Status or a StatusOr.
template <class F>
auto CatchOutOfMemory(F call) -> decltype(call()) {
  try {
    return call();
  } catch (const std::bad_alloc&) {
    return HeapExhausted();
  }
}

}  // namespace eagervm::internal
