#include "trace/analysis/critical_path.h"

#include <algorithm>
#include <tuple>
#include <utility>

namespace eagervm::trace {

CriticalPath FindCriticalPath(const Order& order, std::span<const double> weights) {
  CriticalPath path;
  path.earliest_start.resize(order.size());
  path.waits_for.resize(order.size(), kNone);
  const auto end = [&](uint32_t i) { return path.earliest_start[i] + weights[i]; };
  LastPredecessors predecessors(order);
  uint32_t last = kNone;
  for (uint32_t i = 0; i < order.size(); ++i) {
    path.waits_for[i] = predecessors.Of(i, end);
    if (path.waits_for[i] != kNone) path.earliest_start[i] = end(path.waits_for[i]);
    if (last == kNone || end(i) >= end(last)) last = i;
  }
  if (last != kNone) path.length = end(last);
  for (; last != kNone; last = path.waits_for[last]) path.instructions.push_back(last);
  std::ranges::reverse(path.instructions);
  return path;
}

std::vector<double> Slack(const Order& order, std::span<const double> weights,
                          const CriticalPath& path) {
  // Sums of gaps, rather than latest starts, so that rounding leaves a critical one at exactly 0.
  // A join counts as an instruction that takes no time.
  const Dependencies& dependencies = order.dependencies();
  const auto instruction_end = [&](uint32_t i) { return path.earliest_start[i] + weights[i]; };
  LastPredecessors predecessors(order);
  const auto end = [&](uint32_t vertex) {
    return instruction_end(predecessors.Among(vertex, instruction_end));
  };
  std::vector<double> slack(order.size() + dependencies.joins(), path.length);
  for (size_t i = 0; i < order.size(); ++i) slack[i] -= instruction_end(i);
  const auto follow = [&](uint32_t later, double start, uint32_t earlier) {
    slack[earlier] = std::min(slack[earlier], slack[later] + (start - end(earlier)));
  };
  uint32_t join = slack.size();
  for (uint32_t i = order.size(); i-- > 0;) {
    order.ForEachEdge(i, [&](uint32_t on) { follow(i, path.earliest_start[i], on); });
    while (join > dependencies.first_join(i)) {
      for (const uint32_t member : dependencies.members(--join)) follow(join, end(join), member);
    }
  }
  slack.resize(order.size());
  return slack;
}

std::vector<std::vector<bool>> MarkCriticalPath(const Job& job) {
  // A link is an instruction, or all pieces of a collective, and goes by its place in `pieces`.
  const std::span<const Job::Piece> pieces = job.pieces();
  std::vector<double> ends(pieces.size());
  std::vector<uint32_t> waits_for(pieces.size(), kNone);
  std::vector<std::vector<uint32_t>> links(job.ranks().size());
  std::vector<LastPredecessors> predecessors;
  predecessors.reserve(job.ranks().size());
  for (const Job::Rank& rank : job.ranks()) predecessors.emplace_back(rank.order);
  const auto keep_last = [&](uint32_t& last, uint32_t other) {
    if (last == kNone || ends[other] >= ends[last]) last = other;
  };
  uint32_t last = kNone;
  for (uint32_t link = 0; link < pieces.size(); link += pieces[link].together) {
    const Job::Piece& first = pieces[link];
    uint32_t& before = waits_for[link];
    for (const Job::Piece& piece : pieces.subspan(link, first.together)) {
      const uint32_t on = predecessors[piece.rank].Of(
          piece.index, [&](uint32_t earlier) { return ends[links[piece.rank][earlier]]; });
      if (on != kNone) keep_last(before, links[piece.rank][on]);
      links[piece.rank].push_back(link);
    }
    ends[link] =
        (before == kNone ? 0 : ends[before]) + job.ranks()[first.rank].weights[first.index];
    keep_last(last, link);
  }
  std::vector<std::vector<bool>> marks;
  for (const Job::Rank& rank : job.ranks()) marks.emplace_back(rank.weights.size());
  for (; last != kNone; last = waits_for[last]) {
    for (const Job::Piece& piece : pieces.subspan(last, pieces[last].together)) {
      marks[piece.rank][piece.index] = true;
    }
  }
  return marks;
}

std::vector<OperatorShare> ByOperator(const Trace& trace, std::span<const double> weights,
                                      std::span<const uint32_t> instructions) {
  std::vector<OperatorShare> shares(trace.names.size());
  for (const uint32_t i : instructions) {
    const Instruction& instruction = trace.instructions[i];
    if (instruction.kind == Kind::kBarrier) continue;
    OperatorShare& share = shares[instruction.name];
    share = {instruction.name, share.count + 1, share.weight + weights[i]};
  }
  std::erase_if(shares, [](const OperatorShare& share) { return share.count == 0; });
  std::ranges::sort(shares, [&](const OperatorShare& a, const OperatorShare& b) {
    return std::tie(b.weight, trace.names[a.name]) < std::tie(a.weight, trace.names[b.name]);
  });
  return shares;
}

}  // namespace eagervm::trace
