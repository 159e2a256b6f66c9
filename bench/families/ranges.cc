// Patterns of the throughput family again, with every variable a range of one object.
#include <fmt/format.h>

#include "rig.h"

namespace eagervm::bench::ranges {
namespace {

Samples Measure(const Effort& effort, const Pattern& pattern, Mode mode) {
  Workload workload(pattern, effort.tasks);
  Rig rig(workload, effort.device);
  const auto part = [whole = rig.object(0)](int variable) {
    return whole.Range(variable, variable + 1);
  };
  return Repeat(effort, [&] {
    return rig.NsPerTask(
        [&](const Task& task) { rig.Submit(task, mode, rig.StepFor(task), part); });
  });
}

}  // namespace

void Add(Benchmarks& all) {
  for (const Mode mode : {kBrief, kWorkers}) {
    for (const Pattern& pattern : {kIndependent, kStencil, kRandom}) {
      all.push_back({fmt::format("ranges/{}/{}", pattern.name, mode.name), "ns/task",
                     [=](const Effort& effort) { return Measure(effort, pattern, mode); }});
    }
  }
}

}  // namespace eagervm::bench::ranges
