#include "trace/invariants.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <stdexcept>

#include "trace/analysis/forecast.h"
#include "trace/analysis/native_profile.h"
#include "trace/analysis/observed_path.h"
#include "trace/dependencies.h"
#include "trace/files.h"
#include "trace/native_format.h"
#include "trace/native_writer.h"
#include "trace/read/read_trace.h"
#include "trace/text.h"

namespace eagervm::testing {
namespace {

bool IsPrintable(const std::string& text) {
  return !text.empty() && trace::Printable(text) == text;
}

bool IsConsistent(const trace::Trace& trace, const trace::Instruction& instruction) {
  const auto optional_index = [](uint32_t i, size_t size) { return i == trace::kNone || i < size; };
  for (const auto& field : trace::kTextFields) {
    if (!optional_index(instruction.*field.member, trace.names.size())) return false;
  }
  for (const trace::Access& access : instruction.accesses) {
    if (access.storage >= trace.num_storages || access.begin > access.end) return false;
  }
  const double duration = instruction.duration_us.value_or(0);
  return instruction.name < trace.names.size() && std::isfinite(duration) && duration >= 0 &&
         optional_index(instruction.supplement, trace.supplements.size());
}

}  // namespace

std::string NativeText(const trace::Trace& trace) {
  const TempFile file("");
  const absl::Status status = trace::WriteNativeTrace(trace, file.path());
  if (!status.ok()) throw std::runtime_error(status.ToString());
  return ReadText(file.path());
}

std::string BrokenInvariant(const absl::StatusOr<trace::Trace>& result) {
  if (!result.ok()) {
    return IsPrintable(std::string(result.status().message())) ? "" : "the error is not printable";
  }
  const trace::Trace& trace = *result;
  if (!std::ranges::all_of(trace.warnings, IsPrintable)) return "a warning is not printable";
  if (trace.storage_bytes.size() != trace.num_storages) return "a storage has no size";
  for (const trace::Instruction& instruction : trace.instructions) {
    if (!IsConsistent(trace, instruction)) return "an instruction is inconsistent";
  }
  const trace::Dependencies dependencies(trace);
  for (size_t i = 0; i < trace.instructions.size(); ++i) {
    for (const trace::Dependency& edge : dependencies.of(i)) {
      if (edge.on >= i) return "an instruction waits for a later one";
    }
  }
  const std::string text = NativeText(trace);
  const absl::StatusOr<trace::Trace> again = trace::ReadTrace(TempFile(text).path());
  if (!again.ok()) return "the converted trace is refused: " + again.status().ToString();
  return NativeText(*again) == text ? "" : "converting changes the trace";
}

std::string BrokenProfileInvariant(const std::string& path, const trace::ReadOptions& options) {
  absl::StatusOr<trace::RankFiles> files = trace::ReadRank(path, options);
  if (!files.ok()) return BrokenInvariant(files.status());
  if (!files->profile) files->profile = ProfileOf(*files->trace);
  if (!files->profile || files->profile->events.empty()) return "";
  // As two ranks, so that its collectives are matched.
  files->profile->rank.reset();
  const trace::ObservedJob job = trace::ObserveJob({*files->profile, *files->profile});
  if (!std::ranges::all_of(job.warnings, IsPrintable)) return "a warning is not printable";
  const trace::ObservedRank& rank = job.slowest();
  if (std::ranges::min(rank.breakdown) < 0) return "a part of the breakdown is negative";
  const trace::TaskGraph graph(job);
  const auto shares = FindObservedPath(job, graph).by_resource;
  if (std::accumulate(shares.begin(), shares.end(), int64_t{0}) != rank.window.length()) {
    return "the critical path is not as long as the run";
  }
  trace::Forecast forecast(job, graph, {});
  forecast.PlaceAll();
  for (uint32_t task = 0; task < graph.tasks().size(); ++task) {
    const auto observed = static_cast<double>(graph.tasks()[task].end);
    if (std::abs(forecast.end(task) - observed) > 1e-9 * std::abs(observed)) {
      return "an unchanged replay moves a task";
    }
  }
  trace::Forecast faster(job, graph, {.host = 0.5, .device = 0.5});
  faster.PlaceAll();
  for (uint32_t task = 0; task < graph.tasks().size(); ++task) {
    if (faster.end(task) > forecast.end(task)) return "a faster run delays a task";
  }
  return faster.Retimed(0).events.size() <= rank.profile.events.size() ? ""
                                                                       : "a replay adds events";
}

}  // namespace eagervm::testing
