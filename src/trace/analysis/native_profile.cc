#include "trace/analysis/native_profile.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <string>
#include <utility>

#include "trace/analysis/durations.h"
#include "trace/analysis/order.h"
#include "trace/chrome_writer.h"
#include "trace/read/numbering.h"

namespace eagervm::trace {
namespace {

std::optional<Interval> RunningTime(const Instruction& each) {
  const Times& times = each.times;
  if (each.kind == Kind::kBarrier || !times.start || !times.end) return std::nullopt;
  if (times.device_start && times.device_end)
    return Interval{*times.device_start, *times.device_end};
  return Interval{*times.start, *times.end};
}

// A trace does not say which thread submitted an instruction, so all count as submitted by the one
// that marks the steps, or else by the one that waits most often.
std::optional<int64_t> CallingThread(const Trace& trace) {
  std::map<int64_t, std::pair<size_t, size_t>> counts;
  for (const Span& span : trace.spans) {
    if (ProfilerStepNumber(span.name)) ++counts[span.thread].first;
    if (span.role == Span::Role::kWait) ++counts[span.thread].second;
  }
  const auto most =
      std::ranges::max_element(counts, {}, [](const auto& each) { return each.second; });
  return most != counts.end() ? std::optional(most->first) : std::nullopt;
}

class NativeProfiler {
 public:
  explicit NativeProfiler(const Trace& trace) : trace_(trace) {}

  std::optional<RankProfile> Run() && {
    Interval all = {std::numeric_limits<double>::max(), std::numeric_limits<double>::lowest()};
    const auto cover = [&](double time) {
      all = {std::min(all.start, time), std::max(all.end, time)};
    };
    for (const Instruction& each : trace_.instructions) {
      const std::optional<Interval> running = RunningTime(each);
      if (!running) continue;
      for (const double time :
           {running->start, running->end, each.times.submit.value_or(running->start)}) {
        cover(time);
      }
    }
    if (all.start > all.end) return std::nullopt;
    for (const Span& span : trace_.spans) {
      cover(span.start_us);
      cover(span.end_us);
    }
    if (all.end - all.start > Microseconds(kLongestProfile)) return std::nullopt;
    first_us_ = all.start;

    AddInstructions();
    AddSpans();
    SortEvents(profile_.events);
    profile_.names = std::move(names_).Texts();
    for (std::string& name : std::move(tracks_).Texts())
      profile_.tracks.push_back({std::move(name)});
    profile_.rank = trace_.rank;
    // A double holds a time since 1970 to a quarter of a microsecond.
    const double origin_us = static_cast<double>(trace_.origin_us.value_or(0)) + first_us_;
    profile_.origin = std::llround(1000 * std::clamp(origin_us, -4e15, 4e15));
    return std::move(profile_);
  }

 private:
  static constexpr std::string_view kCaller = "caller";

  void Add(Category category, std::string_view name, std::string_view track, Interval time,
           uint64_t id = ProfileEvent::kNoId) {
    const Nanoseconds start = std::llround(1000 * (time.start - first_us_));
    profile_.events.push_back(
        {.start = start,
         .end = std::max<Nanoseconds>(start, std::llround(1000 * (time.end - first_us_))),
         .id = id,
         .name = names_.Number(name),
         .track = tracks_.Number(track),
         .category = category});
  }

  void AddInstructions() {
    const Order order(trace_);
    LastPredecessors predecessors(order);
    const auto end_of = [&](uint32_t i) {
      const std::optional<Interval> running = RunningTime(trace_.instructions[i]);
      return running ? running->end : first_us_;
    };
    // What follows a barrier follows the last instruction before it.
    std::vector<uint32_t> stands_for(trace_.instructions.size(), kNone);
    const std::vector<uint32_t> rows = RowsOfInstructions(trace_);
    profile_.dependencies.emplace();
    for (uint32_t i = 0; i < trace_.instructions.size(); ++i) {
      const Instruction& each = trace_.instructions[i];
      const std::optional<Interval> running = RunningTime(each);
      if (!running) {
        if (const uint32_t last = predecessors.Of(i, end_of); last != kNone)
          stands_for[i] = stands_for[last];
        continue;
      }
      stands_for[i] = i;
      std::string_view stream = each.kind == Kind::kInstruction ? "stream" : "callbacks";
      if (each.kind == Kind::kInstruction && each.stream != kNone)
        stream = trace_.names[each.stream];
      if (const std::optional<double> submit = each.times.submit) {
        Add(Category::kCall, "Submit", kCaller, {*submit, *submit}, i);
      }
      Add(each.collective ? Category::kCollective : Category::kKernel, trace_.names[each.name],
          RowName(stream, rows[i]), *running, i);
      if (each.group != kNone)
        profile_.groups.emplace_back(i, names_.Number(trace_.names[each.group]));
      order.ForEachEdge(i, [&](uint32_t vertex) {
        const uint32_t earlier = stands_for[predecessors.Among(vertex, end_of)];
        if (earlier != kNone) profile_.dependencies->emplace_back(i, earlier);
      });
    }
  }

  void AddSpans() {
    const std::optional<int64_t> caller = CallingThread(trace_);
    for (const Span& span : trace_.spans) {
      std::string track = fmt::format("thread {}", span.thread);
      if (span.thread == caller) track = kCaller;
      // A lease need not end before the range in which it began.
      if (span.role == Span::Role::kLease) track.insert(0, "leases of ");
      Add(span.role == Span::Role::kWait ? Category::kWait : Category::kLabel, span.name, track,
          {span.start_us, span.end_us});
    }
  }

  const Trace& trace_;
  RankProfile profile_;
  Numbering names_;
  Numbering tracks_;
  double first_us_ = 0;
};

}  // namespace

std::optional<RankProfile> ProfileOf(const Trace& trace) { return NativeProfiler(trace).Run(); }

}  // namespace eagervm::trace
