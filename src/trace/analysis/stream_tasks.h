// The part of a TaskGraph that lies on one rank's streams.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "trace/analysis/task_draft.h"

namespace eagervm::trace {

// A stream is a track that has work. Pieces of work go by their places in ObservedRank::work, and a
// search that finds none gives kNone. Not thread-safe.
class StreamTasks {
 public:
  // Work that starts this soon after other work has ended was queued already.
  static constexpr Nanoseconds kHandOver = 5'000;

  // Adds the tasks to `draft`, and the edges that need no knowledge of the host. `meeting_points`
  // has a task for each event that is part of a matched collective.
  StreamTasks(const ObservedRank& rank, uint32_t rank_index,
              const std::map<uint32_t, uint32_t>& meeting_points, TaskDraft& draft);

  // A matched collective has two tasks: the arrival, and the transfer.
  uint32_t first_task(uint32_t work) const { return work != kNone ? tasks_[work].first : kNone; }
  uint32_t last_task(uint32_t work) const { return work != kNone ? tasks_[work].second : kNone; }
  Nanoseconds start(uint32_t work) const { return draft_.tasks[first_task(work)].start; }
  Nanoseconds end(uint32_t work) const { return draft_.tasks[last_task(work)].end; }
  uint32_t stream_of(uint32_t work) const { return rank_.event(rank_.work[work].event).track; }
  const std::vector<uint32_t>& tracks() const { return tracks_; }

  // The last on a stream that was launched by `launched`, and had ended by `ended`.
  uint32_t LastOn(uint32_t track, Nanoseconds launched, Nanoseconds ended) const;
  uint32_t FirstLaunchedAfter(uint32_t track, Nanoseconds time) const;
  // Among all streams, the last to end by `ended` of those launched by `launched`.
  uint32_t LastToEnd(Nanoseconds launched, Nanoseconds ended) const;
  // How many launches before this work's were still queued on its stream at `time`.
  size_t LaunchesAhead(uint32_t work, Nanoseconds time) const;

  void AddStreamWait(uint32_t awaited, uint32_t work) {
    draft_.AddEdge(last_task(awaited), first_task(work), Link::kStreamWait);
  }

 private:
  struct Entry {
    uint32_t work;
    uint32_t launches;     // Up to and including its own. A graph's kernels share one.
    Nanoseconds launched;  // Never before that of the entry before it.
  };

  void AddTasks(uint32_t rank_index, const std::map<uint32_t, uint32_t>& meeting_points);
  void AddKnownDependencies();
  void InferStreamWaits();
  Nanoseconds LaunchTime(uint32_t work) const;
  size_t CountEnded(uint32_t track, Nanoseconds time) const;

  const ObservedRank& rank_;
  TaskDraft& draft_;
  std::vector<std::pair<uint32_t, uint32_t>> tasks_;  // For each piece of work.
  std::vector<std::vector<Entry>> streams_;           // By track.
  std::vector<uint32_t> tracks_;                      // Those that are streams.
  std::vector<uint32_t> by_end_;
};

}  // namespace eagervm::trace
