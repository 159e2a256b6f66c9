// A stream or a pool, as the scheduler sees it. The VM thread appends entries, each with the points
// that it must wait for. Entries are numbered from 1.
#pragma once

#include <absl/functional/function_ref.h>

#include <atomic>
#include <cassert>
#include <memory>
#include <string>

#include "fork_check.h"
#include "vm/base/process.h"
#include "vm/errors/outcomes.h"
#include "vm/run/claimable.h"
#include "vm/run/inference.h"
#include "vm/run/step.h"

namespace eagervm::internal {

class Queue;

// Followed in memory by its waits and then its message.
struct Entry {
  uint32_t size;  // Of all three. 0 marks the end of a chunk.
  uint32_t num_waits;
  uint64_t order;
  union {
    Inference* inference;  // Owned. Null unless metadata hangs on this instruction.
    Entry* next_chunk;
  };
  // A device queue sets these when it launches the entry.
  bool launched;    // The step ran and succeeded.
  uint32_t launch;  // If so, its number for DeviceEvent::OutcomeOf.

  absl::Span<Point> waits() { return {reinterpret_cast<Point*>(this + 1), num_waits}; }
  Message& message() { return *reinterpret_cast<Message*>(waits().end()); }
  Entry* end() { return reinterpret_cast<Entry*>(reinterpret_cast<char*>(this) + size); }
  // Where the entry that was appended at this position really is.
  Entry* Resolve() { return size != 0 ? this : next_chunk; }
  // Whether Queue::RunStep is all that it needs.
  bool RunsInOnePhase() {
    return message().kind == Kind::kInstruction && inference == nullptr && !message().ops->defers;
  }
};

struct Chunk {
  std::unique_ptr<char[]> bytes;
  size_t capacity = 0;
  uint64_t first = 0;  // The number of its first entry.
};

// What the queues of one Vm have in common.
struct QueueContext {
  Outcomes& outcomes;
  Waiter* waiter = nullptr;
  std::weak_ptr<void> owner = {};  // A Completion shares it, since it may outlast the Vm.
  ForkCheck process = {};
  std::atomic<int> open_completions = 0;
  std::atomic<int> adopted_steps = 0;  // They are running, but in no queue. See InlineWorker.
  Vector<Chunk> spare_chunks = {};     // The VM thread's.
};

// The other end of a Completion.
class Deferral {
 public:
  explicit Deferral(QueueContext& context) : vm_(context) {}
  virtual ~Deferral() = default;

  absl::Status CallStepOf(Message& message) {
    ++vm_.open_completions;
    Completion completion(std::shared_ptr<Deferral>(vm_.owner.lock(), this));
    return CallStep(message, &completion);
  }
  void Finish(absl::Status status) {   // For any thread.
    if (vm_.process.forked()) return;  // The parent will finish it.
    --vm_.open_completions;
    Complete(std::move(status));
  }

 private:
  virtual void Complete(absl::Status status) = 0;
  QueueContext& vm_;
};

// A timeline of the kind kQueue, or kTask.
struct QueueTimeline : Timeline {
  explicit QueueTimeline(Queue& owner, Kind of = Kind::kQueue) : Timeline(of), queue(owner) {}
  Queue& queue;
};
inline Queue* OwnerOf(Point point) {
  const bool owned = point.timeline->kind() != Timeline::Kind::kOther;
  return owned ? &static_cast<QueueTimeline*>(point.timeline)->queue : nullptr;
}
// The queue whose entries `point` counts, if it does.
inline Queue* QueueOf(Point point) {
  return point.timeline->kind() == Timeline::Kind::kQueue ? OwnerOf(point) : nullptr;
}

class Queue {
 public:
  enum class Order : uint8_t {
    kFifo,
    kLookAhead,  // Entries may start out of turn, but count as finished in turn.
    kSpread,     // It is one of the first-in first-out queues of a pool on a device.
    kNone,       // It is a PoolQueue.
  };
  struct Options {
    std::string label;
    uint32_t index;  // Unique among the Vm's queues, and small.
    Device device = {};
    bool runs_brief_inline = false;  // A brief step may run on another thread than a worker.
    Order order = Order::kFifo;
    uint16_t stream = 0;
    FailureLog* failures = nullptr;  // Another queue's, if it shares that.
  };
  // `done` is reached when the entry has finished. `activity` is what it does once its waits are
  // over, or null if it is then just in line.
  using Visitor = absl::FunctionRef<void(Entry& entry, Point done, const char* activity)>;

  Queue(Options options, QueueContext& context)
      : context_(context),
        outcomes_(context.outcomes),
        step_argument_{{options.device, nullptr}},
        options_(std::move(options)) {
    if (options_.failures == nullptr) options_.failures = &own_failures_;
  }
  Queue(const Queue&) = delete;
  virtual ~Queue() = default;

