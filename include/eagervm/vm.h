// The scheduler. Its promise: as far as declared operands go, the result equals that of running the
// instructions one at a time in submission order.
#pragma once

#include <absl/functional/any_invocable.h>
#include <absl/functional/function_ref.h>
#include <absl/status/status.h>
#include <absl/status/statusor.h>
#include <eagervm/capture_scope.h>
#include <eagervm/deadline.h>
#include <eagervm/export.h>
#include <eagervm/instruction.h>
#include <eagervm/internal/step.h>
#include <eagervm/object.h>
#include <eagervm/options.h>
#include <eagervm/schedule.h>
#include <eagervm/stream.h>
#include <eagervm/version.h>

#include <atomic>
#include <functional>
#include <memory>
#include <string>
#include <utility>

namespace eagervm {

class Profile;

// Every method is thread-safe. After Shutdown, and in a forked child, those that return a status
// return FailedPrecondition.
class EAGERVM_API Vm {
 public:
  static absl::StatusOr<std::unique_ptr<Vm>> Create(VmOptions options = {}) {
    return CreateFor(absl::StatusCode{}, std::move(options));
  }
  Vm(const Vm&) = delete;
  Vm& operator=(const Vm&) = delete;
  ~Vm();  // Shuts down, draining. In a step or callback it only begins to, and does not wait.

  int rank() const;
  absl::StatusOr<Stream> NewStream(Device device, const StreamOptions& options = {});
  // Any instruction of a pool may run once its dependencies are met, on any of its workers.
  absl::StatusOr<Stream> NewPool(Device device, const PoolOptions& options = {});
  // Frees the stream's threads and device resources once its work has finished, as a release
  // function would. Does not block. Its handles are stale at once, so no thread may be using one.
  absl::Status ReleaseStream(const Stream& stream);
  Stream control_stream() const;  // Runs on the VM thread, so its steps must not block.
  Object NewObject(ObjectOptions options = {});

  // Submitting. An outside caller blocks at the in-flight limits; a step or callback never does.
  // An error means that nothing was submitted (but see VmOptions::serial in docs/model.md).

  template <ComputeStep Compute>
  [[gnu::always_inline]] absl::Status Submit(const Stream& stream, const Instruction& instruction,
                                             Compute&& compute, Site site = Site::Current()) {
    auto steps = internal::PackSteps(internal::NoInfer{}, std::forward<Compute>(compute));
    return SubmitSteps(stream, instruction, steps, site);
  }
  // `infer` runs on the VM thread once the operands' metadata is known, and must not block.
  template <InferStep Infer, ComputeStep Compute>
  [[gnu::always_inline]] absl::Status Submit(const Stream& stream, const Instruction& instruction,
                                             Infer&& infer, Compute&& compute,
                                             Site site = Site::Current()) {
    auto steps = internal::PackSteps(std::forward<Infer>(infer), std::forward<Compute>(compute));
    return SubmitSteps(stream, instruction, steps, site);
  }

  // At each run, the objects whose indices are in `new_objects` hold no value yet, and every write
  // to them is as with Instruction::initializes.
  absl::StatusOr<Schedule> NewSchedule(int num_objects,
                                       absl::Span<const ScheduledInstruction> instructions,
                                       absl::Span<const int> new_objects = {}) const;
  // The same as submitting the instructions in turn, with nothing between them, for the cost of one
  // message. They all count against max_in_flight, and more than that are admitted alone. Two of
  // `objects` may overlap only if neither is written.
  absl::Status SubmitSchedule(const Schedule& schedule, Operands objects, ScheduledSteps steps);

