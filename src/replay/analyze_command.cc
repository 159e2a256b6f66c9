#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "replay/commands.h"
#include "replay/console.h"
#include "replay/diagnosis_output.h"
#include "replay/summary.h"
#include "replay/why.h"
#include "status_macros.h"
#include "trace/analysis/critical_path.h"
#include "trace/analysis/durations.h"
#include "trace/analysis/figures.h"
#include "trace/analysis/memory.h"
#include "trace/analysis/selection.h"

namespace eagervm::replay {
namespace {

void AddSlack(const Timing& timing, Report& report) {
  std::vector<double> spare;
  size_t critical = 0;
  for (size_t i = 0; i < timing.slack.size(); ++i) {
    if (timing.trace.instructions[i].kind != trace::Kind::kInstruction) continue;
    if (timing.slack[i] > 0) {
      spare.push_back(timing.slack[i]);
    } else {
      ++critical;
    }
  }
  std::string text = fmt::format("none for {}", CountText(critical, "instruction"));
  if (!spare.empty()) {
    const auto median = spare.begin() + spare.size() / 2;
    std::ranges::nth_element(spare, median);
    text += fmt::format("; a median of {} for the other {}", WeightText(*median, timing.is_time),
                        spare.size());
  }
  report.Row("slack", text);
  report.json.Add("instructions_without_slack", critical).Add("slack", timing.slack);
}

void AddMemory(const trace::Trace& trace, Report& report) {
  const std::optional<trace::PeakMemory> peak = FindPeakMemory(trace);
  const std::optional<size_t> at = peak ? peak->instruction : std::nullopt;
  report.json.Add("peak_memory_bytes", peak ? std::optional(peak->bytes) : std::nullopt)
      .Add("peak_memory_instruction", at ? std::optional(*at + 1) : std::nullopt)
      .Add("peak_memory_time_us", peak ? peak->time_us : std::nullopt);
  if (!peak) return report.Row("peak memory", "unknown: the trace has no sizes");
  std::string text = BytesText(peak->bytes);
  if (peak->time_us) return report.Row("peak memory", text + ", as the allocator counted");
  if (at) {
    text += fmt::format(" at instruction {} ({})", *at + 1,
                        NameText(trace.names[trace.instructions[*at].name]));
  }
  report.Row("peak memory", fmt::format("{}; {} is there from the start", text,
                                        BytesText(peak->preexisting_bytes)));
}

void AddObserved(const std::optional<trace::Observed>& observed, Report& report) {
  if (!observed) {
    report.json.Add("observed", std::nullopt);
    return;
  }
  const double makespan = observed->makespan_us;
  const double running = observed->running_us;
  const double starved = observed->starved_us;
  report.json.Add("observed", [&] {
    report.json.Add("makespan_us", makespan).Add("running_us", running).Add("starved_us", starved);
  });
  report.Row("observed",
             fmt::format("{}: {} running, {} submitted and not yet running, {} with nothing to do",
                         TimeText(makespan), PercentText(running, makespan),
                         PercentText(std::max(makespan - running - starved, 0.0), makespan),
                         PercentText(starved, makespan)));
}

void AddImport(const trace::Trace& trace, const trace::Figures& figures, Report& report) {
  const size_t unmatched = figures.instructions - figures.timed_instructions;
  std::string text = !figures.total_us ? "no durations, so each instruction counts as 1"
                     : unmatched == 0
                         ? "every instruction has a duration"
                         : CountText(unmatched, "instruction") + " without a duration, taken as 0";
  if (trace.unattributed_device_us.value_or(0) > 0) {
    text += "; " + TimeText(*trace.unattributed_device_us) + " of device time belongs to none";
  }
  if (trace.dropped > 0) text += "; " + CountText(trace.dropped, "record") + " dropped";
  if (!trace.warnings.empty()) text += "; " + CountText(trace.warnings.size(), "warning");
  report.Row("import", text);
  report.json.Add("format", trace.format)
      .Add("untimed_instructions", unmatched)
      .Add("steps", StepsOf(trace));
}

void AddOperators(const Timing& timing, std::span<const trace::OperatorShare> shares,
                  Report& report) {
  constexpr size_t kMaxRows = 8;
  std::string table = "\ncritical path by operator\n";
  const auto row = [&](std::string_view name, size_t count, double weight) {
    table += fmt::format("  {:>4}  {:>9}{:>7} x {}\n", PercentText(weight, timing.path.length),
                         timing.is_time ? TimeText(weight) : "", count, name);
  };
  trace::OperatorShare rest;
  for (size_t rows = 0; const auto& [name, count, weight] : shares) {
    if (++rows <= kMaxRows) {
      row(NameText(timing.trace.names[name], 60), count, weight);
    } else {
      rest = {0, rest.count + count, rest.weight + weight};
    }
  }
  if (rest.count > 0) {
    row("(" + CountText(shares.size() - kMaxRows, "other operator") + ")", rest.count, rest.weight);
  }
  std::vector<uint32_t> numbers = timing.path.instructions;
  for (uint32_t& number : numbers) ++number;
  trace::JsonWriter& json = report.json;
  json.AddList("critical_path_by_operator", [&] {
    for (const trace::OperatorShare& share : shares) {
      json.Value([&] {
        json.Add("op", timing.trace.names[share.name])
            .Add("count", share.count)
            .Add("total_us", timing.is_time ? std::optional(share.weight) : std::nullopt);
      });
    }
  });
  json.Add("critical_path", numbers);
  if (!shares.empty()) report.text += table;
}

// Another path may take over, so a share of this one overstates what a faster operator gains.
double GainOfHalving(const Timing& timing, uint32_t name) {
  std::vector<double> weights(timing.weights.begin(), timing.weights.end());
  for (size_t i = 0; i < weights.size(); ++i) {
    if (timing.trace.instructions[i].name == name) weights[i] /= 2;
  }
  return timing.path.length - FindCriticalPath(timing.order, weights).length;
}

// For a trace without observed times, where only the dependencies can be judged.
std::vector<std::string> Advise(const Timing& timing,
                                std::span<const trace::OperatorShare> shares) {
  constexpr double kNotable = 0.05;  // Of the time.
  constexpr size_t kOperatorsTried = 3;
  const double length = timing.path.length;
  std::vector<std::string> advice;
  if (length <= 0) return advice;
  double total = 0;  // Callbacks have a thread of their own, however many streams there are.
  for (size_t i = 0; i < timing.weights.size(); ++i) {
    if (timing.trace.instructions[i].kind == trace::Kind::kInstruction) total += timing.weights[i];
  }
  advice.push_back(
      total > (1 + kNotable) * length
          ? fmt::format("More streams: up to {:.2f} times as fast as one; `whatif` says how many.",
                        total / length)
          : "Not more streams: nearly all of the work is one chain.");
  if (!timing.is_time) return advice;
  for (const trace::OperatorShare& share : shares.first(std::min(shares.size(), kOperatorsTried))) {
    const double gain = GainOfHalving(timing, share.name);
    if (gain < kNotable / 5 * length) continue;
    advice.push_back(fmt::format("{} twice as fast: {} ({}) off the critical path.",
                                 NameText(timing.trace.names[share.name]), TimeText(gain),
                                 PercentText(gain, length)));
  }
  double communication = 0;
  for (const uint32_t i : timing.path.instructions) {
    if (timing.trace.instructions[i].collective) communication += timing.weights[i];
  }
  if (communication > kNotable * length) {
    advice.push_back(fmt::format(
        "Less communication: {} of the critical path, waiting for other ranks included.",
        PercentText(communication, length)));
  }
  return advice;
}

// Options that would make the figures truer.
void AddHints(const Timing& timing, Report& report) {
  const trace::Trace& trace = timing.trace;
  std::string hints;
  if (!timing.is_time && !trace.instructions.empty()) {
    hints += "For times, give a PyTorch trace its --profile.\n";
  }
  if (const std::vector<uint32_t> steps = StepsOf(trace); steps.size() > 1) {
    hints += fmt::format("This is steps {} to {} together; --step picks one.\n", steps.front(),
                         steps.back());
  }
  const size_t waits = std::ranges::count(trace.instructions, true, &trace::Instruction::host_wait);
  if (waits > 0 && !trace.FindStorage(trace::kHostStorage)) {
    hints += fmt::format("The host reads {} at once; --host-waits counts that.\n",
                         CountText(waits, "result"));
  }
  if (!hints.empty()) report.text += "\n" + hints;
}

void AddFailures(const trace::Trace& trace, Report& report) {
  const auto has_failed = [](const trace::Instruction& each) { return each.error != trace::kNone; };
  const size_t failed = std::ranges::count_if(trace.instructions, has_failed);
  const size_t skipped = std::ranges::count(trace.instructions, true, &trace::Instruction::skipped);
  report.json.Add("failed_instructions", failed).Add("skipped_instructions", skipped);
  if (failed == 0) return;
  const auto first = std::ranges::find_if(trace.instructions, has_failed);
  report.Row("failures",
             fmt::format("{} failed and {} skipped; the first is instruction {} ({}), with {}",
                         failed, skipped, first - trace.instructions.begin() + 1,
                         NameText(trace.names[first->name]), NameText(trace.names[first->error])));
}

absl::Status AnalyzeTrace(const Options& options, const LoadedRun& run) {
  const trace::Trace& trace = run.traces[0];
  if (options.why > trace.instructions.size()) {
    return absl::OutOfRangeError(fmt::format("there is no instruction {}: the trace has {}",
                                             *options.why, trace.instructions.size()));
  }
  const trace::Order order(trace);
  const trace::Figures figures = ComputeFigures(trace, order);
  const std::vector<double> weights = Weights(trace);
  const trace::CriticalPath path = FindCriticalPath(order, weights);
  const std::vector<double> slack = Slack(order, weights, path);
  const Timing timing = {trace, order, figures.total_us.has_value(), weights, path, slack};
  const std::vector<trace::OperatorShare> shares = ByOperator(trace, weights, path.instructions);
  const std::optional<trace::Observed> observed = Observe(trace);
  std::optional<Diagnosis> diagnosis;
  if (run.job) diagnosis.emplace(*run.job, &trace);
  const std::vector<std::string> advice =
      diagnosis ? AdviceLines(*diagnosis) : Advise(timing, shares);

  Report report = Summarize(options.inputs.traces[0], trace, figures);
  const std::string summary = report.text;
  report.json.Add("unit", timing.is_time ? "us" : "instructions").Add("advice", advice);
  AddObserved(observed, report);
  AddSlack(timing, report);
  AddMemory(trace, report);
  AddImport(trace, figures, report);
  AddFailures(trace, report);
  AddOperators(timing, shares, report);
  if (diagnosis) {
    AddDiagnosis(*diagnosis, report.json);
    report.text = DiagnosisText(*diagnosis) +
                  "\nthe instructions alone, without the host's time: " + report.text;
  } else if (!advice.empty()) {
    report.text += "\nwhat would help\n";
    for (const std::string& line : advice) report.text += "  " + line + "\n";
  }
  AddHints(timing, report);
  if (options.why) {
    report.text = summary;  // The rest would bury the answer.
    ExplainWait(timing, *options.why - 1, report);
  }
  return report.Print(options.json);
}

}  // namespace

absl::Status AnalyzeCommand(const Options& options) {
  EAGERVM_ASSIGN(const LoadedRun run, LoadRun(options.inputs));
  if (run.only_trace() != nullptr) return AnalyzeTrace(options, run);
  if (options.why)
    return absl::InvalidArgumentError("--why needs one trace, since it names an instruction");
  if (!run.job) return NeedsObservedTimes("an analysis of several ranks");
  const Diagnosis diagnosis(*run.job, nullptr);
  Report report = {.warnings = run.warnings, .text = DiagnosisText(diagnosis)};
  AddDiagnosis(diagnosis, report.json.Add("advice", AdviceLines(diagnosis)));
  return report.Print(options.json);
}

}  // namespace eagervm::replay
