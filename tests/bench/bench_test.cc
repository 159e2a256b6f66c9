// The parts that a working scheduler cannot exercise: wrong results, and known samples.
#include <sys/wait.h>

#include <optional>
#include <sstream>
#include <stdexcept>
#include <utility>
#include <vector>

#include "command.h"
#include "cores.h"
#include "growth.h"
#include "metg.h"
#include "support/catch.h"
#include "trace/files.h"
#include "workload.h"

namespace eagervm::bench {
namespace {

using testing::Contains;

Samples RunInOrder(Workload& workload, const Tasks& order) {
  for (const Task& task : order) workload.Run(task);
  workload.VerifyAndReset();
  return {1};
}

TEST_CASE("A workload rejects a task that is lost, repeated or run before its input", "[bench]") {
  const Pattern pattern =
      GENERATE(kChain, kIndependent, kFan, kStencil, kRandom, kPingPong, kTraining);
  CAPTURE(pattern.name);
  Workload workload(pattern, 3000);
  Tasks order = workload.tasks();
  CHECK_NOTHROW(RunInOrder(workload, order));
  CHECK_NOTHROW(RunInOrder(workload, order));

  SECTION("lost") { order.erase(order.begin() + 100); }
  SECTION("repeated") { order.push_back(order.back()); }
  SECTION("early") {
    size_t next_writer = 1;
    while (order.at(next_writer).write != order[0].write) ++next_writer;
    std::swap(order[0], order[next_writer]);
  }
  CHECK_THROWS_AS(RunInOrder(workload, order), std::runtime_error);
}

TEST_CASE("A workload accepts independent tasks in any order, and checks their outputs",
          "[bench]") {
  Workload workload(kIndependent, kVariables);
  uint64_t sum = 0;
  for (size_t i = kVariables; i-- > 0;) sum += workload.Run(workload.tasks()[i]);
  CHECK_NOTHROW(workload.VerifyAndReset());
  CHECK_NOTHROW(workload.VerifyOutputSum(sum));
  CHECK_THROWS_AS(workload.VerifyOutputSum(sum + 1), std::runtime_error);
}

TEST_CASE("A wrong result is an error that names the benchmark, with exit status 1", "[bench]") {
  const Benchmark lossy = {"lossy", "ns", [](const Effort& effort) {
                             Workload workload(kChain, effort.tasks);
                             return RunInOrder(workload, {workload.tasks().front()});
                           }};
  std::ostringstream out, err;
  const bool json = GENERATE(false, true);
  CHECK(RunCommand({lossy}, {.json = json, .quick = true}, out, err) == 1);
  CHECK(Contains(err.str(), "lossy: the checksum is"));
  CHECK_FALSE(Contains(out.str(), "lossy"));
}

TEST_CASE("A row gives the median and the interquartile range", "[bench]") {
  const Benchmark known = {"known", "ns", [](const Effort&) { return Samples{900, 2, 8, 1}; }};
  std::ostringstream out, err;
  REQUIRE(RunCommand({known}, {.json = true}, out, err) == 0);
  CHECK(Contains(out.str(), R"("median":5,"spread":229.25,"samples":4)"));
}

TEST_CASE("The reason for a skipped row stays text in JSON", "[bench]") {
  const Benchmark odd = {"odd", "ns",
                         [](const Effort&) -> Samples { throw Unavailable("a \"b\""); }};
  std::ostringstream out, err;
  REQUIRE(RunCommand({odd}, {.json = true}, out, err) == 0);
  CHECK(Contains(out.str(), R"("skipped":"a \"b\"")"));
}

TEST_CASE("A growth row tells linear memory from quadratic", "[bench]") {
  const bool quadratic = GENERATE(false, true);
  const auto workload = [&](Device, size_t items, Meter& meter) {
    meter.Start();
    const std::vector<char> held(1024 * items * (quadratic ? items : 10));
    meter.Stop();
  };
  Benchmarks rows;
  AddGrowthRows({"known", 10, 10, workload}, rows);
  REQUIRE(rows.at(1).name == "growth/known/memory");
  try {
    const double ratio = Quantile(rows[1].measure(kQuickEffort), 0.5);
    CHECK(ratio > (quadratic ? 9 : 0.9));
    CHECK(ratio < (quadratic ? 11 : 1.1));
  } catch (const Unavailable& reason) {
    WARN("skipped: " << reason.what());
  }
}

TEST_CASE("A busy process lasts as long as its owner", "[bench]") {
  {
    const BusyProcess busy;
    CHECK(waitpid(-1, nullptr, WNOHANG) == 0);
  }
  CHECK(waitpid(-1, nullptr, WNOHANG) == -1);
}

TEST_CASE("The shortest efficient task is found between two lengths, or not at all", "[bench]") {
  // With an overhead of 500 ns on each of two cores, a task of 2,000 ns is 80% of the time.
  const auto with_overhead = [](int rounds) {
    return Timing{2.0 * rounds, (2.0 * rounds + 500) / 2};
  };
  const std::optional<double> found = SearchMetg(with_overhead);
  REQUIRE(found.has_value());
  CHECK(*found > 1950);
  CHECK(*found < 2050);
  CHECK_FALSE(SearchMetg([](int rounds) { return Timing{2.0 * rounds, 2.0 * rounds}; }));
}

TEST_CASE("Results that cannot be written are an error", "[bench]") {
  const Benchmark known = {"known", "ns", [](const Effort&) { return Samples{1}; }};
  std::ostream broken(nullptr);
  std::ostringstream err;
  CHECK(RunCommand({known}, {}, broken, err) == 1);
  CHECK(Contains(err.str(), "cannot write"));
}

}  // namespace
}  // namespace eagervm::bench
