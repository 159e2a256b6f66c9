// What has no operands: source instructions, which take the fast path, and the callbacks and
// barriers that must stay off it. A callback or barrier follows each task, and its time includes
// that task's.
#include <fmt/format.h>

#include <stdexcept>

#include "rig.h"

namespace eagervm::bench::sequential {
namespace {

Samples Sources(const Effort& effort) {
  Workload workload(kChain, effort.tasks);
  Rig rig(workload, effort.device);
  Vm& vm = rig.vm();
  const Stream control = vm.control_stream();
  Samples samples = Repeat(effort, [&] {
    return rig.NsPerTask([&](const Task& task) {
      Require(vm.Submit(control, {.name = "source"}, rig.StepFor(task)));
    });
  });
  if (const Counters counted = vm.counters();
      counted.fast_path_instructions != counted.instructions) {
    throw std::runtime_error("a source instruction missed the fast path");
  }
  return samples;
}

enum class Phase { kInfer, kCompute };

// Each task runs in the step that its callback waits for, so one that fires early sees no output.
class Callbacks {
 public:
  explicit Callbacks(const Effort& effort)
      : workload_(kChain, effort.tasks / 2),
        outputs_(workload_.tasks().size()),
        rig_(workload_, effort.device) {}

  double NsAlone(Mode mode) { return rig_.PlainNsPerTask(mode); }

  double NsWithCallback(Phase phase, Mode mode) {
    Vm& vm = rig_.vm();
    const int rank = vm.rank();
    const double ns = rig_.NsPerTask([&](const Task& task) {
      const auto step = [this, &task] { outputs_[task.id] = workload_.Run(task); };
      const auto callback = [this, &task](const absl::Status&) {
        seen_.value += std::exchange(outputs_[task.id], 0);
      };
      if (phase == Phase::kInfer) {
        Require(
            vm.Submit(rig_.stream(task),
                      {.name = "task", .writes = {rig_.object(task.write)}, .brief = mode.brief},
                      step, [] {}));
        Require(vm.SubmitInferCallback(rank, callback));
      } else {
        rig_.Submit(task, mode, step);
        Require(vm.SubmitComputeCallback(rank, callback));
      }
    });
    workload_.VerifyOutputSum(std::exchange(seen_.value, 0));
    return ns;
  }

 private:
  Variable seen_;
  Workload workload_;
  std::vector<uint64_t> outputs_;
  Rig rig_;
};

Samples CallbackTimes(const Effort& effort, Phase phase) {
  Callbacks callbacks(effort);
  return Repeat(effort, [&] { return callbacks.NsWithCallback(phase, kBrief); });
}

Samples CallbackOverAlone(const Effort& effort, Mode mode) {
  Callbacks callbacks(effort);
  return Ratios(
      effort, [&] { return callbacks.NsWithCallback(Phase::kCompute, mode); },
      [&] { return callbacks.NsAlone(mode); });
}

// The tasks declare no operands, so only the barriers order the two streams.
Samples Barriers(const Effort& effort, Mode mode) {
  Workload workload(kPingPong, effort.tasks / 20);
  Rig rig(workload, effort.device);
  Vm& vm = rig.vm();
  return Repeat(effort, [&] {
    return rig.NsPerTask([&](const Task& task) {
      Require(
          vm.Submit(rig.stream(task), {.name = "task", .brief = mode.brief}, rig.StepFor(task)));
      Require(vm.SubmitBarrier());
    });
  });
}

}  // namespace

void Add(Benchmarks& all) {
  all.push_back({"source", "ns/task", Sources});
  all.push_back({"callback/infer", "ns/callback",
                 [](const Effort& effort) { return CallbackTimes(effort, Phase::kInfer); }});
  all.push_back({"callback/compute", "ns/callback",
                 [](const Effort& effort) { return CallbackTimes(effort, Phase::kCompute); }});
  for (const Mode mode : {kBrief, kWorkers}) {
    all.push_back({fmt::format("callback/compute_over_alone/{}", mode.name), "ratio",
                   [=](const Effort& effort) { return CallbackOverAlone(effort, mode); }});
  }
  for (const Mode mode : {kBrief, kWorkers}) {
    all.push_back({fmt::format("barrier/{}", mode.name), "ns/barrier",
                   [=](const Effort& effort) { return Barriers(effort, mode); }});
  }
}

}  // namespace eagervm::bench::sequential
