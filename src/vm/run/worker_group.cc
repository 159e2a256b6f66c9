#include "vm/run/worker_group.h"

#include <algorithm>
#include <bit>
#include <cassert>
#include <limits>

namespace eagervm::internal {

size_t WorkerGroup::Add(Claimable& queue) {
  const size_t place = size_.load();
  queue.set_workers(this);
  queues_[place].store(&queue);
  size_.store(place + 1);
  queue.TryClaim();
  MakeWaiting(place);
  return place;
}

template <class F>
[[gnu::always_inline]] inline bool WorkerGroup::AnyPolled(size_t start, F predicate) {
  const size_t words = (size_.load() + 63) / 64;
  size_t word = start / 64 < words ? start / 64 : 0;
  for (size_t left = words; left > 0; --left, word = word + 1 < words ? word + 1 : 0) {
    for (uint64_t bits = std::rotr(polled_[word].load(), start % 64); bits != 0; bits &= bits - 1) {
      const size_t place = word * 64 + (std::countr_zero(bits) + start) % 64;
      if (predicate(*queues_[place].load(), place)) return true;
    }
  }
  return false;
}

bool WorkerGroup::AnyRunnable() {
  return AnyPolled(0, [](Claimable& queue, size_t) { return !queue.claimed(); });
}

CoreSet WorkerGroup::CoresAtWork(const Claimable* other_than) {
  CoreSet cores;
  AnyPolled(0, [&](const Claimable& queue, size_t) {
    if (&queue != other_than && queue.claimed()) cores.Add(queue.core());
    return false;
  });
  return cores;
}

void WorkerGroup::KeepApart(Claimable& claimed) {
  claimed.NoteCore();
  const CoreSet taken = CoresAtWork(&claimed);
  if (!taken.Has(claimed.core())) return;
  Steering::Leave(taken);
  claimed.NoteCore();
}

[[gnu::always_inline]] inline void WorkerGroup::RunAndTime(Worker& worker, Claimable& queue,
                                                           int most) {
  worker.tiny_step = queue.tiny_step();
  for (int left = most; left > 0;) {
    // In a long run every group is timed, so that a rare long step among tiny ones counts.
    const bool timed = worker.until_sample == 0;
    if (steers_ && worker.step_time >= worker.tiny_step && !IsCaller(worker)) KeepApart(queue);
    const int group = timed ? kSamplePeriod : worker.until_sample;
    const Clock::time_point start = timed ? clock_.Now() : Clock::time_point();
    const int ran = queue.Run(std::min(group, left), /*brief_only=*/false);
    if (ran == 0) return;
    if (timed) NoteStepTime(worker, queue.NoteStepTime((clock_.Now() - start) / ran));
    worker.until_sample = group - ran;
    left -= ran;
    if (ran < group) return;
  }
}

bool WorkerGroup::RunOne(Worker& worker, int most) {
  const auto claim = [&worker](Claimable& queue, size_t place) {
    if (!queue.TryClaimIfReady()) return false;
    worker.running = &queue;
    worker.next = place + 1;
    return true;
  };
  const bool claimed = !HasOtherLeader(worker) && AnyPolled(worker.next, claim);
  SetSearching(worker, !claimed);
  if (!claimed) return false;
  Claimable& queue = *worker.running;
  if (steers_) queue.NoteCore();
  if (!IsCovered()) EnsureSearcher();  // Any step may block.
  if (queue.tiny_step().count() != 0) {
    RunAndTime(worker, queue, most);
  } else {
    queue.Run(most, /*brief_only=*/false);
  }
  queue.Unclaim();
  return true;
}

void WorkerGroup::SetSearching(Worker& worker, bool searching) {
  if (worker.searching == searching) return;
  worker.searching = searching;
  assert(searching || searching_workers_.load() > 0);
  searching_workers_ += searching ? 1 : -1;
}

void WorkerGroup::NoteStepTime(Worker& worker, Clock::duration each_took, int weight) {
  const Clock::duration sample = std::min<Clock::duration>(each_took, kLongestSample);
  worker.step_time += (sample - worker.step_time) * weight / (4 * kInlineRun);
  Worker* leader = leader_.load();
  if (worker.step_time >= worker.tiny_step) {
    if (leader != &worker) return;
    Resign(worker);
    EnsureSearcher();
  } else if (leader == &worker ||
             (leader == nullptr && leader_.compare_exchange_strong(leader, &worker))) {
    // Only compared with itself, so it pairs with nothing.
    leader_progress_.store(leader_progress_.load() + 1, std::memory_order_relaxed);
  }
}

bool WorkerGroup::HasOtherLeader(const Worker& worker) const {
  const Worker* leader = leader_.load();
  return leader != nullptr && leader != &worker;
}

void WorkerGroup::Resign(Worker& worker) {
  Worker* self = &worker;
  leader_.compare_exchange_strong(self, nullptr);
}

// A thread that makes a queue runnable, or stops searching, calls this or BeginSleep afterwards.
// Each writes first and then reads what the other writes, so one of the two sees both.
void WorkerGroup::EnsureSearcher() {
  if (IsCovered() || !any_asleep_.load() || !AnyRunnable()) return;
  const Lock lock(mutex_);
  if (IsCovered() || asleep_.empty()) return;
  ++searching_workers_;  // On its behalf, so that no second worker is woken meanwhile.
  Worker& woken = *asleep_.back();
  if (steers_) woken.steering.Begin(woken.thread, CoresAtWork(nullptr));
  woken.parker.Unpark();
  asleep_.pop_back();
  any_asleep_.store(!asleep_.empty());
}

std::optional<Deadline> WorkerGroup::BeginSleep(Worker& worker) {
  Resign(worker);
  const bool follows = HasOtherLeader(worker);
  SetSearching(worker, false);
  AnyPolled(0, [&](Claimable& queue, size_t place) {
    // The leader polls the queues that have work, which costs less than a watcher each time.
    if ((!follows || queue.StoppedEmpty()) && queue.TryClaim()) MakeWaiting(place);
    return false;
  });

  const Lock lock(mutex_);
  any_asleep_.store(true);  // Before the look at the others. See EnsureSearcher.
  const bool needed = searching_workers_.load() == 0 && AnyRunnable();
  if (dismissals_.load() != 0 || (needed && !follows)) {
    SetSearching(worker, true);
    return std::nullopt;
  }
  asleep_.push_back(&worker);
  if (!needed || guards_.load() != 0) return Deadline();
  worker.guarded_progress = leader_progress_.load();
  ++guards_;
  return kNap;
}

void WorkerGroup::EndSleep(Worker& worker) {
  const Lock lock(mutex_);
  if (std::erase(asleep_, &worker) > 0) {  // EnsureSearcher did not wake it.
    ++searching_workers_;
    if (worker.guarded_progress == leader_progress_.load()) leader_.store(nullptr);
  }
  any_asleep_.store(!asleep_.empty());
  worker.searching = true;
  if (std::exchange(worker.guarded_progress, std::nullopt)) --guards_;
  // A few steps after a sleep say nothing about the next, so they make nobody the leader.
  worker.until_sample = kSamplePeriod;
}

void WorkerGroup::MakeWaiting(size_t place) {
  const Point blocker = queues_[place].load()->blocker();
  if (blocker.Reached()) return MakeRunnable(place);
  polled_[place / 64] &= ~(uint64_t{1} << place % 64);
  const auto wake = [this, place] {
    MakeRunnable(place);
    EnsureSearcher();
  };
  if (blocker.timeline->Watch(blocker.number, wake) == Timeline::kReached) MakeRunnable(place);
}

void WorkerGroup::MakeRunnable(size_t place) {
  assert(queues_[place].load()->claimed());
  polled_[place / 64] |= uint64_t{1} << place % 64;
  queues_[place].load()->Unclaim();
}

int WorkerGroup::Help(Claimable& queue) {
  if (!queue.TryClaimIfReady()) return 0;
  const int ran = queue.Run(kBatch, /*brief_only=*/true);
  queue.Unclaim();
  EnsureSearcher();
  return ran;
}

bool WorkerGroup::BeginInlineRun(Worker& worker) {
  if (has_guest_.exchange(true)) return false;
  SetSearching(worker, false);
  EnsureSearcher();  // Any step may block.
  return true;
}

void WorkerGroup::EndInlineRun() {
  has_guest_.store(false, std::memory_order_release);  // Pairs with each exchange of it.
}

Worker* WorkerGroup::BeginAsCaller(bool takes_over) {
  if ((HasOtherLeader(caller_) && !takes_over) || has_guest_.exchange(true)) return nullptr;
  if (HasOtherLeader(caller_)) leader_.store(&caller_);
  return &caller_;
}

void WorkerGroup::RunAsCaller(Claimable& claimed) {
  assert(has_guest_.load() && claimed.claimed());
  caller_.running = &claimed;
  if (steers_) claimed.NoteCore();  // Workers keep away, but the embedder's thread is never moved.
  if (!IsLeader(caller_)) caller_.until_sample = 0;  // Until it leads, each wait wakes a worker.
  RunAndTime(caller_, claimed, std::numeric_limits<int>::max());
}

void WorkerGroup::EndAsCaller(bool stays_leader) {
  if (!stays_leader) Resign(caller_);
  has_guest_.store(false, std::memory_order_release);  // Pairs with each exchange of it.
  EnsureSearcher();
}

void WorkerGroup::DismissWorker() {
  const Lock lock(mutex_);
  ++dismissals_;
  if (!asleep_.empty()) asleep_.back()->parker.Unpark();
}

void WorkerGroup::Stop() {
  const Lock lock(mutex_);
  dismissals_.store(std::numeric_limits<int>::max());
  for (Worker* worker : asleep_) worker->parker.Unpark();
}

bool WorkerGroup::TryExit(Worker& worker) {
  if (dismissals_.load() == 0) return false;
  {
    const Lock lock(mutex_);
    if (dismissals_.load() == 0) return false;
    --dismissals_;
  }
  Resign(worker);
  SetSearching(worker, false);
  EnsureSearcher();
  return true;
}

}  // namespace eagervm::internal
