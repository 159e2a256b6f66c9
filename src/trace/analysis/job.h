// The traces of one or more ranks, joined at their collectives.
#pragma once

#include <absl/status/statusor.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "trace/analysis/order.h"
#include "trace/trace.h"

namespace eagervm::trace {

// Makes everything of one name take `factor` times as long.
struct Scale {
  // A name that ends in '*' stands for all that start like it.
  bool Matches(std::string_view other) const {
    return other == name || (name.ends_with('*') &&
                             other.starts_with(std::string_view(name.data(), name.size() - 1)));
  }
  bool MatchesAny(const std::vector<std::string>& names) const {
    return std::ranges::any_of(names, [this](const std::string& each) { return Matches(each); });
  }

  std::string name;
  double factor = 1;
};

// Immutable.
class Job {
 public:
  struct Rank {
    const Trace* trace;
    Order order;
    std::vector<double> weights;  // A collective has the least of its pieces' durations.
  };
  // An instruction of a rank.
  struct Piece {
    uint32_t rank;
    uint32_t index;
    uint32_t group = kNone;  // Of a collective, below groups().
    uint32_t together = 1;   // How many pieces that has.
  };

  // The k-th collective of a group on each rank that uses the group is one collective. Those of no
  // stated group form a group of all ranks. A send and its receive are a collective of two.
  // `traces` must outlive the result.
  static absl::StatusOr<Job> Create(std::span<const Trace> traces,
                                    std::span<const Scale> scales = {});

  const std::vector<Rank>& ranks() const { return ranks_; }
  size_t groups() const { return groups_; }
  bool has_durations() const { return has_durations_; }  // If not, weights count instructions.

  // Every instruction, in an order that keeps each rank's and a collective's pieces side by side.
  const std::vector<Piece>& pieces() const { return pieces_; }

 private:
  Job() = default;
  absl::Status Merge();
  absl::Status JoinBestPair(std::vector<Piece>& waiting, std::vector<uint32_t>& free);
  absl::Status Join(std::span<const Piece> pieces);
  absl::Status Apply(const Scale& scale);
  std::string Describe(Piece piece) const;

  std::vector<Rank> ranks_;
  std::vector<Piece> pieces_;
  size_t groups_ = 0;
  bool has_durations_ = false;
};

}  // namespace eagervm::trace
