// The order that a trace's operands impose, worked out without the scheduler.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "trace/trace.h"

namespace eagervm::trace {

enum class Hazard : uint8_t { kReadAfterWrite, kWriteAfterRead, kWriteAfterWrite };

struct Dependency {
  uint32_t on;  // An earlier instruction or, in Dependencies::edges, a join.
  StorageId storage;
  Hazard hazard;

  bool operator==(const Dependency&) const = default;
};

// A read follows the last write, and a write follows the last write and every read since.
//
// With ranges, n instructions can have n * n such dependencies, as when each reads all the rows
// written so far. So the graph has two kinds of vertex. The instructions keep their own numbers.
// After them come the joins, each of which stands for a set of instructions that several others can
// wait for together. An operand adds a number of edges and joins that is logarithmic in the ranges
// of its storage, and a storage without ranges has no joins. Immutable.
class Dependencies {
 public:
  explicit Dependencies(const Trace& trace);

  size_t instructions() const { return edge_starts_.size() - 1; }
  size_t joins() const { return member_starts_.size() - 1; }
  bool is_join(uint32_t vertex) const { return vertex >= instructions(); }

  // The vertices that an instruction waits for. Only operands make edges.
  std::span<const Dependency> edges(size_t instruction) const {
    return Slice(edges_, edge_starts_, instruction);
  }

  // The instructions and earlier joins that make up a join. Joins nest at most 32 deep.
  std::span<const uint32_t> members(uint32_t join) const {
    return Slice(members_, member_starts_, join - instructions());
  }

  // The joins from this one on are of no use to the instructions before `instruction`, and the
  // joins before it contain only those instructions.
  uint32_t first_join(size_t instruction) const { return first_joins_[instruction]; }

  // An instruction's edges with the joins spelled out: one entry for each predecessor, storage and
  // hazard. Calling this for every instruction can take quadratic time.
  std::vector<Dependency> of(size_t instruction) const;

 private:
  class Builder;

  template <class T>
  static std::span<const T> Slice(const std::vector<T>& items, const std::vector<size_t>& starts,
                                  size_t index) {
    return std::span(items).subspan(starts[index], starts[index + 1] - starts[index]);
  }

  std::vector<Dependency> edges_;
  std::vector<size_t> edge_starts_ = {0};  // For each instruction, and for the end.
  std::vector<uint32_t> members_;
  std::vector<size_t> member_starts_ = {0};  // For each join, and for the end.
  std::vector<uint32_t> first_joins_;
};

}  // namespace eagervm::trace
