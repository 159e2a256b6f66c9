// How much of two cores goes into the tasks themselves, when those take microseconds.
#include <absl/cleanup/cleanup.h>
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "cores.h"
#include "metg.h"
#include "rig.h"

namespace eagervm::bench::efficiency {
namespace {

Samples Metg(const Effort& effort, Mode mode) {
  constexpr double kNever = std::numeric_limits<double>::infinity();
  const Confinement two_cores(2);
  Workload warm_up(kStencil, effort.tasks / 20);
  Rig rig(warm_up, effort.device);
  rig.PlainNsPerTask(mode);
  const auto run = [&](Workload& workload) {
    rig.Use(workload);
    const absl::Cleanup finish_on_error = [&] { rig.vm().Synchronize().IgnoreError(); };
    return rig.PlainNsPerTask(mode);
  };
  Samples samples(effort.samples);
  for (double& sample : samples) sample = MetgNs(effort.tasks / 50, run).value_or(kNever);
  // A search that never got there counts as the worst of the others, which keeps the median true.
  std::sort(samples.begin(), samples.end());
  const auto missed = std::find(samples.begin(), samples.end(), kNever);
  if (2 * (missed - samples.begin()) <= effort.samples) {
    throw Unavailable("even the longest tasks stay under 80%");
  }
  std::fill(missed, samples.end(), double{missed[-1]});
  return samples;
}

int RoundsFor(double ns) {
  constexpr int kRounds = 10'000;
  Workload workload(kChain, 100, kRounds);
  return static_cast<int>(std::lround(kRounds * ns / std::max(workload.SerialNsPerTask(), 1e3)));
}

Samples RandomPercent(const Effort& effort, int look_ahead) {
  const Confinement two_cores(2);
  Workload workload(kRandom, effort.tasks / 25, RoundsFor(10'000));
  Rig rig(workload, effort.device, {}, {.stream_options = {.look_ahead = look_ahead}});
  return Repeat(effort, [&] {
    return 100 * Timing{workload.SerialNsPerTask(), rig.PlainNsPerTask(kWorkers)}.efficiency();
  });
}

// Each stream has a chain of its own, in which one step in 41 takes 150 us and the others are tiny.
Samples MixedPercent(const Effort& effort) {
  constexpr size_t kPeriod = 41;
  const Confinement two_cores(2);
  const size_t groups = std::max<size_t>(effort.tasks / 1000, 2);
  const int rounds = RoundsFor(150'000);
  struct Chain {
    Workload tiny, lengthy;
  };
  const auto chain = [&] {
    return Chain{{kChain, groups * (kPeriod - 1)}, {kChain, groups, rounds}};
  };
  Chain chains[] = {chain(), chain()};
  Rig rig(chains[0].tiny, effort.device);
  const auto submit = [&](int stream, Workload& workload, size_t index) {
    Require(rig.vm().Submit(rig.streams()[stream], {.writes = {rig.object(stream)}},
                            [&workload, index] { workload.Run(workload.tasks()[index]); }));
  };
  return Repeat(effort, [&] {
    const double ns = TimeNs([&] {
      for (size_t i = 0; i < groups * (kPeriod - 1); ++i) {
        for (const int stream : {0, 1}) {
          submit(stream, chains[stream].tiny, i);
          if (i % (kPeriod - 1) == 0) submit(stream, chains[stream].lengthy, i / (kPeriod - 1));
        }
      }
      Require(rig.vm().Synchronize());
    });
    double serial_ns = 0;
    for (Chain& each : chains) {
      for (Workload* workload : {&each.tiny, &each.lengthy}) {
        workload->VerifyAndReset();
        serial_ns += workload->SerialNsPerTask() * static_cast<double>(workload->tasks().size());
      }
    }
    return 100 * Timing{serial_ns, ns}.efficiency();
  });
}

}  // namespace

void Add(Benchmarks& all) {
  for (const Mode mode : {kBrief, kWorkers}) {
    all.push_back({fmt::format("metg/80/{}", mode.name), "ns",
                   [=](const Effort& effort) { return Metg(effort, mode); }});
  }
  for (const int look_ahead : {0, 32}) {
    all.push_back({fmt::format("efficiency/random_10us/look_ahead_{}", look_ahead), "%",
                   [=](const Effort& effort) { return RandomPercent(effort, look_ahead); }});
  }
  all.push_back({"efficiency/mixed_lengths", "%", MixedPercent});
}

}  // namespace eagervm::bench::efficiency
