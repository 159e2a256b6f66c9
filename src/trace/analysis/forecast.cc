#include "trace/analysis/forecast.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "trace/analysis/durations.h"

namespace eagervm::trace {

Forecast::Forecast(const ObservedJob& job, const TaskGraph& graph, const Changes& changes)
    : job_(job),
      graph_(graph),
      without_syncs_(changes.without_syncs),
      punctual_rank_(changes.punctual_rank),
      ends_(graph.tasks().size()) {
  const std::array factors = {changes.device, changes.communication, changes.input, changes.host,
                              1.0};
  durations_.reserve(ends_.size());
  for (const Task& task : graph.tasks()) {
    durations_.push_back(static_cast<double>(task.length()) *
                         factors[static_cast<size_t>(task.resource)]);
  }
  for (const Scale& scale : changes.scales) Apply(scale);
}

// A name stands for the work that has it, and for the work launched within a range that has it. If
// there is none, it stands for the host's time in those ranges.
void Forecast::Apply(const Scale& scale) {
  std::vector<std::vector<bool>> named(job_.ranks.size());
  std::vector<std::vector<Periods>> ranges(job_.ranks.size());  // By rank and track.
  for (size_t rank = 0; rank < job_.ranks.size(); ++rank) {
    const RankProfile& profile = job_.ranks[rank].profile;
    for (const std::string& name : profile.names) named[rank].push_back(scale.Matches(name));
    ranges[rank].resize(profile.tracks.size());
    for (const ProfileEvent& event : profile.events) {
      if (!named[rank][event.name]) continue;
      if (event.category <= Category::kCall) ranges[rank][event.track].Add(event.start, event.end);
    }
  }
  bool has_work = false;
  for (size_t i = 0; i < durations_.size(); ++i) {
    const Task& task = graph_.tasks()[i];
    if (task.work == kNone) continue;
    const uint32_t index = graph_.lanes()[task.lane].rank;
    const ObservedRank& rank = job_.ranks[index];
    const auto [event, launch] = rank.work[task.work];
    if (named[index][rank.event(event).name] ||
        (launch != kNone &&
         ranges[index][rank.event(launch).track].Contains(rank.event(launch).start))) {
      durations_[i] *= scale.factor;
      has_work = true;
    }
  }
  for (size_t i = 0; i < durations_.size() && !has_work; ++i) {
    const Task& task = graph_.tasks()[i];
    if (task.work != kNone || task.length() == 0) continue;
    const auto [rank, track] = graph_.lanes()[task.lane];
    const Nanoseconds within = ranges[rank][track].LengthWithin({task.start, task.end});
    durations_[i] *=
        1 + (scale.factor - 1) * static_cast<double>(within) / static_cast<double>(task.length());
  }
}

void Forecast::Place(uint32_t task) {
  std::optional<double> start;
  for (const TaskEdge& edge : graph_.edges_into(task)) {
    if (edge.link == Link::kSync && without_syncs_) continue;
    if (edge.link == Link::kArrival &&
        job_.ranks[graph_.lanes()[graph_.tasks()[edge.from].lane].rank].number == punctual_rank_) {
      continue;
    }
    const double ready = ends_[edge.from] + static_cast<double>(edge.latency);
    start = std::max(start.value_or(ready), ready);
  }
  ends_[task] = start.value_or(static_cast<double>(graph_.tasks()[task].start)) + durations_[task];
}

std::vector<double> Forecast::RankTimes() const {
  std::vector<double> starts;
  for (uint32_t rank = 0; rank < job_.ranks.size(); ++rank) {
    starts.push_back(static_cast<double>(job_.ranks[rank].window.start));
    if (const uint32_t task = graph_.window_start(rank); task != kNone) {
      starts.back() += ends_[task] - static_cast<double>(graph_.tasks()[task].end);
    }
  }
  std::vector<double> times(starts.size());
  for (size_t i = 0; i < ends_.size(); ++i) {
    const Task& task = graph_.tasks()[i];
    const uint32_t rank = graph_.lanes()[task.lane].rank;
    if (task.measured) times[rank] = std::max(times[rank], ends_[i] - starts[rank]);
  }
  return times;
}

double Forecast::JobTime() const {
  const std::vector<double> times = RankTimes();
  std::optional<double> longest;
  for (size_t rank = 0; rank < times.size(); ++rank) {
    if (job_.ranks[rank].number != punctual_rank_)
      longest = std::max(longest.value_or(0), times[rank]);
  }
  return longest.value_or(std::ranges::max(times));
}

RankProfile Forecast::Retimed(uint32_t rank) const {
  const ObservedRank& observed = job_.ranks[rank];
  RankProfile profile = observed.profile;
  const auto rounded = [](double time) {
    return std::llround(std::clamp<double>(time, -kLongestProfile, kLongestProfile));
  };
  std::vector<std::vector<uint32_t>> host_tasks(profile.tracks.size());
  std::vector<bool> begun(observed.work.size());
  for (uint32_t i = 0; i < ends_.size(); ++i) {
    const Task& task = graph_.tasks()[i];
    const TaskLane lane = graph_.lanes()[task.lane];
    if (lane.rank != rank || lane.track == kNone) continue;
    if (task.work == kNone) {
      host_tasks[lane.track].push_back(i);
      continue;
    }
    ProfileEvent& event = profile.events[observed.work[task.work].event];
    if (!begun[task.work]) event.start = rounded(start(i));
    begun[task.work] = true;
    event.end = rounded(end(i));
  }
  // A moment keeps its share of the task, or of the wait between two tasks, in which it lies.
  const auto moved = [&](const std::vector<uint32_t>& tasks, Nanoseconds time) {
    auto next = std::ranges::lower_bound(tasks, time, {},
                                         [this](uint32_t i) { return graph_.tasks()[i].end; });
    if (next == tasks.end()) --next;
    Period before = {graph_.tasks()[*next].start, graph_.tasks()[*next].end};
    Interval after = {start(*next), end(*next)};
    if (time < before.start && next != tasks.begin()) {
      before = {graph_.tasks()[next[-1]].end, before.start};
      after = {end(next[-1]), after.start};
    }
    if (before.length() == 0) return rounded(after.end);
    const double share =
        static_cast<double>(time - before.start) / static_cast<double>(before.length());
    return rounded(after.start + share * (after.end - after.start));
  };
  const auto is_on_host = [](const ProfileEvent& event) {
    return event.category < Category::kHostCollective;
  };
  std::erase_if(profile.events, [&](const ProfileEvent& event) {
    return is_on_host(event) && host_tasks[event.track].empty();
  });
  for (ProfileEvent& event : profile.events) {
    if (!is_on_host(event)) continue;
    event.start = moved(host_tasks[event.track], event.start);
    event.end = std::max<Nanoseconds>(event.start, moved(host_tasks[event.track], event.end));
  }
  SortEvents(profile.events);
  return profile;
}

}  // namespace eagervm::trace
