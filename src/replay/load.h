// Reads the traces that a command line names.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "trace/analysis/forecast.h"
#include "trace/trace.h"

namespace eagervm::replay {

struct Inputs {
  std::vector<std::string> traces;
  std::vector<std::string> profiles;  // None, or one for each trace.
  std::optional<uint32_t> step;
  bool byte_ranges = false;
  bool host_waits = false;
};

// `supplements` keeps a PyTorch trace's input shapes, which only an output file has a use for.
absl::StatusOr<std::vector<trace::Trace>> LoadTraces(const Inputs& inputs,
                                                     bool supplements = false);

// Replaces each folder by the profiles in it, or by its traces if it has no profiles.
absl::Status ExpandFolders(Inputs& inputs);

struct LoadedRun {
  const trace::Trace* only_trace() const { return traces.size() == 1 ? traces.data() : nullptr; }

  std::vector<trace::Trace> traces;       // One for each rank, or none if only profiles were given.
  std::optional<trace::ObservedJob> job;  // If every rank has observed times.
  bool has_profiles = false;              // Those times come from Kineto profiles.
  std::vector<std::string> warnings;
};

// As LoadTraces, but each input may also be a Kineto profile alone.
absl::StatusOr<LoadedRun> LoadRun(const Inputs& inputs, bool supplements = false);

// The error for `what`, when a LoadedRun has no job.
absl::Status NeedsObservedTimes(std::string_view what);
// An error if a change names something that the run does not have.
absl::Status CheckChanges(const trace::Changes& changes, const LoadedRun& run);

// The first file's name, and the number of the others.
std::string TitleOf(const Inputs& inputs);

// An error if `output` is one of the inputs, by whatever name.
absl::Status CheckOutput(const std::string& output, const Inputs& inputs);
bool IsStandardOutput(const std::string& path);

}  // namespace eagervm::replay
