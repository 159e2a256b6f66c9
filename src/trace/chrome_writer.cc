#include "trace/chrome_writer.h"

#include <absl/container/flat_hash_map.h>
#include <absl/functional/function_ref.h>
#include <absl/strings/str_replace.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <set>
#include <tuple>
#include <utility>

#include "trace/dependencies.h"
#include "trace/json_writer.h"
#include "trace/native_format.h"
#include "trace/native_writer.h"
#include "trace/output.h"

namespace eagervm::trace {
namespace {

// Where an instruction is drawn.
struct Slice {
  int track = 0;  // 0 if it is not shown.
  double start = 0;
};

// Finds where the arrows to an instruction come from: on each track, the last instruction that it
// depends on.
class ArrowSources {
 public:
  ArrowSources(const Trace& trace, const std::vector<Slice>& slices)
      : dependencies_(trace), slices_(slices), of_joins_(dependencies_.joins()) {}

  // The slices of the earlier instructions must be known.
  std::vector<Slice> Of(size_t instruction) {
    std::vector<Slice> sources;
    for (const Dependency& edge : dependencies_.edges(instruction)) Append(edge.on, sources);
    KeepLastOfEachTrack(sources);
    return sources;
  }

 private:
  // More arrows from the ranges of one operand would show nothing, and make the cost quadratic.
  static constexpr size_t kMaxSourcesOfJoin = 8;

  void Append(uint32_t vertex, std::vector<Slice>& sources) {
    if (!dependencies_.is_join(vertex)) return sources.push_back(slices_[vertex]);
    std::vector<Slice>& known = of_joins_[vertex - dependencies_.instructions()];
    if (known.empty()) {
      std::vector<Slice> all;
      for (const uint32_t member : dependencies_.members(vertex)) Append(member, all);
      KeepLastOfEachTrack(all);
      std::ranges::sort(all, std::greater(), &Slice::start);
      known.assign(all.begin(), all.begin() + std::min(all.size(), kMaxSourcesOfJoin));
    }
    sources.insert(sources.end(), known.begin(), known.end());
  }

  static void KeepLastOfEachTrack(std::vector<Slice>& slices) {
    std::ranges::sort(slices, {}, [](Slice slice) { return std::pair(slice.track, -slice.start); });
    const auto same_track = [](Slice a, Slice b) { return a.track == b.track; };
    slices.erase(std::unique(slices.begin(), slices.end(), same_track), slices.end());
  }

  const Dependencies dependencies_;
  const std::vector<Slice>& slices_;
  std::vector<std::vector<Slice>> of_joins_;  // Each is empty until it is needed.
};

class ChromeWriter {
 public:
  explicit ChromeWriter(const std::string& path) : output_(path) {
    output_.Write(R"({"displayTimeUnit": "ns", "traceEvents": [)");
  }

  absl::Status Close() {
    output_.Write("\n]}\n");
    return output_.Close();
  }

  void AddRank(const ProfileTimeline& rank) {
    constexpr std::array<std::string_view, 8> kCategories = {
        "operator", "label", "call", "wait", "collective", "collective", "kernel", "copy"};
    BeginRank(rank.rank, 0);
    const RankProfile& profile = *rank.profile;
    std::vector<std::vector<Nanoseconds>> open(profile.tracks.size());  // The ends of slices.
    absl::flat_hash_map<uint64_t, Slice> launches;
    for (size_t i = 0; i < profile.events.size(); ++i) {
      const ProfileEvent& event = profile.events[i];
      // Perfetto drops a slice that neither nests in an earlier one nor follows it.
      std::vector<Nanoseconds>& ends = open[event.track];
      Nanoseconds start = event.start;
      if (event.on_device() && !ends.empty()) start = std::max(start, ends.back());
      while (!ends.empty() && ends.back() <= start) ends.pop_back();
      ends.push_back(std::max(start, ends.empty() ? event.end : std::min(event.end, ends.back())));
      const Slice slice = {TrackOf(profile.tracks[event.track].name, event.track).id,
                           Microseconds(start)};
      Emit("X", profile.NameOf(event), slice.track, [&] {
        const bool critical = i < rank.critical.size() && rank.critical[i];
        json_.Add("cat", critical ? "critical" : kCategories[static_cast<size_t>(event.category)]);
        AddInterval(slice.start, Microseconds(ends.back()));
      });
      if (event.id == ProfileEvent::kNoId) continue;
      if (event.category == Category::kCall) launches.try_emplace(event.id, slice);
      // A graph's launch has one arrow, to its first kernel.
      if (const auto launch = launches.find(event.id);
          event.on_device() && launch != launches.end()) {
        AddArrow(launch->second, slice);
        launches.erase(launch);
      }
    }
  }

