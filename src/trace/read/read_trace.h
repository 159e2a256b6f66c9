#pragma once

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "trace/rank_profile.h"
#include "trace/read/read_options.h"
#include "trace/trace.h"

namespace eagervm::trace {

// Reads the trace at `path`, which may be a pipe. Compression, encoding and format are told by
// content. An error's message is one printable line: "path: cause" or "path:line: cause".
// Thread-safe.
absl::StatusOr<Trace> ReadTrace(const std::string& path, const ReadOptions& options = {});

// What the files of one rank hold: a trace, a Kineto profile, or both.
struct RankFiles {
  std::optional<Trace> trace;
  std::optional<RankProfile> profile;  // Its warnings are the trace's, if there is one.
};

// As ReadTrace, but `path` may also be a Kineto profile.
absl::StatusOr<RankFiles> ReadRank(const std::string& path, const ReadOptions& options = {});

}  // namespace eagervm::trace
