// The cost of an instruction in a large Vm, or with several producers, over its plain cost.
#include <absl/cleanup/cleanup.h>
#include <fmt/format.h>

#include <array>
#include <atomic>
#include <future>
#include <latch>
#include <vector>

#include "rig.h"

namespace eagervm::bench::scale {
namespace {

constexpr int kProducers = 4;

Samples OverPlain(const Effort& effort, Mode mode, const Pattern& pattern, const Layout& layout) {
  Workload workload(pattern, effort.tasks);
  Rig plain(workload, effort.device);
  Rig large(workload, effort.device, {}, layout);
  return Ratios(
      effort, [&] { return large.PlainNsPerTask(mode); },
      [&] { return plain.PlainNsPerTask(mode); });
}

// A million at full effort. The pattern uses all of its 1,024 variables.
Samples Objects(const Effort& effort, Mode mode) {
  return OverPlain(effort, mode, kIndependent, {.objects = effort.tasks * 5});
}

// The pattern makes its two streams wait for each other.
Samples Streams(const Effort& effort, Mode mode) {
  return OverPlain(effort, mode, kStencil, {.streams = 256});
}

// Starting the threads is not timed.
double NsFromProducers(Rig& rig, Mode mode, const std::array<Tasks, kProducers>& shares) {
  std::latch started(kProducers);
  std::atomic<bool> go = false;
  const auto release = [&go] {
    go = true;
    go.notify_all();
  };
  std::vector<std::future<void>> producers;
  producers.reserve(kProducers);
  const absl::Cleanup release_on_error = release;
  for (const Tasks& share : shares) {
    producers.push_back(std::async(std::launch::async, [&, tasks = &share] {
      started.count_down();
      go.wait(false);
      for (const Task& task : *tasks) rig.Submit(task, mode);
    }));
  }
  started.wait();
  return TimeNs([&] {
    release();
    for (std::future<void>& producer : producers) producer.get();
    Require(rig.vm().Synchronize());
  });
}

// Each producer has variables of its own on both streams, so any interleaving has one result.
Samples Producers(const Effort& effort, Mode mode) {
  Workload workload(kIndependent, effort.tasks);
  std::array<Tasks, kProducers> shares;
  for (const Task& task : workload.tasks())
    shares[task.write * kProducers / kVariables].push_back(task);
  Rig rig(workload, effort.device);
  const auto together = [&] {
    const double ns = NsFromProducers(rig, mode, shares);
    workload.VerifyAndReset();
    return ns / static_cast<double>(effort.tasks);
  };
  return Ratios(effort, together, [&] { return rig.PlainNsPerTask(mode); });
}

}  // namespace

void Add(Benchmarks& all) {
  const auto add = [&all](const char* name, Samples (*measure)(const Effort&, Mode)) {
    for (const Mode mode : {kBrief, kWorkers}) {
      all.push_back({fmt::format("scale/{}/{}", name, mode.name), "ratio",
                     [=](const Effort& effort) { return measure(effort, mode); }});
    }
  };
  add("million_objects", Objects);
  add("256_streams", Streams);
  add("4_producers", Producers);
}

}  // namespace eagervm::bench::scale
