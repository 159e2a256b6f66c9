#include "trace/analysis/job.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <map>
#include <numeric>
#include <optional>
#include <set>
#include <string_view>
#include <tuple>

#include "status_macros.h"
#include "trace/analysis/durations.h"
#include "trace/text.h"

namespace eagervm::trace {
namespace {

struct CollectiveGroup {
  uint32_t id = 0;
  std::map<uint32_t, size_t> counts;  // Of collectives, by member.
  std::vector<Job::Piece> arrived;    // At the next one.
  std::set<uint32_t> ends;            // The ranks that send or receive in it.
};

bool IsCollective(const Instruction& each) {
  return each.collective && each.kind == Kind::kInstruction;
}

std::string_view GroupName(const Trace& trace, const Instruction& each) {
  return each.group == kNone ? std::string_view() : trace.names[each.group];
}

// A send and its receive go by different names.
bool IsSend(std::string_view name) { return name.find("send") != name.npos; }
bool IsPointToPoint(std::string_view name) {
  return IsSend(name) || name.find("recv") != name.npos || name.find("receive") != name.npos;
}

absl::Status Mismatch(const std::string& cause) {
  return absl::InvalidArgumentError("the collectives do not match: " + cause);
}

absl::Status CheckCounts(std::string_view name, const CollectiveGroup& group) {
  if (group.counts.empty()) return absl::OkStatus();
  const auto& [first, expected] = *group.counts.begin();
  for (const auto& [rank, count] : group.counts) {
    if (count == expected) continue;
    return Mismatch(fmt::format("trace {} has {} and trace {} has {}{}", first + 1, expected,
                                rank + 1, count, name.empty() ? "" : " in group " + Excerpt(name)));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Job> Job::Create(std::span<const Trace> traces, std::span<const Scale> scales) {
  Job job;
  job.has_durations_ = std::ranges::any_of(traces, HasDurations);
  for (const Trace& trace : traces) {
    job.ranks_.push_back({&trace, Order(trace), Weights(trace)});
    if (job.has_durations_ && !trace.instructions.empty() && !HasDurations(trace)) {
      return absl::InvalidArgumentError(
          fmt::format("trace {} has no durations, and another has", job.ranks_.size()));
    }
  }
  for (const Scale& scale : scales) EAGERVM_TRY(job.Apply(scale));
  EAGERVM_TRY(job.Merge());
  return job;
}

absl::Status Job::Apply(const Scale& scale) {
  bool matched = false;
  for (Rank& rank : ranks_) {
    for (size_t i = 0; i < rank.weights.size(); ++i) {
      if (!scale.Matches(rank.trace->names[rank.trace->instructions[i].name])) continue;
      rank.weights[i] *= scale.factor;
      matched = true;
    }
  }
  if (matched) return absl::OkStatus();
  return absl::NotFoundError("cannot scale " + Excerpt(scale.name) +
                             ": no instruction has that name");
}

absl::Status Job::Merge() {
  std::map<std::string_view, CollectiveGroup> groups;
  for (uint32_t rank = 0; rank < ranks_.size(); ++rank) {
    const Trace& trace = *ranks_[rank].trace;
    for (const Instruction& each : trace.instructions) {
      if (!IsCollective(each)) continue;
      CollectiveGroup& group = groups[GroupName(trace, each)];
      if (IsPointToPoint(trace.names[each.name])) {
        group.ends.insert(rank);
      } else {
        ++group.counts[rank];
      }
    }
  }
  for (auto& [name, group] : groups) {
    group.id = groups_++;
    for (uint32_t rank = 0; name.empty() && rank < ranks_.size(); ++rank) group.counts[rank];
    EAGERVM_TRY(CheckCounts(name, group));
  }

  // Each rank goes on until it comes to a collective, and the last to arrive frees them all.
  std::vector<uint32_t> next(ranks_.size()), free(ranks_.size());
  std::iota(free.rbegin(), free.rend(), 0);
  std::vector<Piece> unpaired;  // Sends and receives. They are paired once no rank can go on.
  while (!free.empty() || !unpaired.empty()) {
    if (free.empty()) EAGERVM_TRY(JoinBestPair(unpaired, free));
    const uint32_t rank = free.back();
    free.pop_back();
    const Trace& trace = *ranks_[rank].trace;
    uint32_t& index = next[rank];
    while (index < trace.instructions.size() && !IsCollective(trace.instructions[index])) {
      pieces_.push_back({rank, index++});
    }
    if (index == trace.instructions.size()) continue;
    CollectiveGroup& group = groups[GroupName(trace, trace.instructions[index])];
    if (IsPointToPoint(trace.names[trace.instructions[index].name])) {
      if (group.ends.size() > 1) {
        unpaired.push_back({rank, index++, group.id, 2});
      } else {  // The other end's trace was not given.
        pieces_.push_back({rank, index++, group.id});
        free.push_back(rank);
      }
      continue;
    }
    group.arrived.push_back({rank, index++, group.id, static_cast<uint32_t>(group.counts.size())});
    if (group.arrived.size() < group.counts.size()) continue;
    EAGERVM_TRY(Join(group.arrived));
    for (const Piece& piece : group.arrived) free.push_back(piece.rank);
    group.arrived.clear();
  }

  std::vector<std::string> stuck;
  for (const auto& [name, group] : groups) {
    if (group.arrived.empty()) continue;
    stuck.push_back(Describe(group.arrived[0]) + " of group " + Excerpt(name));
  }
  if (stuck.empty()) return absl::OkStatus();
  return Mismatch(fmt::format("the ranks take their groups in different orders: {}, against {}",
                              stuck.front(), stuck.back()));
}

// Prefers the pair that names each other, then a send with a receive, and then the nearest ranks,
// as in a pipeline. Two sends are the start of an exchange that was issued as one batch.
absl::Status Job::JoinBestPair(std::vector<Piece>& waiting, std::vector<uint32_t>& free) {
  const auto instruction = [&](Piece piece) -> const Instruction& {
    return ranks_[piece.rank].trace->instructions[piece.index];
  };
  const auto number = [&](Piece piece) -> int64_t {
    return ranks_[piece.rank].trace->rank.value_or(static_cast<int>(piece.rank));
  };
  const auto sends = [&](Piece piece) {
    return IsSend(ranks_[piece.rank].trace->names[instruction(piece).name]);
  };
  const auto names_another = [&](Piece piece, Piece other) {
    return instruction(piece).peer != kNone && instruction(piece).peer != number(other) ? 1 : 0;
  };
  std::optional<std::tuple<int, bool, int64_t, size_t, size_t>> best;
  for (size_t j = 0; j < waiting.size(); ++j) {
    for (size_t i = 0; i < j; ++i) {
      const Piece a = waiting[i];
      const Piece b = waiting[j];
      if (a.group != b.group) continue;
      const std::tuple pair(names_another(a, b) + names_another(b, a), sends(a) == sends(b),
                            std::abs(number(a) - number(b)), i, j);
      if (!best || pair < *best) best = pair;
    }
  }
  if (!best) return Mismatch(Describe(waiting[0]) + " has no other end");
  const auto [strangers, alike, distance, i, j] = *best;
  EAGERVM_TRY(Join(std::array{waiting[i], waiting[j]}));
  for (const size_t place : {j, i}) {
    free.push_back(waiting[place].rank);
    waiting.erase(waiting.begin() + place);
  }
  return absl::OkStatus();
}

absl::Status Job::Join(std::span<const Piece> pieces) {
  const auto instruction = [&](Piece piece) -> const Instruction& {
    return ranks_[piece.rank].trace->instructions[piece.index];
  };
  const auto name = [&](Piece piece) -> const std::string& {
    return ranks_[piece.rank].trace->names[instruction(piece).name];
  };
  // A recorded duration includes the wait for the others, so the last to come shows the real one.
  std::optional<double> least;
  for (const Piece& piece : pieces) {
    if (name(piece) != name(pieces[0]) &&
        !(IsPointToPoint(name(piece)) && IsPointToPoint(name(pieces[0])))) {
      return Mismatch(Describe(pieces[0]) + " meets " + Describe(piece));
    }
    const double weight = ranks_[piece.rank].weights[piece.index];
    if (DurationOf(instruction(piece))) least = std::min(least.value_or(weight), weight);
  }
  for (const Piece& piece : pieces) {
    if (least) ranks_[piece.rank].weights[piece.index] = *least;
    pieces_.push_back(piece);
  }
  return absl::OkStatus();
}

std::string Job::Describe(Piece piece) const {
  const Trace& trace = *ranks_[piece.rank].trace;
  return fmt::format("instruction {} {} in trace {}", piece.index + 1,
                     Excerpt(trace.names[trace.instructions[piece.index].name]), piece.rank + 1);
}

}  // namespace eagervm::trace
