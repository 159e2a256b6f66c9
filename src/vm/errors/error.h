// Builds the statuses that instructions leave behind. The ErrorInfo rides along as a payload.
#pragma once

#include <absl/status/status.h>
#include <cxxabi.h>
#include <eagervm/error.h>
#include <eagervm/options.h>

#include <exception>

#include "vm/base/message.h"

namespace eagervm::internal {

// What an error says about the instruction or callback that left it.
struct ErrorSource {
  ErrorSource(const char* who, Site where) : name(who), site(where) {}
  explicit ErrorSource(const Message& message)
      : name(message.name), site{message.file, message.line}, extras(message.extras()) {}

  const char* name;
  Site site;
  const Extras* extras = nullptr;
};

absl::Status FailedError(const ErrorSource& source, const absl::Status& status);
absl::Status SkippedError(const ErrorSource& source, const absl::Status& poison,
                          bool has_run = false);
absl::Status CancelledError(const ErrorSource& source);

// Whether the value under this poison may be half written.
bool IsDamage(const absl::Status& poison);
absl::Status AsDamage(const absl::Status& poison);
// Whether there is no value under this poison at all. That counts as damage too.
bool IsUninitialized(const absl::Status& poison);
absl::Status AsUninitialized(const absl::Status& poison);

absl::Status CurrentExceptionAsStatus();

// Calls code that is not ours, which may throw.
template <class F>
[[gnu::always_inline]] inline absl::Status Guarded(F&& f) {
  try {
    return CallForStatus(f);
#if defined(__GLIBCXX__)
  } catch (const abi::__forced_unwind&) {
    throw;  // pthread_exit, as Python calls it on a daemon thread. To stop it would abort.
#endif
  } catch (...) {
    return CurrentExceptionAsStatus();
  }
}

// A failure that never reached the embedder is logged at shutdown.
absl::Status MarkReported(absl::Status status);
bool WasReported(const absl::Status& status);

// For what has no caller to go to. See VmOptions::logger.
void Warn(const VmOptions& options, const std::string& text);
void WarnIfError(const VmOptions& options, const char* what, const absl::Status& status);

}  // namespace eagervm::internal
