#include "peers/harness.h"

#include <fmt/format.h>

#include <cstdio>
#include <cstdlib>
#include <exception>
#include <limits>
#include <string>
#include <string_view>

#include "cores.h"
#include "measurement.h"
#include "metg.h"
#include "workload.h"

namespace eagervm::bench {
namespace {

constexpr double kBudgetNs = 60e6;  // For the runs of one pattern.

struct alignas(64) {  // Every step reads it, so it shares no cache line.
  Workload* workload = nullptr;
} current;

double NsPerTask(Contender& contender, Workload& workload) {
  current.workload = &workload;
  const double ns = TimeNs([&] {
    contender.Submit(workload.tasks());
    contender.Wait();
  });
  current.workload = nullptr;
  workload.VerifyAndReset();
  return ns / static_cast<double>(workload.tasks().size());
}

// The mean of as many runs as fit in the budget: a median would spare short runs the time that a
// neighbour takes. The first grows the contender's pools, so it
// counts only if it is so slow that this cannot matter.
void PrintThroughput(Contender& contender, const Pattern& pattern, size_t count) {
  Workload workload(pattern, count);
  const auto run = [&] { return NsPerTask(contender, workload); };
  const auto tasks = static_cast<double>(count);
  double ns = run();
  if (ns * tasks < 8 * kBudgetNs) {
    double sum = 0;
    int runs = 0;
    for (; sum * tasks < kBudgetNs; ++runs) sum += run();
    ns = sum / runs;
  }
  fmt::print("{} {:.1f}\n", pattern.name, ns);
}

// Back to back, so the threads are awake. Each trip includes one reading of the clock.
void PrintRoundTrip(Contender& contender, size_t count) {
  Workload workload(kChain, count);
  Samples trips(count);
  current.workload = &workload;
  for (const Task& task : workload.tasks()) {
    trips[task.id] = TimeNs([&] {
      contender.Submit({&task, 1});
      contender.Wait();
    });
  }
  current.workload = nullptr;
  workload.VerifyAndReset();
  fmt::print("round_trip_p50 {:.0f}\nround_trip_p99 {:.0f}\n", Quantile(trips, 0.5),
             Quantile(trips, 0.99));
}

void PrintFigure(Contender& contender, std::string_view what, size_t count) {
  if (what == "core_to_core") return fmt::print("core_to_core {:.0f}\n", CoreToCoreNs());
  Workload warm_up(kRandom, count / 20);
  NsPerTask(contender, warm_up);
  if (what == "round_trip") return PrintRoundTrip(contender, count / 50);
  if (what == "metg") {
    const auto ns =
        MetgNs(count / 50, [&](Workload& workload) { return NsPerTask(contender, workload); });
    return fmt::print("metg {:.0f}\n", ns.value_or(std::numeric_limits<double>::infinity()));
  }
  PrintThroughput(contender, PatternNamed(what), count);
}

}  // namespace

void RunStep(const Task& task) { current.workload->Run(task); }

int Setting(const char* name, int fallback) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::stoi(text) : fallback;
}

int MeasureContender(Contender& contender, int argc, char** argv) {
  const long count = argc == 3 ? std::strtol(argv[2], nullptr, 10) : 0;
  if (count < 1000) {
    fmt::print(stderr, "usage: {} FIGURE TASKS, with at least 1000 tasks\n", argv[0]);
    return 2;
  }
  try {
    PrintFigure(contender, argv[1], count);
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
  }
  return std::fflush(stdout) == 0 ? 0 : 1;
}

}  // namespace eagervm::bench
