// Choosing the steps of a conversion. Nothing here knows which rank it is on.
#include <fmt/format.h>

#include <map>
#include <vector>

#include "status_macros.h"
#include "tensor/comm/communicator.h"
#include "tensor/global/geometry.h"
#include "tensor/global/member_index.h"
#include "tensor/ops/layout.h"

namespace eagervm::global {
namespace {

using Kind = Plan::Step::Kind;

// Which of some members is nearest to another. `machines` is as for PlanConversion.
class Neighbours {
 public:
  Neighbours(const Placement& members, absl::Span<const int> machines)
      : machines_(machines), members_(members) {
    for (int index = 0; index < SizeOf(members); ++index) {
      const Member& member = members[index];
      on_rank_.Add({member.rank, MemoryOf(member)}, index);
      on_machine_.Add({MachineOf(member), MemoryOf(member)}, index);
      first_of_rank_.emplace(member.rank, index);
      first_of_machine_.emplace(MachineOf(member), index);
    }
  }

  int Distance(const Member& a, const Member& b) const {
    return MachineOf(a) != MachineOf(b) ? 2 : MemoryOf(a) != MemoryOf(b) ? 1 : 0;
  }
  // Among equals, what needs no copy and then no message comes before the lowest index.
  int Nearest(const Member& to) const {
    const auto first = [](const std::map<int, int>& indices, int key) {
      const auto found = indices.find(key);
      return found != indices.end() ? found->second : -1;
    };
    int index = members_.Find(to);
    if (index < 0) index = on_rank_.Find({to.rank, MemoryOf(to)});
    if (index < 0) index = on_machine_.Find({MachineOf(to), MemoryOf(to)});
    if (index < 0) index = first(first_of_rank_, to.rank);
    if (index < 0) index = first(first_of_machine_, MachineOf(to));
    return std::max(index, 0);
  }

 private:
  int MachineOf(const Member& member) const {
    return machines_.empty() ? 0 : machines_[member.rank];
  }
  // The CPUs of a machine share one memory.
  static Device MemoryOf(const Member& member) {
    return member.device.is_cpu() ? Device::Cpu() : member.device;
  }

  const absl::Span<const int> machines_;
  const MemberIndex members_;
  MemberIndex on_rank_, on_machine_;  // The first that has each memory there.
  std::map<int, int> first_of_rank_, first_of_machine_;
};

class Planner {
 public:
  Planner(Plan& plan, const Distribution& to, absl::Span<const int> machines)
      : plan_(plan), machines_(machines), now_(Simplest(plan.source)), goal_(Simplest(to)) {
    // An average has no identity, but the average of copies is their value.
    if (goal_.layout == Layout::Partial(ReduceType::kAverage)) goal_.layout = Layout::Broadcast();
  }

  void Run() {
    if (count_ != 0 && IsPartial(now_.layout)) ReducePartial();
    if (count_ != 0 && now_ != goal_) IsSplit(now_.layout) ? JoinSplit() : SpreadCopies();
    if (now_ != goal_ || plan_.steps.empty()) AddMoves();
  }

 private:
  static Distribution Simplest(Distribution where) {
    if (where.placement.size() == 1) where.layout = Layout::Broadcast();
    return where;
  }

  Member Nearest(const Member& to, const Placement& among) const {
    return among[Neighbours(among, machines_).Nearest(to)];
  }
  bool GoalIsCopiesHere() const {
    return goal_.layout == Layout::Broadcast() && HaveSameMembers(now_.placement, goal_.placement);
  }

  // `copies` is how many times the whole tensor's size crosses between members.
  Plan::Step& AddCollective(Kind kind, Placement group, Distribution result, int64_t copies) {
    now_ = Simplest(std::move(result));
    return plan_.steps.emplace_back(Plan::Step{.kind = kind,
                                               .result = now_,
                                               .group = std::move(group),
                                               .elements_moved = copies * count_});
  }
  void AddOnAll(Kind kind, Layout result, int passes) {
    AddCollective(kind, now_.placement, {now_.placement, result},
                  passes * (SizeOf(now_.placement) - 1));
  }
  void AddReduce(const Member& root, const Placement& others);

