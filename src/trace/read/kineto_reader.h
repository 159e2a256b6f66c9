#pragma once

#include "absl/status/statusor.h"
#include "trace/rank_profile.h"
#include "trace/read/input.h"

namespace eagervm::trace {

// Reads the output of torch.profiler's export_chrome_trace. The window of `input` must start with
// '{'. Warnings go to `input`.
absl::StatusOr<RankProfile> ReadKinetoProfile(Input& input);

}  // namespace eagervm::trace
