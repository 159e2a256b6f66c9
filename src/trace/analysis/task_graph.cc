#include "trace/analysis/task_graph.h"

#include <algorithm>
#include <array>
#include <map>
#include <numeric>
#include <utility>

#include "trace/analysis/host_tasks.h"
#include "trace/analysis/stream_tasks.h"
#include "trace/analysis/task_draft.h"

namespace eagervm::trace {

TaskGraph::TaskGraph(const ObservedJob& job) {
  TaskDraft draft;
  // Room that is never used takes no memory, whereas a vector that grows is held twice for a time.
  size_t work = 0;
  for (const ObservedRank& rank : job.ranks) work += rank.work.size();
  draft.tasks.reserve(3 * work);
  draft.edges.reserve(5 * work);
  std::vector<std::map<uint32_t, uint32_t>> meeting_points(job.ranks.size());
  for (const Meeting& meeting : job.meetings) {
    const uint32_t point = draft.AddTask({meeting.complete, meeting.complete,
                                          draft.AddLane(meeting.members[0].rank, kNone), kNone,
                                          Resource::kCommunication});
    for (const auto [rank, event] : meeting.members) meeting_points[rank][event] = point;
  }
  for (uint32_t rank = 0; rank < job.ranks.size(); ++rank) {
    StreamTasks streams(job.ranks[rank], rank, meeting_points[rank], draft);
    window_starts_.push_back(AddHostTasks(job.ranks[rank], rank, streams, draft));
  }
  lanes_ = std::move(draft.lanes);
  tasks_ = std::move(draft.tasks);
  edges_ = std::move(draft.edges);
  IndexEdges();
  SortTopologically();
  MeasureLatencies();
}

void TaskGraph::IndexEdges() {
  // Of two edges that join the same tasks, the first kind stays.
  std::stable_sort(edges_.begin(), edges_.end(), [](const TaskEdge& a, const TaskEdge& b) {
    return a.to != b.to ? a.to < b.to : a.from != b.from ? a.from < b.from : a.link < b.link;
  });
  const auto same = [](const TaskEdge& a, const TaskEdge& b) {
    return a.to == b.to && a.from == b.from;
  };
  edges_.erase(std::unique(edges_.begin(), edges_.end(), same), edges_.end());
  first_edges_.assign(tasks_.size() + 1, 0);
  for (const TaskEdge& edge : edges_) ++first_edges_[edge.to + 1];
  std::partial_sum(first_edges_.begin(), first_edges_.end(), first_edges_.begin());
}

// Tasks without length at one moment may wait for each other. The edge that closes such a circle is
// removed.
void TaskGraph::SortTopologically() {
  enum class State : uint8_t { kNew, kOpen, kPlaced };
  std::vector<State> states(tasks_.size(), State::kNew);
  std::vector<std::pair<uint32_t, uint32_t>> open;  // A task, and its next edge.
  order_.reserve(tasks_.size());
  const auto enter = [&](uint32_t task) {
    if (states[task] != State::kNew) return;
    states[task] = State::kOpen;
    open.emplace_back(task, first_edges_[task]);
  };
  for (uint32_t root = 0; root < tasks_.size(); ++root) {
    for (enter(root); !open.empty();) {
      const auto [task, next] = open.back();
      if (next == first_edges_[task + 1]) {
        states[task] = State::kPlaced;
        order_.push_back(task);
        open.pop_back();
        continue;
      }
      ++open.back().second;
      if (states[edges_[next].from] == State::kOpen) {
        edges_[next].from = kNone;
      } else {
        enter(edges_[next].from);
      }
    }
  }
  if (std::erase_if(edges_, [](const TaskEdge& edge) { return edge.from == kNone; }) > 0)
    IndexEdges();
}

// Only the edge that held a task up shows its latency. The others get the usual one of their kind,
// which they would have if a change made them the last.
void TaskGraph::MeasureLatencies() {
  constexpr size_t kLinks = kLinkNames.size();
  // A longer delay has a cause that the profile does not show, and is not usual for anything.
  constexpr Nanoseconds kLongestUsual = 20'000;
  std::array<Nanoseconds, kLinks> usual{};
  const auto gap = [&](const TaskEdge& edge) {
    return tasks_[edge.to].start - tasks_[edge.from].end;
  };
  const auto excess = [&](const TaskEdge& edge) {
    return gap(edge) - usual[static_cast<size_t>(edge.link)];
  };
  const auto last_into = [&](uint32_t task) {
    return std::ranges::min_element(edges_.begin() + first_edges_[task],
                                    edges_.begin() + first_edges_[task + 1], {}, excess);
  };
  std::array<std::vector<Nanoseconds>, kLinks> seen;
  for (uint32_t task = 0; task < tasks_.size(); ++task) {
    if (tasks_[task].work == kNone || edges_into(task).empty()) continue;
    const TaskEdge& last = *last_into(task);
    if (gap(last) <= kLongestUsual) seen[static_cast<size_t>(last.link)].push_back(gap(last));
  }
  for (size_t link = 0; link < kLinks; ++link) {
    if (seen[link].empty()) continue;
    const auto median = seen[link].begin() + seen[link].size() / 2;
    std::nth_element(seen[link].begin(), median, seen[link].end());
    usual[link] = *median;
  }
  for (TaskEdge& edge : edges_) {
    if (tasks_[edge.to].work == kNone) continue;
    edge.latency = std::min(gap(edge), usual[static_cast<size_t>(edge.link)]);
  }
  for (uint32_t task = 0; task < tasks_.size(); ++task) {
    if (edges_into(task).empty()) continue;
    if (tasks_[task].work != kNone) {
      last_into(task)->latency = gap(*last_into(task));
      continue;
    }
    const auto last = std::ranges::min_element(edges_.begin() + first_edges_[task],
                                               edges_.begin() + first_edges_[task + 1], {}, gap);
    last->latency = gap(*last);
  }
}

}  // namespace eagervm::trace
