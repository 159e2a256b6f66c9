// The path of an instruction, callback or barrier from the intake to its queue.
#include "vm/order/scheduler.h"

#include <algorithm>
#include <limits>
#include <utility>

namespace eagervm::internal {

Scheduler::Scheduler(Intake& intake, QueueContext& context, ObjectTable& objects, Holds& holds,
                     BuiltinQueues& builtin, JobQueue& releases, JobQueue& ready_callbacks,
                     Sink& sink)
    : intake_(intake),
      context_(context),
      outcomes_(context.outcomes),
      objects_(objects),
      holds_(holds),
      builtin_(builtin),
      releases_(releases),
      ready_callbacks_(ready_callbacks),
      sink_(sink),
      dropped_(objects, hazards_, inferrer_, outcomes_.poison(), releases, sink),
      streams_{&builtin.control},
      queues_{streams_} {
  for (Queue* queue : builtin.all())
    intake.CountFinishesOn(queue->finish_counts(), &queue->published());
  intake.CountFinishesOn({&errors_cleared_});
  intake.CountFinishesOn({&ready_callbacks.finished()});
}

[[gnu::always_inline]] inline Entry& Scheduler::Push(Queue& queue, Message& message,
                                                     Inference* inference) {
  if (!queue.has_unpublished()) unpublished_.push_back(&queue);
  // A callback has no operands, and nothing but other callbacks and Synchronize waits for it.
  if (!queue.busy() && &queue != &builtin_.infer_callbacks &&
      &queue != &builtin_.compute_callbacks) {
    busy_.push_back(&queue);
    idle_ = false;
  }
  Entry& entry = queue.Push(message, order_, waits_, inference);
  waits_.Reset();
  return entry;
}

// An instruction that runs inline is over before the next message is looked at, so it leaves no
// trace in the hazards or on a timeline. If it may not, this leaves some of its waits in `waits_`.
[[gnu::always_inline]] inline bool Scheduler::MayRunInline(const Message& message,
                                                           const Queue& queue) {
  if (!queue.options().runs_brief_inline) return false;
  if (idle_) [[likely]] {
    return true;
  }
  if (queue.busy() && queue.options().order != Queue::Order::kNone) return false;
  hazards_.Collect(message, waits_);
  return waits_.empty() && last_barrier_.KnownReached();
}

[[gnu::always_inline]] inline void Scheduler::TakeInstruction(Message& message) {
  // The control stream's steps are all brief. A source instruction goes ahead of the others, and
  // only a barrier can hold it back.
  Queue* queue = streams_[message.stream];
  Tally* tally = &inlined_;
  if (message.stream == 0) [[unlikely]] {
    if (!message.ops->defers) message.flags |= Message::kBrief;
    if (message.IsSource()) queue = &builtin_.barriers, tally = &sources_;
  }
  if (message.flags & Message::kHasExtras) [[unlikely]] {
    TakeExtras(message);
  }
  Inference* inference = nullptr;
  if (!inferrer_.TryTakeSimple(message)) [[unlikely]] {
    inference = inferrer_.Take({message, order_, queue->failures()});
  }
  if (inference != nullptr || !message.brief() || !MayRunInline(message, *queue)) {
    return QueueInstruction(*queue, message, inference);
  }
  if (!unpublished_.empty()) [[unlikely]] {
    Publish();  // Workers should not idle while this step runs.
  }
  queue->RunStep(message, order_);
  tally->Add();
}

void Scheduler::TakeNode(Message& message) { TakeInstruction(message); }

// For a step that another thread than the VM thread is to run. Gives it its place in the order, or
// returns false and does nothing.
[[gnu::always_inline]] inline bool Scheduler::PrepareToRunInline(Message& message,
                                                                 const Queue& queue) {
  if (!MayRunInline(message, queue) || !inferrer_.TryTakeSimple(message)) [[unlikely]] {
    waits_.Reset();
    return false;
  }
  ++order_;
  if (message.flags & Message::kHasExtras) [[unlikely]] {
    TakeExtras(message);
  }
  return true;
}

bool Scheduler::TryRunNow(Message& message) {
  EndRun();
  Queue& queue = *streams_[message.stream];
  if (!PrepareToRunInline(message, queue)) return false;
  queue.RunStep(message, order_);
  next_traced_ = 0;
  on_caller_.Add();
  return true;
}

[[gnu::always_inline]] inline void Scheduler::TakeMessage(Message& message) {
  assert(waits_.empty() && !step_is_unrecorded_);
  ++order_;
  if (message.kind == Kind::kInstruction) [[likely]] {
    TakeInstruction(message);
  } else if (message.kind == Kind::kRequest) {
    message.ops->run(message.step(), this).IgnoreError();
    message.Retire();
  } else {
    TakeSequential(message);
  }
  intake_.Pop(&message);
}

[[gnu::always_inline]] inline void Scheduler::BeginBatch(bool runs_user_code) {
  if (!NothingIsQueued()) Refresh();
  if (step_is_unrecorded_) AdoptStep();
  dropped_.set_runs_user_code(runs_user_code);
  dropped_.Poll(*context_.waiter);
}

[[gnu::always_inline]] inline void Scheduler::EndBatch() {
  next_traced_ = 0;
  Publish();
  dropped_.EndBatch(dropped_.any_due() ? intake_.nap() : 0);
  intake_.FreePopped();
}

// A caller takes messages only up to `end`, so it never runs a step that came after its own call.
template <bool kForCaller>
[[gnu::always_inline]] inline int Scheduler::Take(int most, uint32_t end, bool runs_user_code) {
  BeginBatch(runs_user_code);
  Intake& intake = intake_;
  int left = most;
  for (Message* message = nullptr; left > 0 && (message = intake.Peek()) != nullptr; --left) {
    if (kForCaller && (intake.HasTaken(end) || message->NeedsVmThread() ||
                       (!runs_user_code && (message->MayRunStep() || outcomes_.poison().any())))) {
      break;
    }
    TakeMessage(*message);
  }
  EndBatch();
  return most - left;
}

bool Scheduler::BacklogIsOnly(const WorkerGroup& group) const {
  return !holds_.any_open() && std::ranges::all_of(busy_, [&](const Queue* queue) {
    return queue->inline_workers() == &group;
  });
}

int Scheduler::CountIfAllNeeded(const Target* awaited) const {
  std::array<const Message*, kShortRun> room;
  const absl::Span<const Message*> messages = intake_.PeekAll(absl::MakeSpan(room));
  const auto has_priority = [](const Message* message) {
    return message->extras() != nullptr && message->extras()->priority != 0;
  };
  if (std::ranges::any_of(messages, has_priority)) return 0;
  if (awaited == nullptr) return static_cast<int>(messages.size());
  if (!awaited->range.whole()) return 0;
  std::array<uint32_t, 4 * kShortRun> needed;
  uint32_t* const end = needed.data() + needed.size();
  uint32_t* first = end;  // The latest come first, since they are the likeliest.
  *--first = awaited->slot;
  for (size_t i = messages.size(); i-- > 0;) {
    const Message& message = *messages[i];
    if (message.kind == Kind::kRequest) continue;
    const absl::Span<const uint32_t> words = message.words();
    const auto writes_needed = [&](uint32_t word) {
      const Operand operand(word, nullptr);
      return operand.writes() && std::find(first, end, operand.slot()) != end;
    };
    if (std::ranges::none_of(words, writes_needed)) {
      if (!message.brief()) return 0;
      continue;
    }
    for (const uint32_t word : words) {
      if ((word & Operand::kRanged) == 0 && first != needed.data()) *--first = word & kSlotMask;
    }
  }
  return static_cast<int>(messages.size());
}

bool Scheduler::TakeOnWorker(Worker& worker, const WorkerGroup& group,
                             SchedulerMutex& scheduler_mutex, int most,
                             int& taken) ABSL_NO_THREAD_SAFETY_ANALYSIS {
  worker.has_scheduler = true;
  BeginBatch(/*runs_user_code=*/true);
  std::shared_ptr<InlineWorker>& own = worker.inline_state;
  if (own == nullptr) (own = NewShared<InlineWorker>())->is_caller = group.IsCaller(worker);
  if (inline_worker_ != own) inline_worker_ = own;
  InlineWorker& self = *own;
  worker.running = nullptr;
  taken = 0;
  for (Message* message = nullptr; taken < most && (message = intake_.Peek()) != nullptr; ++taken) {
    if (message->NeedsVmThread()) [[unlikely]] {
      taken = -1;
      break;
    }
    if (message->kind == Kind::kRequest || message->brief()) {
      TakeMessage(*message);
      continue;
    }
    Queue& queue = *(self.queue = streams_[message->stream]);
    const size_t bytes = message->size();
    if (queue.inline_workers() != &group || queue.busy() || message->ops->defers ||
        bytes > sizeof self.room || !PrepareToRunInline(*message, queue)) [[unlikely]] {
      taken = -1;
      break;
    }
    if (!unpublished_.empty()) Publish();
    intake_.PrefetchAhead();  // The unlock below would otherwise keep the misses from overlapping.
    message->MoveTo(&self.message(), bytes, /*runs_at_once=*/true);
    intake_.Pop(message);
    worker.inline_order = order_;
    step_is_unrecorded_ = true;
    worker.has_scheduler = false;
    scheduler_mutex.unlock();
    queue.RunStep(self.message(), worker.inline_order);
    worker.inline_order = 0;
    const bool locked = scheduler_mutex.try_lock();
    if (!locked || !step_is_unrecorded_ || inline_worker_ != own) [[unlikely]] {
      if (locked) scheduler_mutex.unlock();
      if (Timeline* hold = self.Meet(nullptr)) holds_.Close(hold);
      own.reset();  // The scheduler may have yet to look at it.
      taken = -1;
      return false;
    }
    worker.has_scheduler = true;
    step_is_unrecorded_ = false;
    on_worker_.Add();
  }
  EndBatch();
  worker.has_scheduler = false;
  // Short waits are served faster by their caller, for whom the VM thread must nap.
  const bool should_nap = consecutive_short_waits_ >= kShortWaitsForNap && !intake_.napping();
  if (NeedsVmThread() || should_nap) taken = -1;
  return true;
}

// A hold stands for the step's use of its operands, and an entry that only waits for the hold keeps
// its place in its queue. For a caller, the entry waits in a seat, which keeps a pool to its number
// of steps at once.
void Scheduler::AdoptStep() {
  step_is_unrecorded_ = false;
  InlineWorker& running = *inline_worker_;
  const Message& real = running.message();
  const Point hold = holds_.Open("its step to return");
  hazards_.Order(real, hold, waits_);
  waits_.Reset();
  if (!running.is_caller) waits_.push_back(hold);
  ++context_.adopted_steps;
  WhenReached({hold}, [&context = context_] { --context.adopted_steps; });
  auto await =
      PackSteps(NoInfer{}, [waiter = context_.waiter, hold] { waiter->WaitForAll({hold}); });
  const StepRef step = await.ref();
  const Header header =
      HeaderOf(Kind::kBarrier, step, real.name, {real.file, real.line}, real.stream);
  const Draft draft = {.header = header,
                       .step = step.step,
                       .priority = std::numeric_limits<int>::max(),
                       .copies_name = true};
  node_message_.resize(std::max(node_message_.size(), draft.size() / 8));
  Message& placeholder = *reinterpret_cast<Message*>(node_message_.data());
  draft.WriteTo(placeholder);
  queued_.Add();
  Push(*running.queue, placeholder, nullptr);
  if (running.Meet(hold.timeline) != nullptr) holds_.Close(hold.timeline);
}

int Scheduler::TakeMessages(int most) { return Take<false>(most, 0, /*runs_user_code=*/true); }

bool Scheduler::CatchUp(bool runs_user_code) {
  const uint32_t end = intake_.end();
  if (intake_.overflowing()) return false;  // Such messages have no position to compare.
  if (intake_.HasTaken(end) && !dropped_.any_polled() && !step_is_unrecorded_) {
    if (!idle_) Refresh();
    if (dropped_.any_due()) dropped_.EndBatch(intake_.nap());
    return true;
  }
  while (Take<true>(kBatch, end, runs_user_code) == kBatch) continue;
  return intake_.HasTaken(end);
}

void Scheduler::TakeExtras(Message& message) {
  if (message.flags & Message::kTraced) {
    const bool at_once = std::exchange(next_traced_, order_ + 1) == order_;
    sink_.Take(message, streams_[message.stream]->options().device, at_once);
  }
  const Extras& extras = *message.extras();
  if (extras.bytes != 0 && extras.budget->limited()) dropped_.NoteBytes(message);
}

void Scheduler::QueueInstruction(Queue& named, Message& message, Inference* inference) {
  const Queue::Order order = named.options().order;
  const bool as_named = order == Queue::Order::kFifo || order == Queue::Order::kNone;
  Queue& queue = as_named ? named : PrepareUnordered(named, message);
  const Point point = last_queued_ = queue.next();
  hazards_.Order(message, point, waits_);
  if (&queue == &builtin_.barriers) [[unlikely]] {
    last_held_source_ = point;
  } else if (builtin_.barriers.busy()) [[unlikely]] {
    waits_.Add(last_barrier_);
  }
  if (waits_.size() > kFewWaits && order != Queue::Order::kNone) [[unlikely]] {
    holds_.Join(waits_, nullptr);  // A worker looks at them all, each time it is woken for one.
  }
  if (inference != nullptr) waits_.Add(inference->gate);
  queued_.Add();
  Entry& entry = Push(queue, message, inference);
  if (inference != nullptr) inferrer_.NoteQueued(*inference, entry.message(), point);
}

// Returns the queue that the instruction goes to.
Queue& Scheduler::PrepareUnordered(Queue& queue, const Message& message) {
  // Hazards::Order leaves out the waits for its own queue, which look-ahead needs.
  hazards_.Collect(message, waits_);
  if (queue.options().order == Queue::Order::kLookAhead) return queue;
  // On a device's pool, work follows what it depends on if that is last in its queue, which takes
  // no event. Anything else goes where the least is ahead of it.
  Queue& chosen = **std::ranges::min_element(queues_[message.stream], {}, [this](Queue* member) {
    return std::ranges::count(waits_, member->last()) != 0 ? 0 : member->backlog() + 1;
  });
  const auto is_own = [&chosen](Point wait) { return wait.timeline == &chosen.finished(); };
  waits_.erase(std::remove_if(waits_.begin(), waits_.end(), is_own), waits_.end());
  return chosen;
}

void Scheduler::TakeSequential(Message& message) {
  if (message.flags & Message::kHasExtras) TakeExtras(message);
  const Kind kind = message.kind;
  (kind == Kind::kBarrier ? barriers_ : callbacks_).Add();
  if (kind == Kind::kBarrier && busy_.empty()) {  // There is nothing to wait for.
    message.Retire();
    return empty_barriers_.Add();
  }
  Queue& own = kind == Kind::kBarrier         ? builtin_.barriers
               : kind == Kind::kInferCallback ? builtin_.infer_callbacks
                                              : builtin_.compute_callbacks;
  if (kind == Kind::kInferCallback) {
    inferrer_.TakeUninferred(waits_);
  } else {
    for (Queue* queue : busy_) {
      if (queue != &own) waits_.Merge(queue->AwaitLast());
    }
  }
  if (kind == Kind::kComputeCallback) {
    waits_.Add(builtin_.infer_callbacks.AwaitLast());
    dropped_.StopPolling();
    releases_.AddWaitsForAll(waits_);
  }
  if (kind != Kind::kBarrier) outcomes_.failures_for(kind).Expect(order_);
  Push(own, message, nullptr);
  if (kind == Kind::kBarrier) last_barrier_ = own.AwaitLast();
}

void Scheduler::Refresh() {
  std::erase_if(busy_, [](Queue* queue) { return queue->Refresh(), !queue->busy(); });
  for (Queue* queue : {&builtin_.infer_callbacks, &builtin_.compute_callbacks}) {
    if (queue->busy()) queue->Refresh();
  }
  idle_ = busy_.empty() && !holds_.any_open();
}

void Scheduler::Publish() {
  for (Queue* queue : unpublished_) queue->Publish();
  unpublished_.clear();
  intake_.SetFinishedUnqueued(inlined_.get() + on_worker_.get() + sources_.get() +
                              empty_barriers_.get());
}

int Scheduler::RunOwnQueues() {
  int done = 0;
  for (HostQueue* own : {&builtin_.barriers, &builtin_.control}) {
    if (own->busy()) done += own->Run(kBatch, /*brief_only=*/false);
  }
  return done;
}

bool Scheduler::HasWork() {
  const auto can_go_on = [](HostQueue& own) { return own.busy() && own.blocker().Reached(); };
  return intake_.Peek() != nullptr || can_go_on(builtin_.barriers) || can_go_on(builtin_.control);
}

void Scheduler::PrepareToSleep() {
  if (dropped_.may_hold_errors()) {
    Refresh();
    dropped_.set_runs_user_code(true);
    dropped_.Sweep();
  }
  Point* watched = watched_;
  for (HostQueue* own : {&builtin_.barriers, &builtin_.control}) {
    const Point blocker = own->blocker();
    const bool is_watched = std::exchange(*watched++, blocker) == blocker && !blocker.Reached();
    if (!own->busy() || own->StoppedEmpty() || is_watched) continue;
    WhenReached({blocker}, [&intake = intake_] { intake.Wake(); });
  }
}

bool Scheduler::BacklogIsBrief() {
  if (busy_.empty()) return false;
  Refresh();
  return !busy_.empty() && !holds_.any_open() && std::ranges::all_of(busy_, [](Queue* queue) {
    return queue->options().runs_brief_inline && queue->HasOnlyBriefEntries();
  });
}

void Scheduler::FillIn(Counters& counters) const {
  counters.fast_path_instructions = sources_.get();
  counters.inline_instructions = inlined_.get() + on_caller_.get();
  counters.instructions = queued_.get() + on_worker_.get() + counters.fast_path_instructions +
                          counters.inline_instructions;
  counters.callbacks = callbacks_.get();
  counters.barriers = barriers_.get();
}

}  // namespace eagervm::internal
