#include <string>
#include <vector>

#include "replay/report.h"
#include "support/catch.h"
#include "trace/files.h"

namespace eagervm::testing {
namespace {

// 1 (10) feeds 2 (5) and 3 (20), which feed 4 (1). 5 (2) overwrites what 2 and 3 read.
std::string Diamond() {
  return Native({"'object': 'w', 'bytes': 1000", "'object': 'a', 'bytes': 100",
                 "'object': 'b', 'bytes': 20", "'object': 'c', 'bytes': 3",
                 "'object': 'd', 'bytes': 1",
                 "'op': 'mm', 'reads': ['w'], 'overwrites': ['a'], 'duration_us': 10",
                 "'op': 'relu', 'reads': ['a'], 'overwrites': ['b'], 'duration_us': 5",
                 "'op': 'mm', 'reads': ['a'], 'overwrites': ['c'], 'duration_us': 20",
                 "'op': 'add', 'reads': ['b', 'c'], 'overwrites': ['d'], 'duration_us': 1",
                 "'op': 'fill', 'writes': ['a'], 'duration_us': 2"});
}

Json Analyze(const std::string& text, std::vector<std::string> arguments = {}) {
  const TempFile file(text);
  arguments.insert(arguments.begin(), {"analyze", file.path()});
  return RunJson(arguments);
}

TEST_CASE("analyze gives the critical path, its operators and the slack", "[replay]") {
  const Json report = Analyze(Diamond());
  CHECK(report["total_us"] == 38);
  CHECK(report["critical_path_us"] == 32);
  CHECK(report["critical_path_instructions"] == 3);
  CHECK(report.Text("critical_path") == "[1,3,5]");
  CHECK(report.Text("critical_path_by_operator") ==
        "[{'op':'mm','count':2,'total_us':30},{'op':'fill','count':1,'total_us':2}]");
  CHECK(report.Text("slack") == "[0,15,0,1,0]");
  CHECK(report["instructions_without_slack"] == 3);
  // 5 + 10 + 2 are left.
  CHECK(Contains(report.Text("advice"), "mm twice as fast: 15 us (47%)"));
}

TEST_CASE("--why names the predecessor that ends last, the hazard and the storage", "[replay]") {
  const auto why = [](const char* number) {
    const Json report = Analyze(Diamond(), {"--why", number});
    return report.Text("why/predecessor") + report.Text("why/hazard") + report.Text("why/storage");
  };
  CHECK(why("1") == "nullnullnull");
  CHECK(why("4") == "3'RAW''c'");
  CHECK(why("5") == "3'WAR''a'");
  CHECK(Analyze(Diamond(), {"--why", "5"}).Size("why/all") == 3);
  const TempFile file(Diamond());
  CHECK(Contains(RunReplay({"analyze", file.path(), "--why", "5"}).out, "3 mm: WAR on a\n"));
  CheckOneLineError(RunReplay({"analyze", file.path(), "--why", "6"}), 1, "no instruction 6");

  const Json views = RunJson({"analyze", Example("tiny_views"), "--why", "8"});
  CHECK(views["why/predecessor"] == 6);
  CHECK(views.Text("why/hazard") == "'WAR'");
}

TEST_CASE("peak memory comes from lifetimes, or from counters", "[replay]") {
  const Json sized = Analyze(Diamond());
  CHECK(sized["peak_memory_bytes"] == 1124);
  CHECK(sized["peak_memory_instruction"] == 4);
  CHECK(Analyze(Native({"'object': 'a', 'bytes': 8", "'object': 'b', 'bytes': 5",
                        "'op': 'x', 'overwrites': ['a']",
                        "'op': 'y', 'overwrites': ['b']"}))["peak_memory_bytes"] == 8);
  CHECK(Analyze(Native({"'op': 'x', 'writes': ['a']"})).Text("peak_memory_bytes") == "null");

  const Json counted =
      Analyze(Native({"'op': 'x'", "'counter': 'memory 0', 'time_us': 1, 'value': 50",
                      "'counter': 'memory 0', 'time_us': 3, 'value': 10",
                      "'counter': 'memory 1', 'time_us': 2, 'value': 7",
                      "'counter': 'other', 'time_us': 2, 'value': 999"}));
  CHECK(counted["peak_memory_bytes"] == 57);
  CHECK(counted["peak_memory_time_us"] == 2);
}

TEST_CASE("barriers and callbacks lengthen the critical path", "[replay]") {
  const auto length = [](const std::string& kind, const std::string& use = "writes") {
    return Analyze(Native({"'op': 'a', '" + use + "': ['x'], 'duration_us': 10",
                           "'op': 's', 'kind': '" + kind + "', 'duration_us': 4",
                           "'op': 'b', 'duration_us': 7"}))["critical_path_us"];
  };
  CHECK(length("instruction") == 10);
  CHECK(length("barrier") == 17);
  CHECK(length("compute_callback") == 14);
  CHECK(length("infer_callback") == 10);
  CHECK(length("infer_callback", "resolves") == 14);
}

TEST_CASE("a step begins with the memory that earlier steps left", "[replay]") {
  const TempFile file(Native({"'op': 'a', 'step': 1, 'start_us': 0, 'end_us': 4",
                              "'op': 'b', 'step': 2, 'start_us': 5, 'end_us': 9",
                              "'counter': 'memory 0', 'time_us': 1, 'value': 500",
                              "'counter': 'memory 0', 'time_us': 2, 'value': 50",
                              "'counter': 'memory 1', 'time_us': 6, 'value': 7"}));
  CHECK(RunJson({"analyze", file.path(), "--step", "2"})["peak_memory_bytes"] == 57);
}

TEST_CASE("callbacks are no reason for more streams", "[replay]") {
  const auto advice = [](const std::string& kind) {
    return Analyze(Native({"'op': 's', 'kind': '" + kind + "', 'duration_us': 9",
                           "'op': 'a', 'writes': ['x'], 'duration_us': 10"}))
        .Text("advice");
  };
  CHECK(Contains(advice("instruction"), "More streams: up to 1.90"));
  CHECK(Contains(advice("compute_callback"), "Not more streams"));
}

TEST_CASE("without durations analyze counts instructions, and says so", "[replay]") {
  const Json report = RunJson({"analyze", Example("tiny_views")});
  CHECK(report.Text("unit") == "'instructions'");
  CHECK(report.Text("critical_path_us") == "null");
  CHECK(report.Size("critical_path") == 5);
  CHECK(Contains(RunReplay({"analyze", Example("tiny_views")}).out, "no durations"));
}

TEST_CASE("a recorded run's durations, idle time and drops are reported", "[replay]") {
  const Json report = Analyze(
      Native({"'op': 'a', 'submit_us': 0, 'start_us': 1, 'end_us': 4", "'dropped': 3",
              "'op': 'b', 'start_us': 10, 'end_us': 20, 'device_start_us': 12, 'device_end_us': 14",
              "'op': 'c'"}));
  CHECK(report["total_us"] == 5);
  CHECK(report["untimed_instructions"] == 1);
  CHECK(report.Text("observed") == "{'makespan_us':20,'running_us':13,'starved_us':6}");
  CHECK(report["dropped_records"] == 3);
  CHECK(Contains(report.Text("warnings"), "dropped 3 records"));
}

TEST_CASE("--step and --host-waits change the figures, and convert keeps the change", "[replay]") {
  const TempFile file(Native({"'op': 'before', 'writes': ['z'], 'step': 1, 'duration_us': 100",
                              "'op': 'item', 'reads': ['a'], 'host_wait': true, 'step': 2, "
                              "'duration_us': 3",
                              "'op': 'next', 'writes': ['b'], 'step': 2, 'duration_us': 4"}));
  CHECK(RunJson({"analyze", file.path(), "--step", "2"})["critical_path_us"] == 4);
  const TempFile converted("");
  RunJson({"convert", file.path(), "--step", "2", "--host-waits", "-o", converted.path()});
  for (const Json& report :
       {RunJson({"analyze", file.path(), "--step", "2", "--host-waits", "--why", "2"}),
        RunJson({"analyze", converted.path(), "--why", "2"})}) {
    CHECK(report["instructions"] == 2);
    CHECK(report["storages"] == 2);
    CHECK(report["critical_path_us"] == 7);
    CHECK(report.Text("why/hazard") == "'host_wait'");
  }
  CHECK(RunJson({"whatif", file.path(), "--step", "2",
                 "--host-waits"})["scenarios/7/makespan_us"] == 7);
  CheckOneLineError(RunReplay({"analyze", file.path(), "--step", "3"}), 1, "the last is 2");
}

}  // namespace
}  // namespace eagervm::testing
