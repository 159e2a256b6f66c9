// The order that collective calls need, for an embedder's own. Thread-safe, though the ranks agree
// on an order only if their callers do.
#pragma once

#include <eagervm/vm.h>

#include <atomic>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

namespace eagervm {

// Its instructions start in submission order, whichever inputs are ready first. Once one has
// failed, or been skipped or refused, all later ones are skipped, so that no peer matches the wrong
// call. Give each communicator a lane, and all lanes that must keep one order the same stream.
class EAGERVM_API CollectiveLane {
 public:
  // Decides a launch's outcome. `finish` waits for the device, and returns the launch's own error
  // or that of an input.
  using Confirmation = std::function<absl::Status(absl::FunctionRef<absl::Status()> finish)>;

  CollectiveLane(Vm& vm, Stream stream)
      : vm_(vm), stream_(stream), object_(vm.NewObject({.recoverable = false})) {}

  // Refused in a step or callback, where the order would depend on timing.
  template <ComputeStep Compute>
  absl::Status Submit(Instruction instruction, Compute&& compute, Site site = Site::Current()) {
    static_assert(!internal::TakesError<std::decay_t<Compute>>, "a lane relies on being skipped");
    if (absl::Status status = CheckCaller(vm_, instruction.name); !status.ok()) return status;
    if (stream_.looks_ahead()) {
      return absl::InvalidArgumentError("a collective's stream cannot look ahead, or be a pool");
    }
    Supplement supplement;
    if (vm_.profiling()) {
      if (instruction.supplement != nullptr) supplement = *instruction.supplement;
      supplement.MarkCollective();
      instruction.supplement = &supplement;
    }
    std::vector<ObjectRef> writes(instruction.writes.begin(), instruction.writes.end());
    writes.push_back(object_);
    instruction.writes = writes;
    absl::Status status = FailIfRefused(site);
    if (status.ok())
      status = vm_.Submit(stream_, instruction, std::forward<Compute>(compute), site);
    // That code means that the Vm has stopped or is being captured, so no call has gone missing.
    if (!status.ok() && !absl::IsFailedPrecondition(status)) {
      refused_->store(true);
      FailIfRefused(site).IgnoreError();
    }
    return status;
  }

  const Stream& stream() const { return stream_; }
  // Written by every instruction of the lane: Wait on it, or ClearError once the ranks agree again.
  ObjectRef object() const { return object_; }

  // Submit's refusal, for a call that has other work to do before it submits.
  static absl::Status CheckCaller(const Vm& vm, const Label& collective);

  // For a step on a device stream, before it launches work that depends on peers. If the step
  // succeeds, `confirm` is called on the thread that retires the stream's instructions, once the
  // inputs are finished and while the step's captures still exist. It may block, and an error from
  // it fails the instruction, whose outputs then hold no value (ErrorInfo::uninitialized). The last
  // of its `writes` must be the lane's object. Neither the device nor later launches wait for it.
  static absl::Status ConfirmLaunch(Confirmation confirm);

 private:
  // Puts a failure in the place of a refused call. If that is refused too, the next call retries.
  absl::Status FailIfRefused(Site site) {
    if (!refused_->exchange(false)) return absl::OkStatus();
    absl::Status status = vm_.Submit(
        stream_, {.name = "refused_collective", .writes = {object_}},
        [] { return absl::AbortedError("an earlier call in this lane was refused"); }, site);
    if (!status.ok()) refused_->store(true);
    return status;
  }

  Vm& vm_;
  const Stream stream_;
  const Object object_;
  // Shared with copies of the lane, as the object is.
  std::shared_ptr<std::atomic<bool>> refused_ = std::make_shared<std::atomic<bool>>(false);
};

}  // namespace eagervm
