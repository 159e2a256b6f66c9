// The end of a Vm's life, and what it knows about the calling thread.
#include <absl/cleanup/cleanup.h>
#include <eagervm/collective_lane.h>
#include <eagervm/vm.h>
#include <fmt/format.h>

#include <thread>

#include "keep.h"
#include "vm/api/engine.h"

namespace eagervm {

using internal::Engine;
using internal::Role;

Vm::Vm(std::shared_ptr<Engine> engine)
    : engine_(std::move(engine)), recordings_(engine_->recordings()) {}

Vm::~Vm() {
  Engine& engine = *engine_;
  // Destroying it in a forked child would wait for threads that do not exist there.
  if (engine.forked()) {
    internal::KeepForever(engine_);
    return;
  }
  // Last, since the steps that are still to run may make objects.
  const absl::Cleanup hand_over = [&] { engine.objects().KeepUntilAllDropped(engine_); };
  engine.shutdown().Begin(ShutdownMode::kDrain, engine_);
  if (InStepOrCallback() && engine.shutdown().Detach()) return;
  for (absl::Status status; !(status = Shutdown()).ok();) {
    if (InStepOrCallback() || !engine.driver().CheckProgress().ok()) {
      internal::WarnIfError(engine.options(), "a Vm was destroyed, and its work is abandoned",
                            status);
      internal::KeepForever(engine_);
      return;
    }
    // The block hook cannot end this wait, and may refuse at once each time.
    std::this_thread::sleep_for(internal::kNap);
  }
}

absl::Status Vm::Shutdown(ShutdownMode mode) {
  EAGERVM_TRY(engine_->CheckCall("Shutdown", Engine::kOutside));
  engine_->shutdown().Begin(mode, engine_);
  return engine_->shutdown().Await();
}

absl::Status Vm::CancelPending() {
  EAGERVM_TRY(engine_->CheckCall("CancelPending", Engine::kNothing));
  engine_->outcomes().BeginCancel();
  return Post(engine_->intake(), internal::PlaceCancel{}) ? absl::OkStatus()
                                                          : internal::ShutDownError();
}

int Vm::rank() const { return engine_->options().rank; }
bool Vm::InStep() const { return InStepOrCallback() && engine_->role() != Role::kCallbacks; }
bool Vm::InStepOrCallback() const { return engine_->role() != Role::kOutside; }
bool Vm::InForkedChild() const { return engine_->forked(); }

absl::Status CollectiveLane::CheckCaller(const Vm& vm, const Label& collective) {
  if (!vm.InStepOrCallback()) return absl::OkStatus();
  return absl::FailedPreconditionError(
      fmt::format("{}: a collective cannot be called from a step or callback, since the ranks "
                  "could not agree on its order",
                  collective.view()));
}

}  // namespace eagervm
