#include "vm/order/schedule.h"

#include <algorithm>
#include <deque>

#include "vm/order/hazards.h"

namespace eagervm::internal {
namespace {

// Disjoint ranges that do not touch, by where they begin.
class RangeSet {
 public:
  bool Covers(Range range) const {
    const auto after = ends_.upper_bound(range.begin);
    return after != ends_.begin() && std::prev(after)->second >= range.end;
  }
  void Add(Range range) {
    auto next = ends_.upper_bound(range.end);
    while (next != ends_.begin() && std::prev(next)->second >= range.begin) {
      range = {std::min(range.begin, std::prev(next)->first),
               std::max(range.end, std::prev(next)->second)};
      next = ends_.erase(std::prev(next));
    }
    ends_.emplace_hint(next, range.begin, range.end);
  }

 private:
  std::map<uint64_t, uint64_t> ends_;
};

// An operand meets the work around a run unless a node before it, in this order, writes its range.
void MarkExposed(auto first, const auto& last, size_t num_objects) {
  std::vector<RangeSet> written(num_objects);
  for (; first != last; ++first) {
    ScheduleData::Node& node = *first;
    for (auto& operand : node.operands) {
      operand.planned &= written[operand.object].Covers(operand.range);
    }
    for (const auto& operand : node.operands) {
      if (operand.use != Use::kRead) written[operand.object].Add(operand.range);
    }
  }
}

// Applies the scheduler's own rules to timelines that never advance.
void FindWaits(std::vector<ScheduleData::Node>& nodes) {
  std::map<int, size_t> indices;  // By stream id, for the streams that have an order.
  for (const auto& node : nodes) {
    if (!node.on_pool) indices.emplace(node.stream, indices.size());
  }
  std::deque<Timeline> timelines(indices.size());
  // For each stream, the last of its nodes that a node follows, counted from 1.
  using Progress = std::vector<int>;
  std::vector<Progress> progress_of, latest(indices.size(), Progress(indices.size()));
  Hazards hazards(nullptr);
  for (auto& node : nodes) {
    // A node on a pool is like a stream of its own.
    Progress alone(node.on_pool ? indices.size() : 0);
    Progress& progress = node.on_pool ? alone : latest[indices[node.stream]];
    const Point point = {
        node.on_pool ? &timelines.emplace_back() : &timelines[indices[node.stream]],
        progress_of.size() + 1};
    Waits waits;
    for (const auto& operand : node.operands) {
      const Range* const part = operand.range.whole() ? nullptr : &operand.range;
      hazards.Order({static_cast<uint32_t>(operand.object), operand.use, part}, point, waits);
    }
    std::ranges::sort(waits, std::greater(), &Point::number);  // A later one may imply an earlier.
    for (const Point& wait : waits) {
      const int source = static_cast<int>(wait.number) - 1;
      if (!nodes[source].on_pool && progress[indices[nodes[source].stream]] > source) continue;
      node.waits.push_back(source);
      std::ranges::transform(progress, progress_of[source], progress.begin(), std::ranges::max);
    }
    if (!node.on_pool) progress[indices[node.stream]] = static_cast<int>(point.number);
    progress_of.push_back(progress);
  }
}

}  // namespace

void ScheduleData::Plan() {
  FindWaits(nodes);
  MarkExposed(nodes.begin(), nodes.end(), written.size());
  MarkExposed(nodes.rbegin(), nodes.rend(), written.size());
}

}  // namespace eagervm::internal
