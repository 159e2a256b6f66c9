// The graph with its joins, against a model that keeps a history for every byte.
#include "trace/dependencies.h"

#include <algorithm>
#include <cstdint>
#include <random>
#include <set>
#include <tuple>
#include <vector>

#include "support/catch.h"
#include "trace/analysis/critical_path.h"
#include "trace/analysis/durations.h"

namespace eagervm::testing {
namespace {

using trace::Access;
using trace::Hazard;
using trace::kNone;
using trace::Trace;
using trace::Use;
using Edges = std::set<std::tuple<uint32_t, trace::StorageId, Hazard>>;

constexpr uint64_t kBytes = 40;

// An instruction may name a storage several times, with ranges that overlap. Its reads come first.
Trace RandomRanges(unsigned seed) {
  std::mt19937 random(seed);
  Trace trace;
  trace.num_storages = 2;
  trace.instructions.resize(150);
  for (trace::Instruction& each : trace.instructions) {
    each.duration_us = random() % 6;
    each.accesses.resize(random() % 4);
    for (Access& access : each.accesses) {
      access.storage = random() % 2;
      access.use = random() % 4 < seed % 4 ? Use::kRead : static_cast<Use>(random() % 4);
      if (random() % 16 == 0) continue;
      access.begin = random() % kBytes;
      access.end = access.begin + random() % (random() % 2 == 0 ? 4 : kBytes - access.begin);
    }
    std::ranges::sort(each.accesses, {}, &Access::use);
  }
  return trace;
}

std::vector<Edges> EdgesByByte(const Trace& trace) {
  struct History {
    uint32_t write = kNone;
    std::vector<uint32_t> reads;
  };
  std::vector storages(trace.num_storages, std::vector<History>(2 * kBytes));
  std::vector<Edges> all(trace.instructions.size());
  for (uint32_t i = 0; i < all.size(); ++i) {
    for (const Access& access : trace.instructions[i].accesses) {
      const auto add = [&](uint32_t on, Hazard hazard) {
        if (on != kNone && on != i) all[i].emplace(on, access.storage, hazard);
      };
      for (uint64_t byte = access.begin; byte < std::min(access.end, 2 * kBytes); ++byte) {
        History& history = storages[access.storage][byte];
        add(history.write, access.writes() ? Hazard::kWriteAfterWrite : Hazard::kReadAfterWrite);
        if (access.use == Use::kRead) history.reads.push_back(i);
        if (!access.writes()) continue;
        for (const uint32_t read : history.reads) add(read, Hazard::kWriteAfterRead);
        history = {i, {}};
      }
    }
  }
  return all;
}

TEST_CASE("joins change no dependency, start or slack", "[trace]") {
  const Trace trace = RandomRanges(GENERATE(range(0U, 40U)));
  const std::vector<Edges> expected = EdgesByByte(trace);
  const trace::Order order(trace);
  const std::vector<double> weights = Weights(trace);
  CHECK(order.dependencies().joins() > 0);

  std::vector<double> starts(order.size());
  double length = 0;
  for (size_t i = 0; i < order.size(); ++i) {
    Edges actual;
    for (const auto& [on, storage, hazard] : order.dependencies().of(i)) {
      actual.emplace(on, storage, hazard);
      starts[i] = std::max(starts[i], starts[on] + weights[on]);
    }
    REQUIRE((actual == expected[i]));
    length = std::max(length, starts[i] + weights[i]);
  }
  std::vector<double> latest_ends(order.size(), length), slack(order.size());
  for (size_t i = order.size(); i-- > 0;) {
    slack[i] = latest_ends[i] - weights[i] - starts[i];
    for (const auto& [on, storage, hazard] : expected[i]) {
      latest_ends[on] = std::min(latest_ends[on], latest_ends[i] - weights[i]);
    }
  }
  const trace::CriticalPath path = FindCriticalPath(order, weights);
  CHECK(path.earliest_start == starts);
  CHECK(Slack(order, weights, path) == slack);
}

TEST_CASE("ten times the ranges take at most twenty times the edges", "[trace]") {
  // Each gives the accesses of instruction i out of 2 * n.
  using Pattern = std::vector<Access> (*)(uint64_t i, uint64_t n);
  const std::vector<Pattern> patterns = {
      [](uint64_t i, uint64_t) -> std::vector<Access> {  // A cache grows, and is read each time.
        return {{0, Use::kWrite, i, i + 1}, {0, Use::kRead, 0, i + 1}};
      },
      [](uint64_t i, uint64_t n) -> std::vector<Access> {  // Rows are written, and then all read.
        return {i < n ? Access{0, Use::kWrite, i, i + 1} : Access{0, Use::kRead}};
      },
      [](uint64_t i, uint64_t n) -> std::vector<Access> {  // All is read, and then rows written.
        return {i < n ? Access{0, Use::kRead} : Access{0, Use::kWrite, i, i + 1}};
      },
      [](uint64_t i, uint64_t n) -> std::vector<Access> {  // A window slides over changing rows.
        const uint64_t row = i * 7919 % (3 * n);
        return {{0, Use::kRead, i, i + n}, {0, Use::kWrite, row, row + 1}};
      }};
  const Pattern pattern = patterns[GENERATE(range(0, 4))];
  const auto size = [&](uint64_t n) {
    Trace trace;
    trace.num_storages = 1;
    for (uint64_t i = 0; i < 2 * n; ++i) trace.instructions.push_back({.accesses = pattern(i, n)});
    const trace::Dependencies graph(trace);
    size_t edges = 0;
    for (size_t i = 0; i < 2 * n; ++i) edges += graph.edges(i).size();
    for (size_t join = 0; join < graph.joins(); ++join) edges += graph.members(2 * n + join).size();
    return edges;
  };
  CHECK(size(3000) <= 20 * size(300));
}

}  // namespace
}  // namespace eagervm::testing
