// From submission to completion, for each pattern of dependencies: on the machine as it is, on one
// core, and on two cores that a busy process shares.
#include <fmt/format.h>

#include "cores.h"
#include "rig.h"

namespace eagervm::bench::throughput {
namespace {

Samples Measure(const Effort& effort, const Pattern& pattern, Mode mode) {
  Workload workload(pattern, effort.tasks);
  Rig rig(workload, effort.device);
  return Repeat(effort, [&] { return rig.PlainNsPerTask(mode); });
}

Samples OnPool(const Effort& effort, const Pattern& pattern) {
  Workload workload(pattern, effort.tasks);
  Rig rig(workload, effort.device, {}, {.pool = true});
  return Repeat(effort, [&] { return rig.PlainNsPerTask(kWorkers); });
}

Samples OnOneCore(const Effort& effort, const Pattern& pattern, Mode mode) {
  const Confinement one_core(1);
  return Measure(effort, pattern, mode);
}

Samples BesideBusy(const Effort& effort, const Pattern& pattern, Mode mode) {
  const Confinement two_cores(2);
  const BusyProcess busy;
  Workload workload(pattern, effort.tasks);
  Rig rig(workload, effort.device);
  // One run is about a time slice, and the median would leave out those that lost theirs.
  constexpr int kRuns = 4;
  return Repeat(effort, [&] {
    double sum = 0;
    for (int i = 0; i < kRuns; ++i) sum += rig.PlainNsPerTask(mode);
    return sum / kRuns;
  });
}

}  // namespace

void Add(Benchmarks& all) {
  const auto add = [&all](const char* family, decltype(&Measure) measure) {
    for (const Mode mode : {kBrief, kWorkers}) {
      for (const Pattern* pattern : kPatterns) {
        all.push_back({fmt::format("{}/{}/{}", family, pattern->name, mode.name), "ns/task",
                       [=](const Effort& effort) { return measure(effort, *pattern, mode); }});
      }
    }
  };
  add("throughput", Measure);
  for (const Pattern* pattern : kPatterns) {
    all.push_back({fmt::format("throughput/{}/pool", pattern->name), "ns/task",
                   [=](const Effort& effort) { return OnPool(effort, *pattern); }});
  }
  add("one_core", OnOneCore);
  add("beside_busy", BesideBusy);
}

}  // namespace eagervm::bench::throughput
