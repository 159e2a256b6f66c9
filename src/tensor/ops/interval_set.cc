#include "tensor/ops/interval_set.h"

#include <algorithm>
#include <utility>

namespace eagervm::internal {

void IntervalSet::UpdateReach(Node& node) {
  node.reach = std::max({node.interval.end, node.left != nullptr ? node.left->reach : 0,
                         node.right != nullptr ? node.right->reach : 0});
}

// `less` and `rest` must be empty.
void IntervalSet::Split(Tree tree, Interval at, Tree& less, Tree& rest) {
  if (tree == nullptr) return;
  Node& node = *tree;
  if (node.interval < at) {
    less = std::move(tree);
    Split(std::exchange(node.right, nullptr), at, node.right, rest);
  } else {
    rest = std::move(tree);
    Split(std::exchange(node.left, nullptr), at, less, node.left);
  }
  UpdateReach(node);
}

IntervalSet::Tree IntervalSet::Join(Tree left, Tree right) {
  if (left == nullptr) return right;
  if (right == nullptr) return left;
  if (left->priority > right->priority) {
    left->right = Join(std::move(left->right), std::move(right));
    UpdateReach(*left);
    return left;
  }
  right->left = Join(std::move(left), std::move(right->left));
  UpdateReach(*right);
  return right;
}

void IntervalSet::Insert(Interval interval) {
  auto node = std::make_unique<Node>(Node{interval, random_()});
  Tree less, rest;
  Split(std::move(root_), interval, less, rest);
  root_ = Join(Join(std::move(less), std::move(node)), std::move(rest));
}

void IntervalSet::Erase(Tree& tree, Interval interval) {
  if (tree->interval == interval) {
    tree = Join(std::move(tree->left), std::move(tree->right));
    return;
  }
  Erase(interval < tree->interval ? tree->left : tree->right, interval);
  UpdateReach(*tree);
}

void IntervalSet::Erase(Interval interval) { Erase(root_, interval); }

void IntervalSet::ForEachGap(Interval within, absl::FunctionRef<void(Interval)> visit) const {
  for (uintptr_t at = within.begin; at < within.end;) {
    uintptr_t covered_to = at;    // By the members that begin at or before `at`.
    uintptr_t next = within.end;  // Where the first of the others begins.
    for (const Node* node = root_.get(); node != nullptr;) {
      if (node->interval.begin > at) {
        next = std::min(next, node->interval.begin);
        node = node->left.get();
        continue;
      }
      covered_to = std::max({covered_to, node->interval.end, node->left ? node->left->reach : 0});
      node = node->right.get();
    }
    if (covered_to == at) visit({at, next});
    at = covered_to == at ? next : covered_to;
  }
}

}  // namespace eagervm::internal
