#include "trace/analysis/observed_path.h"

#include <algorithm>
#include <map>
#include <tuple>
#include <utility>

namespace eagervm::trace {
namespace {

// What the time between two tasks is called.
std::string_view DelayName(Link link) {
  constexpr std::array<std::string_view, kLinkNames.size()> kNames = {
      "gaps between work on one stream",
      "launch latency",
      "waits between streams",
      "synchronisation",
      "waits between threads",
      "waits between ranks",
      "waits between ranks"};
  return kNames[static_cast<size_t>(link)];
}

// By track: the operators, data loaders and calls that lie within no other.
std::vector<std::vector<uint32_t>> OutermostHostEvents(const RankProfile& profile) {
  std::vector<std::vector<uint32_t>> tracks(profile.tracks.size());
  for (uint32_t i = 0; i < profile.events.size(); ++i) {
    const ProfileEvent& event = profile.events[i];
    if (event.category != Category::kCall && !IsHostWork(profile, event)) continue;
    std::vector<uint32_t>& own = tracks[event.track];
    if (own.empty() || profile.events[own.back()].end <= event.start) own.push_back(i);
  }
  return tracks;
}

class PathWalker {
 public:
  PathWalker(const ObservedJob& job, const TaskGraph& graph) : job_(job), graph_(graph) {
    for (const ObservedRank& rank : job.ranks) {
      outermost_.push_back(OutermostHostEvents(rank.profile));
      path_.marks.emplace_back(rank.profile.events.size());
    }
  }

  ObservedPath Run() && {
    const Period window = job_.slowest().window;
    Nanoseconds reached = window.end;  // The path is known from here on.
    for (uint32_t index = LastTask(); index != kNone && reached > window.start;) {
      const Task& task = graph_.tasks()[index];
      const Period own = {std::max(task.start, window.start), std::min(task.end, reached)};
      const TaskEdge* const edge = LastEdge(index);
      const Link link = edge != nullptr ? edge->link : Link::kOrder;
      AddDelay(kBeforeProfile, reached - std::max(own.end, window.start));
      if (own.length() > 0) AddTask(task, own);
      if (link != Link::kOrder && !path_.stretches.empty())
        path_.stretches.back().reached_by = link;
      reached = std::min(reached, own.start);
      if (edge == nullptr && &job_.ranks[graph_.lanes()[task.lane].rank] != &job_.slowest()) {
        AddDelay("another rank, whose profile begins later", reached - window.start);
        reached = window.start;
      }
      if (edge == nullptr) break;
      index = edge->from;
      const Nanoseconds ready = std::max(graph_.tasks()[index].end, window.start);
      // No launch takes this long to arrive. The stream had work from before the profile began.
      const bool was_busy = link == Link::kLaunch && reached - ready > 1'000'000 &&
                            task.resource == Resource::kDevice;
      if (was_busy) path_.unseen += reached - ready;
      AddDelay(was_busy ? kBeforeProfile : DelayName(link), reached - ready);
      reached = std::min(reached, ready);
    }
    AddDelay(kBeforeProfile, reached - window.start);

    std::ranges::reverse(path_.stretches);
    for (const auto& [key, time] : shares_) {
      const auto [resource, name, is_event] = key;
      path_.by_resource[static_cast<size_t>(resource)] += time;
      path_.shares.push_back({name, resource, is_event, time});
    }
    std::stable_sort(
        path_.shares.begin(), path_.shares.end(),
        [](const ObservedPath::Share& a, const ObservedPath::Share& b) { return a.time > b.time; });
    return std::move(path_);
  }

 private:
  static constexpr std::string_view kBeforeProfile = "work that the profile does not show";

  uint32_t LastTask() const {
    const size_t rank = &job_.slowest() - job_.ranks.data();
    uint32_t last = kNone;
    for (const uint32_t i : graph_.order()) {
      const Task& task = graph_.tasks()[i];
      if (!task.measured || graph_.lanes()[task.lane].rank != rank) continue;
      if (last == kNone || task.end >= graph_.tasks()[last].end) last = i;
    }
    return last;
  }

  // The edge that held the task up. Of two, it is the one from another lane.
  const TaskEdge* LastEdge(uint32_t task) const {
    const TaskEdge* last = nullptr;
    const auto lateness = [&](const TaskEdge& edge) {
      return std::tuple(graph_.tasks()[edge.from].end + edge.latency, -edge.latency, edge.link);
    };
    for (const TaskEdge& edge : graph_.edges_into(task)) {
      if (last == nullptr || lateness(edge) > lateness(*last)) last = &edge;
    }
    return last;
  }

  void AddShare(Resource resource, std::string_view name, bool is_event, Nanoseconds time) {
    if (time > 0) shares_[{resource, name, is_event}] += time;
  }
  void AddDelay(std::string_view name, Nanoseconds time) {
    AddShare(Resource::kWaiting, name, false, time);
  }

  void AddTask(const Task& task, Period period) {
    const TaskLane lane = graph_.lanes()[task.lane];
    AddStretch(task, period);
    const ObservedRank& rank = job_.ranks[lane.rank];
    const auto add_event = [&](uint32_t index, Nanoseconds time) {
      AddShare(task.resource, rank.profile.NameOf(rank.event(index)), true, time);
      path_.marks[lane.rank][index] = true;
    };
    if (task.work != kNone) return add_event(rank.work[task.work].event, period.length());
    if (task.resource == Resource::kWaiting)
      return AddDelay(DelayName(Link::kSync), period.length());
    const std::vector<uint32_t>& events = outermost_[lane.rank][lane.track];
    Nanoseconds outside = period.length();
    for (auto i = std::ranges::upper_bound(events, period.start, {},
                                           [&](uint32_t each) { return rank.event(each).end; });
         i != events.end() && rank.event(*i).start < period.end; ++i) {
      const Nanoseconds time =
          std::min(rank.event(*i).end, period.end) - std::max(rank.event(*i).start, period.start);
      add_event(*i, time);
      outside -= time;
    }
    AddShare(task.resource, "code outside any operator", false, outside);
  }

  void AddStretch(const Task& task, Period period) {
    if (task.resource == Resource::kWaiting) return;
    if (std::exchange(last_lane_, task.lane) == task.lane &&
        path_.stretches.back().resource == task.resource) {
      path_.stretches.back().period.start = period.start;
    } else {
      path_.stretches.push_back({graph_.lanes()[task.lane], task.resource, Link::kOrder, period});
    }
  }

  const ObservedJob& job_;
  const TaskGraph& graph_;
  std::vector<std::vector<std::vector<uint32_t>>> outermost_;  // By rank.
  std::map<std::tuple<Resource, std::string_view, bool>, Nanoseconds> shares_;
  uint32_t last_lane_ = kNone;
  ObservedPath path_;
};

}  // namespace

ObservedPath FindObservedPath(const ObservedJob& job, const TaskGraph& graph) {
  return PathWalker(job, graph).Run();
}

}  // namespace eagervm::trace
