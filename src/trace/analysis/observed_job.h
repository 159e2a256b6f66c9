// The profiles of one or more ranks, on one clock and with their collectives matched.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "trace/analysis/observed_rank.h"

namespace eagervm::trace {

// One collective, as several ranks saw it.
struct Meeting {
  struct Member {
    uint32_t rank;   // Index into ObservedJob::ranks.
    uint32_t event;  // Index into that rank's events.
  };

  std::vector<Member> members;
  Nanoseconds complete = 0;  // When the last arrived. No member ends before this.
};

struct LateRank {
  uint32_t rank;         // Index into ObservedJob::ranks.
  size_t collectives;    // That it was the last to reach.
  Nanoseconds lateness;  // After the first to reach each of them, in all.
};

struct ObservedJob {
  // The one whose observed time is the job's.
  const ObservedRank& slowest() const;

  std::vector<ObservedRank> ranks;
  std::vector<Meeting> meetings;
  std::optional<LateRank> late;  // If one holds up the others for a hundredth of the time or more.
  std::vector<std::string> warnings;
};

// `profiles` must not be empty.
ObservedJob ObserveJob(std::vector<RankProfile> profiles);

}  // namespace eagervm::trace