  void AddRank(const RankTimeline& rank, int number, double offset_us) {
    BeginRank(number, offset_us);
    const Trace& trace = *rank.trace;
    AddInstructions(trace, rank.critical);
    for (const Span& span : trace.spans) {
      // A lease need not nest in the ranges of its thread or in other leases.
      if (span.role == Span::Role::kLease) {
        ++last_id_;
        for (const auto& edge : {std::pair("b", span.start_us), std::pair("e", span.end_us)}) {
          Emit(edge.first, span.name, 0, [&] {
            json_.Add("cat", "lease").Add("id", last_id_).Add("ts", Timestamp(edge.second));
          });
        }
        continue;
      }
      Emit("X", span.name, TrackOf(fmt::format("thread {}", span.thread)).id, [&] {
        if (span.role == Span::Role::kWait) json_.Add("cat", "wait");
        AddInterval(span.start_us, span.end_us);
        AddArgument("detail", span.detail);
      });
    }
    for (const CounterSample& sample : trace.counters) {
      Emit("C", trace.names[sample.name], 0, [&] {
        json_.Add("ts", Timestamp(sample.time_us));
        AddArgument("value", sample.value);
      });
    }
    if (trace.dropped != 0) {
      Emit("i", fmt::format("{} records were dropped", trace.dropped), 0,
           [&] { json_.Add("ts", Timestamp(0)).Add("s", "p"); });
    }
  }

 private:
  struct Track {
    int id = 0;
    double busy_until = -1e300;
  };

  void BeginRank(int number, double offset_us) {
    ++process_;
    tracks_.clear();
    offset_us_ = offset_us;
    Emit("M", "process_name", 0, [&] { AddArgument("name", fmt::format("rank {}", number)); });
  }

  void AddInstructions(const Trace& trace, const std::vector<bool>& critical) {
    std::vector<Slice> slices(trace.instructions.size());
    ArrowSources sources(trace, slices);
    const std::vector<uint32_t> rows = RowsOfInstructions(trace);
    for (size_t i = 0; i < slices.size(); ++i) {
      const Instruction& instruction = trace.instructions[i];
      const Times& times = instruction.times;
      if (!times.start || !times.end) continue;
      Track& track = TrackOf(RowName(TrackName(trace, instruction), rows[i]));
      const bool on_device = times.device_start && times.device_end;
      double start = on_device ? *times.device_start : *times.start;
      // A launch waits on the device for the one before it, and slices must not overlap.
      if (instruction.launched) start = std::max(start, track.busy_until);
      track.busy_until = std::max(start, on_device ? *times.device_end : *times.end);
      slices[i] = {track.id, start};
      Emit("X", trace.names[instruction.name], track.id, [&] {
        json_.Add("cat", i < critical.size() && critical[i] ? "critical" : "instruction");
        AddInterval(start, track.busy_until);
        json_.Add("args", [&] { AddDetails(trace, i); });
      });
      for (const Slice& from : sources.Of(i)) AddArrow(from, slices[i]);
    }
  }

  void AddArrow(Slice from, Slice to) {
    if (from.track == 0 || from.track == to.track) return;
    ++last_id_;
    const auto end_at = [&](Slice slice) -> JsonWriter& {
      return json_.Add("cat", "dependency").Add("id", last_id_).Add("ts", Timestamp(slice.start));
    };
    Emit("s", "dependency", from.track, [&] { end_at(from); });
    Emit("f", "dependency", to.track, [&] { end_at(to).Add("bp", "e"); });
  }

  static std::string TrackName(const Trace& trace, const Instruction& instruction) {
    if (instruction.kind != Kind::kInstruction) {
      return fmt::format("{}s", kKindNames[static_cast<size_t>(instruction.kind)]);
    }
    return instruction.stream != kNone ? trace.names[instruction.stream] : "stream";
  }

  void AddDetails(const Trace& trace, size_t index) {
    const Instruction& instruction = trace.instructions[index];
    json_.Add("instruction", index + 1);
    if (instruction.site != kNone) json_.Add("site", trace.names[instruction.site]);
    if (instruction.skipped) json_.Add("skipped", true);
    if (instruction.error != kNone) json_.Add("error", trace.names[instruction.error]);
    AddTimes(instruction.times, json_);
    if (instruction.supplement != kNone) {
      AddSupplement(trace.supplements[instruction.supplement], json_);
    }
  }

