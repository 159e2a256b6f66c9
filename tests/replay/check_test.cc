#include "trace/analysis/check.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "replay/random_trace.h"
#include "replay/report.h"
#include "support/catch.h"
#include "trace/files.h"

namespace eagervm::testing {
namespace {

std::string Timed(const std::string& members, int start, int end) {
  return fmt::format("'op': 'op', {}, 'start_us': {}, 'end_us': {}", members, start, end);
}

// "passed", or the rule and the two instructions.
std::string Verdict(const std::vector<std::string>& lines) {
  const ToolResult result = RunReplay({"check", TempFile(Native(lines)).path(), "--json"});
  const Json report(result.out);
  const bool passed = report.Text("passed") == "true";
  CHECK(result.status == (passed ? 0 : 1));
  if (passed) return "passed";
  return report.Text("violation/rule") + " " + report.Text("violation/instruction") + " " +
         report.Text("violation/earlier");
}

// The second starts before the first ends. It must pass if it starts as that ends.
std::string Overlapping(const std::string& first, const std::string& second) {
  CHECK(Verdict({Timed(first, 0, 10), Timed(second, 10, 20)}) == "passed");
  return Verdict({Timed(first, 0, 10), Timed(second, 9, 20)});
}

TEST_CASE("conflicting instructions must not overlap", "[replay]") {
  const std::string conflict = "'conflict' 2 1";
  CHECK(Overlapping("'writes': ['x']", "'reads': ['x']") == conflict);
  CHECK(Overlapping("'reads': ['x']", "'overwrites': ['x']") == conflict);
  CHECK(Overlapping("'resolves': ['x']", "'writes': ['x']") == conflict);
  CHECK(Overlapping("'writes': ['x']", "'after': ['x']") == conflict);
  CHECK(Overlapping("'after': ['x']", "'writes': ['x']") == "passed");
  CHECK(Overlapping("'reads': ['x']", "'reads': ['x']") == "passed");
  CHECK(Overlapping("'writes': ['x']", "'writes': ['y']") == "passed");
  const std::string half = "'writes': [{'object': 'x', 'begin': 0, 'end': 4}]";
  CHECK(Overlapping(half, "'reads': [{'object': 'x', 'begin': 4, 'end': 8}]") == "passed");
  CHECK(Overlapping(half, "'reads': [{'object': 'x', 'begin': 3, 'end': 8}]") == conflict);
}

TEST_CASE("launches on one type of device need only keep their order", "[replay]") {
  const auto on = [](const std::string& stream) {
    return "'writes': ['x'], 'launched': true, 'stream': '" + stream + "'";
  };
  CHECK(Overlapping(on("cuda:0/0"), on("cuda:1/0")) == "passed");
  CHECK(Overlapping(on("cuda:0/0"), on("npu:0/0")) == "'conflict' 2 1");
  CHECK(Overlapping(on("cuda:0/0"), "'reads': ['x']") == "'conflict' 2 1");
  CHECK(Verdict({Timed(on("cuda:0/0"), 5, 10), Timed(on("cuda:0/1"), 4, 20)}) == "'conflict' 2 1");
  CHECK(Verdict({Timed(on("cuda:0/0"), 5, 10), Timed(on("cuda:0/1"), 6, 9)}) == "'conflict' 2 1");
}

TEST_CASE("callbacks must wait their turn", "[replay]") {
  const std::string compute = "'kind': 'compute_callback'";
  const std::string infer = "'kind': 'infer_callback'";
  CHECK(Overlapping("'reads': ['x']", compute) == "'compute_callback' 2 1");
  CHECK(Overlapping(compute, compute) == "'compute_callback' 2 1");
  CHECK(Overlapping(infer, compute) == "'compute_callback' 2 1");
  CHECK(Overlapping(infer, infer) == "'infer_callback' 2 1");
  CHECK(Overlapping("'resolves': ['x']", infer) == "'infer_callback' 2 1");
  CHECK(Overlapping("'infer_us': 10", infer) == "'infer_callback' 2 1");
  CHECK(Overlapping("'writes': ['x'], 'infer_us': 0", infer) == "passed");
  CHECK(Overlapping(compute, infer) == "passed");
  CHECK(Overlapping(compute, "'writes': ['x']") == "passed");
}

TEST_CASE("a barrier parts instructions, and not callbacks", "[replay]") {
  const std::string barrier = "'op': 'barrier', 'kind': 'barrier'";
  const std::string first = Timed("'reads': ['x']", 0, 10);
  CHECK(Verdict({first, barrier, Timed("'reads': ['y']", 10, 11)}) == "passed");
  CHECK(Verdict({first, barrier, Timed("'reads': ['y']", 9, 11)}) == "'barrier' 3 1");
  CHECK(Verdict({Timed("'kind': 'compute_callback'", 0, 10), barrier, first}) == "passed");
}

TEST_CASE("an instruction's own times must be in order", "[replay]") {
  CHECK(Verdict({Timed("'submit_us': 5", 5, 5)}) == "passed");
  CHECK(Verdict({Timed("'submit_us': 6", 5, 9)}) == "'times' 1 null");
  CHECK(Verdict({Timed("'submit_us': 0", 5, 4)}) == "'times' 1 null");
}

TEST_CASE("check says what it could not see, and passes nothing unseen", "[replay]") {
  const TempFile partial(Native({Timed("'writes': ['x']", 0, 1), "'op': 'lost'", "'dropped': 2"}));
  const Json report = RunJson({"check", partial.path()});
  CHECK(report["checked"] == 1);
  CHECK(report["unchecked"] == 1);
  CHECK(report["dropped_records"] == 2);
  CHECK(Contains(report.Text("warnings"), "the first is 2 'lost'"));
  CheckOneLineError(RunReplay({"check", Example("tiny_views")}), 1, "no observed times");
  CHECK_FALSE(CheckOrder(RandomTrace(3, 0)).passed());
}

TEST_CASE("check names the first violation", "[replay]") {
  const TempFile file(Native({Timed("'writes': ['x']", 0, 10), Timed("'reads': ['x']", 9, 20),
                              Timed("'writes': ['x']", 1, 2)}));
  const ToolResult result = RunReplay({"check", file.path()});
  CHECK(result.status == 1);
  CHECK(Contains(result.out,
                 "instruction 2 'op' starts at 9 us, before instruction 1 'op' ends at "
                 "10 us; they conflict on 'x'"));
}

bool Misordered(const trace::Instruction& first, const trace::Instruction& second) {
  const bool ordered =
      first.launched && second.launched && first.stream == second.stream
          ? second.times.start >= first.times.start && second.times.end >= first.times.end
          : second.times.start >= first.times.end;
  for (const trace::Access& a : first.accesses) {
    for (const trace::Access& b : second.accesses) {
      if (!ordered && a.storage == b.storage &&
          std::max(a.begin, b.begin) < std::min(a.end, b.end) && a.use != trace::Use::kAfter &&
          (a.writes() || b.writes())) {
        return true;
      }
    }
  }
  return false;
}

TEST_CASE("the check agrees with a comparison of every pair", "[replay]") {
  int passed = 0;
  constexpr unsigned kTraces = 1000;
  for (unsigned seed = 0; seed < kTraces; ++seed) {
    trace::Trace trace = RandomTrace(20, seed, {.ranges = true, .all_uses = true});
    trace.names = {"cuda:0/0", "npu:0/0"};
    std::mt19937 random(seed);
    std::optional<size_t> expected;
    for (size_t i = 0; i < trace.instructions.size(); ++i) {
      trace::Instruction& each = trace.instructions[i];
      each.launched = random() % 4 != 0;
      each.stream = random() % 4 == 0 ? 1 : 0;
      const auto start = static_cast<double>(4 * i + random() % 6);
      each.times = {.start = start, .end = start + static_cast<double>(random() % (1 + seed % 12))};
      for (size_t j = 0; j < i && !expected; ++j) {
        if (Misordered(trace.instructions[j], each)) expected = i;
      }
    }
    CAPTURE(seed);
    const std::optional<trace::Violation> violation = CheckOrder(trace).violation;
    REQUIRE(violation.has_value() == expected.has_value());
    passed += violation ? 0 : 1;
    if (!violation) continue;
    REQUIRE(violation->instruction == *expected);
    REQUIRE(Misordered(trace.instructions[*violation->earlier], trace.instructions[*expected]));
  }
  CHECK(passed > 100);
  CHECK(passed < 900);
}

}  // namespace
}  // namespace eagervm::testing
