#include "vm/run/pool/pool_queue.h"

#include <algorithm>
#include <cassert>

#include "vm/run/worker_group.h"

namespace eagervm::internal {

// A task that takes a Completion is ready once more when that has been used and its step has
// returned, whichever is later. A worker then finishes it.
struct Task::Deferred final : Deferral {
  Deferred(QueueContext& context, Task& own) : Deferral(context), task(own) {}
  void Complete(absl::Status status) override {
    completion_result = std::move(status);
    if (--outstanding == 0) PoolQueue::Resume(task);
  }

  Task& task;
  std::atomic<int> outstanding = 2;
  absl::Status step_result, completion_result;
};

PoolQueue::PoolQueue(Options options, QueueContext& context, const PoolOptions& pool, int window)
    : Queue(std::move(options), context),
      callers_help_(pool.callers_help),
      keeps_apart_(pool.keep_apart && pool.workers > 1),
      window_(window),
      graph_(*this, pool.workers, Resume) {
  for (int i = 0; i < pool.workers; ++i)
    idle_.push_back(&seats_.emplace_back(*this, finish_counts_[i % kFinishCounts]));
  TakeFreeTask();
}

PoolQueue* PoolQueue::Of(Point point) {
  Queue* const queue = OwnerOf(point);
  const bool is_pool = queue != nullptr && queue->options().order == Order::kNone;
  return is_pool ? static_cast<PoolQueue*>(queue) : nullptr;
}

Vector<Claimable*> PoolQueue::claimables() {
  Vector<Claimable*> seats;
  for (Seat& seat : seats_) seats.push_back(&seat);
  return seats;
}

Vector<Timeline*> PoolQueue::finish_counts() {
  Vector<Timeline*> counts;
  for (size_t i = 0; i < std::min(seats_.size(), kFinishCounts); ++i)
    counts.push_back(&finish_counts_[i]);
  return counts;
}

bool PoolQueue::IsRunning() {
  const Lock lock(mutex_);
  return idle_.size() < seats_.size();
}

// The VM thread's side.

void PoolQueue::TakeFreeTask() {
  if (spare_.empty()) {
    const Lock lock(mutex_);
    graph_.SwapFreeTasks(spare_);
  }
  if (spare_.empty()) {
    for (Task& task : blocks_.emplace_back(*this).tasks) spare_.push_back(&task);
  }
  next_ = {spare_.back(), pushed_ + 1};
  if (spare_.size() < 2 * kPrefetchTasks) return;
  spare_[spare_.size() - 2 * kPrefetchTasks]->Prefetch();
  spare_[spare_.size() - kPrefetchTasks]->PrefetchEntry([](char* line) { PrefetchForWrite(line); });
}

Entry& PoolQueue::Push(Message& message, uint64_t order, const Waits& waits, Inference* inference) {
  Task& task = *spare_.back();
  spare_.pop_back();
  assert(task.finished() && task.successors.head == nullptr);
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
  uint64_t distance = UINT16_MAX;
  for (const Point wait : waits) {
    distance = std::min(distance, TaskOf(wait, *this) != nullptr ? pushed_ + 1 - wait.number : 0);
    Queue* const other = QueueOf(wait);
    *to++ = other != nullptr ? other->WaitFor(wait.number, this) : wait;
  }
  const Extras* const extras = message.extras();
  const int64_t lead =
      (extras != nullptr ? extras->priority * window_ : 0) + context_.waiter->Jitter();
  Fill(entry, message, bytes, order, inference);
  if (lead > 0) last_urgent_ = pushed_;
  last_alone_ = lead != 0 ? pushed_ : std::max(last_alone_, last_awaited_);
  task.number = pushed_;
  task.rank = static_cast<int64_t>(pushed_) - lead;
  task.distance = distance;
  task.waits_met = 0;
  task.has_lead = lead != 0;
  task.chain = 0;
  task.set_activity(Task::Activity::kWaiting);
  unpublished_.push_back(&task);
  TakeFreeTask();
  return entry;
}

void PoolQueue::Publish() {
  Queue::Publish();
  mutex_.SpinLock();
  alone_up_to_ = last_alone_;
  if (graph_.last_urgent() != last_urgent_) CloseBatchesUpTo(kNever);
  graph_.Append(unpublished_, last_urgent_);
  Unlock();
  unpublished_.clear();
}

void PoolQueue::Refresh() {
  Queue::Refresh();
  if (busy() || storage_bytes_ <= kSpareTaskBytes) return;
  storage_bytes_ = 0;
  for (TaskBlock& block : blocks_) {
    for (Task& task : block.tasks) task.storage.reset(), task.capacity = 0;
  }
}

void PoolQueue::ForEachUnfinished(Visitor visit) {
  Vector<Task*> unfinished;
  for (TaskBlock& block : blocks_) {
    for (Task& task : block.tasks) {
      if (!task.finished()) unfinished.push_back(&task);
    }
  }
  std::ranges::sort(unfinished, {}, &Task::number);
  constexpr const char* kActivities[] = {"is ready, and waits for a worker", "is running",
                                         "waits for its Completion"};
  for (Task* task : unfinished) {
    visit(task->entry(), {task, task->number},
          kActivities[static_cast<int>(task->activity.load())]);
  }
}

// Under the mutex.

void PoolQueue::Unlock(bool may_call_seat) {
  Seat* called = nullptr;
  if (may_call_seat && !idle_.empty() && graph_.AnyToStart()) {
    called = idle_.back();
    idle_.pop_back();
    called->idle = false;
  }
  const uint64_t up_to = graph_.removed_up_to();
  const uint64_t newly_finished = up_to - std::exchange(shown_up_to_, up_to);
  mutex_.unlock();
  if (called != nullptr) called->calls.Advance();
  if (newly_finished != 0) finished().Advance(newly_finished);
}

// Returns null only if no task is ready and no batch is open. While it finds none, it keeps letting
// go of the mutex, since another seat may have finished what they all wait for.
inline Task* PoolQueue::FindNext() {
  for (;;) {
    if (Task* task = graph_.FindNext(kMostLooks)) return task;
    CloseBatchesUpTo(kNever);
    if (!graph_.AnyToStart()) return nullptr;
    Unlock(/*may_call_seat=*/false);
    mutex_.SpinLockAfterOthers();
  }
}

inline void PoolQueue::Remove(Seat& seat, Task& finished) {
  const TaskFilter* const next_run = seat.in_a_row < kMostSuccessorsInARow ? &seat.filter : nullptr;
  seat.in_a_row = graph_.Remove(finished, next_run) ? seat.in_a_row + 1 : 0;
}

// A batch must leave enough for the other seats. And tasks up to `alone_up_to_` are taken singly,
// for one of two reasons. One of them has a priority, which a batch would ignore. Or someone waits
// for them on finished(), which passes a batch only when that is closed: a later task in the same
// batch could block, and hold up that wait.
inline bool PoolQueue::MayBatch() const {
  return idle_.empty() && graph_.HasDeepBacklog() && graph_.removed_up_to() >= alone_up_to_;
}

void PoolQueue::CloseBatch(Seat& seat, bool is_own) {
  if (std::erase(with_batch_, &seat) == 0) return;
  const auto [finished, unstarted] = seat.batch.Close();
  for (Task* task : unstarted) graph_.PushReady(*task);
  for (Task* task : finished) is_own ? Remove(seat, *task) : void(graph_.Remove(*task, nullptr));
}

inline void PoolQueue::CloseBatchesUpTo(uint64_t batch_number) {
  while (!with_batch_.empty() && with_batch_.front()->batch_number <= batch_number)
    CloseBatch(*with_batch_.front(), /*is_own=*/false);
}

// Adds ready tasks to the seat's first. One that others are known to wait for ends the batch, so
// that they need not wait for the rest.
void PoolQueue::FillBatch(Seat& seat, int size) {
  graph_.PrefetchNew(size);
  while (seat.batch.size() < size) {
    Task* const task = graph_.FindNext(kMostLooks / 4);
    if (task == nullptr || !seat.filter.Admits(*task)) break;
    if (seat.batch.last().successors.head != nullptr) break;
    graph_.Take(*task);
    seat.batch.Add(*task);
  }
  if (seat.batch.size() > 1) with_batch_.push_back(&seat);
}

// The workers' side.

void PoolQueue::Resume(Task& task) {
  auto& pool = static_cast<PoolQueue&>(task.queue);
  pool.mutex_.lock();
  pool.graph_.Resume(task);
  pool.Unlock();
}

int PoolQueue::Seat::Run(int most, bool brief_only) {
  int ran = 0, batches = 0;
  for (Task* finished = nullptr;
       Task* task = pool_.Exchange(*this, finished, most - ran, brief_only); ++batches) {
    if (pool_.keeps_apart_) NoteCore();
    const int before = ran;
    do {
      finished = pool_.RunTask(*this, *task) ? task : nullptr;
      ++ran;
    } while (finished != nullptr && (task = batch.Next()) != nullptr);
    sizer.NoteRun(ran - before);
  }
  ran_in_batches_ = 2 * ran >= kTasksInBatch * batches;
  return ran;
}

// Tasks that come in batches cost half as much to share, so they are tiny at half the length.
Clock::duration PoolQueue::Seat::NoteStepTime(Clock::duration each_took) {
  sizer.NoteTaskTime(each_took);
  return ran_in_batches_ ? 2 * each_took : each_took;
}

Task* PoolQueue::Exchange(Seat& seat, Task* finished, int most, bool brief_only) {
  mutex_.SpinLock();
  if (std::exchange(seat.idle, false)) std::erase(idle_, &seat);  // It was claimed on a stale hint.
  if (seat.batch.size() > 1) CloseBatch(seat, /*is_own=*/true);
  if (finished != nullptr) Remove(seat, *finished);
  CloseBatchesUpTo(batches_ - std::min(batches_, kRoundsOfStuckBatch * seats_.size()));
  if (idle_.empty() && !workers().HasLeader()) graph_.RankByLongestChain();
  Task* task = FindNext();
  if (task == nullptr) {
    seat.idle = true;
    idle_.push_back(&seat);
    seat.StopAt(NextPoint(seat.calls));
  } else if (most > 0 && seat.filter.Admits(*task) &&
             (!brief_only || task->entry().message().brief())) {
    graph_.Take(*task);
    seat.batch.StartWith(*task);
    seat.batch_number = ++batches_;
    const int size = !brief_only && MayBatch() ? seat.sizer.Choose(most) : 1;
    if (size > 1) FillBatch(seat, size);
  } else {
    task = seat.StopAt({});
  }
  Unlock(/*may_call_seat=*/task != nullptr);
  return task;
}

bool PoolQueue::RunTask(Seat& seat, Task& task) {
  Entry& entry = task.entry();
  task.set_activity(Task::Activity::kRunning);
  Task* const outer = std::exchange(seat.running, &task);
  const bool finished =
      entry.RunsInOnePhase() ? (RunStep(entry.message(), entry.order), true) : RunInPhases(task);
  seat.running = outer;
  if (!finished) return false;
  seat.num_finished.Advance();  // First, so that whoever has waited for the task finds it counted.
  task.Advance(task.number - task.count());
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
      task.deferred = RetryAllocation([&] { return new Task::Deferred(context_, task); });
      task.deferred->step_result = task.deferred->CallStepOf(message);
      task.set_activity(Task::Activity::kDeferred);
      // Even a step that failed must wait: whoever holds the Completion may be using its operands.
      if (--task.deferred->outstanding != 0) return false;
    }
  }
  if (const std::unique_ptr<Task::Deferred> deferred{std::exchange(task.deferred, nullptr)}) {
    result = deferred->step_result.ok() ? deferred->completion_result : deferred->step_result;
  }
  Retire(entry, outcomes_.Record(TurnOf(entry), result));
  return true;
}

