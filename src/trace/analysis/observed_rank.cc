#include "trace/analysis/observed_rank.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <tuple>
#include <utility>

namespace eagervm::trace {
namespace {

std::vector<bool> NamesWhere(const RankProfile& profile, bool (*test)(std::string_view)) {
  std::vector<bool> marks;
  marks.reserve(profile.names.size());
  for (const std::string& name : profile.names) marks.push_back(test(name));
  return marks;
}

std::vector<Work> FindWork(const RankProfile& profile) {
  const std::vector<bool> calls_collective = NamesWhere(profile, NamesCollectiveCall);
  absl::flat_hash_map<uint64_t, uint32_t> launches;
  std::vector<Work> work;
  const size_t count = std::ranges::count_if(profile.events, &ProfileEvent::on_device);
  launches.reserve(count);
  work.reserve(count);
  uint32_t last_collective_call = kNone;
  for (uint32_t i = 0; i < profile.events.size(); ++i) {
    const ProfileEvent& event = profile.events[i];
    if (event.on_device()) {
      work.push_back({i, kNone});
      if (event.id != ProfileEvent::kNoId) launches.try_emplace(event.id, kNone);
    } else if (event.category == Category::kHostCollective) {
      work.push_back({i, last_collective_call});
    } else if (calls_collective[event.name] && !NamesCollectiveWait(profile.NameOf(event))) {
      last_collective_call = i;
    }
  }
  for (uint32_t i = 0; i < profile.events.size(); ++i) {
    if (profile.events[i].category != Category::kCall) continue;
    const auto launch = launches.find(profile.events[i].id);
    if (launch != launches.end()) launch->second = std::min(launch->second, i);
  }
  for (Work& each : work) {
    const ProfileEvent& event = profile.events[each.event];
    if (event.on_device() && event.id != ProfileEvent::kNoId) each.launch = launches[event.id];
  }
  return work;
}

// The thread with the steps, or else the busiest that is not one of autograd's own.
uint32_t FindMainThread(const RankProfile& profile) {
  struct Evidence {
    size_t steps = 0;
    size_t forward = 0;  // Operators outside the backward pass.
    size_t events = 0;
    Nanoseconds backward_until = 0;
  };
  std::vector<Evidence> threads(profile.tracks.size());
  for (const ProfileEvent& event : profile.events) {
    if (event.category >= Category::kHostCollective) continue;
    Evidence& thread = threads[event.track];
    ++thread.events;
    if (!event.is_range()) continue;
    const std::string& name = profile.NameOf(event);
    if (ProfilerStepNumber(name)) ++thread.steps;
    if (name.starts_with("autograd::engine")) {
      thread.backward_until = std::max(thread.backward_until, event.end);
    }
    if (event.start >= thread.backward_until) ++thread.forward;
  }
  const auto main = std::ranges::max_element(threads, {}, [](const Evidence& thread) {
    return std::tuple(thread.steps, thread.forward, thread.events);
  });
  return main != threads.end() && main->events > 0 ? main - threads.begin() : kNone;
}

std::vector<ObservedStep> FindSteps(const ObservedRank& rank) {
  std::vector<std::pair<Nanoseconds, Nanoseconds>> ends;  // Of device work, by its launch.
  for (const Work& each : rank.work) {
    if (each.launch == kNone || !rank.event(each.event).on_device()) continue;
    ends.emplace_back(rank.event(each.launch).start, rank.event(each.event).end);
  }
  std::ranges::sort(ends);
  std::vector<ObservedStep> steps;
  const auto [first, last] = rank.profile.steps;
  for (const ProfileEvent& event : rank.profile.events) {
    if (event.category != Category::kLabel) continue;
    const std::optional<uint32_t> number = ProfilerStepNumber(rank.profile.NameOf(event));
    if (!number || *number < first || *number > last) continue;
    Nanoseconds end = event.end;
    for (auto own = std::ranges::lower_bound(ends, std::pair(event.start, Nanoseconds{0}));
         own != ends.end() && own->first < event.end; ++own) {
      end = std::max(end, own->second);
    }
    steps.push_back({*number, {event.start, event.end}, end - event.start});
  }
  return steps;
}

Period FindWindow(const ObservedRank& rank) {
  Period window = {2 * kLongestProfile, 0};
  const auto cover = [&](Nanoseconds start, Nanoseconds end) {
    window = {std::min(window.start, start), std::max(window.end, end)};
  };
  for (const ObservedStep& step : rank.steps) cover(step.host.start, step.host.start + step.wall);
  if (!rank.steps.empty()) return window;
  for (const ProfileEvent& event : rank.profile.events) {
    if (IsHostWork(rank.profile, event)) cover(event.start, event.end);
  }
  for (const Work& each : rank.work) {
    cover(each.launch != kNone ? rank.event(each.launch).start : window.start,
          rank.event(each.event).end);
  }
  if (window.start <= window.end) return window;
  // The host's work was not recorded.
  for (const ProfileEvent& event : rank.profile.events) {
    if (rank.work.empty() || event.on_device()) cover(event.start, event.end);
  }
  return {std::min(window.start, window.end), window.end};
}

DeviceFigures MeasureDevice(const ObservedRank& rank) {
  const bool some_steps = rank.profile.steps != RankProfile().steps;
  DeviceFigures figures;
  Periods busy, compute, communication;
  Period span;
  for (const Work& each : rank.work) {
    const ProfileEvent& event = rank.event(each.event);
    if (!event.on_device() || (some_steps && !rank.Measures(each))) continue;
    if (figures.activities++ == 0) span.start = event.start;
    span.end = std::max(span.end, event.end);
    busy.Add(event.start, event.end);
    if (event.category == Category::kKernel) compute.Add(event.start, event.end);
    if (event.category == Category::kCollective) communication.Add(event.start, event.end);
  }
  figures.span = span.length();
  figures.busy = busy.Length();
  figures.exposed_communication = communication.Without(compute).Length();
  return figures;
}

void BreakDown(ObservedRank& rank) {
  const std::vector<bool> loads = NamesWhere(rank.profile, NamesDataLoader);
  const std::vector<bool> calls_collective = NamesWhere(rank.profile, NamesCollectiveCall);
  Periods device, collectives, host_collectives, main_operators, main_collectives, background_input;
  for (const ProfileEvent& event : rank.profile.events) {
    const bool on_main = event.track == rank.main_thread;
    if (event.category == Category::kCollective) {
      collectives.Add(event.start, event.end);
    } else if (event.category == Category::kHostCollective) {
      host_collectives.Add(event.start, event.end);
    } else if (event.on_device()) {
      device.Add(event.start, event.end);
    } else if (event.is_range() && loads[event.name]) {
      (on_main ? rank.input : background_input).Add(event.start, event.end);
    } else if (on_main && event.category == Category::kOperator) {
      (calls_collective[event.name] ? main_collectives : main_operators)
          .Add(event.start, event.end);
    }
  }
  // What another host thread does holds up the run only while the main one computes nothing.
  const Periods computing = main_operators.Without(main_collectives);
  rank.input = rank.input.With(background_input.Without(computing));
  const Periods communicating = device.With(collectives).With(host_collectives.Without(computing));
  const Nanoseconds working = device.LengthWithin(rank.window);
  const Nanoseconds or_communicating = communicating.LengthWithin(rank.window);
  const Nanoseconds or_loading = communicating.With(rank.input).LengthWithin(rank.window);
  rank.breakdown = {working, or_communicating - working, or_loading - or_communicating,
                    rank.window.length() - or_loading};
}

}  // namespace

Resource ObservedRank::verdict() const {
  if (window.length() == 0 && device.activities == 0) return Resource::kHost;
  return static_cast<Resource>(std::ranges::max_element(breakdown) - breakdown.begin());
}

bool ObservedRank::Measures(const Work& each) const {
  if (steps.empty()) return true;
  if (each.launch == kNone || !event(each.event).on_device()) return false;
  const Nanoseconds launched = event(each.launch).start;
  const auto next = std::ranges::upper_bound(
      steps, launched, {}, [](const ObservedStep& step) { return step.host.start; });
  return next != steps.begin() && launched < next[-1].host.end;
}

bool IsHostWork(const RankProfile& profile, const ProfileEvent& event) {
  if (event.category != Category::kLabel) return event.category == Category::kOperator;
  return NamesDataLoader(profile.NameOf(event)) || NamesCompiledRegion(profile.NameOf(event));
}

ObservedRank ObserveRank(RankProfile profile, int number) {
  ObservedRank rank = {.profile = std::move(profile)};
  rank.number = rank.profile.rank.value_or(number);
  rank.main_thread = FindMainThread(rank.profile);
  rank.work = FindWork(rank.profile);
  rank.steps = FindSteps(rank);
  rank.window = FindWindow(rank);
  rank.device = MeasureDevice(rank);
  BreakDown(rank);
  return rank;
}

}  // namespace eagervm::trace
