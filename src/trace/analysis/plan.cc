#include "trace/analysis/plan.h"

#include <algorithm>
#include <cstddef>
#include <set>
#include <span>
#include <utility>

namespace eagervm::trace {
namespace {

constexpr size_t kMaxGroupStreams = 64;   // More groups than this share.
constexpr size_t kMaxJobStreams = 32768;  // Half of what a Vm allows, leaving room for the groups'.

class RankPlanner {
 public:
  RankPlanner(const Job::Rank& rank, Scenario scenario, size_t groups)
      : rank_(rank),
        scenario_(scenario),
        predecessors_(rank.order),
        ends_(rank.weights.size()),
        stream_of_(rank.weights.size()),
        group_ends_(groups) {
    for (int stream = 0; stream < scenario.streams; ++stream) free_.emplace(0, -stream);
  }

  // When it could start, if it needed no stream and no other rank.
  double Ready(const Job::Piece& piece) {
    const uint32_t last = predecessors_.Of(piece.index, [this](uint32_t i) { return ends_[i]; });
    const double ready = last == kNone ? 0 : ends_[last];
    if (!IsInstruction(piece)) return ready;
    if (piece.group == kNone) return std::max(ready, held_until_);
    return std::max(ready, scenario_.overlap ? group_ends_[piece.group] : last_end_);
  }

  // Returns its end.
  double Place(const Job::Piece& piece, double ready) {
    const double weight = rank_.weights[piece.index];
    double& end = ends_[piece.index] = ready + weight;
    if (!IsInstruction(piece)) return end;
    if (piece.group != kNone) {
      stream_of_[piece.index] = scenario_.streams + piece.group % kMaxGroupStreams;
      group_ends_[piece.group] = end;
      if (!scenario_.overlap) held_until_ = end;
    } else if (!free_.empty()) {
      auto best = free_.upper_bound({ready, 0});
      auto stream = free_.extract(best == free_.begin() ? best : --best);
      stream.value().first = end = std::max(ready, stream.value().first) + weight;
      stream_of_[piece.index] = -stream.value().second;
      free_.insert(std::move(stream));
    }
    last_end_ = std::max(last_end_, end);
    return end;
  }

  std::vector<int> TakeStreams() { return std::move(stream_of_); }

 private:
  bool IsInstruction(const Job::Piece& piece) const {
    return rank_.trace->instructions[piece.index].kind == Kind::kInstruction;
  }

  const Job::Rank& rank_;
  const Scenario scenario_;
  LastPredecessors predecessors_;
  std::vector<double> ends_;
  std::vector<int> stream_of_;
  std::vector<double> group_ends_;
  std::set<std::pair<double, int>> free_;  // When, and the stream negated so that the first wins.
  double last_end_ = 0;
  double held_until_ = 0;
};

// Fills in `plan.stream_of`, and returns the makespan that it expects.
double ListSchedule(const Job& job, Plan& plan) {
  std::vector<RankPlanner> planners;
  planners.reserve(job.ranks().size());
  for (const Job::Rank& rank : job.ranks()) {
    planners.emplace_back(rank, Scenario{plan.streams, plan.overlap}, job.groups());
  }
  double makespan = 0;
  for (std::span<const Job::Piece> rest = job.pieces(); !rest.empty();) {
    const std::span<const Job::Piece> pieces = rest.first(rest[0].together);
    rest = rest.subspan(pieces.size());
    double ready = 0;
    for (const Job::Piece& piece : pieces) {
      ready = std::max(ready, planners[piece.rank].Ready(piece));
    }
    for (const Job::Piece& piece : pieces) {
      makespan = std::max(makespan, planners[piece.rank].Place(piece, ready));
    }
  }
  plan.stream_of.clear();
  for (RankPlanner& planner : planners) plan.stream_of.push_back(planner.TakeStreams());
  return makespan;
}

double EvenSpread(const Job::Rank& rank, Scenario scenario) {
  double compute = 0;
  double communication = 0;
  for (size_t i = 0; i < rank.weights.size(); ++i) {
    const Instruction& each = rank.trace->instructions[i];
    if (each.kind != Kind::kInstruction) continue;
    (each.collective ? communication : compute) += rank.weights[i];
  }
  return compute / scenario.streams + (scenario.overlap ? 0 : communication);
}

}  // namespace

Plan MakePlan(const Job& job, Scenario scenario) {
  Plan plan;
  plan.streams = kUnlimitedStreams;
  plan.overlap = scenario.overlap;
  plan.lower_bound = ListSchedule(job, plan);
  if (scenario.streams == kUnlimitedStreams) {
    plan.streams = 1;
    while (ListSchedule(job, plan) > plan.lower_bound && plan.streams < kMaxPlannedStreams &&
           2 * job.ranks().size() * plan.streams <= kMaxJobStreams) {
      plan.streams *= 2;
    }
    return plan;
  }
  plan.streams = scenario.streams;
  ListSchedule(job, plan);
  for (const Job::Rank& rank : job.ranks()) {
    plan.lower_bound = std::max(plan.lower_bound, EvenSpread(rank, scenario));
  }
  return plan;
}

}  // namespace eagervm::trace
