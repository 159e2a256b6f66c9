#include "replay/why.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace eagervm::replay {
namespace {

struct WaitEdge {
  uint32_t on;
  std::string_view hazard;
  std::optional<std::string> storage;
};

// The one that ends last comes first.
std::vector<WaitEdge> WaitEdges(const Timing& timing, size_t index) {
  constexpr std::string_view kHazards[] = {"RAW", "WAR", "WAW"};
  constexpr std::string_view kRules[] = {"barrier", "infer_callback", "compute_callback",
                                         "barrier"};  // By the kind of the one that waits.
  const trace::Trace& trace = timing.trace;
  const std::optional<trace::StorageId> host = trace.FindStorage(trace::kHostStorage);
  std::vector<WaitEdge> edges;
  timing.order.ForEachPredecessor(index, [&](uint32_t on, const trace::Dependency* dependency) {
    if (dependency == nullptr && trace.instructions[index].kind == trace::Kind::kInstruction &&
        trace.instructions[on].kind == trace::Kind::kInstruction) {
      edges.push_back({on, "group", {}});
    } else if (dependency == nullptr) {
      edges.push_back({on, kRules[static_cast<size_t>(trace.instructions[index].kind)], {}});
    } else if (dependency->storage == host) {
      edges.push_back({on, "host_wait", {}});
    } else {
      edges.push_back({on, kHazards[static_cast<size_t>(dependency->hazard)],
                       trace.StorageName(dependency->storage)});
    }
  });
  const auto lateness = [&](const WaitEdge& edge) {
    return std::pair(timing.path.earliest_start[edge.on] + timing.weights[edge.on], edge.on);
  };
  std::stable_sort(edges.begin(), edges.end(),
                   [&](const WaitEdge& a, const WaitEdge& b) { return lateness(a) > lateness(b); });
  return edges;
}

}  // namespace

void ExplainWait(const Timing& timing, size_t index, Report& report) {
  constexpr size_t kMaxRows = 10;
  const trace::Trace& trace = timing.trace;
  const auto name = [&](size_t i) -> const std::string& {
    return trace.names[trace.instructions[i].name];
  };
  const auto text = [&](double weight) { return WeightText(weight, timing.is_time); };
  const std::vector<WaitEdge> edges = WaitEdges(timing, index);

  report.text += fmt::format("\ninstruction {}: {}\n", index + 1, NameText(name(index), 80));
  if (const uint32_t site = trace.instructions[index].site; site != trace::kNone) {
    report.Row("submitted at", NameText(trace.names[site], 200));
  }
  if (timing.is_time) report.Row("duration", text(timing.weights[index]));
  report.Row("can start", "after " + text(timing.path.earliest_start[index]));
  report.Row("slack", timing.slack[index] > 0 ? text(timing.slack[index])
                                              : "none: it is on a critical path");
  if (edges.empty()) report.Row("waits for", "nothing");

  for (size_t row = 0; row < std::min(edges.size(), kMaxRows); ++row) {
    const auto& [on, hazard, storage] = edges[row];
    report.Row(row == 0   ? "waits for"
               : row == 1 ? "also follows"
                          : "",
               fmt::format("{} {}: {}{}", on + 1, NameText(name(on)), hazard,
                           storage ? " on " + NameText(*storage) : ""));
  }
  if (edges.size() > kMaxRows) report.Row("", fmt::format("and {} more", edges.size() - kMaxRows));

  trace::JsonWriter& json = report.json;
  const auto add_edge = [&](const WaitEdge& edge) {
    json.Add("predecessor", edge.on + 1)
        .Add("op", name(edge.on))
        .Add("hazard", edge.hazard)
        .Add("storage", edge.storage);
  };
  const bool waits = !edges.empty();
  json.Add("why", [&] {
    json.Add("instruction", index + 1)
        .Add("op", name(index))
        .Add("predecessor", waits ? std::optional(edges[0].on + 1) : std::nullopt)
        .Add("hazard", waits ? std::optional(edges[0].hazard) : std::nullopt)
        .Add("storage", waits ? edges[0].storage : std::nullopt)
        .Add("earliest_start", timing.path.earliest_start[index])
        .Add("slack", timing.slack[index])
        .AddList("all", [&] {
          for (const WaitEdge& edge : edges) json.Value([&] { add_edge(edge); });
        });
  });
}

}  // namespace eagervm::replay
