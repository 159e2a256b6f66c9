#include "peers/placement/harness.h"

#include <fmt/format.h>
#include <sys/prctl.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <mutex>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include "measurement.h"

namespace eagervm::bench::placement {
namespace {

// Steps that sleep let two cores stand in for this many.
constexpr int kPretendedCores = 16;
constexpr int kRoundsInMicrosecond = 500;  // At 2.5 GHz.

std::string_view figure;
bool sleeps = false;
std::array<Variable, kGraphVariables> variables;
std::vector<double> slept_ns;  // By task.

void Spin(const Task& task) {
  uint64_t x = 1;
  for (auto left = static_cast<long>(task.microseconds * kRoundsInMicrosecond); left > 0; --left) {
    x = Mix(x);
    asm volatile("" : "+r"(x));
  }
}

// For 200 us to 2 ms. It holds a pretended core, so that an engine gains nothing from more threads.
void Sleep(const Task& task) {
  static std::mutex mutex;
  static std::condition_variable freed;
  static int busy = 0;
  std::unique_lock lock(mutex);
  freed.wait(lock, [] { return busy < kPretendedCores; });
  ++busy;
  lock.unlock();
  const std::chrono::duration<double, std::micro> length(200 +
                                                         (task.microseconds - 5) * 1800 / 495);
  slept_ns[task.id] = TimeNs([&] { std::this_thread::sleep_for(length); });
  lock.lock();
  --busy;
  lock.unlock();
  freed.notify_one();
}

// Reads before the work and writes after it, so breaking any dependency changes the checksum.
void Apply(const Task& task, void (*work)(const Task&)) {
  uint64_t x = Mix(variables[task.write].value + task.id);
  for (const int read : task.reads) x = Mix(x ^ variables[read].value);
  work(task);
  variables[task.write].value = x;
}

uint64_t ChecksumAndReset() {
  uint64_t checksum = 0;
  for (Variable& variable : variables) checksum = Mix(checksum ^ std::exchange(variable.value, 0));
  return checksum;
}

// No schedule of this run's sleeps is shorter than their share of a core, or their critical path.
double LowerBoundNs(const Graph& graph) {
  GraphEdges<double> ends;
  double work = 0;
  double path = 0;
  for (const Task& task : graph.tasks) {
    double start = 0;
    for (const double end : ends.Predecessors(task)) start = std::max(start, end);
    ends.Record(task, start + slept_ns[task.id]);
    work += slept_ns[task.id];
    path = std::max(path, start + slept_ns[task.id]);
  }
  return std::max(work / kPretendedCores, path);
}

// Prints milliseconds, or for steps that sleep, the time over the lower bound.
void PrintGraphs(absl::FunctionRef<void(const Graph&)> run) {
  const auto makespan_ns = [&](const Graph& graph) {
    for (const Task& task : graph.tasks) Apply(task, [](const Task&) {});
    const uint64_t serial = ChecksumAndReset();
    slept_ns.assign(graph.tasks.size(), 0);
    const double ns = TimeNs([&] { run(graph); });
    CheckAgainstSerial("the checksum", ChecksumAndReset(), serial);
    return ns;
  };
  makespan_ns(WarmUpGraph());
  for (const Graph& graph : UnevenGraphs()) {
    const double ns = makespan_ns(graph);
    fmt::print("{}/{} {:.4f}\n", figure, graph.name, ns / (sleeps ? LowerBoundNs(graph) : 1e6));
  }
}

struct SerialEngine {
  using Tensor = std::shared_ptr<Buffer>;
  static Tensor Leaf() { return std::make_shared<Buffer>(); }
  static Tensor Op(const Tensor& a, const Tensor& b, uint64_t seed) {
    Tensor out = Leaf();
    Kernel(*out, *a, *b, seed);
    return out;
  }
  static uint64_t Read(const Tensor& tensor) { return tensor->values[0]; }
  static void Wait() {}
};

// Prints nanoseconds for each operator, with its allocation and release.
void PrintOperators(absl::FunctionRef<uint64_t(int, int)> run) {
  struct Row {
    int wait_every, count;
  };
  SerialEngine serial;
  run(5000, 5000);
  for (const Row row : {Row{1, 4000}, {16, 32768}, {256, 65536}, {4096, 65536}}) {
    uint64_t checksum = 0;
    const double ns = TimeNs([&] { checksum = run(row.count, row.wait_every); });
    CheckAgainstSerial("the checksum", checksum, RunOperators(serial, row.count, row.wait_every));
    fmt::print("eager/{} {:.1f}\n", row.wait_every, ns / row.count);
  }
}

}  // namespace

int SetUp(int argc, char** argv) {
  figure = argc > 1 ? argv[1] : "";
  sleeps = figure == "sleep";
  if (!sleeps && figure != "spin" && figure != "eager") {
    fmt::print(stderr, "usage: {} spin|sleep|eager\n", argv[0]);
    std::exit(2);
  }
  if (sleeps) prctl(PR_SET_TIMERSLACK, 1);  // Threads inherit it.
  return sleeps ? kPretendedCores : 2;
}

void RunGraphStep(const Task& task) { Apply(task, sleeps ? Sleep : Spin); }

[[gnu::noinline]] void Kernel(Buffer& out, const Buffer& a, const Buffer& b, uint64_t seed) {
  for (size_t i = 0; i < out.values.size(); ++i)
    out.values[i] = Mix(a.values[i] + seed + i) ^ b.values[i];
}

int PrintFigures(absl::FunctionRef<void(const Graph&)> run_graph,
                 absl::FunctionRef<uint64_t(int count, int wait_every)> run_operators) {
  try {
    figure == "eager" ? PrintOperators(run_operators) : PrintGraphs(run_graph);
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
  }
  return std::fflush(stdout) == 0 ? 0 : 1;
}

}  // namespace eagervm::bench::placement
