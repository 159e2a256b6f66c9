// A value for every position of an object, stored as ranges. Each operation takes logarithmic time
// on average, however many ranges it covers. For one thread at a time.
#pragma once

#include <eagervm/object.h>

#include <concepts>
#include <cstdint>
#include <memory>
#include <utility>

#include "vm/base/memory.h"

namespace eagervm::internal {

struct Range {
  uint64_t begin = 0;
  uint64_t end = ObjectRef::kEnd;

  bool whole() const { return begin == 0 && end == ObjectRef::kEnd; }
  bool Overlaps(Range other) const { return begin < other.end && other.begin < end; }
  bool Covers(Range other) const { return begin <= other.begin && other.end <= end; }
};

// A value also serves as the summary of several positions, and as a change to make to them.
template <class Value>
concept RangeValue = requires(Value value, const Value& other) {
  value.Include(other);                     // Makes this the summary of both.
  value.Apply(other);                       // Makes a change to one value, or to a summary.
  { other.Empty() } -> std::same_as<bool>;  // Whether a default value would do as well.
};

// A treap whose nodes are disjoint ranges that cover every position. A wide query reads the cached
// summaries of whole subtrees, and a wide change waits at their roots until a search passes
// through.
template <class Value>
  requires RangeValue<Value>
class RangeTree {
 public:
  RangeTree() : root_(NewNode({}, {})) {}

  // Calls `visit` with a few values that together summarise `range`, and `tidy` with each summary
  // that it has to work out. Either may replace its argument with one that means the same.
  template <class F, class Tidy = void (*)(Value&)>
  void Visit(Range range, F visit, Tidy tidy = [](Value&) {}) {
    Visit(root_.get(), {}, range, visit, tidy);
  }

  // Calls `visit(range, value)` for each stored range. This takes linear time.
  template <class F>
  void ForEach(F visit) {
    ForEach(root_.get(), visit);
  }

  void Apply(Range range, const Value& change) {
    if (Node& node = Find(*root_, range.begin); IsExactly(node, range)) {
      return node.value.Apply(change);
    }
    Replace(range, [&](Link middle) {
      ApplyToSubtree(*middle, change);
      return middle;
    });
  }

  void Assign(Range range, Value value) {
    if (Node& node = Find(*root_, range.begin); IsExactly(node, range)) {
      node.value = std::move(value);
      return;
    }
    Replace(range, [&](Link) { return NewNode(range, std::move(value)); });
  }

 private:
  struct Node;
  using Link = std::unique_ptr<Node>;
  struct Node {
    Range range;
    uint64_t priority = 0;  // No child's is higher. It is random, which keeps the tree shallow.
    Link left, right;
    std::unique_ptr<Value> pending;  // A change that the children have yet to get.
    std::unique_ptr<Value> summary;  // Of the whole subtree, if it is known.
    Value value;
  };

  Link NewNode(Range range, Value value) {
    Link node = NewUnique<Node>();
    node->range = range;
    node->priority = random_ = random_ * 6364136223846793005 + 1442695040888963407;
    node->value = std::move(value);
    --nodes_until_compaction_;
    return node;
  }

  static bool IsExactly(const Node& node, Range range) {
    return node.range.begin == range.begin && node.range.end == range.end;
  }

  static void ApplyToSubtree(Node& node, const Value& change) {
    node.value.Apply(change);
    if (node.summary != nullptr) node.summary->Apply(change);
    if (node.left == nullptr && node.right == nullptr) return;
    if (node.pending == nullptr) node.pending = NewUnique<Value>();
    node.pending->Apply(change);
  }

  static void PushDown(Node& node) {
    if (node.pending == nullptr) return;
    for (Node* child : {node.left.get(), node.right.get()}) {
      if (child != nullptr) ApplyToSubtree(*child, *node.pending);
    }
    node.pending.reset();
  }

  static void PrepareToChange(Node& node) {
    PushDown(node);
    node.summary.reset();
  }

