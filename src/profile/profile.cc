// A finished recording, and what it is turned into.
#include <eagervm/profiler.h>
#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "trace/chrome_writer.h"
#include "trace/native_writer.h"
#include "trace/text.h"

namespace eagervm {

uint64_t Profile::instructions() const { return trace_->instructions.size(); }
uint64_t Profile::dropped() const { return trace_->dropped; }

std::vector<OperatorTimes> Profile::operators() const {
  std::map<std::string_view, OperatorTimes> by_name;
  for (const trace::Instruction& instruction : trace_->instructions) {
    if (!instruction.duration_us || instruction.skipped ||
        instruction.kind == trace::Kind::kBarrier) {
      continue;
    }
    const std::string& name = trace_->names[instruction.name];
    const double duration = *instruction.duration_us;
    OperatorTimes& row = by_name[name];
    if (row.calls == 0) row = {.name = name, .min_us = duration};
    ++row.calls;
    row.total_us += duration;
    row.min_us = std::min(row.min_us, duration);
    row.max_us = std::max(row.max_us, duration);
    row.queued_us += *instruction.times.start - *instruction.times.submit;
  }
  std::vector<OperatorTimes> rows;
  rows.reserve(by_name.size());
  for (auto& entry : by_name) rows.push_back(std::move(entry.second));
  std::ranges::stable_sort(rows, std::greater(), &OperatorTimes::total_us);
  return rows;
}

std::string Profile::Table() const {
  const std::vector<OperatorTimes> rows = operators();
  double total = 0;
  for (const OperatorTimes& row : rows) total += row.total_us;
  std::string text =
      fmt::format("{:>9} {:>12} {:>6} {:>10} {:>10} {:>10} {:>12}  operator\n", "calls", "total us",
                  "share", "mean us", "min us", "max us", "mean queued");
  for (const OperatorTimes& row : rows) {
    const auto calls = static_cast<double>(row.calls);
    text += fmt::format("{:>9} {:>12.1f} {:>5.1f}% {:>10.2f} {:>10.2f} {:>10.2f} {:>12.2f}  {}\n",
                        row.calls, row.total_us, total > 0 ? 100 * row.total_us / total : 0,
                        row.total_us / calls, row.min_us, row.max_us, row.queued_us / calls,
                        row.name.empty() ? "(unnamed)" : trace::Printable(row.name));
  }
  if (dropped() != 0) {
    text += fmt::format("{} records were dropped; raise ProfilerOptions::max_bytes\n", dropped());
  }
  return text;
}

absl::Status Profile::WriteTrace(const std::string& path) const {
  return trace::WriteNativeTrace(*trace_, path);
}

absl::Status Profile::WriteTimeline(const std::string& path) const {
  return WriteTimeline({this, 1}, path);
}

absl::Status Profile::WriteTimeline(absl::Span<const Profile> ranks, const std::string& path) {
  std::vector<trace::RankTimeline> timelines;
  timelines.reserve(ranks.size());
  for (const Profile& rank : ranks) timelines.push_back({rank.trace_.get()});
  return trace::WriteChromeTrace(timelines, path);
}

}  // namespace eagervm
