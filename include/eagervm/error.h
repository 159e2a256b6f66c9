// What an instruction's error says beyond its code and message. Thread-safe.
#pragma once

#include <absl/status/status.h>
#include <eagervm/export.h>
#include <eagervm/name.h>

#include <any>
#include <exception>
#include <memory>
#include <stdexcept>

namespace eagervm {

struct ErrorInfo {
  // Of the instruction that left the error.
  Label name;
  Site site;
  std::any tag;
  // It was skipped, because an input was poisoned or it was cancelled, and no earlier failure has
  // damaged what it would have written: that value is intact.
  bool skipped = false;
  // If a poisoned input was the reason: the instruction where the error began.
  std::shared_ptr<const ErrorInfo> cause;
  // What was thrown where the error began, if anything.
  std::exception_ptr exception;
  // The object has no value to go back to, because the instruction that `initializes` it did not
  // succeed. ClearError leaves such an error, and only an overwrite removes it.
  bool uninitialized = false;
};

// Null unless `status` is, or is a copy of, the error of an instruction or callback.
EAGERVM_API std::shared_ptr<const ErrorInfo> GetErrorInfo(const absl::Status& status);

class EAGERVM_API StatusError : public std::runtime_error {
 public:
  explicit StatusError(absl::Status status);
  const absl::Status& status() const { return status_; }

 private:
  absl::Status status_;
};

// Rethrows the exception behind `status`, or throws StatusError if there was none.
EAGERVM_API void ThrowIfError(const absl::Status& status);

}  // namespace eagervm