  template <class Tidy>
  static Value& Summary(Node& node, Tidy& tidy) {
    if (node.left == nullptr && node.right == nullptr) return node.value;
    if (node.summary == nullptr) {
      PushDown(node);
      *(node.summary = NewUnique<Value>()) = node.value;
      for (Node* child : {node.left.get(), node.right.get()}) {
        if (child != nullptr) node.summary->Include(Summary(*child, tidy));
      }
      tidy(*node.summary);
    }
    return *node.summary;
  }

  // `extent` is what the subtree covers.
  template <class F, class Tidy>
  static void Visit(Node* node, Range extent, Range range, F& visit, Tidy& tidy) {
    if (node == nullptr || !range.Overlaps(extent)) return;
    if (range.Covers(extent)) return visit(Summary(*node, tidy));
    PushDown(*node);
    Visit(node->left.get(), {extent.begin, node->range.begin}, range, visit, tidy);
    if (range.Overlaps(node->range)) visit(node->value);
    Visit(node->right.get(), {node->range.end, extent.end}, range, visit, tidy);
  }

  template <class F>
  static void ForEach(Node* node, F& visit) {
    if (node == nullptr) return;
    PushDown(*node);
    ForEach(node->left.get(), visit);
    visit(node->range, node->value);
    ForEach(node->right.get(), visit);
  }

  // The node that holds `position`, ready to be changed.
  static Node& Find(Node& root, uint64_t position) {
    for (Node* node = &root;;) {
      PrepareToChange(*node);
      if (node->range.begin <= position && position < node->range.end) return *node;
      node = position < node->range.begin ? node->left.get() : node->right.get();
    }
  }

  static Link Join(Link left, Link right) {
    if (left == nullptr || right == nullptr) return std::move(left != nullptr ? left : right);
    if (left->priority > right->priority) {
      PrepareToChange(*left);
      left->right = Join(std::move(left->right), std::move(right));
      return left;
    }
    PrepareToChange(*right);
    right->left = Join(std::move(left), std::move(right->left));
    return right;
  }

  // Leaves in `tree` the nodes that begin before `position`, and returns the others.
  static Link Split(Link& tree, uint64_t position) {
    if (tree == nullptr) return nullptr;
    PrepareToChange(*tree);
    if (tree->range.begin < position) return Split(tree->right, position);
    Link upper = std::move(tree);
    tree = std::move(upper->left);
    upper->left = Split(tree, position);
    return upper;
  }

  // Like Split, but cuts in two a node that lies across `position`.
  Link Cut(Link& tree, uint64_t position) {
    Link upper = Split(tree, position);
    if (tree == nullptr) return upper;
    Node& last = Find(*tree, position - 1);
    const Range rest = {position, std::exchange(last.range.end, position)};
    if (rest.begin == rest.end) return upper;
    return Join(NewNode(rest, last.value), std::move(upper));
  }

  // Puts `change(subtree)` in the place of the subtree that covers exactly `range`.
  template <class F>
  void Replace(Range range, F change) {
    Link after = Cut(root_, range.end);
    Link middle = change(Cut(root_, range.begin));
    root_ = Join(Join(std::move(root_), std::move(middle)), std::move(after));
    if (nodes_until_compaction_ > 0) return;
    nodes_until_compaction_ = kLeastBetweenCompactions;
    Node* last = nullptr;
    Compact(std::move(root_), last);
  }

  // Appends the nodes of `tree` to `root_`, merging empty neighbours.
  void Compact(Link tree, Node*& last) {
    if (tree == nullptr) return;
    PrepareToChange(*tree);
    Compact(std::move(tree->left), last);
    Link rest = std::move(tree->right);
    if (last != nullptr && last->value.Empty() && tree->value.Empty()) {
      last->range.end = tree->range.end;
    } else {
      last = tree.get();
      root_ = Join(std::move(root_), std::move(tree));
      ++nodes_until_compaction_;
    }
    Compact(std::move(rest), last);
  }

  static constexpr int64_t kLeastBetweenCompactions = 256;
  uint64_t random_ = 0;
  int64_t nodes_until_compaction_ = kLeastBetweenCompactions;
  Link root_;
};

}  // namespace eagervm::internal
