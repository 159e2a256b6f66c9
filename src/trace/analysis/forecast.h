// The times that an observed run would have with some changes.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "trace/analysis/job.h"
#include "trace/analysis/task_graph.h"

namespace eagervm::trace {

struct Changes {
  bool any() const {
    return host != 1 || input != 1 || device != 1 || communication != 1 || !scales.empty() ||
           without_syncs || punctual_rank;
  }

  // Factors for the time that is spent on each resource.
  double host = 1;
  double input = 1;
  double device = 1;
  double communication = 1;
  std::vector<Scale> scales{};
  bool without_syncs = false;  // The host never asks to wait for the device.
  // The number of a rank for which no other waits. Its own time then does not count.
  std::optional<int> punctual_rank{};
};

// Times are in nanoseconds. Not thread-safe.
class Forecast {
 public:
  // `job` and `graph` must outlive this.
  Forecast(const ObservedJob& job, const TaskGraph& graph, const Changes& changes);

  // Gives a task its times. All that it waits for must have theirs.
  void Place(uint32_t task);
  void PlaceAll() {
    for (const uint32_t task : graph_.order()) Place(task);
  }

  // The rest is for when all tasks are placed.

  double start(uint32_t task) const { return ends_[task] - durations_[task]; }
  double end(uint32_t task) const { return ends_[task]; }
  // What the observed time would be, by rank and for the job.
  std::vector<double> RankTimes() const;
  double JobTime() const;
  // A rank's profile as it would have been recorded.
  RankProfile Retimed(uint32_t rank) const;

 private:
  void Apply(const Scale& scale);

  const ObservedJob& job_;
  const TaskGraph& graph_;
  const bool without_syncs_;
  const std::optional<int> punctual_rank_;
  std::vector<double> durations_;
  std::vector<double> ends_;
};

}  // namespace eagervm::trace
