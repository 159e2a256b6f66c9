// Where a global tensor is, how it is divided, and what it takes to change that. Plain values.
#pragma once

#include <absl/status/statusor.h>
#include <eagervm/tensor/distributed.h>
#include <eagervm/tensor/types.h>

#include <string>
#include <vector>

namespace eagervm::global {

using Placement = std::vector<Member>;  // Not empty, and with no member twice.

struct EAGERVM_API Distribution {
  Placement placement;
  Layout layout = Layout::Broadcast();

  std::string ToString() const;  // "split(0) on {0/cpu:0, 1/cpu:0}"
  friend bool operator==(const Distribution&, const Distribution&) = default;
};

// A block of a global tensor.
struct Box {
  Dims begin;
  Dims shape;
};

// A conversion. Every rank works out the same one.
struct EAGERVM_API Plan {
  // From and to an index in the placements before and after the step.
  struct Move {
    int from;
    int to;
    Box box;
  };
  // A member that gets the reduction's identity, ordered after one from before the step unless
  // `after` is -1.
  struct Filler {
    int to;
    int after;
  };
  struct Step {
    enum class Kind : uint8_t {
      kAllGather,
      kAllToAll,
      kAllReduce,
      kReduceScatter,
      kReduce,     // Of `group`, to its first member. Members outside it keep what they have.
      kBroadcast,  // Likewise, from its first member.
      kMoves,      // Local copies, and one batch of messages if any crosses processes.
    };

    Kind kind;
    Distribution result;
    Placement group = {};  // Of a collective.
    std::vector<Move> moves = {};
    std::vector<Filler> fillers = {};
    int64_t elements_moved = 0;  // Between members, as a measure of cost.
  };

  int64_t elements_moved() const;
  std::string ToString() const;  // A line for the source, each step, each move and each filler.

  Dims shape;
  Distribution source;
  std::vector<Step> steps;  // None if the two distributions are the same.
};

// `machines` has a number for each rank, equal for those on one machine. If empty, all are on one.
EAGERVM_API absl::StatusOr<Plan> PlanConversion(DimSpan shape, const Distribution& from,
                                                const Distribution& to,
                                                absl::Span<const int> machines = {});

}  // namespace eagervm::global
