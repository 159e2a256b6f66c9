#include "trace/dependencies.h"

#include <algorithm>
#include <array>
#include <memory>
#include <set>
#include <stdexcept>
#include <tuple>
#include <utility>

namespace eagervm::trace {
namespace {

// Sorts the edges from `start` on, and removes the repeated ones.
void SortUnique(std::vector<Dependency>& edges, size_t start) {
  std::ranges::sort(edges.begin() + start, edges.end(), {}, [](const Dependency& edge) {
    return std::tuple(edge.storage, edge.on, edge.hazard);
  });
  edges.erase(std::unique(edges.begin() + start, edges.end()), edges.end());
}

}  // namespace

// The ends of a storage's ranges cut it into cells, and a binary tree over the cells holds their
// history. The tree grows where an access covers part of a node, and a write prunes all below the
// nodes that it covers.
class Dependencies::Builder {
 public:
  Builder(const Trace& trace, Dependencies& graph)
      : graph_(graph), next_join_(trace.instructions.size()), roots_(trace.num_storages) {
    for (const Instruction& instruction : trace.instructions) {
      for (const Access& access : instruction.accesses) {
        if (access.begin != 0) cuts_.emplace_back(access.storage, access.begin);
        if (access.end != Access::kEnd) cuts_.emplace_back(access.storage, access.end);
      }
    }
    std::ranges::sort(cuts_);
    cuts_.erase(std::unique(cuts_.begin(), cuts_.end()), cuts_.end());
  }

  void Add(const Instruction& instruction) {
    graph_.first_joins_.push_back(next_join_);
    // Reads come first, so that no join of writes contains the instruction that waits for it.
    for (const bool writes : {false, true}) {
      for (const Access& access : instruction.accesses) {
        if (access.writes() == writes && access.begin < access.end) AddAccess(access);
      }
    }
    SortUnique(graph_.edges_, graph_.edge_starts_.back());
    graph_.edge_starts_.push_back(graph_.edges_.size());
    ++current_;
  }

 private:
  struct Node {
    // The vertex that stands for the last writes of its cells. In a leaf it is an instruction.
    uint32_t write = kNone;
    bool write_is_stale = false;  // Some of its cells have been written since `write` was set.
    // Vertices that have read all of its cells since their last writes. The current instruction
    // can only be the last of them.
    std::vector<uint32_t> reads;
    std::unique_ptr<std::array<Node, 2>> halves;
  };
  struct Cells {
    size_t begin;
    size_t end;
  };

  void AddAccess(const Access& access) {
    const auto cuts_before = [&](StorageId storage, uint64_t position) -> size_t {
      return std::ranges::lower_bound(cuts_, std::pair(storage, position)) - cuts_.begin();
    };
    const size_t base = cuts_before(access.storage, 0);
    const auto cell_at = [&](uint64_t position) -> size_t {
      return position == 0 ? 0 : cuts_before(access.storage, position) - base + 1;
    };
    Visit(access, {cell_at(access.begin), cell_at(access.end)}, roots_[access.storage],
          {0, cell_at(Access::kEnd)});
  }

  // `node` holds the history of the cells `held`, and `access` touches the cells `touched`.
  void Visit(const Access& access, Cells touched, Node& node, Cells held) {
    if (touched.end <= held.begin || held.end <= touched.begin) return;
    if (touched.begin <= held.begin && held.end <= touched.end) {
      return access.writes() ? Write(access, node) : Read(access, node);
    }
    if (node.halves == nullptr) {
      node.halves = std::make_unique<std::array<Node, 2>>();
      for (Node& half : *node.halves) half.write = node.write;
    }
    if (access.writes()) {
      PassReadsDown(node);
      node.write_is_stale = true;
    }
    const size_t middle = (held.begin + held.end) / 2;
    Visit(access, touched, (*node.halves)[0], {held.begin, middle});
    Visit(access, touched, (*node.halves)[1], {middle, held.end});
  }

  void Read(const Access& access, Node& node) {
    AddEdge({LastWrites(node), access.storage, Hazard::kReadAfterWrite});
    if (access.use != Use::kRead) return;
    RemoveCurrent(node.reads);
    node.reads.push_back(current_);
  }

  void Write(const Access& access, Node& node) {
    for (const uint32_t read : node.reads) AddEdge({read, access.storage, Hazard::kWriteAfterRead});
    if (node.halves == nullptr) {
      AddEdge({node.write, access.storage, Hazard::kWriteAfterWrite});
    } else {
      for (Node& half : *node.halves) Write(access, half);
    }
    node.write = current_;
    node.write_is_stale = false;
    node.reads.clear();
    node.halves.reset();
  }

  uint32_t LastWrites(Node& node) {
    if (!std::exchange(node.write_is_stale, false)) return node.write;
    const uint32_t first = LastWrites((*node.halves)[0]);
    const uint32_t second = LastWrites((*node.halves)[1]);
    if (first == kNone || second == kNone || first == second) {
      return node.write = std::min(first, second);
    }
    return node.write = Join(std::array{first, second});
  }

  // Gives each half the node's reads as one vertex. The current instruction stays out of that
  // vertex, since it may be about to wait for it.
  void PassReadsDown(Node& node) {
    const bool current_reads_all = RemoveCurrent(node.reads);
    const uint32_t earlier = node.reads.empty() ? kNone : Join(node.reads);
    node.reads.clear();
    for (Node& half : *node.halves) {
      const bool current_reads_half = RemoveCurrent(half.reads);
      if (earlier != kNone) half.reads.push_back(earlier);
      if (current_reads_all || current_reads_half) half.reads.push_back(current_);
    }
  }

  // Returns whether the current instruction was among `reads`.
  bool RemoveCurrent(std::vector<uint32_t>& reads) const {
    if (reads.empty() || reads.back() != current_) return false;
    reads.pop_back();
    return true;
  }

  uint32_t Join(std::span<const uint32_t> members) {
    if (members.size() == 1) return members[0];
    if (next_join_ == kNone) throw std::length_error("the trace has too many dependencies");
    graph_.members_.insert(graph_.members_.end(), members.begin(), members.end());
    graph_.member_starts_.push_back(graph_.members_.size());
    return next_join_++;
  }

  void AddEdge(Dependency edge) {
    if (edge.on != kNone && edge.on != current_) graph_.edges_.push_back(edge);
  }

  Dependencies& graph_;
  uint32_t current_ = 0;  // The instruction that is being added.
  uint32_t next_join_;
  std::vector<std::pair<StorageId, uint64_t>> cuts_;  // Sorted.
  std::vector<Node> roots_;                           // For each storage.
};

Dependencies::Dependencies(const Trace& trace) {
  edge_starts_.reserve(trace.instructions.size() + 1);
  first_joins_.reserve(trace.instructions.size());
  Builder builder(trace, *this);
  for (const Instruction& instruction : trace.instructions) builder.Add(instruction);
}

std::vector<Dependency> Dependencies::of(size_t instruction) const {
  std::vector<Dependency> pending(edges(instruction).begin(), edges(instruction).end());
  std::vector<Dependency> found;
  std::set<uint32_t> seen;  // A join belongs to one storage and one hazard.
  while (!pending.empty()) {
    const Dependency edge = pending.back();
    pending.pop_back();
    if (!is_join(edge.on)) {
      found.push_back(edge);
    } else if (seen.insert(edge.on).second) {
      for (const uint32_t on : members(edge.on)) pending.push_back({on, edge.storage, edge.hazard});
    }
  }
  SortUnique(found, 0);
  return found;
}

}  // namespace eagervm::trace
