// The life of a temporary: create an object with on_release, write it once, and drop it.
#include <fmt/format.h>

#include "rig.h"

namespace eagervm::bench::releases {
namespace {

// Each task has its own, since a brief release may run on any of several threads.
struct Output {
  uint64_t written = 0;
  uint64_t seen = 0;  // By the release. One that comes early sees nothing.
};

Samples Measure(const Effort& effort, Mode mode, bool brief_release) {
  Workload workload(kChain, effort.tasks / 2);
  std::vector<Output> outputs(workload.tasks().size());
  Rig rig(workload, effort.device);
  Vm& vm = rig.vm();
  return Repeat(effort, [&] {
    const double ns = rig.NsPerTask([&](const Task& task) {
      Output& output = outputs[task.id];
      const Object temporary = vm.NewObject(
          {.on_release = [&output] { output.seen = output.written; }, .brief = brief_release});
      Require(vm.Submit(rig.stream(task),
                        {.name = "task",
                         .writes = {rig.object(task.write)},
                         .overwrites = {temporary},
                         .brief = mode.brief},
                        [&] { output.written = workload.Run(task); }));
    });
    uint64_t seen = 0;
    for (Output& output : outputs) seen += std::exchange(output, {}).seen;
    workload.VerifyOutputSum(seen);
    return ns;
  });
}

}  // namespace

void Add(Benchmarks& all) {
  for (const Mode mode : {kBrief, kWorkers}) {
    all.push_back({fmt::format("on_release/{}", mode.name), "ns/object",
                   [=](const Effort& effort) { return Measure(effort, mode, false); }});
    all.push_back({fmt::format("brief_release/{}", mode.name), "ns/object",
                   [=](const Effort& effort) { return Measure(effort, mode, true); }});
  }
}

}  // namespace eagervm::bench::releases
