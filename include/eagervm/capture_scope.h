// For one thread at a time: the thread that made it.
#pragma once

#include <absl/status/status.h>
#include <eagervm/export.h>

namespace eagervm {
namespace internal {
class Engine;
absl::Status RefuseIfCapturing(const Engine& engine, const char* call);
}  // namespace internal

class Vm;

// For a layer that captures calls to run them later. While this lasts, the Vm refuses this thread's
// submissions, callbacks, barriers and waits, which would happen now and not then.
class EAGERVM_API CaptureScope {
 public:
  explicit CaptureScope(Vm& vm);
  CaptureScope(const CaptureScope&) = delete;
  ~CaptureScope();

  // While it is paused, nothing is refused.
  bool paused() const { return paused_; }
  void set_paused(bool paused) { paused_ = paused; }

  // Kept in case the captured code ignores it. The layer adds its own with NoteRefusal.
  const absl::Status& first_refusal() const { return first_refusal_; }
  void NoteRefusal(const absl::Status& refusal) { first_refusal_.Update(refusal); }

 private:
  friend absl::Status internal::RefuseIfCapturing(const internal::Engine&, const char*);
  internal::Engine& engine_;
  CaptureScope* const outer_;
  bool paused_ = false;
  absl::Status first_refusal_;
};

}  // namespace eagervm
