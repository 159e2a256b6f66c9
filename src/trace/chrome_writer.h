// Writes Chrome's trace event format, which Perfetto opens. Thread-safe.
#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "trace/rank_profile.h"
#include "trace/trace.h"

namespace eagervm::trace {

struct RankTimeline {
  const Trace* trace;
  std::vector<bool> critical = {};  // By instruction, or empty.
};

// The instructions of a pool overlap, so a stream may need several rows. For each instruction this
// gives the first row of its stream that is free when it starts, from 0.
std::vector<uint32_t> RowsOfInstructions(const Trace& trace);

// A stream's name, with the number of any row but its first.
std::string RowName(std::string_view stream, uint32_t row);

// A process for each rank, and in it a track for each stream, callback lane and thread. Only the
// instructions that have a start and an end appear. Ranks are aligned by their origins.
absl::Status WriteChromeTrace(std::span<const RankTimeline> ranks, const std::string& path);

struct ProfileTimeline {
  const RankProfile* profile;
  int rank;
  std::vector<bool> critical = {};  // By event, or empty.
};

// The same for profiles that share a clock, with an arrow from each launch to its work.
absl::Status WriteChromeTrace(std::span<const ProfileTimeline> ranks, const std::string& path);

}  // namespace eagervm::trace
