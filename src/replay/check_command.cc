#include <fmt/format.h>

#include <optional>
#include <string>
#include <vector>

#include "replay/commands.h"
#include "replay/console.h"
#include "status_macros.h"
#include "trace/analysis/check.h"
#include "trace/text.h"

namespace eagervm::replay {
namespace {

void AddViolation(const trace::Trace& trace, const trace::Violation& violation,
                  trace::JsonWriter& json) {
  const auto& [rule, instruction, earlier, storage, message] = violation;
  json.Add("rule", rule)
      .Add("instruction", instruction + 1)
      .Add("earlier", earlier ? std::optional(*earlier + 1) : std::nullopt)
      .Add("storage", storage ? std::optional(trace.StorageName(*storage)) : std::nullopt)
      .Add("message", message);
}

}  // namespace

absl::Status CheckCommand(const Options& options) {
  EAGERVM_ASSIGN(const std::vector<trace::Trace> traces, LoadTraces(options.inputs));
  const trace::Trace& trace = traces[0];
  const std::string path = trace::Printable(options.inputs.traces[0]);
  const trace::CheckResult result = CheckOrder(trace);
  if (!result.violation && result.timed == 0) {
    return absl::FailedPreconditionError(
        path + ": there are no observed times to check; record a run with EAGERVM_TRACE");
  }

  Report report = {.warnings = trace.warnings};
  if (const std::optional<size_t> first = result.first_untimed) {
    report.warnings.push_back(
        fmt::format("{}: {} without a start and an end could not be checked; the first is {} {}",
                    path, CountText(result.untimed, "instruction"), *first + 1,
                    trace::Excerpt(trace.names[trace.instructions[*first].name])));
  }
  const std::optional<trace::Violation>& violation = result.violation;
  report.json.Add("passed", result.passed())
      .Add("checked", result.timed)
      .Add("unchecked", result.untimed)
      .Add("dropped_records", trace.dropped);
  if (violation) {
    report.json.Add("violation", [&] { AddViolation(trace, *violation, report.json); });
  } else {
    report.json.Add("violation", std::nullopt);
  }
  report.text = path + "\n";
  report.Row("checked", fmt::format("{} instructions and callbacks", result.timed));
  if (result.untimed > 0) report.Row("unchecked", fmt::format("{} without times", result.untimed));
  if (trace.dropped > 0) report.Row("dropped", CountText(trace.dropped, "record"));
  report.Row("result", violation ? "FAILED: " + violation->message : "passed");
  EAGERVM_TRY(report.Print(options.json));
  if (!violation) return absl::OkStatus();
  return absl::DataLossError(
      fmt::format("{}: the order is violated at instruction {}", path, violation->instruction + 1));
}

}  // namespace eagervm::replay
