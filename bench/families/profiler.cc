// What recording adds to an instruction of the training pattern, which has about three operands.
#include <fmt/format.h>

#include "profiling.h"
#include "rig.h"

namespace eagervm::bench::profiler {
namespace {

Samples Measure(const Effort& effort, Mode mode, bool pool = false) {
  Workload workload(kTraining, effort.tasks / 2);
  Rig rig(workload, effort.device, {}, {.pool = pool});
  return ProfilerCost(effort, rig.vm(), workload.tasks().size(),
                      [&] { return rig.PlainNsPerTask(mode); });
}

}  // namespace

void Add(Benchmarks& all) {
  for (const Mode mode : {kBrief, kWorkers}) {
    all.push_back({fmt::format("profiler/{}", mode.name), "ns/task",
                   [=](const Effort& effort) { return Measure(effort, mode); }});
  }
  all.push_back({"profiler/pool", "ns/task",
                 [](const Effort& effort) { return Measure(effort, kWorkers, /*pool=*/true); }});
}

}  // namespace eagervm::bench::profiler
