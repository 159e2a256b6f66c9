#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "replay/commands.h"
#include "replay/console.h"
#include "replay/diagnosis_output.h"
#include "replay/graph_simulation.h"
#include "replay/simulation.h"
#include "status_macros.h"
#include "trace/analysis/plan.h"

namespace eagervm::replay {
namespace {

struct Outcome {
  trace::Scenario scenario;
  int streams = 0;  // Of the plan.
  double lower_bound = 0;
  double makespan = 0;
  double exposed_communication = 0;
};

absl::StatusOr<std::vector<Outcome>> PredictAll(const trace::Job& job) {
  Progress progress;
  std::vector<Outcome> outcomes;
  for (const int streams : {1, 2, 4, trace::kUnlimitedStreams}) {
    for (const bool overlap : {false, true}) {
      if (overlap && job.groups() == 0) {  // There is nothing to overlap.
        outcomes.emplace_back(Outcome(outcomes.back())).scenario.overlap = true;
        continue;
      }
      progress.Show(fmt::format("simulating: {} of 8", outcomes.size() + 1));
      const trace::Plan plan = MakePlan(job, {streams, overlap});
      EAGERVM_ASSIGN(const Prediction prediction, Simulate(job, plan));
      outcomes.push_back({{streams, overlap},
                          plan.streams,
                          plan.lower_bound,
                          prediction.makespan,
                          prediction.exposed_communication});
    }
  }
  return outcomes;
}

void AddOutcome(const Outcome& outcome, bool is_time, trace::JsonWriter& json) {
  const int streams = outcome.scenario.streams;
  const std::string unit = is_time ? "_us" : "_instructions";
  json.Add("streams", streams == trace::kUnlimitedStreams ? std::nullopt : std::optional(streams))
      .Add("streams_used", outcome.streams)
      .Add("overlap", outcome.scenario.overlap)
      .Add("makespan" + unit, outcome.makespan)
      .Add("exposed_communication" + unit, outcome.exposed_communication)
      .Add("lower_bound" + unit, outcome.lower_bound);
}

std::string OutcomeTable(const trace::Job& job, const std::vector<Outcome>& outcomes) {
  const bool communicates = job.groups() > 0;
  std::string table;
  const auto row = [&](std::string_view streams, std::string_view makespan, std::string_view bound,
                       std::string_view speed, std::string_view overlap, std::string_view exposed) {
    table += fmt::format("  {:<17}{:>10}{:>13}{:>10}", streams, makespan, bound, speed);
    table += communicates ? fmt::format("  {:<15}{:>9}\n", overlap, exposed) : "\n";
  };
  const auto amount = [&](double weight) {
    return job.has_durations() ? TimeText(weight) : fmt::format("{:.8g}", weight);
  };
  row("streams", "makespan", "lower bound", "speed-up", "communication", "exposed");
  for (const Outcome& each : outcomes) {
    if (each.scenario.overlap && !communicates) continue;
    row(each.scenario.streams == trace::kUnlimitedStreams
            ? fmt::format("unlimited ({})", each.streams)
            : std::to_string(each.streams),
        amount(each.makespan), amount(each.lower_bound),
        fmt::format("{:.2f}", each.makespan > 0 ? outcomes[0].makespan / each.makespan : 1),
        each.scenario.overlap ? "overlapped" : "blocking", amount(each.exposed_communication));
  }
  return table;
}

// Replays the observed run, as it was and with the changes.
absl::Status PredictObserved(const trace::ObservedJob& job, const trace::Changes& changes,
                             Report& report) {
  using trace::Microseconds;
  const trace::TaskGraph graph(job);
  std::optional<trace::Forecast> forecast(std::in_place, job, graph, trace::Changes());
  EAGERVM_TRY(SimulateGraph(graph, *forecast));
  const double replayed = Microseconds(forecast->JobTime());
  if (changes.any()) EAGERVM_TRY(SimulateGraph(graph, forecast.emplace(job, graph, changes)));
  const double predicted = Microseconds(forecast->JobTime());
  const double observed = Microseconds(job.slowest().window.length());
  const std::vector<double> times = forecast->RankTimes();
  const auto exposed = [](const trace::ObservedRank& rank) {
    return rank.breakdown[static_cast<size_t>(trace::Resource::kCommunication)];
  };

  trace::JsonWriter& json = report.json;
  json.Add("profile", [&] {
    json.Add("observed_us", observed).Add("replayed_us", replayed).Add("predicted_us", predicted);
    AddLateRank(job, json);
    json.AddList("ranks", [&] {
      for (size_t i = 0; i < times.size(); ++i) {
        json.Value([&] {
          json.Add("rank", job.ranks[i].number)
              .Add("observed_us", Microseconds(job.ranks[i].window.length()))
              .Add("exposed_communication_us", Microseconds(exposed(job.ranks[i])))
              .Add("predicted_us", Microseconds(times[i]));
        });
      }
    });
  });

  report.text += VerdictText(job) + "\n";
  report.Row("observed", TimeText(observed));
  report.Row("replayed", TimeText(replayed));
  if (changes.any()) {
    report.Row("predicted", fmt::format("{}, {} of the observed time", TimeText(predicted),
                                        PercentText(predicted, observed)));
  }
  const trace::ObservedRank& most = *std::ranges::max_element(job.ranks, {}, exposed);
  if (exposed(most) > 0) {
    report.Row("exposed", fmt::format("{} of communication on rank {}, as observed",
                                      NanosecondsText(exposed(most)), most.number));
  }
  if (job.late) report.text += LateRankText(job) + "\n";
  if (!changes.any()) {
    report.text +=
        "To predict a change, add --host-scale, --input-scale, --device-scale or --scale.\n";
  }
  return absl::OkStatus();
}

// Places the traces' instructions on more and more streams.
absl::Status PredictStreams(const LoadedRun& run, std::vector<trace::Scale> scales,
                            Report& report) {
  const std::vector<trace::Trace>& traces = run.traces;
  if (run.job) {  // A kernel or a label is no instruction.
    std::erase_if(scales, [&](const trace::Scale& scale) {
      return std::ranges::none_of(traces, [&](const trace::Trace& trace) {
        return std::ranges::any_of(trace.instructions, [&](const trace::Instruction& each) {
          return scale.Matches(trace.names[each.name]);
        });
      });
    });
  }
  EAGERVM_ASSIGN(const trace::Job job, trace::Job::Create(traces, scales));
  EAGERVM_ASSIGN(const std::vector<Outcome> outcomes, PredictAll(job));

  if (const Outcome& unlimited = outcomes.back(); unlimited.streams == trace::kMaxPlannedStreams &&
                                                  unlimited.makespan > unlimited.lower_bound) {
    report.warnings.push_back(
        fmt::format("unlimited streams are simulated as {}; more would reach the lower bound",
                    unlimited.streams));
  }
  report.json.Add("ranks", traces.size())
      .Add("unit", job.has_durations() ? "us" : "instructions")
      .AddList("scenarios", [&] {
        for (const Outcome& each : outcomes) {
          report.json.Value([&] { AddOutcome(each, job.has_durations(), report.json); });
        }
      });

  if (run.job) report.text += "\nthe instructions alone, as if the host took no time: ";
  report.text += "predicted for " + CountText(traces.size(), "rank");
  for (const auto& [name, factor] : scales) {
    report.text += fmt::format(", {} taking {} times as long", NameText(name), factor);
  }
  report.text += "\n" + OutcomeTable(job, outcomes);
  if (!job.has_durations()) {
    report.text += "There are no durations, so each instruction counts as 1; see --profile.\n";
  } else if (traces.size() == 1 && job.groups() > 0) {
    report.text +=
        "Collectives include any recorded wait for other ranks. If there were any, give their "
        "traces too.\n";
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status WhatIfCommand(const Options& options) {
  EAGERVM_ASSIGN(const LoadedRun run, LoadRun(options.inputs));
  EAGERVM_TRY(CheckChanges(options.changes, run));
  Report report = {.warnings = run.warnings};
  if (run.job) EAGERVM_TRY(PredictObserved(*run.job, options.changes, report));
  if (!run.traces.empty()) EAGERVM_TRY(PredictStreams(run, options.changes.scales, report));
  return report.Print(options.json);
}

}  // namespace eagervm::replay
