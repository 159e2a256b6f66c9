// The program that ../count_instructions runs under callgrind. It passes a batch of tasks through
// the Vm one stage at a time, with the later stages held still: the caller submits it all, the VM
// thread takes it all in, and one worker runs it all. So no thread spins or sleeps while it is
// counted, and the counts do not depend on how the system schedules threads.
#include <fmt/format.h>
#include <valgrind/callgrind.h>

#include <atomic>
#include <cstdio>
#include <exception>
#include <future>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>

#include "rig.h"

namespace eagervm::bench {
namespace {

constexpr size_t kBatchTasks = 2048;  // Fits the intake and the in-flight limit.
constexpr int kWarmUps = 2;           // For lazy binding and the queues' memory.

// Collection is a state of each thread. Without a label this is a warm-up.
void StartCounting() { CALLGRIND_TOGGLE_COLLECT; }
void StopCounting(const std::string& label) {
  CALLGRIND_TOGGLE_COLLECT;
  if (label.empty()) {
    CALLGRIND_ZERO_STATS;
  } else {
    CALLGRIND_DUMP_STATS_AT(label.c_str());
  }
}

// Counts what one of the Vm's threads does between two of its steps, and holds it in the first.
// Destroying it lets the thread go on, so an exception leaves nothing stuck.
class Stage {
 public:
  Stage(Vm& vm, const Stream& stream) : vm_(vm), stream_(stream) {
    std::promise<void> held;
    const std::future<void> is_held = held.get_future();
    Require(vm_.Submit(stream_, {.name = "hold"},
                       [held = std::move(held), go = go_.get_future()]() mutable {
                         held.set_value();
                         go.wait();
                         StartCounting();
                       }));
    is_held.wait();
  }

  void SubmitEnd(std::string label, Operands writes = {}) {
    std::promise<void> ended;
    ended_ = ended.get_future();
    Require(vm_.Submit(stream_, {.name = "end", .writes = writes},
                       [ended = std::move(ended), label = std::move(label)]() mutable {
                         StopCounting(label);
                         ended.set_value();
                       }));
  }

  void Run() {
    go_.set_value();
    ended_.get();
  }

 private:
  Vm& vm_;
  const Stream stream_;
  std::promise<void> go_;
  std::future<void> ended_;
};

// `name` is empty for a warm-up.
void CountBatch(Workload& workload, Rig& rig, Mode mode, const std::string& name) {
  const auto label = [&name](const char* part) {
    return name.empty() ? name : fmt::format("{} {} {}", name, part, kBatchTasks);
  };
  Vm& vm = rig.vm();
  const uint64_t inlined_before = vm.counters().inline_instructions;
  std::optional<Stage> worker;
  if (!mode.brief) worker.emplace(vm, rig.streams()[0]);
  Stage scheduler(vm, vm.control_stream());

  const std::string caller = label("caller");
  StartCounting();
  for (const Task& task : workload.tasks()) rig.Submit(task, mode);
  StopCounting(caller);

  if (worker) {  // The object puts the end after both streams.
    Require(vm.Submit(rig.streams()[1], {.name = "join", .writes = {rig.object(0)}}, [] {}));
    worker->SubmitEnd(label("worker"), {rig.object(0)});
  }
  scheduler.SubmitEnd(label("scheduler"));
  scheduler.Run();
  if (worker) worker->Run();
  Require(vm.Synchronize());
  workload.VerifyAndReset();
  if (!worker && vm.counters().inline_instructions - inlined_before < kBatchTasks) {
    throw std::runtime_error("a brief step did not run at intake, so it was not counted");
  }
}

void CountPattern(const Pattern& pattern) {
  Workload workload(pattern, kBatchTasks);
  const std::string body = fmt::format("{} serial body {}", pattern.name, kBatchTasks);
  StartCounting();
  for (const Task& task : workload.tasks()) workload.Run(task);
  StopCounting(body);
  workload.VerifyAndReset();

  for (const Mode mode : {kBrief, kWorkers}) {
    // Two workers would race for the queues, so all but one wait at their start until the end.
    std::atomic<int> workers = 0;
    std::promise<void> never_kept;
    const auto hold_spare_workers =
        [&workers, over = never_kept.get_future().share()](const std::string& name) {
          if (name.starts_with("evm-cpu") && workers++ > 0) over.wait();
        };
    Rig rig(workload, Device::Cpu(), {.on_thread_start = hold_spare_workers});
    const std::promise<void> broken_before_the_vm_ends = std::move(never_kept);
    for (int i = 0; i < kWarmUps; ++i) CountBatch(workload, rig, mode, "");
    CountBatch(workload, rig, mode, fmt::format("{} {}", pattern.name, mode.name));
  }
}

}  // namespace
}  // namespace eagervm::bench

// The arguments name the patterns. With none it counts them all.
int main(int argc, char** argv) {
  namespace bench = eagervm::bench;
  try {
    if (argc == 1) {
      for (const bench::Pattern* pattern : bench::kPatterns) bench::CountPattern(*pattern);
    }
    for (int i = 1; i < argc; ++i) bench::CountPattern(bench::PatternNamed(argv[i]));
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
  }
}
