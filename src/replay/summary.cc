#include "replay/summary.h"

#include <fmt/format.h>

#include "trace/text.h"

namespace eagervm::replay {

Report Summarize(const std::string& path, const trace::Trace& trace,
                 const trace::Figures& figures) {
  Report report = {.warnings = trace.warnings};
  report.json.Add("instructions", figures.instructions)
      .Add("storages", figures.storages)
      .Add("critical_path_instructions", figures.critical_path_instructions)
      .Add("collectives", figures.collectives)
      .Add("callbacks", figures.callbacks)
      .Add("barriers", figures.barriers)
      .Add("timed_instructions", figures.timed_instructions)
      .Add("total_us", figures.total_us)
      .Add("critical_path_us", figures.critical_path_us)
      .Add("unattributed_device_us", trace.unattributed_device_us)
      .Add("dropped_records", trace.dropped);

  report.text = fmt::format("{} ({})\n", trace::Printable(path), trace::Printable(trace.format));
  report.Row("instructions", std::to_string(figures.instructions));
  report.Row("storages", std::to_string(figures.storages));
  if (figures.collectives > 0) report.Row("collectives", std::to_string(figures.collectives));
  if (figures.callbacks + figures.barriers > 0) {
    report.Row("sequential", CountText(figures.callbacks, "callback") + ", " +
                                 CountText(figures.barriers, "barrier"));
  }
  const std::string chain = CountText(figures.critical_path_instructions, "instruction");
  if (!figures.total_us) {
    report.Row("critical path", chain);
    return report;
  }
  report.Row("total work", TimeText(*figures.total_us));
  report.Row("critical path",
             fmt::format("{}, {} of the work (the longest chain by count has {})",
                         TimeText(*figures.critical_path_us),
                         PercentText(*figures.critical_path_us, *figures.total_us), chain));
  return report;
}

}  // namespace eagervm::replay
