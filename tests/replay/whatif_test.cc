#include <algorithm>
#include <deque>
#include <map>
#include <string>
#include <vector>

#include "replay/random_trace.h"
#include "replay/report.h"
#include "replay/simulation.h"
#include "support/catch.h"
#include "trace/analysis/check.h"
#include "trace/files.h"

namespace eagervm::testing {
namespace {

using Numbers = std::vector<double>;

// For 1, 2, 4 and unlimited streams, each blocking and then overlapped.
Numbers Column(const Json& report, const std::string& key) {
  Numbers column(report.Size("scenarios"));
  for (size_t i = 0; i < column.size(); ++i) {
    column[i] = report["scenarios/" + std::to_string(i) + "/" + key];
  }
  return column;
}

ToolResult WhatIf(const std::vector<std::vector<std::string>>& ranks,
                  std::vector<std::string> arguments = {}) {
  std::deque<TempFile> files;
  arguments.insert(arguments.begin(), {"whatif", "--json"});
  for (const auto& lines : ranks) arguments.push_back(files.emplace_back(Native(lines)).path());
  return RunReplay(arguments);
}

std::string Collective(const std::string& name, const std::string& group) {
  return "'op': '" + name + "', 'collective': true, 'duration_us': 1, 'group': '" + group + "'";
}

TEST_CASE("whatif spreads independent work, and --scale changes it", "[replay]") {
  const std::vector<std::string> lines = {
      "'op': 'a', 'duration_us': 10", "'op': 'a', 'duration_us': 10",
      "'op': 'b', 'duration_us': 10", "'op': 'b', 'duration_us': 10",
      "'op': 'x=y', 'duration_us': 10"};
  const Json report(WhatIf({lines}).out);
  CHECK(Column(report, "makespan_us") == Numbers{50, 50, 30, 30, 20, 20, 10, 10});
  CHECK(Column(report, "lower_bound_us") == Numbers{50, 50, 25, 25, 12.5, 12.5, 10, 10});
  CHECK(report.Text("scenarios/7/streams") == "null");

  const Json scaled(WhatIf({lines}, {"--scale", "a=0.5", "--scale", "x=y=3"}).out);
  CHECK(scaled["scenarios/0/makespan_us"] == 60);
  CHECK(scaled["scenarios/7/makespan_us"] == 30);
  CheckOneLineError(WhatIf({lines}, {"--scale", "c=2"}), 1, "cannot scale 'c'");
}

TEST_CASE("ranks meet at a collective, which takes the least of their times", "[replay]") {
  // The second rank comes at 30, and the collective takes 5. The first has 15 of work to hide it.
  const auto rank = [](const std::string& compute, const std::string& collective) {
    return std::vector<std::string>{
        "'op': 'backward', 'writes': ['g'], 'duration_us': " + compute,
        "'op': 'all_reduce', 'collective': true, 'writes': ['g'], 'duration_us': " + collective,
        "'op': 'other', 'writes': ['h'], 'duration_us': 15",
        "'op': 'update', 'reads': ['g'], 'duration_us': 1"};
  };
  const Json report(WhatIf({rank("10", "25"), rank("30", "5")}).out);
  CHECK(report["ranks"] == 2);
  CHECK(Column(report, "makespan_us") == Numbers{51, 46, 50, 36, 50, 36, 50, 36});
  CHECK(Column(report, "exposed_communication_us") == Numbers{25, 10, 25, 20, 25, 20, 25, 20});
  CHECK(Column(report, "lower_bound_us") == Numbers{51, 46, 50, 36, 50, 36, 50, 36});
}

TEST_CASE("a barrier holds back its own rank alone", "[replay]") {
  const Json report(WhatIf({{"'op': 'a', 'duration_us': 10", "'op': 'b', 'kind': 'barrier'",
                             "'op': 'c', 'duration_us': 1",
                             "'op': 'd', 'kind': 'compute_callback', 'duration_us': 2"},
                            {"'op': 'e', 'duration_us': 12"}})
                        .out);
  CHECK(Column(report, "makespan_us") == Numbers(8, 13));
}

TEST_CASE("collectives match within their groups, and a mismatch is an error", "[replay]") {
  const std::string a = Collective("all_reduce", "a");
  const std::string b = Collective("all_reduce", "b");
  CHECK(Json(WhatIf({{a}, {a, b}, {b}}).out)["scenarios/0/makespan_us"] == 2);
  CHECK(WhatIf({{Collective("send", "a")}, {Collective("recv", "a")}}).status == 0);
  CheckOneLineError(WhatIf({{a, a}, {a}}), 1, "trace 1 has 2 and trace 2 has 1 in group 'a'");
  CheckOneLineError(WhatIf({{"'op': 'c', 'collective': true"}, {"'op': 'x'"}}), 1,
                    "trace 1 has 1 and trace 2 has 0");
  CheckOneLineError(WhatIf({{a, b}, {b, a}}), 1, "different orders");
  CheckOneLineError(WhatIf({{a}, {Collective("broadcast", "a")}}), 1,
                    "meets instruction 1 'broadcast'");
  CheckOneLineError(WhatIf({{"'op': 'x', 'duration_us': 1"}, {"'op': 'x'"}}), 1,
                    "trace 2 has no durations");
}

TEST_CASE("a prediction passes the check, and leaves no instruction waiting for nothing",
          "[replay]") {
  const unsigned seed = GENERATE(range(0U, 10U));
  const int streams = GENERATE(1, 3, trace::kUnlimitedStreams);
  const bool ranges = GENERATE(false, true);
  trace::Trace trace = RandomTrace(200, seed, {ranges, true, seed % 2 == 0});
  // The two together make the waits of the next test, which Order does not have.
  for (trace::Instruction& each : trace.instructions) {
    for (trace::Access& access : each.accesses) {
      if (ranges && access.use == trace::Use::kResolve) access.use = trace::Use::kOverwrite;
    }
  }
  const trace::Job job = trace::Job::Create({&trace, 1}).value();
  const trace::Plan plan = MakePlan(job, {streams});
  const replay::Prediction prediction = replay::Simulate(job, plan).value();
  const std::vector<trace::Interval>& times = prediction.times[0];
  CHECK(prediction.makespan >= plan.lower_bound);
  if (streams == trace::kUnlimitedStreams) CHECK(prediction.makespan == plan.lower_bound);

  std::map<int, double> stream_ends;
  for (size_t i = 0; i < times.size(); ++i) {
    trace.instructions[i].times = {.start = times[i].start, .end = times[i].end};
    if (trace.instructions[i].kind != trace::Kind::kInstruction) continue;
    double& ready = stream_ends[plan.stream_of[0][i]];
    job.ranks()[0].order.ForEachPredecessor(
        i, [&](uint32_t on, const trace::Dependency*) { ready = std::max(ready, times[on].end); });
    REQUIRE(times[i].start == ready);
    ready = times[i].end;
  }
  CHECK(CheckOrder(trace).passed());
}

TEST_CASE("a prediction has the scheduler's wait for metadata, which covers a whole object",
          "[replay]") {
  const Json report(WhatIf({{"'op': 'nonzero', 'resolves': ['n'], 'duration_us': 7, "
                             "'writes': [{'object': 'a', 'begin': 0, 'end': 4}]",
                             "'op': 'fill', 'duration_us': 8, "
                             "'writes': [{'object': 'a', 'begin': 4, 'end': 8}]"}})
                        .out);
  CHECK(report["scenarios/7/lower_bound_us"] == 8);
  CHECK(report["scenarios/7/makespan_us"] == 15);
  CHECK(report.Size("warnings") == 0);
}

TEST_CASE("whatif says when unlimited streams would be more than it simulates", "[replay]") {
  const Json report(WhatIf({std::vector<std::string>(1025, "'op': 'a'")}).out);
  CHECK(report["scenarios/7/makespan_instructions"] == 2);
  CHECK(Contains(report.Text("warnings"), "simulated as 1024"));
}

}  // namespace
}  // namespace eagervm::testing