  const Options& options() const { return options_; }
  FailureLog& failures() const { return *options_.failures; }  // For Synchronize(stream).
  Timeline& published() { return published_; }
  QueueTimeline& finished() { return finished_; }  // All entries up to this number have.
  // Together these count the entries that have finished, in any order.
  virtual Vector<Timeline*> finish_counts() { return {&finished_}; }
  virtual Vector<Claimable*> claimables() = 0;  // Each needs a worker.
  virtual bool IsRunning() = 0;                 // Or about to. It is a hint.
  // The workers that may run a ready step straight from the intake, if any. See InlineWorker.
  const WorkerGroup* inline_workers() const { return inline_workers_; }
  void set_inline_workers(const WorkerGroup* workers) { inline_workers_ = workers; }
  void KeepBriefStepsOnWorkers() { options_.runs_brief_inline = false; }  // Before it has work.

  // The whole turn of an instruction that has finished when its step returns. For whichever thread
  // has the message.
  [[gnu::always_inline]] void RunStep(Message& message, const uint64_t& order) {
    Outcomes& outcomes = outcomes_;
    if (outcomes.MaySkip(order)) [[unlikely]] {
      RunStepAmidErrors({message, order, failures()});
    } else if (const absl::Status result = CallStep(message, &step_argument_);
               outcomes.MayRecord(result)) [[unlikely]] {
      outcomes.Record({message, order, failures()}, result).IgnoreError();
    }
    message.Retire();
  }

  // For the VM thread.

  // Reached when all that has been pushed has finished.
  Point last() { return {&finished_, pushed_}; }
  Point AwaitLast() {  // The same, for whoever will wait for it.
    last_awaited_ = pushed_;
    return last();
  }
  Point next() const { return next_; }  // Reached when the entry that is pushed next has finished.
  bool busy() const { return busy_; }   // Not all entries are known to have finished.
  uint64_t backlog() { return pushed_ - finished_.count(); }
  bool HasOnlyBriefEntries() { return Point{&finished_, last_not_brief_}.KnownReached(); }
  // Moves `message` into a new entry. Workers see it only after Publish.
  virtual Entry& Push(Message& message, uint64_t order, const Waits& waits,
                      Inference* inference) = 0;
  bool has_unpublished() const { return pushed_ != announced_; }
  virtual void Publish() { published_.Advance(pushed_ - std::exchange(announced_, pushed_)); }
  // Takes a new look at what has finished, and gives up the memory that is done with.
  virtual void Refresh() {
    finished_.Sample();
    busy_ = !finished_.KnownToReach(pushed_);
  }
  // The point that `waiter`, or the host if that is null, must wait for to follow entry `number`.
  virtual Point WaitFor(uint64_t number, const Queue* /*waiter*/) { return {&finished_, number}; }
  virtual void ForEachUnfinished(Visitor visit) = 0;  // The oldest first.

 protected:
  // Completes an entry whose waits are in place, and counts it.
  [[gnu::always_inline]] void Fill(Entry& entry, Message& message, size_t bytes, uint64_t order,
                                   Inference* inference) {
    assert(finished_.count() <= pushed_);
    entry.size = sizeof(Entry) + entry.num_waits * sizeof(Point) + bytes;
    entry.order = order;
    entry.inference = inference;
    ++pushed_;
    if (!message.brief()) last_not_brief_ = pushed_;
    busy_ = true;
    message.MoveTo(&entry.message(), bytes);
  }

  // The phases of an entry's turn, for one that RunStep cannot run.
  Turn TurnOf(Entry& entry) const { return {entry.message(), entry.order, failures()}; }
  absl::Status CheckSkip(Entry& entry) {
    if (entry.inference != nullptr)
      return outcomes_.CheckSkip(TurnOf(entry), entry.inference->error);
    return outcomes_.MaySkip(entry.order) ? outcomes_.CheckSkip(TurnOf(entry)) : absl::OkStatus();
  }
  absl::Status CallStepIn(Turn turn) {
    if ((turn.message.flags & Message::kTakesError) == 0)
      return CallStep(turn.message, &step_argument_);
    const absl::Status error = MarkReported(outcomes_.FirstPoisonedInput(turn));
    const StepArgument argument = {step_argument_.context, &error};
    return CallStep(turn.message, &argument);
  }
  static void Retire(Entry& entry, const absl::Status& outcome) {
    if (entry.inference != nullptr) std::unique_ptr<Inference>(entry.inference)->Resolve(outcome);
    entry.message().Retire();
  }

  // These do not change while the queue has work.
  QueueContext& context_;
  Outcomes& outcomes_;
  StepArgument step_argument_;

 private:
  [[gnu::noinline]] void RunStepAmidErrors(Turn turn) {
    if (outcomes_.CheckSkip(turn).ok()) outcomes_.Record(turn, CallStepIn(turn)).IgnoreError();
  }

  Options options_;
  const WorkerGroup* inline_workers_ = nullptr;
  FailureLog own_failures_;
  // Each of these is written by one thread and polled by others, so each has its own cache lines.
  alignas(2 * kCacheLine) Timeline published_;
  alignas(2 * kCacheLine) QueueTimeline finished_{*this};

  // The rest are the VM thread's.
  alignas(2 * kCacheLine) uint64_t announced_ = 0;
  uint64_t last_not_brief_ = 0;
  bool busy_ = false;

 protected:
  uint64_t pushed_ = 0;
  uint64_t last_awaited_ = 0;  // No higher count of `finished_` is waited for.
  Point next_ = {&finished_, 1};
};

}  // namespace eagervm::internal
