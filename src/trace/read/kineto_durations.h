#pragma once

#include "trace/rank_profile.h"
#include "trace/read/input.h"
#include "trace/read/pytorch_run.h"
#include "trace/trace.h"

namespace eagervm::trace {

// Gives `trace` its durations, its rank and the work that lies outside its operators, by the rules
// in docs/trace-format.md. Warnings go to `input`, which is the profile's.
void AddDurations(const RankProfile& profile, const PyTorchRun& run, Trace& trace, Input& input);

}  // namespace eagervm::trace