  void ReducePartial();
  void JoinSplit();
  void SpreadCopies();
  void AddMoves();
  void MoveToPartial(Plan::Step& step) const;
  void MoveCopies(Plan::Step& step) const;
  void MoveShares(Plan::Step& step) const;

  Plan& plan_;
  const absl::Span<const int> machines_;
  const int64_t count_ = CountOf(plan_.shape);
  Distribution now_;
  Distribution goal_;
};

void Planner::AddReduce(const Member& root, const Placement& others) {
  Placement group = {root};
  std::ranges::remove_copy(others, std::back_inserter(group), root);
  Distribution left = now_;
  const MemberIndex in_group(group);
  std::erase_if(left.placement, [&](const Member& member) { return in_group.Find(member) > 0; });
  const int others_count = SizeOf(group) - 1;
  AddCollective(Kind::kReduce, std::move(group), std::move(left), others_count);
}

// Leaves it partial only if every piece is then where the goal wants one.
void Planner::ReducePartial() {
  if (goal_.layout == now_.layout) {
    Placement staying, leaving;
    const MemberIndex in_goal(goal_.placement);
    for (const Member& member : now_.placement) {
      (in_goal.Find(member) >= 0 ? staying : leaving).push_back(member);
    }
    if (leaving.empty()) return;
    if (!staying.empty()) return AddReduce(Nearest(leaving[0], staying), leaving);
  }
  if (GoalIsCopiesHere()) return AddOnAll(Kind::kAllReduce, Layout::Broadcast(), 2);
  if (plan_.shape.empty() || goal_.placement.size() == 1) {
    const Placement all = now_.placement;
    return AddReduce(Nearest(goal_.placement[0], all), all);
  }
  AddOnAll(Kind::kReduceScatter, IsSplit(goal_.layout) ? goal_.layout : Layout::Split(0), 1);
}

void Planner::JoinSplit() {
  if (GoalIsCopiesHere()) return AddOnAll(Kind::kAllGather, Layout::Broadcast(), 1);
  if (now_.placement != goal_.placement || !IsSplit(goal_.layout)) return;
  int64_t staying = 0;
  for (int i = 0; i < SizeOf(now_.placement); ++i) {
    staying += CountOf(Overlap(BoxOf(plan_.shape, now_, i), BoxOf(plan_.shape, goal_, i)).shape);
  }
  if (staying == count_) return;
  AddCollective(Kind::kAllToAll, now_.placement, goal_, 1).elements_moved -= staying;
}

// A broadcast pays where one source would otherwise send the whole tensor several times.
void Planner::SpreadCopies() {
  if (now_.layout != Layout::Broadcast() || goal_.layout != Layout::Broadcast()) return;
  Placement group;
  const Neighbours sources(now_.placement, machines_);
  for (const Member& member : goal_.placement) {
    const Member& source = now_.placement[sources.Nearest(member)];
    if (source == member) continue;
    if (group.empty()) group.push_back(source);
    if (group[0] != source) return;
    group.push_back(member);
  }
  const int receivers = SizeOf(group) - 1;
  if (receivers > 1) AddCollective(Kind::kBroadcast, std::move(group), goal_, receivers);
}

void Planner::AddMoves() {
  Plan::Step step = {.kind = Kind::kMoves, .result = goal_};
  if (count_ != 0 && IsPartial(goal_.layout)) {
    MoveToPartial(step);
  } else if (count_ != 0) {
    IsSplit(now_.layout) ? MoveShares(step) : MoveCopies(step);
  }
  for (const auto& [from, to, box] : step.moves) {
    if (now_.placement[from] != goal_.placement[to]) step.elements_moved += CountOf(box.shape);
  }
  plan_.steps.push_back(std::move(step));
}

void Planner::MoveCopies(Plan::Step& step) const {
  const Neighbours sources(now_.placement, machines_);
  for (int to = 0; to < SizeOf(goal_.placement); ++to) {
    const Box wanted = BoxOf(plan_.shape, goal_, to);
    if (CountOf(wanted.shape) == 0) continue;
    step.moves.push_back({sources.Nearest(goal_.placement[to]), to, wanted});
  }
}

void Planner::MoveShares(Plan::Step& step) const {
  const int axis = now_.layout.axis();
  std::vector<int64_t> begins(now_.placement.size());
  for (int from = 0; from < SizeOf(now_.placement); ++from) {
    begins[from] = BoxOf(plan_.shape, now_, from).begin[axis];
  }
  for (int to = 0; to < SizeOf(goal_.placement); ++to) {
    const Box wanted = BoxOf(plan_.shape, goal_, to);
    if (CountOf(wanted.shape) == 0) continue;
    const int64_t end = wanted.begin[axis] + wanted.shape[axis];
    int from =
        static_cast<int>(std::ranges::upper_bound(begins, wanted.begin[axis]) - begins.begin()) - 1;
    for (; from < SizeOf(now_.placement) && begins[from] < end; ++from) {
      step.moves.push_back({from, to, Overlap(BoxOf(plan_.shape, now_, from), wanted)});
    }
  }
}

void Planner::MoveToPartial(Plan::Step& step) const {
  const bool copies = plan_.source.layout == Layout::Broadcast();
  const Neighbours before(now_.placement, machines_), after(goal_.placement, machines_);
  std::vector<int> sources;
  sources.reserve(goal_.placement.size());
  for (const Member& member : goal_.placement) sources.push_back(before.Nearest(member));
  if (copies) {
    const auto distance = [&](int to) {
      return before.Distance(goal_.placement[to], now_.placement[sources[to]]);
    };
    int taker = 0;
    for (int to = 1; to < SizeOf(goal_.placement); ++to) {
      if (distance(to) < distance(taker)) taker = to;
    }
    step.moves.push_back({sources[taker], taker, BoxOf(plan_.shape, now_, 0)});
  }
  for (int from = 0; !copies && from < SizeOf(now_.placement); ++from) {
    const Box box = BoxOf(plan_.shape, now_, from);
    if (CountOf(box.shape) == 0) continue;
    step.moves.push_back({from, after.Nearest(now_.placement[from]), box});
  }
  std::vector<bool> has_data(goal_.placement.size());
  for (const Plan::Move& move : step.moves) has_data[move.to] = true;
  for (int to = 0; to < SizeOf(goal_.placement); ++to) {
    if (!has_data[to]) step.fillers.push_back({to, copies ? sources[to] : -1});
  }
}

}  // namespace

absl::StatusOr<Distribution> Checked(DimSpan shape, Distribution where) {
  EAGERVM_TRY(internal::CheckedBytes(DType::kU8, shape).status());
  EAGERVM_TRY(internal::CheckMembers(where.placement));
  if (!IsSplit(where.layout)) return where;
  EAGERVM_ASSIGN(const int axis,
                 internal::CheckedAxis(where.layout.axis(), static_cast<int>(shape.size())));
  where.layout = Layout::Split(axis);
  return where;
}

absl::StatusOr<Plan> PlanConversion(DimSpan shape, const Distribution& from, const Distribution& to,
                                    absl::Span<const int> machines) {
  EAGERVM_ASSIGN(const Distribution source, Checked(shape, from));
  EAGERVM_ASSIGN(const Distribution goal, Checked(shape, to));
  for (const Placement* placement : {&from.placement, &to.placement}) {
    const int rank = std::ranges::max(*placement, {}, &Member::rank).rank;
    if (machines.empty() || rank < std::ssize(machines)) continue;
    return absl::InvalidArgumentError(fmt::format("no machine is given for rank {}", rank));
  }
  Plan plan = {{shape.begin(), shape.end()}, source, {}};
  if (source == goal) return plan;
  Planner(plan, goal, machines).Run();
  plan.steps.back().result = goal;
  return plan;
}

int64_t Plan::elements_moved() const {
  int64_t total = 0;
  for (const Step& step : steps) total += step.elements_moved;
  return total;
}

}  // namespace eagervm::global
