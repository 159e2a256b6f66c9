#include "replay/replay.h"

#include <algorithm>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "replay/checksum.h"
#include "replay/random_trace.h"
#include "replay/report.h"
#include "support/catch.h"
#include "trace/analysis/plan.h"
#include "trace/files.h"

namespace eagervm::testing {
namespace {

using trace::Dependencies;
using trace::Instruction;
using trace::Trace;
using Storages = std::vector<trace::StorageId>;

Instruction Op(const Storages& reads, const Storages& writes) {
  Instruction instruction;
  for (const trace::StorageId id : reads) instruction.accesses.push_back({id, trace::Use::kRead});
  for (const trace::StorageId id : writes) instruction.accesses.push_back({id, trace::Use::kWrite});
  return instruction;
}

Trace MakeTrace(std::vector<Instruction> instructions) {
  Trace trace;
  trace.names = {"op"};
  trace.instructions = std::move(instructions);
  trace.num_storages = 8;
  return trace;
}

std::vector<int> StreamsOf(const Trace& trace, int streams) {
  return MakePlan(trace::Job::Create({&trace, 1}).value(), {streams}).stream_of[0];
}

bool MatchesSerial(const Trace& trace, const std::vector<size_t>& order) {
  const replay::ChecksumLayout layout(trace);
  replay::Checksum checksum(layout);
  for (const size_t index : order) checksum.Execute(index);
  return checksum.Total() == replay::SerialChecksum(trace, layout);
}

TEST_CASE("the checksum changes when one dependency is broken", "[replay]") {
  // The last instruction writes the storage again, which must not hide the damage.
  const Instruction read = Op({0}, {});
  const Instruction write = Op({}, {0});
  CHECK_FALSE(MatchesSerial(MakeTrace({write, read, write}), {1, 0, 2}));
  CHECK_FALSE(MatchesSerial(MakeTrace({read, write, write}), {1, 0, 2}));
  CHECK_FALSE(MatchesSerial(MakeTrace({write, write, write}), {1, 0, 2}));
  CHECK(MatchesSerial(MakeTrace({read, read, write}), {1, 0, 2}));
}

TEST_CASE("the checksum changes when an instruction is lost or runs twice", "[replay]") {
  const Trace trace = MakeTrace({Op({}, {}), Op({}, {})});
  CHECK_FALSE(MatchesSerial(trace, {1}));
  CHECK_FALSE(MatchesSerial(trace, {0, 0, 1}));
}

TEST_CASE("of all orders, exactly those that respect the dependencies match", "[replay]") {
  const unsigned seed = GENERATE(range(0U, 20U));
  const Trace trace = RandomTrace(6, seed, {.ranges = seed % 2 == 1});
  const Dependencies dependencies(trace);
  std::vector<size_t> order(trace.instructions.size());
  std::iota(order.begin(), order.end(), 0);
  do {
    bool legal = true;
    for (auto place = order.begin(); place != order.end(); ++place) {
      for (const trace::Dependency& dependency : dependencies.of(*place)) {
        if (std::find(order.begin(), place, dependency.on) == place) legal = false;
      }
    }
    REQUIRE(MatchesSerial(trace, order) == legal);
  } while (std::next_permutation(order.begin(), order.end()));
}

TEST_CASE("chains keep their stream and independent work spreads", "[replay]") {
  const Trace trace =
      MakeTrace({Op({}, {0}), Op({}, {1}), Op({0}, {2}), Op({1}, {3}), Op({2, 3}, {4})});
  CHECK(StreamsOf(trace, 2) == std::vector{0, 1, 0, 1, 0});
  CHECK(StreamsOf(trace, 1) == std::vector{0, 0, 0, 0, 0});
}

TEST_CASE("a long random trace is verified on the VM", "[replay]") {
  const int streams = GENERATE(1, 2, 8, 100);
  const bool everything = GENERATE(false, true);
  const Trace trace = RandomTrace(5000, streams, {everything, everything, everything});
  const absl::StatusOr<replay::ReplayResult> result =
      replay::Replay(trace, {StreamsOf(trace, streams)});
  REQUIRE(result.ok());
  CHECK(result->verified);
}

TEST_CASE("a storage with very many ranges keeps few words", "[replay]") {
  Trace trace = MakeTrace(std::vector<Instruction>(5000));
  for (uint64_t i = 0; i < 5000; ++i) {
    trace.instructions[i].accesses = {{0, trace::Use::kWrite, i, i + 1}, {0, trace::Use::kRead}};
  }
  CHECK(replay::ChecksumLayout(trace).words() <
        replay::ChecksumLayout::kMaxWordsPerStorage + trace.num_storages);
}

TEST_CASE("a run keeps to barriers and callbacks", "[replay]") {
  Trace trace = MakeTrace(std::vector<Instruction>(4));
  trace.instructions[1].kind = trace::Kind::kBarrier;
  trace.instructions[3].kind = trace::Kind::kComputeCallback;
  std::vector<size_t> order;  // Nothing else orders the three.
  const auto work = [&](size_t index) {
    order.push_back(index);
    return absl::OkStatus();
  };
  const absl::StatusOr<replay::ReplayResult> result =
      replay::Replay(trace, {{0, 0, 1, 0}, {}, work});
  REQUIRE(result.ok());
  std::vector<size_t> expected;
  for (int pass = 0; pass < result->passes; ++pass) expected.insert(expected.end(), {0, 2, 3});
  CHECK(order == expected);
}

TEST_CASE("run --json gives the figures of the bundled traces", "[replay]") {
  const int streams = GENERATE(1, 2, 8);
  const auto check = [&](const std::string& name, const std::vector<double>& figures,
                         size_t warnings) {
    CAPTURE(name, streams);
    const Json report = RunJson({"run", Example(name), "--streams", std::to_string(streams)});
    CHECK(std::vector{report["instructions"], report["storages"],
                      report["critical_path_instructions"], report["collectives"]} == figures);
    CHECK(report.Text("verified") == "true");
    CHECK(report["ns_per_instruction"] > 0);
    CHECK(report.Size("warnings") == warnings);
  };
  check("tiny_views", {10, 7, 5, 0}, 0);
  check("mlp_adam", {84, 73, 25, 0}, 0);
  check("ddp_rank0", {91, 51, 25, 3}, 0);
  check("quoted_name", {3, 2, 3, 0}, 1);
}

TEST_CASE("a trace without operators gives zeros and a warning", "[replay]") {
  const TempFile empty(TraceText({}));
  const Json report = RunJson({"run", empty.path()});
  for (const char* key : {"instructions", "storages", "critical_path_instructions", "collectives",
                          "ns_per_instruction"}) {
    CHECK(report[key] == 0);
  }
  CHECK(report.Size("warnings") == 1);
  CHECK(RunJson({"analyze", empty.path()}).Size("critical_path") == 0);
  CHECK(RunJson({"whatif", empty.path()})["scenarios/0/makespan_instructions"] == 0);
}

TEST_CASE("run --timed predicts as whatif does, and refuses what it cannot time", "[replay]") {
  const TempFile file(Native({"'op': 'a', 'duration_us': 30", "'op': 'b', 'duration_us': 20"}));
  for (const auto& [streams, predicted] : {std::pair("1", 50), std::pair("2", 30)}) {
    const Json report = RunJson({"run", file.path(), "--timed", "--streams", streams});
    CHECK(report["predicted_us"] == predicted);
    CHECK(report.Text("verified") == "true");
  }
  CheckOneLineError(RunReplay({"run", Example("tiny_views"), "--timed"}), 1, "needs durations");
  const TempFile endless(Native({"'op': 'a', 'duration_us': 1e12"}));
  CheckOneLineError(RunReplay({"run", endless.path(), "--timed"}), 1, "more than a day");
}

TEST_CASE("run prints a summary, and its warnings on standard error", "[replay]") {
  const ToolResult result = RunReplay({"run", Example("quoted_name"), "--streams", "010"});
  CHECK(result.status == 0);
  CHECK(Contains(result.out, "instructions   3\n"));
  CHECK(Contains(result.out, "streams        10\n"));
  CHECK(Contains(result.out, "verified against a serial run"));
  CHECK(Contains(result.err, "warning: " + Example("quoted_name") + ":46: repaired a name"));
}

TEST_CASE("a missing, empty or foreign file gives one line and status 1", "[replay]") {
  CheckOneLineError(RunReplay({"run", "no\nsuch"}), 1, "no\\x0asuch: cannot open: No such file");
  CheckOneLineError(RunReplay({"run", TempFile("").path(), "--json"}), 1, "the file is empty");
  CheckOneLineError(RunReplay({"run", TempFile(Gzip(R"({"traceEvents": []})")).path()}), 1,
                    "Kineto");
}

TEST_CASE("bad usage gives one line and status 2", "[replay]") {
  CheckOneLineError(RunReplay({}), 2, "subcommand is required");
  CheckOneLineError(RunReplay({"rnu"}), 2, "rnu");
  CheckOneLineError(RunReplay({"run"}), 2, "TRACE is required");
  CheckOneLineError(RunReplay({"run", Example("tiny_views"), "--fast"}), 2, "--fast");
  CheckOneLineError(RunReplay({"run", "a", "b"}), 2, "not expected: b");
  CheckOneLineError(RunReplay({"run", "a", "--timed", "--kernels"}), 2, "exclude");
  CheckOneLineError(RunReplay({"run", "a", "--timed", "--device", "cuda:0"}), 2, "need a CPU");
  CheckOneLineError(RunReplay({"analyze", "a", "--why", "0"}), 2, "--why");
  CheckOneLineError(RunReplay({"convert", "a"}), 2, "--output is required");
  CheckOneLineError(RunReplay({"whatif", "a", "b", "--profile", "p"}), 2, "once for each trace");
  for (const char* scale : {"add", "add=", "add=-1", "add=nan", "add=inf", "add=2x"}) {
    CheckOneLineError(RunReplay({"whatif", "a", "--scale", scale}), 2, "NAME=FACTOR");
  }
  for (const char* count : {"0", "-1", "2.5", "many", "1025", "99999999999"}) {
    CheckOneLineError(RunReplay({"run", Example("tiny_views"), "--streams", count}), 2,
                      "1 to 1024");
  }
}

TEST_CASE("--device takes any CPU, and refuses what is no CPU or GPU", "[replay]") {
  const ToolResult result = RunReplay({"run", Example("mlp_adam"), "--device", "cpu:3"});
  CHECK(result.status == 0);
  CHECK(Contains(result.out, "device         cpu:3\n"));
  for (const char* device : {"tpu:0", "cuda:", "cuda:-1", "CUDA", "0"}) {
    CheckOneLineError(RunReplay({"run", Example("tiny_views"), "--device", device}), 2, "--device");
  }
}

TEST_CASE("a missing GPU gives one line and status 1, even for a trace with warnings", "[replay]") {
  CheckOneLineError(RunReplay({"run", Example("quoted_name"), "--device", "cuda:9999"}), 1,
                    "cuda:9999 cannot be used");
}

TEST_CASE("help and version", "[replay]") {
  const ToolResult help = RunReplay({"run", "--help"});
  CHECK(help.status == 0);
  CHECK(Contains(help.out, "--streams"));
  CHECK(RunReplay({"--version"}).out == "eagervm-replay " EAGERVM_REPLAY_VERSION "\n");
}

}  // namespace
}  // namespace eagervm::testing
