// Functions that run on one thread as soon as each is ready, in no fixed order: releases, and the
// callbacks of OnReady. Thread-safe, except where stated.
#pragma once

#include <absl/functional/any_invocable.h>

#include <cstdint>
#include <optional>

#include "vm/base/parking.h"
#include "vm/errors/error.h"

namespace eagervm::internal {

class JobQueue {
  struct Waiting {
    uint64_t number;
    uint64_t order;
  };

 public:
  struct Job {
    Job() = default;
    Job(absl::AnyInvocable<void()>&& function, uint64_t place, uint64_t held_bytes = 0)
        : run(std::move(function)), order(place), bytes(held_bytes) {}

    absl::AnyInvocable<void()> run;
    uint64_t order = 0;
    uint64_t bytes = 0;  // They count against the budget while it is due.
    std::optional<List<Waiting>::iterator> waited = {};
  };

  JobQueue(const char* label, const VmOptions& options, ByteBudget& budget);

  // For the VM thread.

  void Add(Job job, Waits waits);  // It is due once `waits` are reached.
  // These are due already, and have no bytes. They do not end the thread's nap, so a steady flow of
  // them costs no wake-up. Empties `jobs`.
  void AddDue(Vector<Job>& jobs);
  void RunHere(absl::AnyInvocable<void()>& run) const;  // For a job that needs no queue.
  void NoteRanHere() {
    if (followers_.load() != 0) progress_.Advance();
  }
  // They are reached when all jobs so far have run.
  [[gnu::always_inline]] void AddWaitsForAll(Waits& waits) {
    const Point due = {&finished_, num_due_.load()}, waited = {&waited_, num_added_.load()};
    if (!due.KnownReached()) Hurry(), waits.Merge(due);
    if (!waited.KnownReached()) waits.Merge(waited);
  }

  // For the thread that runs the jobs.
  Pause RunDue();

  // For any thread.

  void Hurry() { hurries_.Advance(); }  // Ends the nap.
  // A job has dropped an object, whose release should not wait for a nap, as a chain may be long.
  void ExpectAnother() { expects_another_.store(true); }
  bool any_due() const { return due_.count() > finished_.count(); }
  bool AnyUnfinishedBefore(uint64_t order);
  size_t unfinished();
  Timeline& due() { return due_; }
  Timeline& finished() { return finished_; }
  // Advances after each job. Those of RunHere count only while someone is among the followers.
  Timeline& progress() { return progress_; }
  std::atomic<int>& followers() { return followers_; }

 private:
  const VmOptions& options_;
  ByteBudget& budget_;
  Timeline due_, finished_;  // Jobs finish in the order in which they became due.
  Timeline waited_;          // All jobs that Add has numbered up to this have run.
  Timeline hurries_, progress_;
  std::atomic<int> followers_ = 0;
  std::atomic<bool> expects_another_ = false;

  Mutex mutex_;
  std::atomic<uint64_t> num_added_ = 0, num_due_ = 0;  // Written under mutex_.
  List<Waiting> waiting_ ABSL_GUARDED_BY(mutex_);      // Those of Add that have yet to finish.
  Vector<Job> next_batch_ ABSL_GUARDED_BY(mutex_);
  // The running thread changes only each job's `run` without the mutex.
  Vector<Job> batch_;
  uint64_t finished_before_batch_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace eagervm::internal
