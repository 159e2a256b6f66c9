// A Submit whose step runs on the calling thread, on a pool that is idle or has other work queued.
#include "rig.h"

namespace eagervm::bench::on_caller {
namespace {

Samples Measure(const Effort& effort, int unrelated) {
  Workload workload(kChain, effort.tasks / 2);
  Rig rig(workload, effort.device, {}, {.pool = true});
  Vm& vm = rig.vm();
  const Stream& pool = rig.streams()[0];
  const Object gate = vm.NewObject();
  return Repeat(effort, [&] {
    Lease lease;
    if (unrelated > 0) lease = Require(vm.Acquire(gate, Access::kWrite));
    for (int i = 0; i < unrelated; ++i)
      Require(vm.Submit(pool, {.name = "unrelated", .reads = {gate}}, [] {}));
    const double ns = TimeNs([&] {
      for (const Task& task : workload.tasks()) {
        Require(vm.Submit(pool,
                          {.name = "task", .writes = {rig.object(task.write)}, .on_caller = true},
                          rig.StepFor(task)));
      }
      // A step that was queued after all counts in full.
      Require(vm.Wait(rig.object(workload.tasks().back().write)));
    });
    lease.Release();
    Require(vm.Synchronize());
    workload.VerifyAndReset();
    return ns / static_cast<double>(workload.tasks().size());
  });
}

}  // namespace

void Add(Benchmarks& all) {
  all.push_back({"on_caller/idle", "ns/task", [](const Effort& e) { return Measure(e, 0); }});
  all.push_back(
      {"on_caller/1000_queued", "ns/task", [](const Effort& e) { return Measure(e, 1000); }});
}

}  // namespace eagervm::bench::on_caller
