// The subcommands of eagervm-replay. Each prints its result, and returns its error unprinted.
#pragma once

#include <absl/status/status.h>
#include <eagervm/stream.h>

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "replay/load.h"
#include "trace/analysis/forecast.h"

namespace eagervm::replay {

inline constexpr int kDefaultStreams = 4;

// The whole command line. Each subcommand takes some of it.
struct Options {
  Inputs inputs;
  bool json = false;
  std::optional<int> streams;
  Device device;
  bool pool = false;
  bool timed = false;
  bool kernels = false;
  std::optional<size_t> why;  // From 1.
  trace::Changes changes;
  std::string output;
};

absl::Status RunCommand(const Options& options);
absl::Status AnalyzeCommand(const Options& options);
absl::Status WhatIfCommand(const Options& options);
absl::Status TimelineCommand(const Options& options);
absl::Status ReportCommand(const Options& options);
absl::Status CheckCommand(const Options& options);
absl::Status ConvertCommand(const Options& options);

}  // namespace eagervm::replay
