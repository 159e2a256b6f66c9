#include "trace/read/kineto_durations.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "trace/read/kineto_match.h"

namespace eagervm::trace {
namespace {

constexpr std::string_view kOutsideOperators = "(launched outside any operator)";

// Amounts of time at ordered places, with sums over ranges of places. Nanoseconds are whole
// numbers, so the sums are exact up to a hundred days, and beyond that do not overflow.
template <class Place>
class RangeSums {
 public:
  explicit RangeSums(std::vector<std::pair<Place, double>> amounts)
      : amounts_(std::move(amounts)), sums_(1), takers_(amounts_.size() + 1) {
    std::sort(amounts_.begin(), amounts_.end());
    sums_.reserve(amounts_.size() + 1);
    for (const auto& [place, ns] : amounts_) sums_.push_back(sums_.back() + ns);
  }

  // The sum from `first` to `last` inclusive. Empty if there is no amount there.
  std::optional<double> Take(const Place& first, const Place& last) {
    const auto place = &std::pair<Place, double>::first;
    const auto begin = std::ranges::lower_bound(amounts_, first, {}, place) - amounts_.begin();
    const auto end = std::ranges::upper_bound(amounts_, last, {}, place) - amounts_.begin();
    if (begin >= end) return std::nullopt;
    ++takers_[begin];
    --takers_[end];
    return sums_[end] - sums_[begin];
  }

  // The amounts that no range has taken.
  std::vector<std::pair<Place, double>> NeverTaken() const {
    std::vector<std::pair<Place, double>> left;
    int64_t takers = 0;
    for (size_t i = 0; i < amounts_.size(); ++i) {
      takers += takers_[i];
      if (takers == 0) left.push_back(amounts_[i]);
    }
    return left;
  }