  // Runs on `rank` once all earlier instructions are inferred and earlier infer callbacks have
  // returned. Receives the first infer failure since the previous infer callback.
  template <Callback F>
  absl::Status SubmitInferCallback(int rank, F&& callback, Site site = Site::Current()) {
    auto step = internal::PackCallback(std::forward<F>(callback));
    return SubmitCallback(/*infer=*/true, rank, step.ref(), site);
  }
  // Runs on `rank` once all earlier instructions have finished and all earlier callbacks and
  // releases have returned. Receives the first compute failure since the previous compute callback.
  template <Callback F>
  absl::Status SubmitComputeCallback(int rank, F&& callback, Site site = Site::Current()) {
    auto step = internal::PackCallback(std::forward<F>(callback));
    return SubmitCallback(/*infer=*/false, rank, step.ref(), site);
  }
  // Every later compute step follows every earlier instruction.
  absl::Status SubmitBarrier(Site site = Site::Current());

  // Calls `callback` once the earlier writers of `objects` have finished, with the first error
  // among them. It protects nothing from later writers.
  absl::Status OnReady(Operands objects, absl::AnyInvocable<void(absl::Status)> callback,
                       Site site = Site::Current());
  // As OnReady, but holds a reader's turn at `object` until `callback` has returned.
  absl::Status ReadWhenReady(ObjectRef object, absl::AnyInvocable<void(absl::Status)> callback,
                             Site site = Site::Current());
  // Takes a writer's turn at `object` and removes its poison, leaving the value as it is. Where
  // there is no value (ErrorInfo::uninitialized), the poison stays.
  absl::Status ClearError(ObjectRef object);

  // For memory that has no object of its own. These run `release` as a release function. Like
  // dropping an object, they never block and need no room.

  // Once the earlier instructions of `stream` have finished.
  void ReleaseAfter(const Stream& stream, absl::AnyInvocable<void()> release);
  // Once the earlier uses of `range` have finished. The ranges in `vacated` lose their poison, in a
  // writer's turn. All must be of objects that are alive.
  void ReleaseAfter(ObjectRef range, absl::AnyInvocable<void()> release, Operands vacated = {});

  // Waiting. In a step or callback these return FailedPrecondition at once. One that runs out of
  // time returns DeadlineExceeded and consumes no error.

  // For the earlier instructions and leases that use `object`. Returns its error as of the call.
  absl::Status Wait(ObjectRef object, Deadline deadline = {});
  absl::Status WaitValue(ObjectRef object, Deadline deadline = {});  // For its writers only.
  absl::Status WaitMetadata(ObjectRef object, Deadline deadline = {});
  // Whether Wait would return at once, with an error or not. Asks the VM thread, and waits for no
  // instruction, so a step on a worker or a callback may call it too.
  absl::StatusOr<bool> IsReady(ObjectRef object);

  // For every earlier instruction, callback and release. Returns the first failure since the last
  // such call.
  absl::Status Synchronize(Deadline deadline = {});
  // For one stream. Returns its first failure since the last such call, and hides none from others.
  absl::Status Synchronize(const Stream& stream, Deadline deadline = {});

  // For when an error has been handled. Waits as Synchronize does, and then removes the poison of
  // every value that is intact (ErrorInfo::skipped). No observer reports the earlier failures any
  // more, but what they have damaged or left unwritten stays poisoned.
  absl::Status Recover(Deadline deadline = {});
  // Has each worker and the VM thread call `function`, one at a time and outside any step, and
  // waits for them. It must not block, and is not called after this has returned. Returns the first
  // exception's error. From then on waiting callers run no steps, as with
  // VmOptions::on_thread_start. A simulation calls it once, on the caller.
  absl::Status RunOnWorkers(std::function<void()> function, Deadline deadline = {});

  // Waits for the turn that an instruction with this access would get, and holds it. Returns the
  // object's error instead if it is poisoned, except that kOverwrite heals it.
  absl::StatusOr<Lease> Acquire(ObjectRef object, Access access, Deadline deadline = {});

  // For an allocator that is out of memory: calls `retry` now and after each on_release until it
  // returns true. ResourceExhausted when no release is left to wait for. A step that is not brief
  // may call this; it waits only for objects that were dropped before it was submitted.
  absl::Status WaitForRelease(absl::FunctionRef<bool()> retry, Deadline deadline = {});
  // For a wait of your own: calls `block` through VmOptions::around_block until it returns true.
  // Meanwhile Explain and the watchdog say that this thread waits for `reason`.
  absl::Status Block(BlockFn block, Deadline deadline = {}, const Label& reason = "the embedder");

