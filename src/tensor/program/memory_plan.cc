// A best-fit allocator that runs backwards, so that an output's buffer is free before its time.
#include "tensor/program/memory_plan.h"

#include <algorithm>
#include <functional>
#include <map>
#include <set>
#include <tuple>

namespace eagervm::internal {
namespace {

using Value = MemoryPlan::Value;

// Of one kind of buffer. Gaps that a value would have to wait for can pile up, and a look at them
// all would make planning quadratic.
constexpr int kMaxGapsTried = 64;

// Memory up to this is not worth a wait.
constexpr uint64_t kSlackBytes = uint64_t{16} << 20;
// About what eager calls leave cached for their streams, under the default budget.
constexpr uint64_t kEagerCacheBytes = uint64_t{256} << 20;

uint64_t Rounded(uint64_t bytes, uint64_t unit = 64) {
  return (std::max<uint64_t>(bytes, 1) + unit - 1) / unit * unit;
}

class Placer {
 public:
  Placer(MemoryPlan& plan, const Schedule& order, const std::vector<int>& lanes, int lead)
      : plan_(plan), lanes_(lanes), lead_(lead) {
    const size_t count = lanes.empty() ? 0 : std::ranges::max(lanes) + 1;
    std::vector<std::vector<int>> latest(count, std::vector(count, -1));
    for (int i = 0; i < order.size(); ++i) {
      std::vector<int>& own = latest[lanes[i]];
      for (const int wait : order.waits(i)) {
        std::ranges::transform(own, follows_[wait], own.begin(), std::ranges::max);
      }
      own[lanes[i]] = i;
      follows_.push_back(own);
    }
  }

  void Take(Value& value);
  void Give(const Value& value);

 private:
  using Place = std::pair<int, uint64_t>;  // A buffer, and an offset.
  struct Gap {
    uint64_t bytes;
    int next_writer;
    MemoryPlan::ByGroup skipped_by;  // The least among the values that have this space later.
  };
  using Gaps = std::map<Place, Gap>;
  using SizeKey = std::tuple<int, int, uint64_t, Place>;  // After the buffer's pool and lane.

  SizeKey KeyOf(Gaps::const_iterator gap) const {
    const MemoryPlan::Buffer& buffer = plan_.buffers[gap->first.first];
    return {buffer.pool, buffer.lane, gap->second.bytes, gap->first};
  }
  void Open(Place place, Gap gap) {
    by_size_.insert(KeyOf(gaps_.emplace(place, std::move(gap)).first));
  }
  Gap Close(Gaps::iterator gap) {
    by_size_.erase(KeyOf(gap));
    return gaps_.extract(gap).mapped();
  }
  bool MayPrecede(const Value& value, const Gap& gap) const {
    if (!std::ranges::equal(value.last_lent, gap.skipped_by, std::less_equal())) return false;
    if (gap.next_writer - value.uses.back() >= lead_ && LaneOf(value) == MemoryPlan::kManyLanes) {
      return true;
    }
    return std::all_of(value.uses.rbegin(), value.uses.rend(),
                       [&](int use) { return use <= follows_[gap.next_writer][lanes_[use]]; });
  }
  Gaps::iterator BestFit(const Value& value, int lane);
  void Occupy(Value& value, Gaps::iterator gap);

  int LaneOf(const Value& value) const {
    const int lane = lanes_[value.uses[0]];
    const bool one = std::ranges::all_of(value.uses, [&](int use) { return lanes_[use] == lane; });
    return one ? lane : MemoryPlan::kManyLanes;
  }

