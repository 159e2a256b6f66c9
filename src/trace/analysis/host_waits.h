// Finds out when one rank's host threads were held up, and by what. docs/replay.md has the rules.
#pragma once

#include <cstdint>
#include <vector>

#include "trace/analysis/stream_tasks.h"

namespace eagervm::trace {

struct HostWait {
  Period blocked;  // It has no length if what the thread waited for had ended already.
  Link link;
  // Either a task on a stream, or another thread, which it follows to `blocked.end`.
  uint32_t task = kNone;
  uint32_t thread = kNone;
};

struct HostThread {
  Period life = {2 * kLongestProfile, -kLongestProfile};  // From its first event to its last.
  std::vector<HostWait> waits;
  Periods blocking_calls;  // What these take beyond their waits is not the host's work either.
};

// By track. A thread that neither launches work nor runs operators beside the main one has no life.
// The calls also show which streams wait for which, and that goes to `streams`.
std::vector<HostThread> FindHostWaits(const ObservedRank& rank, StreamTasks& streams);

}  // namespace eagervm::trace
