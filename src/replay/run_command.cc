#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "replay/commands.h"
#include "replay/console.h"
#include "replay/gpu.h"
#include "replay/kernels.h"
#include "replay/pause.h"
#include "replay/replay.h"
#include "replay/simulation.h"
#include "replay/summary.h"
#include "status_macros.h"
#include "trace/analysis/plan.h"

namespace eagervm::replay {
namespace {

ReplayOptions PlacedBy(const trace::Plan& plan, const Options& options,
                       std::function<absl::Status(size_t index)> work) {
  return {plan.stream_of[0], options.device, std::move(work), options.pool ? plan.streams : 0};
}

absl::StatusOr<ReplayResult> ReplayWithProgress(const trace::Trace& trace, ReplayOptions options) {
  Progress progress;
  options.before_pass = [&](int pass) { progress.Show(fmt::format("running: pass {}", pass)); };
  return Replay(trace, options);
}

absl::StatusOr<ReplayResult> RunTimed(const trace::Job& job, const trace::Plan& plan,
                                      const Options& options, Report& report) {
  constexpr double kDayUs = 24 * 3600e6;
  if (!job.has_durations()) {
    return absl::FailedPreconditionError(
        "--timed needs durations, and the trace has none (for PyTorch's, give --profile)");
  }
  EAGERVM_ASSIGN(const Prediction prediction, Simulate(job, plan));
  if (prediction.makespan > kDayUs) {
    return absl::OutOfRangeError("a timed run of this trace would take more than a day");
  }
  const trace::Job::Rank& rank = job.ranks()[0];
  const auto work = [&](size_t index) {
    Pause(rank.weights[index]);
    return absl::OkStatus();
  };
  EAGERVM_ASSIGN(const ReplayResult result,
                 ReplayWithProgress(*rank.trace, PlacedBy(plan, options, work)));
  const double ratio = result.median_us / prediction.makespan;
  report.json.Add("predicted_us", prediction.makespan).Add("ratio", ratio);
  report.Row("predicted", TimeText(prediction.makespan));
  report.Row("ratio", fmt::format("{:.3f} (measured to predicted)", ratio));
  return result;
}

struct Refusal {
  size_t count = 0;
  std::string first;  // An operator's name.
};

void ReportKernels(size_t ran, const std::map<std::string, Refusal>& refusals, Report& report) {
  size_t refused = 0;
  std::string rows;
  for (const auto& [reason, refusal] : refusals) {
    refused += refusal.count;
    rows += fmt::format("{:17}{}: {} (first: {})\n", "", refusal.count, NameText(reason, 80),
                        NameText(refusal.first));
  }
  report.json.Add("kernels_run", ran).Add("kernels_not_run", refused);
  report.json.AddList("reasons", [&] {
    for (const auto& each : refusals) {
      report.json.Value([&] {
        report.json.Add("reason", each.first)
            .Add("instructions", each.second.count)
            .Add("first", each.second.first);
      });
    }
  });
  report.Row("kernels", fmt::format("{} ran, {} could not", ran, refused));
  report.text += rows;
}

absl::StatusOr<ReplayResult> RunKernels(const trace::Trace& trace, const trace::Plan& plan,
                                        const Options& options, Report& report) {
  EAGERVM_ASSIGN(const std::unique_ptr<Kernels> kernels, Kernels::Load(plan.streams));
  std::vector<KernelCall> calls(trace.instructions.size());
  std::map<std::string, Refusal> refusals;
  size_t ran = 0;
  for (Progress progress; const trace::Instruction& each : trace.instructions) {
    if (each.kind != trace::Kind::kInstruction) continue;
    const size_t index = &each - trace.instructions.data();
    progress.Show(fmt::format("trying kernels: {}%", 100 * index / calls.size()));
    absl::StatusOr<KernelCall> call = kernels->Prepare(
        trace.names[each.name],
        each.supplement == trace::kNone ? nullptr : &trace.supplements[each.supplement]);
    if (call.ok()) {
      calls[index] = *std::move(call);
      ++ran;
    } else if (Refusal& refusal = refusals[std::string(call.status().message())];
               refusal.count++ == 0) {
      refusal.first = trace.names[each.name];
    }
  }
  ReportKernels(ran, refusals, report);
  const auto work = [&](size_t index) { return calls[index] ? calls[index]() : absl::OkStatus(); };
  return ReplayWithProgress(trace, PlacedBy(plan, options, work));
}

}  // namespace

absl::Status RunCommand(const Options& options) {
  // Before a long import.
  if (!options.device.is_cpu()) EAGERVM_TRY(UseGpu(options.device.index()).status());
  EAGERVM_ASSIGN(const std::vector<trace::Trace> traces, LoadTraces(options.inputs));
  EAGERVM_ASSIGN(const trace::Job job, trace::Job::Create(traces));
  const trace::Trace& trace = traces[0];
  const trace::Order& order = job.ranks()[0].order;
  const int streams = options.streams.value_or(kDefaultStreams);

  Report report = Summarize(options.inputs.traces[0], trace, ComputeFigures(trace, order));
  report.json.Add("streams", streams).Add("pool", options.pool);
  report.Row("device", options.device.ToString());
  report.Row(options.pool ? "pool workers" : "streams", std::to_string(streams));
  const trace::Plan plan = MakePlan(job, {streams});
  const auto run = [&] {
    if (options.timed) return RunTimed(job, plan, options, report);
    if (options.kernels) return RunKernels(trace, plan, options, report);
    return ReplayWithProgress(trace, PlacedBy(plan, options, nullptr));
  };
  EAGERVM_ASSIGN(const ReplayResult result, run());

  const size_t count = trace.instructions.size();
  const double each_ns = count == 0 ? 0 : 1000 * result.median_us / static_cast<double>(count);
  report.json.Add("verified", result.verified)
      .Add("measured_us", result.median_us)
      .Add("ns_per_instruction", each_ns);
  const std::string passes =
      result.passes == 1 ? "one pass" : fmt::format("median of {} passes", result.passes);
  if (options.timed || options.kernels) {
    report.Row("measured", fmt::format("{} ({})", TimeText(result.median_us), passes));
  } else {
    report.Row("overhead", fmt::format("{:.0f} ns per instruction ({})", each_ns, passes));
  }
  report.Row("result",
             result.verified ? "verified against a serial run" : "DIFFERS from a serial run");
  EAGERVM_TRY(report.Print(options.json));
  return result.verified ? absl::OkStatus()
                         : absl::DataLossError("the replay's checksum differs from a serial run's");
}

}  // namespace eagervm::replay
