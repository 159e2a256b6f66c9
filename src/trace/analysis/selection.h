// Changes to a trace that a user asks for before looking at it.
#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <vector>

#include "trace/trace.h"

namespace eagervm::trace {

// The training steps that the trace marks, in order.
std::vector<uint32_t> StepsOf(const Trace& trace);

// An error unless `step` is among `steps`, which are in order.
absl::Status CheckStep(uint32_t step, const std::vector<uint32_t>& steps);

// Keeps one step's instructions, and the spans and counters of its time.
absl::Status SelectStep(uint32_t step, Trace& trace);

// Makes every later instruction wait for each that is marked `host_wait`. That one writes
// kHostStorage, and the others name it in `after`.
void AddHostWaits(Trace& trace);

}  // namespace eagervm::trace