  MemoryPlan& plan_;
  const std::vector<int>& lanes_;
  const int lead_;
  // For each instruction, the last of each lane that it is or follows.
  std::vector<std::vector<int>> follows_;
  Gaps gaps_;
  std::set<SizeKey> by_size_;                   // The same gaps.
  std::map<std::pair<int, int>, int> scratch_;  // Buffers, by pool and lane.
};

Placer::Gaps::iterator Placer::BestFit(const Value& value, int lane) {
  auto next = by_size_.lower_bound({value.pool, lane, Rounded(value.bytes), {}});
  for (int tried = 0; tried < kMaxGapsTried && next != by_size_.end(); ++tried, ++next) {
    if (std::get<0>(*next) != value.pool || std::get<1>(*next) != lane) break;
    const auto gap = gaps_.find(std::get<Place>(*next));
    if (MayPrecede(value, gap->second)) return gap;
  }
  return gaps_.end();
}

// Puts the value at the gap's beginning, and leaves the rest of it open.
void Placer::Occupy(Value& value, Gaps::iterator gap) {
  std::tie(value.buffer, value.offset) = gap->first;
  Gap rest = Close(gap);
  MemoryPlan::KeepEarlier(value.skipped_by, rest.skipped_by);
  const uint64_t bytes = Rounded(value.bytes, value.alignment);
  if (rest.bytes <= bytes) return;
  rest.bytes -= bytes;
  Open({value.buffer, value.offset + bytes}, std::move(rest));
}

void Placer::Take(Value& value) {
  const int lane = LaneOf(value);
  const auto new_buffer = [&](uint64_t size) {
    plan_.buffers.push_back({value.pool, lane, size, value.output});
    return static_cast<int>(plan_.buffers.size()) - 1;
  };
  if (value.output) {
    value.buffer = new_buffer(value.bytes);
    return;
  }
  auto best = BestFit(value, lane);
  const auto shared = BestFit(value, MemoryPlan::kManyLanes);
  if (best == gaps_.end() || (shared != gaps_.end() && shared->second.bytes < best->second.bytes))
    best = shared;
  if (best != gaps_.end()) {
    Occupy(value, best);
    return;
  }
  const auto [known, added] = scratch_.try_emplace({value.pool, lane});
  if (added) known->second = new_buffer(0);
  value.buffer = known->second;
  uint64_t& end = plan_.buffers[value.buffer].bytes;
  value.offset = end;
  if (auto last = gaps_.lower_bound({value.buffer + 1, 0}); last != gaps_.begin()) {
    --last;
    if (last->first.first == value.buffer && last->first.second + last->second.bytes == end &&
        MayPrecede(value, last->second)) {
      // It is too small, unless BestFit gave up before it got there.
      Occupy(value, last);
    }
  }
  end = std::max(end, value.offset + Rounded(value.bytes, value.alignment));
}

void Placer::Give(const Value& value) {
  // An earlier writer of the same lane follows no more than a later one, so it can speak for both.
  Place place = {value.buffer, value.offset};
  // An output's buffer need not end on the alignment.
  const uint64_t room = Rounded(plan_.buffers[value.buffer].bytes) - value.offset;
  Gap gap = {std::min(Rounded(value.bytes, value.alignment), room), value.uses[0],
             value.skipped_by};
  const auto joins = [&](Gaps::const_iterator other) {
    return other->first.first == place.first &&
           lanes_[other->second.next_writer] == lanes_[gap.next_writer];
  };
  const auto join = [&](Gaps::iterator other) {
    const Gap part = Close(other);
    gap.bytes += part.bytes;
    MemoryPlan::KeepEarlier(gap.skipped_by, part.skipped_by);
  };
  const auto right = gaps_.find({place.first, place.second + gap.bytes});
  if (right != gaps_.end() && joins(right)) join(right);
  if (auto left = gaps_.lower_bound(place); left != gaps_.begin()) {
    --left;
    if (joins(left) && left->first.second + left->second.bytes == place.second) {
      place = left->first;
      join(left);
    }
  }
  Open(place, std::move(gap));
}

}  // namespace

void MemoryPlan::KeepEarlier(ByGroup& own, const ByGroup& other) {
  std::ranges::transform(own, other, own.begin(), std::ranges::min);
}

void MemoryPlan::Place(const Schedule& order, const std::vector<int>& lanes, int lead) {
  Placer placer(*this, order, lanes, lead);
  std::vector<std::vector<Value*>> ending(lanes.size()), beginning(lanes.size());
  for (Value& value : values) {
    value.output ? placer.Take(value) : ending[value.uses.back()].push_back(&value);
    beginning[value.uses.front()].push_back(&value);
  }
  for (size_t i = lanes.size(); i-- > 0;) {
    for (Value* value : ending[i]) placer.Take(*value);
    for (const Value* value : beginning[i]) placer.Give(*value);
  }
}

void MemoryPlan::PlaceSerially(const Schedule& order) {
  Place(order, std::vector(order.size(), 0));
}

void MemoryPlan::PlaceLikeEager(const Schedule& order, const std::vector<int>& lanes) {
  int count = lanes.empty() ? 0 : std::ranges::max(lanes) + 1;
  if (count <= 1) return Place(order, lanes);
  const MemoryPlan unplaced = *this;
  Place(order, lanes);
  if (scratch_bytes() <= kSlackBytes) return;
  // Streams that are given the same lane share their space.
  const auto placed = [&](int num_lanes, int lead) {
    std::vector<int> folded = lanes;
    for (int& lane : folded) lane %= num_lanes;
    MemoryPlan plan = unplaced;
    plan.Place(order, folded, lead);
    return plan;
  };
  const uint64_t most = 2 * placed(1, 1).scratch_bytes() + kEagerCacheBytes;
  MemoryPlan tight = placed(count, 1);
  while (tight.scratch_bytes() > most) tight = placed(count /= 2, 1);
  // A longer lead lets the streams overlap, and may have half as much memory again.
  const uint64_t limit = tight.scratch_bytes() + std::max(tight.scratch_bytes() / 2, kSlackBytes);
  for (int lead = order.size() / 4; lead > 1 && scratch_bytes() > limit; lead /= 4) {
    *this = placed(count, lead);
  }
  if (scratch_bytes() > limit) *this = std::move(tight);
}

uint64_t MemoryPlan::scratch_bytes() const {
  uint64_t bytes = 0;
  for (const Buffer& buffer : buffers) bytes += buffer.output ? 0 : buffer.bytes;
  return bytes;
}

}  // namespace eagervm::internal
