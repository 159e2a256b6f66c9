// Ranges of addresses that may overlap or repeat. Each call takes logarithmic time, and ForEachGap
// that much for each range that it steps over. Not thread-safe.
#pragma once

#include <absl/functional/function_ref.h>

#include <compare>
#include <cstdint>
#include <memory>
#include <random>

namespace eagervm::internal {

struct Interval {
  uintptr_t begin = 0;
  uintptr_t end = 0;

  friend auto operator<=>(const Interval&, const Interval&) = default;
};

class IntervalSet {
 public:
  void Insert(Interval interval);
  void Erase(Interval interval);  // One copy of it, which must be there. Allocates nothing.
  // Visits, in order, the parts of `within` that no member covers.
  void ForEachGap(Interval within, absl::FunctionRef<void(Interval)> visit) const;

 private:
  // A treap: a search tree by `interval`, kept shallow by being a heap by a random `priority`.
  struct Node {
    Interval interval;
    uint64_t priority;
    uintptr_t reach = interval.end;  // The greatest end in this subtree.
    std::unique_ptr<Node> left = nullptr;
    std::unique_ptr<Node> right = nullptr;
  };
  using Tree = std::unique_ptr<Node>;

  static void UpdateReach(Node& node);
  static void Split(Tree tree, Interval at, Tree& less, Tree& rest);
  static Tree Join(Tree left, Tree right);
  static void Erase(Tree& tree, Interval interval);

  Tree root_;
  std::minstd_rand random_;
};

}  // namespace eagervm::internal
