// EAGERVM_TRACE, on a program in another process.
#include <fstream>
#include <string>
#include <utility>
#include <vector>

#include "profiler/recording.h"
#include "support/tool.h"

namespace eagervm::testing {
namespace {

struct Traced {
  ToolResult Try(const std::string& path, std::vector<std::string> arguments) const {
    arguments.insert(arguments.begin(), {"EAGERVM_TRACE=" + path, EAGERVM_TRACED_PROGRAM});
    return RunTool("/usr/bin/env", arguments);
  }
  // Returns what it prints.
  std::string Trace(std::string_view name, std::vector<std::string> arguments) const {
    const ToolResult result = Try(folder / name, std::move(arguments));
    CHECK(result.status == 0);
    ExpectText(result.err, "");
    return result.out;
  }
  Recording Whole(std::string_view name) const {
    Recording recording(folder / name);
    CHECK(recording.warnings.empty());
    return recording;
  }

  TempFolder folder;
};

TEST_CASE_METHOD(Traced, "a program is recorded with no change to it", "[environment]") {
  const std::string name = GENERATE("t.jsonl", "t.jsonl.gz");
  std::ofstream(folder / name) << std::string(100'000, 'x');
  Trace(name, {"plain"});
  ExpectText(folder.Listing(), name);
  ExpectText(Whole(name).Ops(), "first first last");
  CHECK(std::ifstream(folder / name).get() == (name == "t.jsonl" ? '{' : 0x1f));
}

TEST_CASE_METHOD(Traced, "ranks and Vms get files of their own", "[environment]") {
  Trace("a%r-%r.jsonl", {"plain", "12"});
  Trace("b.jsonl.gz", {"plain", "2"});
  Trace("c", {"two"});
  ExpectText(folder.Listing(), "a12-12.jsonl b.rank2.jsonl.gz c c.2");
  CHECK(Whole("a12-12.jsonl").rank == 12);
  ExpectText(Whole("c").Ops(), "first first last");
  ExpectText(Whole("c.2").Ops(), "second second");
}

TEST_CASE_METHOD(Traced, "a child process leaves its parent's file alone", "[environment]") {
  const std::string scene = GENERATE("idle-fork", "exec", "fork", "early-fork");
  // After a fork, sanitizers forbid new threads and take the memory of the lost ones for leaks.
  if (scene != "exec" && kSanitized) return;
  const std::string child = "t.pid" + Trace("t.gz", {scene}) + ".gz";
  ExpectText(Whole("t.gz").Ops(), "first first last");
  ExpectText(folder.Listing(), scene == "idle-fork" ? "t.gz" : "t.gz " + child);
  if (scene == "idle-fork") return;
  ExpectText(Whole(child).Ops(), scene == "exec" ? "first first last" : "child child");
}

TEST_CASE_METHOD(Traced, "exit finishes the file of a static or leaked Vm", "[environment]") {
  Trace("static.gz", {"static"});
  CHECK(Whole("static.gz")["slow"].times.end.has_value());
  Trace("stuck.gz", {"stuck"});
  const Recording recording = Whole("stuck.gz");
  ExpectText(recording.Ops(), "first first stuck");
  CHECK(recording["first"].times.end.has_value());
  CHECK(!recording["stuck"].times.end.has_value());
}

TEST_CASE_METHOD(Traced, "a killed program leaves what it had written", "[environment]") {
  const std::string name = GENERATE("t.jsonl", "t.jsonl.gz");
  CHECK(Try(folder / name, {"killed"}).status == -1);
  const Recording recording(folder / name);
  ExpectText(recording.Ops(), "part part part");
  CHECK(recording.num_storages == 1);
}

TEST_CASE_METHOD(Traced, "the program's own profiler works beside the file", "[environment]") {
  ExpectText(Trace("t", {"own"}), "3");
  ExpectText(Whole("t").Ops(), "first first own own own last");
  CHECK(Whole("t").spans.size() == 1);
}

TEST_CASE_METHOD(Traced, "a file that cannot be written fails Vm::Create", "[environment]") {
  for (const std::string& path : {folder / "missing/t", folder / "", std::string("/dev/full")}) {
    const ToolResult result = Try(path, {"plain"});
    CHECK(result.status == 3);
    ExpectContains(result.err, "EAGERVM_TRACE: " + path + ": cannot write: ");
  }
  CHECK(Try("", {"plain"}).status == 0);
}

TEST_CASE_METHOD(Traced, "standard output takes the trace of any rank", "[environment]") {
  std::ofstream(folder / "t") << Try("/dev/stdout", {"plain", "1"}).out;
  ExpectText(Whole("t").Ops(), "first first last");
}

}  // namespace
}  // namespace eagervm::testing
