#include "trace/analysis/order.h"

#include <algorithm>
#include <map>
#include <utility>

namespace eagervm::trace {

Order::Order(const Trace& trace) : dependencies_(trace) {
  // What the next of each kind waits for: the last of its kind, and what has come since.
  std::vector<uint32_t> before_barrier, before_compute, before_infer;
  uint32_t barrier = kNone;
  std::map<uint32_t, uint32_t> last_of_group;
  starts_.reserve(trace.instructions.size() + 1);
  for (const Instruction& instruction : trace.instructions) {
    const auto own = static_cast<uint32_t>(starts_.size());
    starts_.push_back(sequential_.size());
    const auto follow = [&](std::vector<uint32_t>& earlier) {
      sequential_.insert(sequential_.end(), earlier.begin(), earlier.end());
      earlier.assign(1, own);
    };
    switch (instruction.kind) {
      case Kind::kInstruction:
        if (barrier != kNone) sequential_.push_back(barrier);
        if (instruction.collective) {
          const auto [last, is_first] = last_of_group.try_emplace(instruction.group, own);
          if (!is_first) sequential_.push_back(std::exchange(last->second, own));
        }
        before_barrier.push_back(own);
        before_compute.push_back(own);
        if (std::ranges::count(instruction.accesses, Use::kResolve, &Access::use) > 0) {
          before_infer.push_back(own);
        }
        break;
      case Kind::kInferCallback:
        follow(before_infer);
        before_compute.push_back(own);
        break;
      case Kind::kComputeCallback:
        follow(before_compute);
        break;
      case Kind::kBarrier:
        follow(before_barrier);
        barrier = own;
        break;
    }
  }
  starts_.push_back(sequential_.size());
}

uint32_t LastPredecessors::Of(size_t instruction, EndOf end_of) {
  uint32_t last = kNone;
  order_.ForEachEdge(instruction, [&](uint32_t vertex) { KeepLast(last, vertex, end_of); });
  return last;
}

uint32_t LastPredecessors::Among(uint32_t vertex, EndOf end_of) {
  const Dependencies& dependencies = order_.dependencies();
  if (!dependencies.is_join(vertex)) return vertex;
  uint32_t& last = last_of_joins_[vertex - dependencies.instructions()];
  if (last != kNone) return last;
  for (const uint32_t member : dependencies.members(vertex)) KeepLast(last, member, end_of);
  return last;
}

void LastPredecessors::KeepLast(uint32_t& last, uint32_t vertex, EndOf end_of) {
  const uint32_t other = Among(vertex, end_of);
  if (last == kNone || std::pair(end_of(other), other) > std::pair(end_of(last), last)) {
    last = other;
  }
}

}  // namespace eagervm::trace
