#include "replay/graph_simulation.h"

#include <eagervm/eagervm.h>
#include <fmt/format.h>

#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "replay/console.h"
#include "status_macros.h"

namespace eagervm::replay {

absl::Status SimulateGraph(const trace::TaskGraph& graph, trace::Forecast& forecast) {
  // Lanes beyond this many share streams, which changes the order of the steps and not their times.
  constexpr uint32_t kMaxStreams = 256;
  // The Vm is drained this often, so that its memory does not grow with the run.
  constexpr size_t kTasksInFlight = 1024;
  const auto stream_of = [&](uint32_t task) {
    const uint32_t lane = graph.tasks()[task].lane;
    return graph.lanes()[lane].track == trace::kNone ? kMaxStreams : lane % kMaxStreams;
  };
  std::vector<uint32_t> readers(graph.tasks().size());  // On other streams, and not yet submitted.
  for (const uint32_t task : graph.order()) {
    for (const trace::TaskEdge& edge : graph.edges_into(task)) {
      if (stream_of(edge.from) != stream_of(task)) ++readers[edge.from];
    }
  }

  VmOptions options;
  options.simulation_seed = 0;
  EAGERVM_ASSIGN(const std::unique_ptr<Vm> vm, Vm::Create(std::move(options)));
  Progress progress;
  std::vector<Stream> streams(kMaxStreams + 1);
  std::map<uint32_t, Object> results;
  std::vector<ObjectRef> reads, writes;
  for (size_t submitted = 0; const uint32_t task : graph.order()) {
    Stream& stream = streams[stream_of(task)];
    if (!stream) {
      EAGERVM_ASSIGN(stream, vm->NewStream(Device::Cpu()));
    }
    reads.clear();
    writes.clear();
    for (const trace::TaskEdge& edge : graph.edges_into(task)) {
      if (stream_of(edge.from) != stream_of(task)) reads.emplace_back(results.at(edge.from));
    }
    if (readers[task] > 0) writes.emplace_back(results[task] = vm->NewObject());
    EAGERVM_TRY(vm->Submit(stream, {.reads = reads, .overwrites = writes},
                           [&forecast, task] { forecast.Place(task); }));
    for (const trace::TaskEdge& edge : graph.edges_into(task)) {
      if (stream_of(edge.from) != stream_of(task) && --readers[edge.from] == 0) {
        results.erase(edge.from);
      }
    }
    if (++submitted % kTasksInFlight != 0) continue;
    EAGERVM_TRY(vm->Synchronize());
    progress.Show(fmt::format("simulating: {}%", 100 * submitted / graph.order().size()));
  }
  return vm->Synchronize();
}

}  // namespace eagervm::replay
