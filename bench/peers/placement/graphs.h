// Uneven graphs. Each is a list of tasks in the order in which an eager program would submit them.
#pragma once

#include <array>
#include <vector>

namespace eagervm::bench::placement {

inline constexpr int kGraphVariables = 4096;

struct Task {
  int id;  // Its index.
  int write;
  std::vector<int> reads;  // Distinct, and never equal to `write`.
  double microseconds;     // From 5 to 500.
};

struct Graph {
  const char* name;
  std::vector<Task> tasks;
};

Graph WarmUpGraph();
std::array<Graph, 6> UnevenGraphs();

// For peers that take edges and not operands: each variable's last writer, and its readers since.
template <class Handle>
class GraphEdges {
 public:
  // Valid until the next call.
  std::vector<Handle>& Predecessors(const Task& task) {
    before_.clear();
    const auto add = [this](const std::vector<Handle>& handles) {
      before_.insert(before_.end(), handles.begin(), handles.end());
    };
    for (const int read : task.reads) add(writer_[read]);
    add(readers_[task.write].empty() ? writer_[task.write] : readers_[task.write]);
    return before_;
  }
  void Record(const Task& task, const Handle& handle) {
    for (const int read : task.reads) readers_[read].push_back(handle);
    readers_[task.write].clear();
    writer_[task.write].assign(1, handle);
  }

 private:
  std::vector<std::vector<Handle>> writer_{kGraphVariables}, readers_{kGraphVariables};
  std::vector<Handle> before_;
};

}  // namespace eagervm::bench::placement
