// The VM thread's work, as a state machine with no thread or clock of its own. It takes messages
// from the intake, turns their operands into waits and appends them to their streams' queues.
// Whoever runs a queue compares the waits with the timelines, so a finished step is not
// reported back.
#pragma once

#include <eagervm/options.h>

#include <atomic>
#include <memory>
#include <string>

#include "vm/base/intake.h"
#include "vm/order/dropped_objects.h"
#include "vm/order/inline_worker.h"
#include "vm/order/scheduler_mutex.h"
#include "vm/run/stream_table.h"

namespace eagervm::internal {

// For the VM thread, except where stated.
class Scheduler {
 public:
  Scheduler(Intake& intake, QueueContext& context, ObjectTable& objects, Holds& holds,
            BuiltinQueues& builtin, JobQueue& releases, JobQueue& ready_callbacks, Sink& sink);

  // These two return how many messages or entries they got through.
  int TakeMessages(int most);
  int RunOwnQueues();  // The control stream and the barriers.
  bool HasWork();
  // Has the intake wake its reader when one of the VM thread's own queues can go on.
  void PrepareToSleep();
  DroppedObjects& dropped() { return dropped_; }

  // For a caller that stands in for the VM thread.

  // Takes the messages that have been sent so far. Returns false if one of them needs the VM
  // thread, or would run the embedder's code where that is not allowed.
  bool CatchUp(bool runs_user_code);
  // These two give a message that was never sent the next place in the order. The first returns
  // false, and does nothing, unless the step may run at once.
  bool TryRunNow(Message& message);
  template <class Request>
  void AnswerNow(const Request& request, Answer& answer) {
    ++order_;
    Fill(request, answer);
  }
  // Whether it leaves work that a sleeping VM thread would overlook.
  bool NeedsVmThread() const {
    return builtin_.control.busy() || builtin_.barriers.busy() || dropped_.may_hold_errors();
  }

  // For a worker that stands in for the VM thread.

  bool BacklogIsOnly(const WorkerGroup& group) const;
  // How many messages are in the intake, if they are few, have no priorities, and a wait for the
  // writers of `awaited`, or for everything if that is null, depends on each of their steps.
  // Otherwise 0.
  int CountIfAllNeeded(const Target* awaited) const;
  // Takes up to `most` messages. `taken` is how many, or -1 if it must leave the rest to the VM
  // thread. The worker holds `scheduler_mutex` at the call, and this returns whether it still does.
  bool TakeOnWorker(Worker& worker, const WorkerGroup& group, SchedulerMutex& scheduler_mutex,
                    int most, int& taken);

  uint64_t order() const { return order_; }
  uint64_t run_length() const { return order_ - order_of_last_wait_; }
  uint64_t last_run_length() const { return last_run_length_; }  // Up to the last wait.
  uint64_t consecutive_short_waits() const { return consecutive_short_waits_; }
  void ForgetShortWaits() { consecutive_short_waits_ = 0; }
  // Whether there is unfinished work and all of it is brief.
  bool BacklogIsBrief();
  const Vector<Queue*>& busy_queues() const { return busy_; }

  std::string Describe();                 // See Vm::Explain.
  void FillIn(Counters& counters) const;  // For any thread.
  void Clear() { inferrer_.Clear(); }     // At shutdown, since errors can hold objects.

  void Serve(AddStream& request);
  void Serve(RemoveStream& request);
  void Serve(DropObject& request) { dropped_.Add(request, order_, idle_); }
  void Serve(ReleaseAfterStream& request);
  void Serve(ReleaseAfterRange& request);
  void Serve(ClearError& request);
  void Serve(ClearMetadataError& request) { inferrer_.ClearError(request.slot, request.order); }
  void Serve(FinishRecovery& request);
  void Serve(CallWhenReady& request);
  void Serve(RunSchedule& request);
  void Serve(PlaceCancel& /*request*/) { outcomes_.PlaceCancel(order_); }
  static void Serve(RunInOrder& request) { request.function(); }
  template <class Request>
  void Serve(WithAnswer<Request>& asked) {
    Fill(asked.request, *asked.answer);
    asked.answer->timeline.Advance();
  }

 private:
  // A statistic that only the VM thread writes. It orders nothing, so it pairs with nothing.
  struct Tally {
    void Add() { count.store(get() + 1, std::memory_order_relaxed); }
    uint64_t get() const { return count.load(std::memory_order_relaxed); }
    std::atomic<uint64_t> count = 0;
  };

  // A caller has needed the scheduler to catch up, for a wait or for a step of its own.
  void EndRun() {
    last_run_length_ = order_ - std::exchange(order_of_last_wait_, order_);
    consecutive_short_waits_ = last_run_length_ <= kShortRun ? consecutive_short_waits_ + 1 : 0;
  }

  bool NothingIsQueued() const {
    return idle_ && !builtin_.infer_callbacks.busy() && !builtin_.compute_callbacks.busy();
  }

  // scheduler.cc
  template <bool kForCaller>
  int Take(int most, uint32_t end, bool runs_user_code);
  void TakeMessage(Message& message);
  void BeginBatch(bool runs_user_code);
  void EndBatch();
  void AdoptStep();
  void TakeExtras(Message& message);
  void TakeInstruction(Message& message);
  void TakeNode(Message& message);
  bool MayRunInline(const Message& message, const Queue& queue);
  bool PrepareToRunInline(Message& message, const Queue& queue);
  void QueueInstruction(Queue& queue, Message& message, Inference* inference);
  Queue& PrepareUnordered(Queue& queue, const Message& message);
  void TakeSequential(Message& message);
  Entry& Push(Queue& queue, Message& message, Inference* inference);
  void Refresh();
  void Publish();