uint64_t PoolQueue::Seat::HeadOrder() {
  if (running != nullptr) return running->entry().order;
  // Only the simulator asks between steps. It makes no batches, and no watcher may run meanwhile.
  const Lock lock(pool_.mutex_);
  const Task* const oldest = pool_.graph_.FindOldest();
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
  CloseBatchesUpTo(kNever);
  Task* const task = idle_.empty() ? graph_.FindOldest() : nullptr;
  const bool earlier = task != nullptr && task->entry().order < order;
  if (earlier) graph_.Take(*task);
  Unlock();
  if (!earlier || !RunTask(seat, *task)) return earlier;
  mutex_.lock();
  Remove(seat, *task);
  Unlock();
  return true;
}

// A caller's side.

Claimable* PoolQueue::LendSeat(Point point, uint64_t order) {
  const auto seat = std::ranges::find_if(seats_, &Seat::TryClaimIfReady);
  if (seat == seats_.end()) return nullptr;
  const Lock lock(mutex_);
  seat->filter = graph_.FindNeeded(point, order);
  return &*seat;
}

void PoolQueue::ReturnSeat(Claimable& seat) {
  static_cast<Seat&>(seat).filter = {};
  seat.Unclaim();
}

bool PoolQueue::HasWorkToStart() {
  const Lock lock(mutex_);
  return graph_.AnyToStart();
}

}  // namespace eagervm::internal
