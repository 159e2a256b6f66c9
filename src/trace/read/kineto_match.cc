#include "trace/read/kineto_match.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "trace/read/numbering.h"
#include "trace/text.h"

namespace eagervm::trace {
namespace {

bool CanMatchNode(const ProfileEvent& event) {
  return event.is_range() || event.category == Category::kHostCollective;
}

bool HasRecordId(const ProfileEvent& event) {
  return CanMatchNode(event) && event.id != ProfileEvent::kNoId;
}

std::map<uint32_t, const ProfileEvent*> StepLabels(const RankProfile& profile) {
  std::map<uint32_t, const ProfileEvent*> labels;
  for (const ProfileEvent& event : profile.events) {
    if (!event.is_range()) continue;
    if (const auto step = ProfilerStepNumber(profile.NameOf(event))) labels.emplace(*step, &event);
  }
  return labels;
}

MatchedEvents MatchByRecordId(const RankProfile& profile, const PyTorchRun& run,
                              const std::vector<uint32_t>& names) {
  absl::flat_hash_map<std::pair<uint32_t, uint64_t>, const ProfileEvent*> index;
  for (const ProfileEvent& event : profile.events) {
    if (HasRecordId(event)) index.try_emplace({event.name, event.id}, &event);
  }
  MatchedEvents events(names.size());
  for (size_t i = 0; i < names.size(); ++i) {
    const auto found = index.find(std::pair(names[i], run.calls[i].record_id));
    if (found != index.end()) events[i] = found->second;
  }
  return events;
}

MatchedEvents MatchByOrder(const RankProfile& profile, const PyTorchRun& run, const Trace& trace,
                           const std::vector<uint32_t>& names) {
  std::vector<MatchedEvents> by_name(profile.names.size());
  for (const ProfileEvent& event : profile.events) {
    if (CanMatchNode(event)) by_name[event.name].push_back(&event);
  }
  const std::map<uint32_t, const ProfileEvent*> steps = StepLabels(profile);
  // With unequal counts, one missing event would shift all that follow it.
  const auto pick = [](std::span<const ProfileEvent* const> namesakes, PyTorchRun::Place place) {
    return namesakes.size() == place.namesakes ? namesakes[place.ordinal] : nullptr;
  };
  MatchedEvents events(names.size());
  for (size_t i = 0; i < names.size(); ++i) {
    if (names[i] == kNone) continue;
    const MatchedEvents& namesakes = by_name[names[i]];
    const auto step = steps.find(trace.instructions[i].step);
    if (step != steps.end() && run.calls[i].in_step.namesakes > 0) {
      const auto from = [&](Nanoseconds time) {
        return std::ranges::lower_bound(namesakes, time, {}, &ProfileEvent::start);
      };
      events[i] = pick({from(step->second->start), from(step->second->end)}, run.calls[i].in_step);
    }
    if (events[i] == nullptr) events[i] = pick(namesakes, run.calls[i].in_file);
  }
  return events;
}

// Each of the next four gives a reason to think that the profile is of another run, or "".

std::string OtherProcess(const RankProfile& profile, const PyTorchRun& run) {
  if (!run.process) return "";
  int64_t process = 0;
  for (const ProfileEvent& event : profile.events) {
    if (!CanMatchNode(event)) continue;
    process = profile.tracks[event.track].process;
    if (process == *run.process) return "";
  }
  return fmt::format("it is of process {} and the trace of process {}", process, *run.process);
}

std::string OtherSteps(const RankProfile& profile, const PyTorchRun& run) {
  const std::map<uint32_t, const ProfileEvent*> steps = StepLabels(profile);
  if (steps.empty() || run.profiler_steps.empty()) return "";
  const uint32_t first = steps.begin()->first;
  const auto [own_first, own_last] = std::ranges::minmax(run.profiler_steps);
  if (first <= own_last && own_first <= steps.rbegin()->first) return "";
  return fmt::format("it starts at step {} and the trace at step {}", first, own_first);
}

std::string OtherShapes(const PyTorchRun& run, const MatchedEvents& events) {
  size_t compared = 0;
  size_t different = 0;
  for (size_t i = 0; i < events.size(); ++i) {
    if (events[i] == nullptr || events[i]->shapes == 0 || run.calls[i].shapes == 0) continue;
    ++compared;
    if (events[i]->shapes != run.calls[i].shapes) ++different;
  }
  // A few may differ in one run, where threads race and events are matched by their order.
  constexpr size_t kToleratedOneIn = 20;
  if (different * kToleratedOneIn <= compared) return "";
  return fmt::format("the input shapes of {} of {} instructions differ", different, compared);
}

std::string OtherOperators(size_t unmatched, size_t instructions) {
  return 2 * unmatched > instructions ? "most instructions have no event in it" : "";
}

}  // namespace

void KeepCommonSteps(RankProfile& profile, PyTorchRun& run, Trace& trace, Input& input) {
  const std::map<uint32_t, const ProfileEvent*> steps = StepLabels(profile);
  if (steps.empty() || run.profiler_steps.empty()) return;
  const auto [own_first, own_last] = std::ranges::minmax(run.profiler_steps);
  const uint32_t first = std::max(own_first, steps.begin()->first);
  const uint32_t last = std::min(own_last, steps.rbegin()->first);
  if (first > last) return;
  profile.steps = {first, last};
  size_t kept = 0;
  for (size_t i = 0; i < run.calls.size(); ++i) {
    const uint32_t step = trace.instructions[i].step;
    if (step != kNone && (step < first || step > last)) continue;
    std::swap(trace.instructions[kept], trace.instructions[i]);
    run.calls[kept++] = run.calls[i];
  }
  if (kept == run.calls.size()) return;
  input.Warn(0, fmt::format("the trace has more steps than the profile; kept steps {} to {}", first,
                            last));
  trace.instructions.resize(kept);
  run.calls.resize(kept);
}

MatchedEvents MatchEvents(const RankProfile& profile, const PyTorchRun& run, const Trace& trace) {
  Numbering numbers;
  for (const std::string& name : profile.names) numbers.Number(name);
  std::vector<uint32_t> names;  // For each instruction, as the profile numbers them.
  names.reserve(trace.instructions.size());
  for (const Instruction& instruction : trace.instructions) {
    names.push_back(numbers.Find(trace.names[instruction.name]));
  }
  return std::ranges::any_of(profile.events, HasRecordId)
             ? MatchByRecordId(profile, run, names)
             : MatchByOrder(profile, run, trace, names);
}

void WarnOfPoorMatch(const RankProfile& profile, const PyTorchRun& run, const Trace& trace,
                     const MatchedEvents& events, Input& input) {
  const size_t unmatched = std::ranges::count(events, nullptr);
  if (std::ranges::none_of(profile.events, CanMatchNode)) {
    input.Warn(0, "the profile holds no operators; record it with ProfilerActivity.CPU as well");
  } else {
    std::string reasons;
    for (const std::string& reason :
         {OtherProcess(profile, run), OtherSteps(profile, run), OtherShapes(run, events),
          OtherOperators(unmatched, events.size())}) {
      if (!reason.empty()) reasons += (reasons.empty() ? "" : "; ") + reason;
    }
    if (!reasons.empty()) input.Warn(0, "the profile seems to be from another run: " + reasons);
  }
  if (unmatched == 0) return;
  const size_t first = std::ranges::find(events, nullptr) - events.begin();
  input.Warn(0, fmt::format("no duration for {} of {} instructions, which match no event; the "
                            "first is {}",
                            unmatched, events.size(),
                            Excerpt(trace.names[trace.instructions[first].name])));
}

}  // namespace eagervm::trace
