#include "vm/run/pool/task_graph.h"

#include <algorithm>
#include <cassert>

namespace eagervm::internal {

template <class F>
void TaskGraph::ForEachPredecessor(const Task& task, F visit) const {
  for (const Point wait : task.entry().waits()) {
    if (Task* earlier = TaskOf(wait, pool_); earlier != nullptr && !wait.Reached()) visit(*earlier);
  }
}

void TaskGraph::Append(absl::Span<Task* const> tasks, uint64_t last_urgent) {
  if (const size_t kept = NewTasks().size(); 2 * kept <= latest_.size())
    latest_.erase(latest_.begin(), latest_.end() - kept);
  for (Task* task : tasks) latest_.push_back(task);
  appended_ += tasks.size();
  last_urgent_ = last_urgent;
}

// The second pass follows the pointers that the first has fetched, so that the misses overlap.
void TaskGraph::PrefetchNew(size_t count) const {
  const absl::Span<Task* const> tasks = NewTasks().subspan(0, count);
  for (const Task* task : tasks) task->Prefetch();
  for (const Task* task : tasks) task->PrefetchEntry([](char* line) { __builtin_prefetch(line); });
}

// Returns true if the task is ready, or else puts it where the first wait that it has will find it.
bool TaskGraph::CheckWaits(Task& task) {
  task.next = nullptr;
  for (const absl::Span<Point> waits = task.entry().waits(); task.waits_met < waits.size();) {
    const Point wait = waits[task.waits_met++];
    if (wait.timeline->count() >= wait.number) continue;
    // A task's timeline advances before it is removed, so Remove will yet look at this list.
    if (Task* earlier = TaskOf(wait, pool_)) return earlier->successors.Append(task), false;
    const auto resume = [call = resume_, &task] { call(task); };
    if (wait.timeline->Watch(wait.number, resume) != Timeline::kReached) return false;
  }
  return true;
}

inline void TaskGraph::LookAtNew() {
  Task& task = *NewTasks().front();
  ++looked_at_;
  task.older = std::exchange(newest_, &task);
  task.newer = nullptr;
  if (task.older != nullptr) task.older->newer = &task;
  // The first test spares a cache miss for each wait.
  if (task.number <= removed_up_to_ + task.distance || CheckWaits(task)) PushReady(task);
}

Task* TaskGraph::FindNext(uint64_t most_looks) {
  while (looked_at_ < last_urgent_) LookAtNew();
  Task* best = BestReady();
  for (; best == nullptr && most_looks > 0 && AnyNew(); --most_looks)
    LookAtNew(), best = BestReady();
  while (best != nullptr && AnyNew() && std::cmp_less(looked_at_, best->rank))
    LookAtNew(), best = BestReady();
  return best;
}

Task* TaskGraph::FindOldest() {
  while (AnyNew()) LookAtNew();
  MoveListedToHeap();
  if (ready_.empty()) return nullptr;
  Ready& oldest = *std::ranges::min_element(ready_, {}, &Ready::number);
  oldest.task->rank = oldest.rank = ready_.front().rank - 1;
  std::make_heap(ready_.begin(), ready_.end());
  return ready_.front().task;
}

// A task keeps its place, unless its chain would then finish after the others. Tasks differ in
// length, so a chain counts as half as long again.
int64_t TaskGraph::TurnOf(const Task& task) const {
  const auto own = static_cast<int64_t>(task.number);
  if (task.chain == 0) return own;
  return std::min(own, static_cast<int64_t>(ranked_up_to_ - 3 * seats_ * task.chain / 2));
}

void TaskGraph::PushReady(Task& task) {
  ready_.push_back({task.rank, TurnOf(task), task.number, &task});
  if (ready_.size() > 1) std::push_heap(ready_.begin(), ready_.end());
}

void TaskGraph::MoveListedToHeap() {
  while (listed_.head != nullptr) PushReady(*std::exchange(listed_.head, listed_.head->next));
}

void TaskGraph::Take(Task& best) {
  assert(&best == BestReady());
  assert(&best != listed_.head || best.next == nullptr || best.rank <= best.next->rank);
  if (&best == listed_.head) return void(listed_.head = best.next);
  if (ready_.size() > 1) std::pop_heap(ready_.begin(), ready_.end());
  ready_.pop_back();
}

// A successor finds its input in this core's cache if it runs next. But one with other inputs is
// better left in the program's order, in which neighbours tend to share them.
inline bool TaskGraph::PushSuccessor(Task& task, bool may_go_first) {
  const int64_t rank_of_link = RankAfterNew(kNewTasksBeforeLink);
  if (task.has_lead || task.number <= ranked_up_to_) {
    // A low priority counts from where a link would go, so that it stays behind one.
    if (task.has_lead && std::cmp_greater(task.rank, task.number))
      task.rank += rank_of_link - task.number;
    PushReady(task);
  } else if (task.entry().num_waits > 1) {
    task.rank = RankAfterNew(kNewTasksBeforeJoin);
    PushReady(task);
  } else if (may_go_first) {
    if (const Task* best = BestReady()) task.rank = std::min(task.rank, best->rank - 1);
    listed_.Prepend(task);
    return true;
  } else {
    task.rank = rank_of_link;
    listed_.Append(task);
  }
  return false;
}

bool TaskGraph::Remove(Task& finished, const TaskFilter* next_run) {
  assert(finished.finished());
  ++removed_;
  // Chains that run one after another leave workers idle at the end, unless there is much else.
  const bool follows = next_run != nullptr && last_urgent_ <= removed_up_to_ && HasDeepBacklog();
  bool any_first = false;
  for (Task* next = std::exchange(finished.successors, {}).head; next != nullptr;) {
    Task& task = *std::exchange(next, next->next);
    if (CheckWaits(task))
      any_first |= PushSuccessor(task, follows && !any_first && next_run->Admits(task));
  }
  (finished.newer != nullptr ? finished.newer->older : newest_) = finished.older;
  if (finished.older != nullptr) {
    finished.older->newer = finished.newer;
  } else {
    removed_up_to_ = finished.newer != nullptr ? finished.newer->number - 1 : looked_at_;
  }
  finished.needed_for = 0;
  free_.push_back(&finished);
  return any_first;
}

// With little left to do, the longest chain of dependent tasks decides when all is done. But the
// program's own order is kinder to the caches. So the tasks all get the same rank, the newest
// one's, and TurnOf orders them. None gets a better rank than it had, so priorities overtake as
// ever.
//
// It does nothing unless half of the tasks since the oldest unfinished one are new. That bounds the
// cost for each task, and how often one is put off.
void TaskGraph::RankByLongestChain() {
  const uint64_t span = appended_ - removed_up_to_;
  if (seats_ == 1 || span > kBacklogOfSeat * seats_ || 2 * (appended_ - ranked_up_to_) < span)
    return;
  while (AnyNew()) LookAtNew();
  ranked_up_to_ = looked_at_;
  for (Task* task = newest_; task != nullptr; task = task->older) {
    if (!task->has_lead) task->rank = looked_at_;
    ForEachPredecessor(
        *task, [task](Task& earlier) { earlier.chain = std::max(earlier.chain, task->chain + 1); });
  }
  MoveListedToHeap();
  for (Ready& ready : ready_) ready.rank = ready.task->rank, ready.turn = TurnOf(*ready.task);
  std::make_heap(ready_.begin(), ready_.end());
}

TaskFilter TaskGraph::FindNeeded(Point point, uint64_t order) {
  Task* const wanted = TaskOf(point, pool_);
  if (wanted == nullptr) return {point.number, order};
  if (!point.Reached()) to_mark_.push_back(wanted);
  while (!to_mark_.empty()) {
    Task& task = *to_mark_.back();
    to_mark_.pop_back();
    if (std::exchange(task.needed_for, order) == order) continue;
    ForEachPredecessor(task, [this](Task& earlier) { to_mark_.push_back(&earlier); });
  }
  return {0, order};
}

}  // namespace eagervm::internal
