#pragma once

#include <optional>

#include "trace/rank_profile.h"
#include "trace/trace.h"

namespace eagervm::trace {

// A recorded run of a Vm in the terms of a profile: its streams are the device, and its callers are
// the host. Nothing if no instruction has observed times, or if they span more than a profile may.
std::optional<RankProfile> ProfileOf(const Trace& trace);

}  // namespace eagervm::trace