  // Stopping.

  // Skips every earlier instruction that has not started, poisoning its outputs with Cancelled.
  // Callbacks and releases still run. Does not block.
  absl::Status CancelPending();
  // Refuses outside submissions, finishes or cancels the rest, and stops the threads. May be called
  // again, also to cancel a drain or to go on waiting after the block hook has ended the wait.
  absl::Status Shutdown(ShutdownMode mode = ShutdownMode::kDrain);

  // Looking inside.

  bool InStep() const;  // Whether this thread is running an infer or compute step of this Vm.
  bool InStepOrCallback() const;  // A release function counts as a callback.
  bool InForkedChild() const;     // Whether this process has inherited the Vm from its parent.
  Holdups holdups() const;
  Counters counters() const;
  std::string Explain();  // What each unfinished instruction is waiting for, for a person to read.
  // Profiling: see profiler.h. EAGERVM_TRACE records apart from these two calls.

  absl::Status StartProfiler(const ProfilerOptions& options = {});
  // Waits for the recorded work, and consumes no error. Also works after Shutdown, and again after
  // the block hook has ended its wait.
  absl::StatusOr<Profile> StopProfiler();
  bool profiling() const { return recordings_.load() != 0; }
  // A value to plot over time. A name that begins with "memory" counts bytes in use.
  void RecordCounter(const Label& name, int64_t value);

  // In a simulation, runs all that can run without the caller. Otherwise FailedPrecondition.
  absl::Status RunUntilIdle();

 private:
  friend class CaptureScope;
  friend class RecordEvent;
  // The first parameter puts abseil's version in the symbol, so that a mismatch fails to link.
  static absl::StatusOr<std::unique_ptr<Vm>> CreateFor(absl::StatusCode abseil, VmOptions options);
  absl::StatusOr<Stream> Open(Device device, const StreamOptions& options, const PoolOptions* pool);
  explicit Vm(std::shared_ptr<internal::Engine> engine);
  // Inlined, so that the caller neither builds nor tests the fields that it has left out.
  template <class Steps>
  [[gnu::always_inline]] absl::Status SubmitSteps(const Stream& stream, const Instruction& what,
                                                  Steps& steps, Site site) {
    const internal::Submission submission = {
        HeaderOf(internal::Kind::kInstruction, steps.ref(), what.name.c_str(), site, stream.id_,
                 uint8_t{what.brief} | (Steps::kTakesError ? internal::kTakesErrorFlag : 0)),
        steps.ref().step,
        what.reads,
        what.writes,
        what.overwrites,
        stream.key_,
        what.initializes};
    constexpr bool kHostOnly = Steps::kDefers || Steps::kTakesError;
    if (!kHostOnly && what.resolves.empty() && what.after.empty() && what.bytes == 0 &&
        !what.tag.has_value() && what.supplement == nullptr && !what.name.owns_text() &&
        what.priority == 0 && !what.on_caller &&
        what.reads.size() + what.writes.size() + what.overwrites.size() <= internal::kFewOperands) {
      return SubmitPlain(submission);
    }
    const Tag tag = what.tag;  // So that `what` needs no address.
    return SubmitGeneral(submission,
                         {what.resolves, what.after, what.bytes, tag.has_value() ? &tag : nullptr,
                          what.supplement, what.priority, what.on_caller, what.name.owns_text(),
                          !kHostOnly || stream.device().is_cpu()});
  }
  absl::Status SubmitPlain(const internal::Submission& what);
  absl::Status SubmitGeneral(const internal::Submission& what, const internal::RareFields& rare);
  absl::Status SubmitCallback(bool infer, int rank, internal::StepRef step, Site site);

  const std::shared_ptr<internal::Engine> engine_;
  const std::atomic<uint32_t>& recordings_;  // The engine's.
};

}  // namespace eagervm
