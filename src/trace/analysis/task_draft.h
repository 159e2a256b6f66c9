// The tasks and edges of a TaskGraph while it is being built.
#pragma once

#include <cstdint>
#include <vector>

#include "trace/analysis/task_graph.h"

namespace eagervm::trace {

struct TaskDraft {
  uint32_t AddLane(uint32_t rank, uint32_t track) {
    lanes.push_back({rank, track});
    return lanes.size() - 1;
  }

  uint32_t AddTask(const Task& task) {
    tasks.push_back(task);
    return tasks.size() - 1;
  }

  // Leaves out an edge that lacks an end, or that the observed times contradict.
  void AddEdge(uint32_t from, uint32_t to, Link link) {
    if (from == kNone || to == kNone || from == to || tasks[from].end > tasks[to].start) return;
    edges.push_back({from, to, link});
  }

  std::vector<TaskLane> lanes;
  std::vector<Task> tasks;
  std::vector<TaskEdge> edges;
};

}  // namespace eagervm::trace
