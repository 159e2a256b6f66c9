// Replays an observed run on the VM's simulator.
#pragma once

#include <absl/status/status.h>

#include "trace/analysis/forecast.h"

namespace eagervm::replay {

// Each host thread and each stream becomes a stream of a simulated Vm, each task an instruction,
// and each edge between two of them an operand. The scheduler then has the tasks placed in
// `forecast`.
absl::Status SimulateGraph(const trace::TaskGraph& graph, trace::Forecast& forecast);

}  // namespace eagervm::replay
