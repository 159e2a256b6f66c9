// The chain of tasks that made an observed run as long as it was.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

#include "trace/analysis/task_graph.h"

namespace eagervm::trace {

struct ObservedPath {
  // A part of the path that stays on one thread or stream, and with one resource.
  struct Stretch {
    TaskLane lane;
    Resource resource;
    Link reached_by;  // kOrder for the first.
    Period period;
  };
  // A kernel, an outermost operator, or a kind of delay. Names view the job's.
  struct Share {
    std::string_view name;
    Resource resource;
    bool is_event;  // The name is that of events, and not a description.
    Nanoseconds time;
  };

  std::array<Nanoseconds, kResourceNames.size()>
      by_resource{};                     // They add up to the observed time.
  std::vector<Share> shares;             // The largest first.
  std::vector<Stretch> stretches;        // In order.
  std::vector<std::vector<bool>> marks;  // By rank and event: work and outermost operators on it.
  Nanoseconds unseen = 0;  // In which launched work waited for a device that seemed idle.
};

ObservedPath FindObservedPath(const ObservedJob& job, const TaskGraph& graph);

}  // namespace eagervm::trace
