// Replays real traces: the project's own, and a corpus that is kept beside the repository because
// some of it is third-party.
#include <simdjson.h>

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "replay/report.h"
#include "support/catch.h"
#include "trace/files.h"

namespace eagervm::testing {
namespace {

constexpr int kMesonSkip = 77;
constexpr double kLastDigit = 0.0011;

using NamedFigures = std::map<std::string, double>;

void CheckFigures(const Json& report, const NamedFigures& expected) {
  for (const auto& figure : expected) {
    CAPTURE(figure.first, report[figure.first]);
    CHECK(std::abs(report[figure.first] - figure.second) < kLastDigit);
  }
}

// The corpus's figures follow rules that leave out the order of a group's collectives and work
// outside operators, and that count the host's time beside a device. These are the ones that
// differ.
NamedFigures CorrectionsOf(std::string_view trace) {
  const std::map<std::string_view, NamedFigures> corrections = {
      {"ddp_rank0", {{"critical_path_us", 26447.506}}},
      {"ddp_rank1", {{"critical_path_us", 22165.662}}},
      {"ddp5_rank0", {{"critical_path_us", 77809.909}}},
      {"collectives_rank0", {{"critical_path_instructions", 12}, {"critical_path_us", 28783.36}}},
      {"chakra_102", {{"critical_path_instructions", 13}}},
      {"hta_simple_add", {{"total_us", 87393}}},
      {"param_dlrm_rank0",
       {{"instructions", 657},
        {"timed_instructions", 657},
        {"critical_path_instructions", 78},
        {"total_us", 7367},
        {"critical_path_us", 5871},
        {"unattributed_device_us", 0}}},
      {"param_dlrm_rank1",
       {{"instructions", 657},
        {"timed_instructions", 657},
        {"critical_path_instructions", 79},
        {"total_us", 12917},
        {"critical_path_us", 11409},
        {"unattributed_device_us", 203}}}};
  const auto found = corrections.find(trace);
  return found != corrections.end() ? found->second : NamedFigures();
}

// Each trace that the folder's figures.json lists must give those figures, also once converted.
void CheckFolder(const std::string& folder) {
  simdjson::dom::parser parser;
  const simdjson::dom::object corpus = parser.load(folder + "figures.json");
  REQUIRE(corpus.size() > 0);
  for (const auto entry : corpus) {
    const std::string file = folder + std::string(std::string_view{entry.value["trace"]});
    NamedFigures expected = CorrectionsOf(entry.key);
    for (const auto figure : simdjson::dom::object(entry.value["figures"])) {
      expected.emplace(figure.key, double(figure.value));
    }
    CAPTURE(file);
    const auto report = [&](std::vector<std::string> arguments) {
      arguments.push_back(file);
      if (std::string_view profile; entry.value["profile"].get(profile) == simdjson::SUCCESS) {
        arguments.push_back("--profile=" + folder + std::string(profile));
      }
      return RunJson(arguments);
    };

    const Json analysis = report({"analyze"});
    CheckFigures(analysis, expected);
    const TempFile converted("");
    CheckFigures(report({"convert", "-o", converted.path()}), expected);
    const Json again = RunJson({"analyze", converted.path()});
    CheckFigures(again, expected);
    CHECK(again.Text("peak_memory_bytes") == analysis.Text("peak_memory_bytes"));

    const bool broken = entry.key == "quoted_name" || entry.key == "unfinished";
    CHECK(RunJson({"analyze", file}).Size("warnings") == (broken ? 1 : 0));
    for (const char* streams : {"1", "2", "8"}) {
      const Json run = report({"run", "--streams", streams});
      CHECK(run.Text("verified") == "true");
      CheckFigures(run, expected);
    }
    CHECK(report({"run", "--pool"}).Text("verified") == "true");
    CHECK(report({"run", "--byte-ranges", "--host-waits"}).Text("verified") == "true");

    const bool timed = analysis.Text("unit") == "'us'";
    const std::string makespan = timed ? "/makespan_us" : "/makespan_instructions";
    const Json whatif = report({"whatif"});
    CHECK(std::abs(whatif["scenarios/0" + makespan] -
                   analysis[timed ? "total_us" : "instructions"]) < kLastDigit);
    if (analysis["collectives"] == 0) {
      CHECK(whatif["scenarios/7" + makespan] ==
            analysis[timed ? "critical_path_us" : "critical_path_instructions"]);
    }
  }
}

TEST_CASE("the project's own traces give their reference figures", "[replay]") {
  CheckFolder(EAGERVM_SOURCE_ROOT "/tests/replay/fixtures/");
}

// Hidden, so that it is a test of its own and its skip is seen.
TEST_CASE("the corpus gives its reference figures", "[.]") {
  const std::string folder = EAGERVM_SOURCE_ROOT "/../shared/traces/";
  if (!std::filesystem::exists(folder)) {
    // Catch2 2 has no way to skip.
    std::printf("skipped: there is no trace corpus at %s\n", folder.c_str());
    std::fflush(stdout);
    std::_Exit(kMesonSkip);
  }
  CheckFolder(folder);
}

}  // namespace
}  // namespace eagervm::testing
