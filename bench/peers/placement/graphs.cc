#include "peers/placement/graphs.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <utility>

namespace eagervm::bench::placement {
namespace {

class Builder {
 public:
  // Both add a task and return the variable that it writes, which for the second is a new one.
  int Change(double microseconds, int write, const std::vector<int>& reads = {}) {
    Task task = {static_cast<int>(tasks_.size()), write, {}, microseconds};
    for (const int read : reads) {
      if (read != write && std::ranges::count(task.reads, read) == 0) task.reads.push_back(read);
    }
    tasks_.push_back(std::move(task));
    return write;
  }
  int Make(double microseconds, const std::vector<int>& reads) {
    return Change(microseconds, NewVariable(), reads);
  }
  int NewVariable() { return variables_++; }
  Graph Finish(const char* name) { return {name, std::move(tasks_)}; }

 private:
  std::vector<Task> tasks_;
  int variables_ = 0;
};

// Pareto with shape 0.7, cut to [5, 500]. Its median is 13 and its mean 36.
double HeavyTail(std::mt19937& random) {
  const double uniform = random() / 4294967296.0;
  return 5 * std::pow(1 - uniform * (1 - std::pow(0.01, 0.7)), -1 / 0.7);
}

// Each output is new, and comes from one to three of the last 256.
Graph Irregular() {
  Builder graph;
  std::mt19937 random(1);
  for (int i = 0; i < 2000; ++i) {
    std::vector<int> reads;
    for (int n = 1 + random() % 3; n > 0; --n) {
      if (const int read = i - 1 - static_cast<int>(random() % 256); read >= 0)
        reads.push_back(read);
    }
    graph.Make(HeavyTail(random), reads);
  }
  return graph.Finish("irregular");
}

// Right-looking, with lengths in proportion to the arithmetic.
Graph Cholesky() {
  constexpr int kTiles = 17;
  const auto a = [](int i, int j) { return i * kTiles + j; };
  Builder graph;
  for (int k = 0; k < kTiles; ++k) {
    graph.Change(15, a(k, k));
    for (int i = k + 1; i < kTiles; ++i) graph.Change(45, a(i, k), {a(k, k)});
    for (int i = k + 1; i < kTiles; ++i) {
      graph.Change(45, a(i, i), {a(i, k)});
      for (int j = k + 1; j < i; ++j) graph.Change(90, a(i, j), {a(i, k), a(j, k)});
    }
  }
  return graph.Finish("cholesky");
}

// Without pivoting.
Graph Lu() {
  constexpr int kTiles = 13;
  const auto a = [](int i, int j) { return i * kTiles + j; };
  Builder graph;
  for (int k = 0; k < kTiles; ++k) {
    graph.Change(30, a(k, k));
    for (int i = k + 1; i < kTiles; ++i) {
      graph.Change(45, a(i, k), {a(k, k)});
      graph.Change(45, a(k, i), {a(k, k)});
    }
    for (int i = k + 1; i < kTiles; ++i) {
      for (int j = k + 1; j < kTiles; ++j) graph.Change(90, a(i, j), {a(i, k), a(k, j)});
    }
  }
  return graph.Finish("lu");
}

// A grid, row by row, in which each cell needs the one above and the one before.
Graph Wavefront() {
  constexpr int kSide = 37;
  const auto cell = [](int i, int j) { return std::max(i, 0) * kSide + std::max(j, 0); };
  Builder graph;
  std::mt19937 random(2);
  for (int i = 0; i < kSide; ++i) {
    for (int j = 0; j < kSide; ++j)
      graph.Change(20 + random() % 61, cell(i, j), {cell(i - 1, j), cell(i, j - 1)});
  }
  return graph.Finish("wavefront");
}

// Two blocks of 24 experts, each of which is a chain that is submitted whole.
Graph Branches() {
  Builder graph;
  std::mt19937 random(3);
  int input = graph.Make(5, {});
  for (int block = 0; block < 2; ++block) {
    std::vector<int> ends(24, input);
    for (int& end : ends) {
      for (int n = 10 + random() % 21; n > 0; --n) end = graph.Make(HeavyTail(random), {end});
    }
    input = graph.Make(20, ends);
  }
  return graph.Finish("branches");
}

// Variables from 0 are the weights, and the next as many their gradients.
constexpr int kLayers = 3;
constexpr int kWeights = 8 * kLayers;

struct TapeNode {
  double microseconds;
  int output;
  int weight;  // Negative if it has none.
  std::vector<int> inputs;
};

std::vector<TapeNode> Forward(Builder& graph) {
  std::vector<TapeNode> tape;
  int next_weight = 0;
  const auto plain = [&](double microseconds, const std::vector<int>& inputs) {
    return tape.emplace_back(TapeNode{microseconds, graph.Make(microseconds, inputs), -1, inputs})
        .output;
  };
  const auto weighted = [&](double microseconds, int input) {
    const int output = graph.Make(microseconds, {input, next_weight});
    return tape.emplace_back(TapeNode{microseconds, output, next_weight++, {input}}).output;
  };
  int x = graph.Make(10, {});
  for (int layer = 0; layer < kLayers; ++layer) {
    const int normed = weighted(10, x);
    const int query = weighted(120, normed);
    const int key = weighted(120, normed);
    const int value = weighted(120, normed);
    std::vector<int> heads(4);
    for (int& head : heads) head = plain(30, {plain(15, {plain(30, {query, key})}), value});
    x = plain(5, {x, weighted(120, plain(5, heads))});
    x = plain(5, {x, weighted(480, plain(25, {weighted(480, weighted(10, x))}))});
  }
  return tape;
}

// One task for each input and each weight.
void Backward(Builder& graph, const std::vector<TapeNode>& tape) {
  std::vector<int> gradients(kGraphVariables, -1);
  gradients[tape.back().output] = graph.Make(20, {tape.back().output});
  for (auto node = tape.rbegin(); node != tape.rend(); ++node) {
    std::vector<int> reads = node->inputs;
    reads.push_back(gradients[node->output]);
    if (node->weight >= 0) {
      graph.Change(node->microseconds, kWeights + node->weight, reads);
      reads.push_back(node->weight);
    }
    for (const int input : node->inputs) {
      const int part = graph.Make(node->microseconds, reads);
      gradients[input] = gradients[input] < 0 ? part : graph.Change(5, gradients[input], {part});
    }
  }
}

// One training step: three micro-batches that accumulate gradients, and then the updates.
Graph Transformer() {
  Builder graph;
  for (int i = 0; i < 2 * kWeights; ++i) graph.NewVariable();
  for (int batch = 0; batch < 3; ++batch) Backward(graph, Forward(graph));
  for (int weight = 0; weight < kWeights; ++weight) graph.Change(40, weight, {kWeights + weight});
  return graph.Finish("transformer");
}

}  // namespace

Graph WarmUpGraph() {
  Builder graph;
  for (int i = 0; i < 256; ++i) graph.Make(20, {});
  return graph.Finish("warm-up");
}

std::array<Graph, 6> UnevenGraphs() {
  return {Irregular(), Cholesky(), Lu(), Wavefront(), Branches(), Transformer()};
}

}  // namespace eagervm::bench::placement
