// An observed run as tasks that wait for one another, so that it can be run again with changes.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "trace/analysis/observed_job.h"

namespace eagervm::trace {

// A host thread or a stream, which runs one task at a time.
struct TaskLane {
  uint32_t rank;   // Index into ObservedJob::ranks.
  uint32_t track;  // kNone for the lane of a collective's meeting point.
};

// A piece of work on a stream, or a stretch of a host thread in which it neither launches nor
// waits. A task without length marks a moment, such as a rank's arrival at a collective.
struct Task {
  Nanoseconds length() const { return end - start; }

  Nanoseconds start;  // As observed.
  Nanoseconds end;
  uint32_t lane;
  uint32_t work = kNone;  // Index into its rank's work.
  Resource resource = Resource::kHost;
  bool measured = false;  // Its rank's observed time lasts at least until it ends.
};

enum class Link : uint8_t {
  kOrder,       // The task before it on its lane.
  kLaunch,      // The host's call that launched it.
  kStreamWait,  // Work on another stream.
  kSync,        // Work for which the host asked to wait.
  kHostWait,    // Anything else that holds up a host thread.
  kArrival,     // A rank that comes to a collective.
  kMeeting,     // The moment when all have come.
};

inline constexpr std::array<std::string_view, 7> kLinkNames = {
    "order", "launch", "stream_wait", "sync", "host_wait", "arrival", "collective"};

// The task `to` starts no sooner than `latency` after the end of `from`.
struct TaskEdge {
  uint32_t from;
  uint32_t to;
  Link link;
  Nanoseconds latency = 0;
};

// Every edge runs forward in the observed time, and the latest edge into each task gives exactly
// its observed start. A task without edges starts when it did. Immutable.
class TaskGraph {
 public:
  explicit TaskGraph(const ObservedJob& job);

  const std::vector<TaskLane>& lanes() const { return lanes_; }
  // The tasks of a host thread are consecutive, and in order of time.
  const std::vector<Task>& tasks() const { return tasks_; }
  // Every task, after all that it waits for.
  const std::vector<uint32_t>& order() const { return order_; }
  std::span<const TaskEdge> edges_into(uint32_t task) const {
    return std::span(edges_).subspan(first_edges_[task],
                                     first_edges_[task + 1] - first_edges_[task]);
  }
  // The task at whose end a rank's observed time begins, or kNone if its host was not recorded.
  uint32_t window_start(uint32_t rank) const { return window_starts_[rank]; }

 private:
  void IndexEdges();
  void SortTopologically();
  void MeasureLatencies();

  std::vector<TaskLane> lanes_;
  std::vector<Task> tasks_;
  std::vector<TaskEdge> edges_;
  std::vector<uint32_t> first_edges_;  // For each task, and for the end.
  std::vector<uint32_t> order_;
  std::vector<uint32_t> window_starts_;
};

}  // namespace eagervm::trace