  // `number` tells apart tracks of one name.
  Track& TrackOf(const std::string& name, uint32_t number = 0) {
    Track& track = tracks_[{number, name}];
    if (track.id != 0) return track;
    track.id = ++last_track_;
    Emit("M", "thread_name", track.id, [&] { AddArgument("name", name); });
    return track;
  }

  // In microseconds, but a whole number of nanoseconds.
  double Timestamp(double time_us) const {
    return std::round((time_us + offset_us_) * 1000) / 1000;
  }

  // Rounding the duration by itself could make neighbours overlap, and Perfetto drops those.
  void AddInterval(double start_us, double end_us) {
    json_.Add("ts", Timestamp(start_us)).Add("dur", Timestamp(end_us) - Timestamp(start_us));
  }

  template <class T>
  void AddArgument(std::string_view key, const T& value) {
    json_.Add("args", [&] { json_.Add(key, value); });
  }

  void Emit(std::string_view phase, std::string_view name, int track,
            absl::FunctionRef<void()> add_rest) {
    json_.Add("ph", phase).Add("name", name).Add("pid", process_).Add("tid", track);
    add_rest();
    output_.Write(std::exchange(separator_, ",\n"));
    // Perfetto misreads a string that ends in the usual escape for a backslash.
    output_.Write(absl::StrReplaceAll(json_.Finish(), {{"\\\\", "\\u005c"}}));
  }

  Output output_;
  JsonWriter json_{JsonWriter::Numbers::kThreeDecimals};
  const char* separator_ = "\n";
  int process_ = 0;
  int last_track_ = 0;    // Perfetto wants these to differ between processes too.
  uint64_t last_id_ = 0;  // Of arrows and leases.
  double offset_us_ = 0;
  std::map<std::pair<uint32_t, std::string>, Track> tracks_;
};

}  // namespace

std::vector<uint32_t> RowsOfInstructions(const Trace& trace) {
  std::vector<std::tuple<uint32_t, double, double, uint32_t>> running;
  for (uint32_t i = 0; i < trace.instructions.size(); ++i) {
    const Instruction& each = trace.instructions[i];
    // A launch's times overlap the next one's on the host only.
    if (each.kind != Kind::kInstruction || each.launched || !each.times.start || !each.times.end)
      continue;
    running.emplace_back(each.stream, *each.times.start, *each.times.end, i);
  }
  std::sort(running.begin(), running.end());
  std::vector<uint32_t> rows(trace.instructions.size());
  std::multimap<double, uint32_t> busy;  // The current stream's rows, by when they fall free.
  std::set<uint32_t> free;
  uint32_t current = kNone;
  for (const auto& [stream, start, end, i] : running) {
    if (std::exchange(current, stream) != stream) {
      busy.clear();
      free.clear();
    }
    while (!busy.empty() && busy.begin()->first <= start)
      free.insert(busy.extract(busy.begin()).mapped());
    rows[i] = free.empty() ? busy.size() : free.extract(free.begin()).value();
    busy.emplace(end, rows[i]);
  }
  return rows;
}

std::string RowName(std::string_view stream, uint32_t row) {
  return row == 0 ? std::string(stream) : fmt::format("{} #{}", stream, row + 1);
}

absl::Status WriteChromeTrace(std::span<const RankTimeline> ranks, const std::string& path) {
  std::set<double> origins;
  for (const RankTimeline& rank : ranks) {
    if (rank.trace->origin_us) origins.insert(static_cast<double>(*rank.trace->origin_us));
  }
  ChromeWriter writer(path);
  for (size_t i = 0; i < ranks.size(); ++i) {
    const Trace& trace = *ranks[i].trace;
    writer.AddRank(ranks[i], trace.rank.value_or(static_cast<int>(i)),
                   trace.origin_us ? static_cast<double>(*trace.origin_us) - *origins.begin() : 0);
  }
  return writer.Close();
}

absl::Status WriteChromeTrace(std::span<const ProfileTimeline> ranks, const std::string& path) {
  ChromeWriter writer(path);
  for (const ProfileTimeline& rank : ranks) writer.AddRank(rank);
  return writer.Close();
}

}  // namespace eagervm::trace
