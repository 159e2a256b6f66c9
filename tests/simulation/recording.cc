#include "simulation/recording.h"

#include <eagervm/profiler.h>
#include <fmt/format.h>
#include <spdlog/logger.h>

#include "trace/analysis/check.h"

// The public way is through a file, which would take longer than the program.
struct eagervm::internal::ProfileAccess {
  static const trace::Trace& TraceOf(const Profile& profile) { return *profile.trace_; }
};

namespace eagervm::testing {

std::shared_ptr<spdlog::logger> SilentLogger() {
  return std::make_shared<spdlog::logger>("silent");
}

void StartRecording(Vm& vm, uint64_t max_bytes) {
  ThrowIfError(vm.StartProfiler({.max_bytes = max_bytes}));
}

std::string CheckRecording(Vm& vm, uint64_t least, Counts& counts) {
  const absl::StatusOr<Profile> profile = vm.StopProfiler();
  if (!profile.ok()) return profile.status().ToString();
  const trace::CheckResult result = trace::CheckOrder(internal::ProfileAccess::TraceOf(*profile));
  counts["instructions and callbacks in checked traces"] += result.timed;
  if (result.violation) return "the trace checker: " + result.violation->message;
  if (profile->dropped() == 0 && result.untimed == 0 && result.timed >= least) return "";
  return fmt::format("the trace has {} timed records for {} steps, {} untimed and {} dropped",
                     result.timed, least, result.untimed, profile->dropped());
}

}  // namespace eagervm::testing
