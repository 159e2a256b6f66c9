#include <fmt/format.h>

#include "replay/commands.h"
#include "replay/console.h"
#include "replay/diagnosis_output.h"
#include "replay/html_report.h"
#include "status_macros.h"
#include "trace/text.h"

namespace eagervm::replay {

absl::Status ReportCommand(const Options& options) {
  EAGERVM_TRY(CheckOutput(options.output, options.inputs));
  const bool piped = IsStandardOutput(options.output);
  EAGERVM_ASSIGN(const LoadedRun run, LoadRun(options.inputs));
  if (!run.job) return NeedsObservedTimes("a report");
  const Diagnosis diagnosis(*run.job, run.only_trace());
  EAGERVM_TRY(WriteHtmlReport(diagnosis, TitleOf(options.inputs), run.warnings, options.output));

  Report report = {.warnings = run.warnings};
  if (piped) return report.Print(/*as_json=*/false);
  AddDiagnosis(diagnosis, report.json.Add("output", options.output));
  report.text =
      fmt::format("{}\nwrote {}\n", VerdictText(*run.job), trace::Printable(options.output));
  return report.Print(options.json);
}

}  // namespace eagervm::replay
