// All that a trace's instructions, callbacks and barriers wait for.
#pragma once

#include <absl/functional/function_ref.h>

#include <cstddef>
#include <cstdint>
#include <vector>

#include "trace/dependencies.h"
#include "trace/trace.h"

namespace eagervm::trace {

// Adds the edges of callbacks and barriers to those of operands, and has a group's collectives
// follow one another. Edges that others imply are left out, so there are at most five more for each
// instruction. Immutable.
class Order {
 public:
  explicit Order(const Trace& trace);

  size_t size() const { return starts_.size() - 1; }
  const Dependencies& dependencies() const { return dependencies_; }

  // Calls visit(vertex) for each instruction or join that the instruction waits for.
  template <class Visit>
  void ForEachEdge(size_t index, Visit visit) const {
    for (const Dependency& edge : dependencies_.edges(index)) visit(edge.on);
    for (size_t i = starts_[index]; i < starts_[index + 1]; ++i) visit(sequential_[i]);
  }

  // Calls visit(earlier, dependency) for each instruction that it waits for, with null where no
  // operand is the cause. To go through a whole trace, use LastPredecessors instead.
  template <class Visit>
  void ForEachPredecessor(size_t index, Visit visit) const {
    for (const Dependency& dependency : dependencies_.of(index)) visit(dependency.on, &dependency);
    for (size_t i = starts_[index]; i < starts_[index + 1]; ++i) {
      visit(sequential_[i], static_cast<const Dependency*>(nullptr));
    }
  }

 private:
  Dependencies dependencies_;
  std::vector<uint32_t> sequential_;
  std::vector<size_t> starts_;  // Into `sequential_`, for each instruction and for the end.
};

// Finds the predecessor that ends last, and looks into each join only once. Of two that end
// together the later one wins, since it may itself wait for the other. Not thread-safe.
class LastPredecessors {
 public:
  // When an earlier instruction ends. The answer must not change from one call to the next.
  using EndOf = absl::FunctionRef<double(uint32_t instruction)>;

  // `order` must outlive this.
  explicit LastPredecessors(const Order& order)
      : order_(order), last_of_joins_(order.dependencies().joins(), kNone) {}

  // kNone if the instruction waits for nothing.
  uint32_t Of(size_t instruction, EndOf end_of);

  // The instruction that ends last among those that `vertex` stands for.
  uint32_t Among(uint32_t vertex, EndOf end_of);

 private:
  void KeepLast(uint32_t& last, uint32_t vertex, EndOf end_of);

  const Order& order_;
  std::vector<uint32_t> last_of_joins_;  // Each is kNone until it is needed.
};

}  // namespace eagervm::trace
