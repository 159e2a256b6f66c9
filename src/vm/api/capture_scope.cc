#include <eagervm/vm.h>
#include <fmt/format.h>

#include <utility>

#include "vm/api/engine.h"

namespace eagervm {
namespace {

thread_local CaptureScope* innermost = nullptr;

}  // namespace

CaptureScope::CaptureScope(Vm& vm) : engine_(*vm.engine_), outer_(std::exchange(innermost, this)) {
  ++engine_.slow_path_users();
}

CaptureScope::~CaptureScope() {
  --engine_.slow_path_users();
  innermost = outer_;
}

absl::Status internal::RefuseIfCapturing(const Engine& engine, const char* call) {
  CaptureScope* scope = innermost;
  while (scope != nullptr && &scope->engine_ != &engine) scope = scope->outer_;
  if (scope == nullptr || scope->paused()) return absl::OkStatus();
  absl::Status refusal = absl::FailedPreconditionError(
      fmt::format("{} cannot be captured: only operators can", *call == '\0' ? "Submit" : call));
  scope->NoteRefusal(refusal);
  return refusal;
}

}  // namespace eagervm