 private:
  std::vector<std::pair<Place, double>> amounts_;
  std::vector<double> sums_;     // Of the amounts before each index.
  std::vector<int64_t> takers_;  // Ranges that begin at each index, less those that end there.
};

using HostMoment = std::pair<uint32_t, Nanoseconds>;  // A thread's track, and a time.
using HostAmounts = std::vector<std::pair<HostMoment, double>>;

// The device's time, at the moments of its launches. `unlaunched_ns` receives the rest.
RangeSums<HostMoment> LaunchedTime(const RankProfile& profile, double& unlaunched_ns) {
  absl::flat_hash_map<uint64_t, double> by_correlation;
  for (const ProfileEvent& event : profile.events) {
    if (event.on_device()) by_correlation[event.id] += static_cast<double>(event.duration());
  }
  HostAmounts amounts;
  for (const ProfileEvent& call : profile.events) {
    if (call.category != Category::kCall || call.id == ProfileEvent::kNoId) continue;
    // A runtime call and the driver call within it may share a correlation. It counts once.
    if (const auto found = by_correlation.find(call.id); found != by_correlation.end()) {
      amounts.emplace_back(HostMoment(call.track, call.start), found->second);
      by_correlation.erase(found);
    }
  }
  for (const auto& [correlation, ns] : by_correlation) unlaunched_ns += ns;
  return RangeSums<HostMoment>(std::move(amounts));
}

// The time of gloo's workers, by record function id.
RangeSums<uint64_t> GlooTime(const RankProfile& profile) {
  std::vector<std::pair<uint64_t, double>> amounts;
  for (const ProfileEvent& event : profile.events) {
    if (event.category == Category::kHostCollective && event.id != ProfileEvent::kNoId) {
      amounts.emplace_back(event.id, static_cast<double>(event.duration()));
    }
  }
  return RangeSums<uint64_t>(std::move(amounts));
}

// The time that the host spends waiting for collectives, at the moments when it begins to.
RangeSums<HostMoment> WaitingTime(const RankProfile& profile) {
  HostAmounts amounts;
  for (const ProfileEvent& event : profile.events) {
    if (event.is_range() && NamesCollectiveWait(profile.NameOf(event))) {
      amounts.emplace_back(HostMoment(event.track, event.start),
                           static_cast<double>(event.duration()));
    }
  }
  return RangeSums<HostMoment>(std::move(amounts));
}

std::vector<uint64_t> SortedCollectiveIds(const PyTorchRun& run, const Trace& trace) {
  std::vector<uint64_t> ids;
  for (size_t i = 0; i < trace.instructions.size(); ++i) {
    if (trace.instructions[i].collective) ids.push_back(run.calls[i].record_id);
  }
  std::ranges::sort(ids);
  return ids;
}

// Work that no operator accounts for, and whose operands are therefore unknown.
struct OpaqueWork {
  Nanoseconds time;
  std::string_view name;
  double ns;
};

// Generated code runs between the operators of a compiled region, and has no events of its own.
std::vector<OpaqueWork> CompiledHostWork(const RankProfile& profile, const MatchedEvents& events) {
  HostAmounts amounts;
  for (const ProfileEvent* event : events) {
    amounts.emplace_back(HostMoment(event->track, event->start),
                         static_cast<double>(event->duration()));
  }
  RangeSums<HostMoment> operators(std::move(amounts));
  std::vector<Nanoseconds> covered_until(profile.tracks.size());
  MatchedEvents in_order = events;
  std::ranges::sort(in_order);
  std::vector<OpaqueWork> work;
  for (const ProfileEvent& event : profile.events) {
    const bool is_instruction = std::ranges::binary_search(in_order, &event);
    if (!is_instruction && !(event.is_range() && NamesCompiledRegion(profile.NameOf(event)))) {
      continue;
    }
    if (event.start < covered_until[event.track]) continue;
    covered_until[event.track] = event.end;
    if (is_instruction) continue;
    const double ns =
        static_cast<double>(event.duration()) -
        operators.Take({event.track, event.start}, {event.track, event.end - 1}).value_or(0);
    if (ns > 0) work.push_back({event.start, profile.NameOf(event), ns});
  }
  return work;
}

// The part of the profile that the trace covers. It ends at the operators that the trace lacks.
std::pair<Nanoseconds, Nanoseconds> TracedTime(const RankProfile& profile,
                                               const MatchedEvents& events) {
  Nanoseconds first = kLongestProfile;
  Nanoseconds last = 0;
  for (const ProfileEvent* event : events) {
    first = std::min(first, event->start);
    last = std::max(last, event->end);
  }
  std::pair<Nanoseconds, Nanoseconds> traced = {0, kLongestProfile};
  for (const ProfileEvent& event : profile.events) {
    if (!event.is_range()) continue;
    const std::optional<uint32_t> step = ProfilerStepNumber(profile.NameOf(event));
    const bool is_other = step ? *step < profile.steps.first || *step > profile.steps.second
                               : !events.empty() && profile.NameOf(event).starts_with("aten::");
    if (!is_other) continue;
    if (event.end <= first && event.start < first) traced.first = std::max(traced.first, event.end);
    if (event.start >= last) traced.second = std::min(traced.second, event.start);
  }
  return traced;
}

// Makes an instruction of each run of `work` between two operators. It may use any tensor, so it is
// ordered with all other computation.
void InsertOpaqueWork(std::vector<OpaqueWork> work, const MatchedEvents& events, Trace& trace) {
  if (work.empty()) return;
  std::ranges::sort(work, {}, &OpaqueWork::time);
  const std::optional<StorageId> known = trace.FindStorage(kUnlistedStorage);
  const StorageId unlisted = known ? *known : trace.AddStorage(kUnlistedStorage);
  absl::flat_hash_map<std::string, uint32_t> names;
  std::vector<Instruction> merged;
  auto next = work.begin();
  const auto add_work_until = [&](Nanoseconds time, uint32_t step) {
    if (next == work.end() || next->time > time) return;
    const auto [name, is_new] = names.try_emplace(std::string(next->name), trace.names.size());
    if (is_new) trace.names.emplace_back(next->name);
    double ns = 0;
    for (; next != work.end() && next->time <= time; ++next) ns += next->ns;
    merged.push_back({.name = name->second,
                      .step = merged.empty() ? step : merged.back().step,
                      .accesses = {{unlisted, Use::kWrite}},
                      .duration_us = Microseconds(ns)});
  };
  for (size_t i = 0; i < events.size(); ++i) {
    Instruction& instruction = trace.instructions[i];
    add_work_until(events[i]->start, instruction.step);
    if (!known && !instruction.accesses.empty()) {
      // Reads come first among an instruction's accesses, and go by storage.
      const auto place =
          std::ranges::upper_bound(instruction.accesses, Use::kRead, {}, &Access::use);
      if (!instruction.collective) instruction.accesses.insert(place, {unlisted, Use::kRead});
    }
    merged.push_back(std::move(instruction));
  }
  add_work_until(kLongestProfile, kNone);
  trace.instructions = std::move(merged);
}

}  // namespace

void AddDurations(const RankProfile& profile, const PyTorchRun& run, Trace& trace, Input& input) {
  const MatchedEvents events = MatchEvents(profile, run, trace);
  WarnOfPoorMatch(profile, run, trace, events, input);

  const bool has_device = std::ranges::any_of(profile.events, &ProfileEvent::on_device);
  double unattributed_ns = 0;
  RangeSums<HostMoment> launched = LaunchedTime(profile, unattributed_ns);
  RangeSums<HostMoment> waiting = WaitingTime(profile);
  RangeSums<uint64_t> gloo = GlooTime(profile);
  const std::vector<uint64_t> collectives = SortedCollectiveIds(run, trace);
  for (size_t i = 0; i < events.size(); ++i) {
    if (events[i] == nullptr) continue;
    const ProfileEvent& event = *events[i];
    Instruction& instruction = trace.instructions[i];
    std::optional<double> ns = launched.Take({event.track, event.start}, {event.track, event.end});
    if (!ns && instruction.collective) {
      // The event of an asynchronous call is only the enqueue.
      const uint64_t own = run.calls[i].record_id;
      const auto next = std::ranges::upper_bound(collectives, own);
      ns = gloo.Take(own, next == collectives.end() ? UINT64_MAX : *next - 1);
    }
    // Beside a device, the host's time is work only where it computes on its own memory.
    if (!ns && (!has_device || run.calls[i].uses_host_memory)) {
      const auto waited = waiting.Take({event.track, event.start}, {event.track, event.end - 1});
      ns = std::max(static_cast<double>(event.duration()) - waited.value_or(0), 0.0);
    }
    instruction.duration_us = Microseconds(ns.value_or(0));
  }

  // What is left over could belong to an instruction that has no event, unless all have one.
  const bool all_matched = std::ranges::count(events, nullptr) == 0 &&
                           std::ranges::any_of(profile.events, &ProfileEvent::is_range);
  std::vector<OpaqueWork> opaque;
  if (all_matched && !has_device) opaque = CompiledHostWork(profile, events);
  for (const auto& [moment, ns] : launched.NeverTaken()) {
    opaque.push_back({moment.second, kOutsideOperators, ns});
  }
  const auto traced = all_matched ? TracedTime(profile, events) : std::pair<int64_t, int64_t>();
  std::erase_if(opaque, [&](const OpaqueWork& work) {
    if (work.time >= traced.first && work.time < traced.second) return false;
    if (has_device) unattributed_ns += work.ns;
    return true;
  });
  InsertOpaqueWork(std::move(opaque), events, trace);
  trace.unattributed_device_us = Microseconds(unattributed_ns);
  trace.rank = profile.rank;
}

}  // namespace eagervm::trace
