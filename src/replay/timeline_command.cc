#include <fmt/format.h>
#include <strings.h>

#include <algorithm>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "replay/commands.h"
#include "replay/console.h"
#include "replay/graph_simulation.h"
#include "replay/simulation.h"
#include "replay/svg.h"
#include "status_macros.h"
#include "trace/analysis/critical_path.h"
#include "trace/analysis/durations.h"
#include "trace/analysis/observed_path.h"
#include "trace/analysis/plan.h"
#include "trace/chrome_writer.h"
#include "trace/text.h"

namespace eagervm::replay {
namespace {

bool NamesSvg(std::string_view path) {
  if (path.ends_with(".gz")) path.remove_suffix(3);
  return path.size() >= 4 && strncasecmp(path.data() + path.size() - 4, ".svg", 4) == 0;
}

size_t CountUntimed(std::span<const trace::Trace> traces) {
  size_t count = 0;
  for (const trace::Trace& trace : traces) {
    count += std::ranges::count_if(trace.instructions, [](const trace::Instruction& each) {
      return each.kind != trace::Kind::kBarrier && !(each.times.start && each.times.end);
    });
  }
  return count;
}

// Observed times can be drawn even if the ranks' collectives do not match, as after a crash.
absl::StatusOr<std::vector<trace::RankTimeline>> MarkEachRank(
    std::span<const trace::Trace> traces) {
  std::vector<trace::RankTimeline> ranks;
  for (const trace::Trace& trace : traces) {
    EAGERVM_ASSIGN(const trace::Job job, trace::Job::Create({&trace, 1}));
    ranks.push_back({&trace, MarkCriticalPath(job)[0]});
  }
  return ranks;
}

std::vector<trace::RankTimeline> MarkAllRanks(const trace::Job& job) {
  std::vector<trace::RankTimeline> ranks;
  for (std::vector<bool>& marks : MarkCriticalPath(job)) {
    ranks.push_back({job.ranks()[ranks.size()].trace, std::move(marks)});
  }
  return ranks;
}

// Puts a prediction in the place of whatever was observed.
absl::Status UsePredictedTimes(const trace::Job& job, int streams,
                               std::vector<trace::Trace>& traces) {
  const trace::Plan plan = MakePlan(job, {streams});
  EAGERVM_ASSIGN(const Prediction prediction, Simulate(job, plan));
  for (size_t rank = 0; rank < traces.size(); ++rank) {
    trace::Trace& trace = traces[rank];
    trace.spans.clear();
    trace.counters.clear();
    trace.origin_us.reset();
    std::map<int, uint32_t> names;
    for (size_t i = 0; i < trace.instructions.size(); ++i) {
      const int stream = plan.stream_of[rank][i];
      const auto [name, added] = names.try_emplace(stream, trace.names.size());
      if (added) {
        trace.names.push_back(stream < streams ? fmt::format("stream {}", stream)
                                               : fmt::format("collectives {}", stream - streams));
      }
      trace::Instruction& each = trace.instructions[i];
      each.stream = name->second;
      each.launched = false;
      each.times = {.start = prediction.times[rank][i].start, .end = prediction.times[rank][i].end};
    }
  }
  return absl::OkStatus();
}

// Draws threads and streams from profiles.
absl::StatusOr<Caption> DrawProfiles(const Options& options, const trace::ObservedJob& job) {
  const trace::TaskGraph graph(job);
  std::vector<trace::ProfileTimeline> ranks;
  std::vector<trace::RankProfile> predicted(job.ranks.size());
  if (options.changes.any()) {
    trace::Forecast forecast(job, graph, options.changes);
    EAGERVM_TRY(SimulateGraph(graph, forecast));
    for (uint32_t rank = 0; rank < job.ranks.size(); ++rank) {
      predicted[rank] = forecast.Retimed(rank);
      ranks.push_back({&predicted[rank], job.ranks[rank].number});
    }
  } else {
    trace::ObservedPath path = FindObservedPath(job, graph);
    for (uint32_t rank = 0; rank < job.ranks.size(); ++rank) {
      ranks.push_back(
          {&job.ranks[rank].profile, job.ranks[rank].number, std::move(path.marks[rank])});
    }
  }
  Caption caption = {TitleOf(options.inputs), options.changes.any() ? "predicted" : "observed"};
  EAGERVM_TRY(NamesSvg(options.output) ? WriteSvg(ranks, caption, options.output)
                                       : WriteChromeTrace(ranks, options.output));
  return caption;
}

// Draws the instructions of traces.
absl::StatusOr<Caption> DrawTraces(const Options& options, std::vector<trace::Trace>& traces,
                                   Report& report) {
  if (traces.empty()) {
    return absl::InvalidArgumentError(
        "--streams needs an execution trace, since a profile does not say what depends on what");
  }
  const bool is_time = std::ranges::any_of(traces, trace::HasDurations);
  const bool observed = !options.streams && std::ranges::all_of(traces, [](const auto& trace) {
    return Observe(trace).has_value();
  });

  const absl::StatusOr<trace::Job> job = trace::Job::Create(traces, options.changes.scales);
  if (!job.ok()) {
    if (!observed) return job.status();
    report.warnings.push_back(std::string(job.status().message()) +
                              "; each rank has its own critical path");
  }
  EAGERVM_ASSIGN(const std::vector<trace::RankTimeline> ranks,
                 job.ok() ? MarkAllRanks(*job) : MarkEachRank(traces));
  std::string source = "observed";
  if (observed) {
    if (const size_t untimed = CountUntimed(traces); untimed > 0) {
      report.warnings.push_back(
          fmt::format("left out {} without observed times", CountText(untimed, "instruction")));
    }
  } else {
    const int streams = options.streams.value_or(kDefaultStreams);
    EAGERVM_TRY(UsePredictedTimes(*job, streams, traces));
    source = "predicted on " + CountText(streams, "stream");
    if (!is_time) source += ", without durations: each instruction counts as 1";
  }

  Caption caption = {TitleOf(options.inputs), source, is_time};
  EAGERVM_TRY(NamesSvg(options.output) ? WriteSvg(ranks, caption, options.output)
                                       : WriteChromeTrace(ranks, options.output));
  return caption;
}

}  // namespace

absl::Status TimelineCommand(const Options& options) {
  EAGERVM_TRY(CheckOutput(options.output, options.inputs));
  const bool piped = IsStandardOutput(options.output);
  const bool svg = NamesSvg(options.output);
  EAGERVM_ASSIGN(LoadedRun run, LoadRun(options.inputs, /*supplements=*/!svg));
  EAGERVM_TRY(CheckChanges(options.changes, run));
  Report report = {.warnings = run.warnings};
  // A recorded run shows more as a trace, which has its operands and counters.
  const bool from_profiles =
      run.job && !options.streams && (run.has_profiles || options.changes.any());
  EAGERVM_ASSIGN(const Caption caption, from_profiles ? DrawProfiles(options, *run.job)
                                                      : DrawTraces(options, run.traces, report));
  const size_t ranks = options.inputs.traces.size();

  if (piped) return report.Print(/*as_json=*/false);
  report.json.Add("output", options.output)
      .Add("format", svg ? "svg" : "chrome")
      .Add("ranks", ranks)
      .Add("times", caption.source == "observed" ? "observed" : "predicted")
      .Add("unit", caption.is_time ? "us" : "instructions");
  report.text = fmt::format("wrote {}: {}, {}\n", trace::Printable(options.output),
                            CountText(ranks, "rank"), caption.source);
  if (!svg) report.text += "Open it at https://ui.perfetto.dev\n";
  return report.Print(options.json);
}

}  // namespace eagervm::replay
