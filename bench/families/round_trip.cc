// Submit one task and wait for it. Trips are back to back, so the threads are awake, and each
// includes one reading of the clock.
#include <fmt/format.h>

#include "cores.h"
#include "rig.h"

namespace eagervm::bench::round_trip {
namespace {

double PercentileNs(Workload& workload, Rig& rig, Mode mode, int percentile,
                    Deadline deadline = {}) {
  Samples trips(workload.tasks().size());
  uint64_t seen = 0;
  for (const Task& task : workload.tasks()) {
    trips[task.id] = TimeNs([&] {
      uint64_t output = 0;
      rig.Submit(task, mode, [&] { output = workload.Run(task); });
      Require(rig.vm().Wait(rig.object(task.write), deadline));
      seen += output;
    });
  }
  workload.VerifyAndReset();
  workload.VerifyOutputSum(seen);
  return Quantile(std::move(trips), percentile / 100.0);
}

Samples Measure(const Effort& effort, Mode mode, int percentile, Deadline deadline = {},
                const Layout& layout = {}) {
  Workload workload(kChain, effort.tasks / 50);
  Rig rig(workload, effort.device, {}, layout);
  return Repeat(effort, [&] { return PercentileNs(workload, rig, mode, percentile, deadline); });
}

Samples OverCoreToCore(const Effort& effort, Mode mode) {
  const Confinement two_cores(2);  // The same two for both sides.
  Workload workload(kChain, effort.tasks / 50);
  Rig rig(workload, effort.device);
  return Ratios(effort, [&] { return PercentileNs(workload, rig, mode, 50); }, CoreToCoreNs);
}

}  // namespace

void Add(Benchmarks& all) {
  for (const Mode mode : {kBrief, kWorkers}) {
    for (const int percentile : {50, 99}) {
      all.push_back({fmt::format("round_trip/p{}/{}", percentile, mode.name), "ns",
                     [=](const Effort& effort) { return Measure(effort, mode, percentile); }});
    }
  }
  for (const int percentile : {50, 99}) {
    all.push_back({fmt::format("round_trip/p{}/pool", percentile), "ns", [=](const Effort& effort) {
                     return Measure(effort, kWorkers, percentile, {}, {.pool = true});
                   }});
  }
  // A caller with a deadline runs no step itself, so each trip goes to the VM thread and back.
  all.push_back({"round_trip/p50_with_deadline/brief", "ns", [](const Effort& effort) {
                   return Measure(effort, kBrief, 50, std::chrono::hours(1));
                 }});
  all.push_back({"round_trip/core_to_core", "ns",
                 [](const Effort& effort) { return Repeat(effort, CoreToCoreNs); }});
  for (const Mode mode : {kBrief, kWorkers}) {
    all.push_back({fmt::format("round_trip/p50_over_core_to_core/{}", mode.name), "ratio",
                   [=](const Effort& effort) { return OverCoreToCore(effort, mode); }});
  }
}

}  // namespace eagervm::bench::round_trip
