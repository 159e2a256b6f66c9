// Finds each instruction's event in a profile, and judges whether the two files are of one run.
#pragma once

#include <vector>

#include "trace/rank_profile.h"
#include "trace/read/input.h"
#include "trace/read/pytorch_run.h"
#include "trace/trace.h"

namespace eagervm::trace {

// For each instruction, its event in the profile or null.
using MatchedEvents = std::vector<const ProfileEvent*>;

// Where one file has more steps than the other, narrows both to the steps that they share.
void KeepCommonSteps(RankProfile& profile, PyTorchRun& run, Trace& trace, Input& input);

MatchedEvents MatchEvents(const RankProfile& profile, const PyTorchRun& run, const Trace& trace);

// Reports instructions without an event, and any sign that the profile is of another run.
void WarnOfPoorMatch(const RankProfile& profile, const PyTorchRun& run, const Trace& trace,
                     const MatchedEvents& events, Input& input);

}  // namespace eagervm::trace
