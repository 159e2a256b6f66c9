#include "vm/run/pool_queue.h"

#include <algorithm>
#include <cassert>
#include <limits>

#include "vm/run/worker_group.h"

namespace eagervm::internal {

// A task that takes a Completion is ready once more when that has been used and its step has
// returned, whichever is later. A worker then finishes it.
struct PoolQueue::Deferred final : Deferral {
  Deferred(PoolQueue& owner, Task& own) : Deferral(owner.context_), pool(owner), task(own) {}
  void Complete(absl::Status status) override {
    completion_result = std::move(status);
    if (--outstanding == 0) pool.Resume(task);
  }

  PoolQueue& pool;
  Task& task;
  std::atomic<int> outstanding = 2;
  absl::Status step_result, completion_result;
};

PoolQueue::PoolQueue(Options options, QueueContext& context, const PoolOptions& pool, int window)
    : Queue(std::move(options), context),
      callers_help_(pool.callers_help),
      keeps_apart_(pool.keep_apart && pool.workers > 1),
      window_(window),
      most_ranked_(pool.workers > 1 ? kBacklogOfSeat * pool.workers : 0) {
  for (int i = 0; i < pool.workers; ++i) idle_.push_back(&seats_.emplace_back(*this));
  TakeFreeTask();
}

PoolQueue* PoolQueue::Of(Point point) {
  Queue* const queue = OwnerOf(point);
  const bool is_pool = queue != nullptr && queue->options().order == Order::kNone;
  return is_pool ? static_cast<PoolQueue*>(queue) : nullptr;
}

PoolQueue::Task* PoolQueue::OwnTask(Point point) {
  const bool own = point.timeline->kind() == Timeline::Kind::kTask && OwnerOf(point) == this;
  return own ? static_cast<Task*>(point.timeline) : nullptr;
}

Vector<Claimable*> PoolQueue::claimables() {
  Vector<Claimable*> seats;
  for (Seat& seat : seats_) seats.push_back(&seat);
  return seats;
}

bool PoolQueue::IsRunning() {
  const Lock lock(mutex_);
  return idle_.size() < seats_.size();
}

// The VM thread's side.

void PoolQueue::TakeFreeTask() {
  if (spare_ == nullptr) {
    const Lock lock(mutex_);
    spare_ = std::exchange(free_, {}).head;
  }
  for (int i = spare_ == nullptr ? kTasksAtOnce : 0; i > 0; --i) {
    Task& added = tasks_.emplace_back(*this);
    added.next = std::exchange(spare_, &added);
  }
  next_ = {spare_, spare_->uses + 1};
  __builtin_prefetch(spare_->storage.get(), 1);
  if (spare_->next != nullptr) __builtin_prefetch(&spare_->next->needed_for, 1);
}

Entry& PoolQueue::Push(Message& message, uint64_t order, const Waits& waits, Inference* inference) {
  Task& task = *std::exchange(spare_, spare_->next);
  assert(task.count() == task.uses && task.successors.head == nullptr);
  const size_t bytes = message.size();
  const size_t size = sizeof(Entry) + waits.size() * sizeof(Point) + bytes;
  if (task.capacity < size) {
    const size_t capacity = size + kTaskSlack;
    task.storage =
        RetryAllocation([&] { return std::make_unique_for_overwrite<char[]>(capacity); });
    storage_bytes_ += capacity - std::exchange(task.capacity, capacity);
  }
  Entry& entry = task.entry();
  entry.num_waits = waits.size();
  Point* to = entry.waits().data();
  for (const Point wait : waits) {
    Queue* const other = QueueOf(wait);
    *to++ = other != nullptr ? other->WaitFor(wait.number, this) : wait;
  }
  const Extras* const extras = message.extras();
  const int64_t lead =
      (extras != nullptr ? extras->priority * window_ : 0) + context_.waiter->Jitter();
  Fill(entry, message, bytes, order, inference);
  if (lead > 0) last_urgent_ = pushed_;
  ++task.uses;
  task.number = pushed_;
  task.rank = static_cast<int64_t>(pushed_) - lead;
  task.waits_met = 0;
  task.has_lead = lead != 0;
  task.chain = 0;
  task.next = nullptr;
  task.activity.store(Activity::kWaiting, std::memory_order_relaxed);  // Only Explain reads it.
  unpublished_.Append(&task, &task);
  TakeFreeTask();
  return entry;
}

void PoolQueue::Publish() {
  Queue::Publish();
  LockBusyMutex(mutex_);
  new_.Append(unpublished_.head, unpublished_.tail);
  urgent_up_to_ = last_urgent_;
  Seat* const called = CallSeatIfNeeded();
  mutex_.unlock();
  unpublished_ = {};
  Send({.called = called});
}

void PoolQueue::Refresh() {
  Queue::Refresh();
  if (busy() || storage_bytes_ <= kSpareTaskBytes) return;
  storage_bytes_ = 0;
  for (Task& task : tasks_) task.storage.reset(), task.capacity = 0;
}

void PoolQueue::ForEachUnfinished(Visitor visit) {
  Vector<Task*> unfinished;
  for (Task& task : tasks_) {
    if (task.count() < task.uses) unfinished.push_back(&task);
  }
  std::ranges::sort(unfinished, {}, &Task::number);
  constexpr const char* kActivities[] = {"is ready, and waits for a worker", "is running",
                                         "waits for its Completion"};
  for (Task* task : unfinished) {
    visit(task->entry(), {task, task->uses}, kActivities[static_cast<int>(task->activity.load())]);
  }
}

// The graph, under the mutex.

// Returns true if the task is ready, or else puts it where the first wait that it has will find it.
bool PoolQueue::CheckWaits(Task& task) {
  task.next = nullptr;
  for (const absl::Span<Point> waits = task.entry().waits(); task.waits_met < waits.size();) {
    const Point wait = waits[task.waits_met++];
    if (wait.timeline->count() >= wait.number) continue;
    // A task's timeline advances before it is unlinked, so this one will yet look at its list.
    if (Task* earlier = OwnTask(wait)) return earlier->successors.Append(&task, &task), false;
    if (wait.timeline->Watch(wait.number, [this, &task] { Resume(task); }) != Timeline::kReached)
      return false;
  }
  return true;
}

void PoolQueue::PushReady(Task& task) {
  ready_.push_back({task.rank, task.number, &task});
  if (ready_.size() > 1) std::push_heap(ready_.begin(), ready_.end());
}

void PoolQueue::MoveListedToHeap() {
  while (listed_.head != nullptr) PushReady(*std::exchange(listed_.head, listed_.head->next));
}

PoolQueue::Task* PoolQueue::BestReady() {
  if (ready_.empty()) return listed_.head;
  const bool heap_first = listed_.head == nullptr || ready_.front().rank <= listed_.head->rank;
  return heap_first ? ready_.front().task : listed_.head;
}

bool PoolQueue::AnyToStart() { return new_.head != nullptr || BestReady() != nullptr; }

void PoolQueue::PopReady(Task& best) {
  assert(&best == BestReady());
  assert(&best != listed_.head || best.next == nullptr || best.rank <= best.next->rank);
  if (&best == listed_.head) return void(listed_.head = best.next);
  if (ready_.size() > 1) std::pop_heap(ready_.begin(), ready_.end());
  ready_.pop_back();
}

// Looks at new tasks until it has found the best that is ready, if any.
PoolQueue::Task* PoolQueue::FindNext(uint64_t look_up_to) {
  Task* best = BestReady();
  while (new_.head != nullptr &&
         (best == nullptr || looked_at_ < look_up_to || std::cmp_less(looked_at_, best->rank))) {
    Task& task = *std::exchange(new_.head, new_.head->next);
    if (new_.head != nullptr) __builtin_prefetch(&new_.head->needed_for);
    ++looked_at_;
    task.older = std::exchange(newest_, &task);
    task.newer = nullptr;
    if (task.older != nullptr) task.older->newer = &task;
    if (CheckWaits(task)) PushReady(task), best = BestReady();
  }
  return best;
}

// Likewise, but whatever its priority. It is then the next to start.
PoolQueue::Task* PoolQueue::FindOldest() {
  if (FindNext(kNever) == nullptr) return nullptr;
  MoveListedToHeap();
  Ready& oldest = *std::ranges::min_element(ready_, {}, &Ready::number);
  oldest.task->rank = oldest.rank = ready_.front().rank - 1;
  std::make_heap(ready_.begin(), ready_.end());
  return ready_.front().task;
}

// A successor finds its input in this core's cache if it runs next. But chains that run one after
// another leave workers idle at the end, so this is only for a while, and with much else to do.
bool PoolQueue::GoesFirst(const Seat& seat, const Task& successor) {
  const bool any_urgent = urgent_up_to_ > finished_up_to_;
  return !any_urgent && seat.in_a_row < kMostSuccessorsInARow && seat.MayRun(successor) &&
         published().count() > num_finished_.count() + kBacklogOfSeat * seats_.size();
}

void PoolQueue::PushFirst(Task& task) {
  if (const Task* best = BestReady()) task.rank = std::min(task.rank, best->rank - 1);
  listed_.Prepend(&task);
}

// With little left to do, the longest chain of dependent tasks decides when all is done, so its
// head goes first. Each task is ranked as late as its chain allows. That is never before its own
// number, so priorities overtake as many as ever.
//
// It does nothing unless half of the tasks since the oldest unfinished one are new. That bounds the
// cost for each task, and how often one is put off. Tiny tasks are not worth it at all.
void PoolQueue::RankByLongestChain() {
  const uint64_t last = published().count(), span = last - finished_up_to_;
  if (span > most_ranked_ || 2 * (last - ranked_up_to_) < span || workers().HasLeader()) return;
  FindNext(kNever);
  ranked_up_to_ = looked_at_;
  for (Task* task = newest_; task != nullptr; task = task->older) {
    if (!task->has_lead) task->rank = static_cast<int64_t>(looked_at_) - task->chain;
    for (const Point wait : task->entry().waits()) {
      if (Task* earlier = OwnTask(wait); earlier != nullptr && !wait.Reached())
        earlier->chain = std::max(earlier->chain, task->chain + 1);
    }
  }
  MoveListedToHeap();
  for (Ready& ready : ready_) ready.rank = ready.task->rank;
  std::make_heap(ready_.begin(), ready_.end());
}

// Returns how far the run of finished tasks from the first has grown.
uint64_t PoolQueue::Unlink(Seat& seat, Task& finished) {
  assert(finished.count() == finished.uses);
  (finished.newer != nullptr ? finished.newer->older : newest_) = finished.older;
  if (finished.older != nullptr) finished.older->newer = finished.newer;
  bool any_first = false;
  for (Task* next = std::exchange(finished.successors, {}).head; next != nullptr;) {
    Task& task = *std::exchange(next, next->next);
    if (!CheckWaits(task)) continue;
    if (task.has_lead || task.number <= ranked_up_to_) {
      PushReady(task);
    } else if (!any_first && GoesFirst(seat, task)) {
      PushFirst(task);
      any_first = true;
    } else {  // It goes behind all that is ready by now, so that long chains advance side by side.
      task.rank = published().count();
      listed_.Append(&task, &task);
    }
  }
  seat.in_a_row = any_first ? seat.in_a_row + 1 : 0;
  finished.next = nullptr;
  finished.needed_for = 0;
  free_.Append(&finished, &finished);
  if (finished.older != nullptr) return 0;
  const uint64_t up_to = finished.newer != nullptr ? finished.newer->number - 1 : looked_at_;
  return up_to - std::exchange(finished_up_to_, up_to);
}

PoolQueue::Seat* PoolQueue::CallSeatIfNeeded() {
  if (idle_.empty() || !AnyToStart()) return nullptr;
  Seat* const seat = idle_.back();
  idle_.pop_back();
  seat->idle = false;
  return seat;
}

void PoolQueue::Send(Notices notices) {
  if (notices.called != nullptr) notices.called->calls.Advance();
  if (notices.finished != 0) finished().Advance(notices.finished);
}

void PoolQueue::Resume(Task& task) {
  mutex_.lock();
  if (CheckWaits(task)) PushReady(task);
  Seat* const called = CallSeatIfNeeded();
  mutex_.unlock();
  Send({.called = called});
}

// The workers' side.

int PoolQueue::Seat::Run(int most, bool brief_only) {
  int ran = 0;
  for (Task* finished = nullptr;
       Task* task = pool_.Exchange(*this, finished, ran < most, brief_only); ++ran) {
    NoteCore();
    finished = pool_.RunTask(*this, *task) ? task : nullptr;
  }
  return ran;
}

PoolQueue::Task* PoolQueue::Exchange(Seat& seat, Task* finished, bool goes_on, bool brief_only) {
  Notices notices;
  LockBusyMutex(mutex_);
  if (std::exchange(seat.idle, false)) std::erase(idle_, &seat);  // It was claimed on a stale hint.
  if (finished != nullptr) notices.finished = Unlink(seat, *finished);
  if (idle_.empty()) RankByLongestChain();
  Task* task = FindNext(urgent_up_to_);
  if (task == nullptr) {
    seat.idle = true;
    idle_.push_back(&seat);
    seat.StopAt(NextPoint(seat.calls));
  } else if (goes_on && seat.MayRun(*task) && (!brief_only || task->entry().message().brief())) {
    PopReady(*task);
    notices.called = CallSeatIfNeeded();
  } else {
    task = seat.StopAt({});
  }
  mutex_.unlock();
  Send(notices);
  return task;
}

bool PoolQueue::RunTask(Seat& seat, Task& task) {
  Entry& entry = task.entry();
  task.activity.store(Activity::kRunning, std::memory_order_relaxed);  // Only Explain reads it.
  Task* const outer = std::exchange(seat.running, &task);
  const bool finished =
      entry.RunsInOnePhase() ? (RunStep(entry.message(), entry.order), true) : RunInPhases(task);
  seat.running = outer;
  if (!finished) return false;
  num_finished_.Advance();  // First, so that whoever has waited for the task finds it counted.
  task.Advance();
  return true;
}

bool PoolQueue::RunInPhases(Task& task) {
  Entry& entry = task.entry();
  Message& message = entry.message();
  if (message.kind == Kind::kBarrier) {  // It only holds a place. See Scheduler::AdoptStep.
    CallStep(message, &step_argument_).IgnoreError();
    return message.Retire(), true;
  }
  absl::Status result;
  if (task.deferred == nullptr) {
    if (const absl::Status skip = CheckSkip(entry); !skip.ok()) return Retire(entry, skip), true;
    if (!message.ops->defers) {
      result = CallStepIn(TurnOf(entry));
    } else {
      task.deferred = RetryAllocation([&] { return new Deferred(*this, task); });
      task.deferred->step_result = task.deferred->CallStepOf(message);
      task.activity.store(Activity::kDeferred);
      // Even a step that failed must wait: whoever holds the Completion may be using its operands.
      if (--task.deferred->outstanding != 0) return false;
    }
  }
  if (const std::unique_ptr<Deferred> deferred{std::exchange(task.deferred, nullptr)}) {
    result = deferred->step_result.ok() ? deferred->completion_result : deferred->step_result;
  }
  Retire(entry, outcomes_.Record(TurnOf(entry), result));
  return true;
}

uint64_t PoolQueue::Seat::HeadOrder() {
  if (running != nullptr) return running->entry().order;
  const Lock lock(pool_.mutex_);
  const Task* const oldest = pool_.FindOldest();
  return oldest != nullptr ? oldest->entry().order : kNever;
}

// Every seat may be taken by a step that has overtaken what it now waits for. So such a step runs
// the earlier tasks itself, as they become ready.
bool PoolQueue::Seat::WaitInStep(Point point, Deadline deadline) {
  Waiter& waiter = *pool_.context_.waiter;
  while (!waiter.WaitForAny({point}, std::min(deadline, Deadline(kNap)))) {
    bool ran = false;
    while (!point.Reached() && RunEarlierStep(HeadOrder())) ran = true;
    if (!ran && (deadline.expired() || !waiter.runs_by_itself())) return point.Reached();
  }
  return true;
}

bool PoolQueue::RunEarlierTask(Seat& seat, uint64_t order) {
  mutex_.lock();
  Task* const task = idle_.empty() ? FindOldest() : nullptr;
  const bool earlier = task != nullptr && task->entry().order < order;
  if (earlier) PopReady(*task);
  mutex_.unlock();
  if (!earlier || !RunTask(seat, *task)) return earlier;
  mutex_.lock();
  const Notices notices = {Unlink(seat, *task), CallSeatIfNeeded()};
  mutex_.unlock();
  Send(notices);
  return true;
}

// A caller's side.

Claimable* PoolQueue::LendSeat(Point point, uint64_t order) {
  const auto seat = std::ranges::find_if(seats_, &Seat::TryClaimIfReady);
  if (seat == seats_.end()) return nullptr;
  Task* const wanted = OwnTask(point);
  seat->needed_up_to = wanted == nullptr ? point.number : 0;
  seat->needed_for = order;
  if (wanted == nullptr) return &*seat;
  const Lock lock(mutex_);  // Keeps an unfinished task from being used again.
  if (!point.Reached()) to_mark_.push_back(wanted);
  while (!to_mark_.empty()) {
    Task& task = *to_mark_.back();
    to_mark_.pop_back();
    if (std::exchange(task.needed_for, order) == order) continue;
    for (const Point wait : task.entry().waits()) {
      if (Task* earlier = OwnTask(wait); earlier != nullptr && !wait.Reached())
        to_mark_.push_back(earlier);
    }
  }
  return &*seat;
}

void PoolQueue::ReturnSeat(Claimable& seat) {
  static_cast<Seat&>(seat).needed_up_to = kNever;
  seat.Unclaim();
}

bool PoolQueue::HasWorkToStart() {
  const Lock lock(mutex_);
  return AnyToStart();
}

}  // namespace eagervm::internal