  // requests.cc
  void Serve(const WaitForObject& request, Answer& answer);
  void Serve(const WaitForMetadata& request, Answer& answer);
  void Serve(const WaitForStream& request, Answer& answer);
  void Serve(const WaitForQueues& request, Answer& answer);
  void Serve(const WaitForAll& request, Answer& answer);
  void Serve(const BeginRecovery& request, Answer& answer);
  void Serve(const Acquire& request, Answer& answer);
  void Serve(const Explain& /*request*/, Answer& answer) { answer.text = Describe(); }
  void Serve(const FindReleases& /*request*/, Answer& /*answer*/) { dropped_.StopPolling(); }
  template <class Request>
  void Fill(const Request& request, Answer& answer) {
    answer.order = order_;
    Serve(request, answer);
    FinishAnswer(answer);
  }
  void FinishAnswer(Answer& answer);
  Waits WaitsFor(const Target& target, Use use);
  Waits WaitsForStream(uint16_t id);
  Vector<FailureLog*> LogsOfStreamsAndCallbacks();
  // Gives something that has no stream its turn at `target`. Later work waits until the hold
  // closes.
  Timeline* OpenHold(const Target& target, Use use, const char* label);
  void Heal(const Target& target, bool is_clear_error);

  Intake& intake_;
  QueueContext& context_;
  Outcomes& outcomes_;
  const ObjectTable& objects_;
  Holds& holds_;
  BuiltinQueues& builtin_;
  JobQueue& releases_;
  JobQueue& ready_callbacks_;
  Sink& sink_;
  Hazards hazards_{&holds_};
  Inferrer inferrer_{intake_, outcomes_, holds_};
  DroppedObjects dropped_;

  uint64_t order_ = 0;  // The current message's place in the submission order.
  Waits waits_;         // The current message's. Empty between messages.
  bool idle_ = true;    // No queue is busy and no hold is open, so no operand can have a wait.
  std::shared_ptr<InlineWorker> inline_worker_;
  bool step_is_unrecorded_ = false;  // It is running the step of the current message.
  uint64_t next_traced_ = 0;         // The order after the last traced message's, within a batch.
  uint64_t order_of_last_wait_ = 0;
  uint64_t last_run_length_ = 0;
  uint64_t consecutive_short_waits_ = 0;

  Vector<Queue*> streams_;         // By stream id. A released stream's is the control stream.
  Vector<Vector<Queue*>> queues_;  // Likewise, but all that each has had.
  Vector<Queue*> busy_;            // Those that are busy, but for the callbacks'.
  Vector<Queue*> unpublished_;     // Those with entries that workers cannot see yet.
  Point last_queued_;
  Point last_barrier_;
  Point last_held_source_;  // The last source instruction that a barrier held back.
  Point watched_[2];        // What PrepareToSleep last watched for each of its queues.

  Vector<Point> node_points_;  // Of the current schedule.
  Vector<uint64_t> node_message_;

  Tally queued_, sources_, inlined_, on_caller_, on_worker_, callbacks_, barriers_, empty_barriers_;
  alignas(kCacheLine) Timeline errors_cleared_;  // Counts the ClearErrors that have finished.
};

// A request travels as a message's step. A message never leaves the intake with one, so it can
// start 8 bytes further on, which aligns it to 16.
template <class Request>
Request& RequestIn(void* step) {
  static_assert(alignof(Request) <= 16 && sizeof(Message) % 16 == 8);
  return *reinterpret_cast<Request*>(static_cast<char*>(step) + 8);
}
template <class Request>
inline constexpr StepOps kRequestOps = {
    [](void* step, void* scheduler) {
      return static_cast<Scheduler*>(scheduler)->Serve(RequestIn<Request>(step)), absl::OkStatus();
    },
    nullptr,
    [](void* from, void* to) noexcept {
      new (&RequestIn<Request>(to)) Request(std::move(*static_cast<Request*>(from)));
    },
    [](void* step) noexcept { RequestIn<Request>(step).~Request(); },
    (8 + sizeof(Request) + 7) / 8 * 8,
    false};

// Sends a request that does not count against the limits. If the intake has closed, returns false
// and leaves `request` as it is. A brief one does not end the VM thread's nap.
template <class Request>
bool Post(Intake& intake, Request&& request, uint8_t flags = 0) {
  // One that had just been written field by field would be slow to copy.
  static constexpr Header kHeader = {.ops = &kRequestOps<Request>, .kind = Kind::kRequest};
  void* const step = &request;
  const Draft draft = {kHeader, step};
  const Intake::Place place = RetryAllocation(
      [&, size = draft.size()] { return intake.Reserve(size, Intake::Sender::kRequest); });
  if (place.message == nullptr) return false;
  draft.WriteTo(*place.message);
  place.message->flags = flags;
  intake.Publish(place);
  return true;
}

// The same for a request that has an answer. Returns null if the intake has closed.
template <class Request>
std::shared_ptr<Answer> Ask(Intake& intake, Request request) {
  auto answer = NewShared<Answer>();
  return Post(intake, WithAnswer<Request>{request, answer}) ? answer : nullptr;
}

}  // namespace eagervm::internal
