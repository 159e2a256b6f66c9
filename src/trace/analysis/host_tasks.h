// The part of a TaskGraph that lies on one rank's host threads.
#pragma once

#include <cstdint>

#include "trace/analysis/stream_tasks.h"

namespace eagervm::trace {

// Adds the tasks, and their edges to and from `streams`. Returns the rank's window_start.
uint32_t AddHostTasks(const ObservedRank& rank, uint32_t rank_index, StreamTasks& streams,
                      TaskDraft& draft);

}  // namespace eagervm::trace
