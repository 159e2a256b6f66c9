// Durations from Kineto profiles.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <string>
#include <vector>

#include "support/catch.h"
#include "trace/invariants.h"
#include "trace/reading.h"

namespace eagervm::testing {
namespace {

using trace::Trace;
using Durations = std::vector<double>;
constexpr double kUntimed = -1;

// Times count from a moment in 2023, where a double has no digits to spare.
std::string Event(const std::string& category, const std::string& name, int64_t start,
                  double duration, const std::string& arguments, int thread = 7) {
  return fmt::format(
      R"({{"ph": "X", "cat": "{}", "name": "{}", "pid": 1, "tid": {}, "ts": {}, "dur": {}, "args": {{{}}}}})",
      category, name, thread, 1694128201000000 + start, duration, arguments);
}

// A `record_id` of 0 is left out.
std::string HostEvent(const std::string& name, int record_id, int64_t start, double duration) {
  return Event("cpu_op", name, start, duration,
               record_id == 0 ? "" : fmt::format(R"("Record function id": {})", record_id));
}

std::string LaunchEvent(int correlation, int64_t start, int thread = 7,
                        const std::string& category = "cuda_runtime") {
  return Event(category, "launch", start, 1, fmt::format(R"("correlation": {})", correlation),
               thread);
}

std::string DeviceEvent(int correlation, double duration, const std::string& category = "kernel") {
  return Event(category, "work", 900, duration, fmt::format(R"("correlation": {})", correlation),
               0);
}

// Event i, from 0, is on line 2 + i.
std::string ProfileText(const Strings& events) {
  std::string text = "{\"traceEvents\": [";
  for (const std::string& event : events) text += (text.ends_with('[') ? "\n" : ",\n") + event;
  return text + "\n]}\n";
}

// Operators whose ids, and so their record function ids, are 10, 20 and so on.
std::vector<Node> Operators(const Strings& names) {
  std::vector<Node> nodes;
  for (const std::string& name : names) {
    nodes.push_back({static_cast<int>(10 * (nodes.size() + 1)), name, name + "() -> ()"});
  }
  return nodes;
}

Trace Timed(const std::vector<Node>& nodes, const std::string& profile) {
  return ImportText(TraceText(nodes), {.profile = TempFile(profile).path()});
}

Durations DurationsOf(const Trace& trace) {
  Durations durations;
  durations.reserve(trace.instructions.size());
  for (const auto& i : trace.instructions) durations.push_back(i.duration_us.value_or(kUntimed));
  return durations;
}

TEST_CASE("recorded traces have the durations of their profiles", "[trace]") {
  struct Expected {
    const char* name;
    Counts counts;
    double total_us;
    double critical_path_us;
    int rank;
  };
  for (const auto& [name, counts, total_us, critical_path_us, rank] :
       {Expected{"tiny_views", {10, 7, 5, 0}, 10702.92, 8744.707, -1},
        Expected{"mlp_adam", {84, 73, 25, 0}, 22913.155, 14866.447, -1},
        Expected{"cnn_sgd", {205, 224, 58, 0}, 32168.152, 23713.165, -1},
        Expected{"kv_decode", {480, 152, 136, 0}, 39507.637, 18415.094, -1},
        Expected{"ddp_rank0", {91, 51, 25, 3}, 34456.459, 16053.585, 0},
        Expected{"ddp_rank1", {91, 50, 25, 3}, 30403.192, 13585.072, 1},
        Expected{"quoted_name", {3, 2, 3, 0}, 179.056, 179.056, -1}}) {
    const std::string example = name;
    const Trace trace = ImportFile(ExampleTrace(example), {.profile = ExampleProfile(example)});
    CAPTURE(example, trace.warnings);
    CHECK(CountsOf(trace) == counts);
    CHECK(trace.warnings.size() == (example == "quoted_name" ? 2 : 0));
    CHECK(trace.rank.value_or(-1) == rank);
    CHECK(trace.unattributed_device_us == 0);

    const trace::Dependencies dependencies(trace);
    Durations ends = DurationsOf(trace);
    CHECK(std::ranges::count(ends, kUntimed) == 0);
    double total = 0;
    for (size_t i = 0; i < ends.size(); ++i) {
      double start = 0;
      for (const trace::Dependency& edge : dependencies.of(i))
        start = std::max(start, ends[edge.on]);
      total += ends[i];
      ends[i] += start;
    }
    CHECK(std::abs(total - total_us) < 1e-6);
    CHECK(std::abs(std::ranges::max(ends) - critical_path_us) < 1e-6);
  }
}

TEST_CASE("an event must have the instruction's name and record function id", "[trace]") {
  const Trace trace =
      Timed(Operators({"f", "f", "g", "h"}),
            ProfileText({HostEvent("f", 20, 0, 2.125), HostEvent("f", 10, 5, 1),
                         HostEvent("other", 30, 9, 3),
                         Event("cpu_op", "h", 20, 4, R"("External id": 40)"),
                         Event("python_function", "h", 20, 4, R"("Record function id": 40)")}));
  CHECK(DurationsOf(trace) == Durations{1, 2.125, kUntimed, kUntimed});
  CheckOneWarning(trace,
                  "no duration for 2 of 4 instructions, which match no event; the first is 'g'");
}

TEST_CASE("without ids, nodes and events of a name match in order if their counts are equal",
          "[trace]") {
  std::vector<Node> nodes = Operators({"f", "g", "f", "h"});
  nodes.insert(nodes.begin() + 1, {21, "f", "f() -> ()"});  // Within g.
  nodes.push_back({.id = 5, .name = "g"});                  // A label.
  const Trace trace = Timed(
      nodes,
      ProfileText({HostEvent("f", 0, 30, 3), HostEvent("f", 0, 10, 1), HostEvent("f", 0, 21, 9),
                   HostEvent("g", 0, 20, 2), Event("user_annotation", "g", 5, 99, ""),
                   HostEvent("h", 0, 40, 4), HostEvent("h", 0, 50, 5)}));
  CHECK(DurationsOf(trace) == Durations{1, 2, 3, kUntimed});
  CheckOneWarning(trace, "no duration for 1 of 4");
}

TEST_CASE("an instruction lasts as long as the device work that it launches", "[trace]") {
  const Trace trace = Timed(
      Operators({"launches", "view", "queries"}),
      ProfileText({HostEvent("launches", 10, 100, 50), HostEvent("view", 20, 200, 3),
                   HostEvent("queries", 30, 300, 5),
                   // At both ends, and twice with one correlation.
                   LaunchEvent(1, 100), DeviceEvent(1, 1), DeviceEvent(1, 2, "gpu_memset"),
                   LaunchEvent(2, 150, 7, "cuda_driver"), DeviceEvent(2, 4, "gpu_memcpy"),
                   LaunchEvent(3, 120), LaunchEvent(3, 121, 7, "cuda_driver"), DeviceEvent(3, 8),
                   // Just outside, on another thread, and never launched.
                   LaunchEvent(4, 99), DeviceEvent(4, 16), LaunchEvent(5, 151), DeviceEvent(5, 32),
                   LaunchEvent(6, 120, 8), DeviceEvent(6, 64), DeviceEvent(7, 128),
                   // A call that puts nothing on the device.
                   LaunchEvent(8, 301)}));
  // What is launched between two operators is an instruction, and the host's time is not work.
  CHECK(DurationsOf(trace) == Durations{16, 15, 32 + 64, 0, 0});
  CHECK(trace.names[trace.instructions[0].name] == "(launched outside any operator)");
  CHECK(trace.unattributed_device_us == 128);
  CHECK(trace.warnings.empty());
}

TEST_CASE("a gloo collective lasts as long as the workers' events up to the next collective",
          "[trace]") {
  const Trace trace =
      Timed(Operators({"c10d::a", "f", "c10d::b", "c10d::c"}),
            ProfileText({HostEvent("c10d::a", 10, 0, 1), HostEvent("f", 20, 2, 2),
                         HostEvent("c10d::b", 30, 5, 3), HostEvent("c10d::c", 40, 9, 4),
                         HostEvent("gloo:early", 9, 0, 1000), HostEvent("gloo:a", 11, 50, 100),
                         HostEvent("gloo:a", 29, 50, 200), HostEvent("gloo:c", 99, 50, 400)}));
  CHECK(DurationsOf(trace) == Durations{300, 2, 3, 400});
}

TEST_CASE("a profile from another run is flagged", "[trace]") {
  const auto first_warning = [](const Trace& trace) {
    return trace.warnings.empty() ? "" : trace.warnings[0];
  };
  const auto mixed = [&](const std::string& name, const std::string& profile) {
    return first_warning(ImportFile(ExampleTrace(name), {.profile = ExampleProfile(profile)}));
  };
  CHECK(Contains(mixed("ddp_rank0", "ddp_rank1"),
                 "from another run: it is of process 8147 and the trace of process 8146"));
  // These two come from one process.
  CHECK(
      Contains(mixed("mlp_adam", "cnn_sgd"), "from another run: most instructions have no event"));

  const TempFile other_batch(ReplaceAll(ReadText(ExampleProfile("mlp_adam")), "[64, ", "[32, "));
  CHECK(
      Contains(first_warning(ImportFile(ExampleTrace("mlp_adam"), {.profile = other_batch.path()})),
               "from another run: the input shapes of"));

  std::vector<Node> nodes = Operators({"f"});
  nodes.push_back({.id = 1, .name = "ProfilerStep#4"});
  const auto with_step = [&](const std::string& step) {
    return Timed(nodes, ProfileText({HostEvent("f", 0, 1, 1), HostEvent(step, 0, 0, 9)}));
  };
  CHECK(with_step("ProfilerStep#4").warnings.empty());
  CheckOneWarning(with_step("ProfilerStep#9"), "it starts at step 9 and the trace at step 4");

  const Trace device_only = Timed(nodes, ProfileText({DeviceEvent(1, 5)}));
  CHECK(Contains(first_warning(device_only), "the profile holds no operators"));
  CHECK(device_only.unattributed_device_us == 5);
}

TEST_CASE("the spelling of a profile changes nothing", "[trace]") {
  const std::string text = ReadText(ExampleProfile("tiny_views"));
  const auto read = [](const std::string& profile) {
    const Trace trace =
        ImportFile(ExampleTrace("tiny_views"), {.profile = TempFile(profile).path()});
    CHECK(trace.warnings.empty());
    return NativeText(trace);
  };
  Strings spellings = Spellings(text);
  spellings.push_back(ReplaceAll(text, "\"ph\"", R"("é": {"dur": -1, "cat": NaN}, "ph")"));
  spellings.push_back(ReplaceAll(text, "\"pid\": 8144", R"("pid": "8144")"));
  spellings.push_back(ReplaceAll(text, "\"schemaVersion\"", R"("nodes": 2, "format": "x", "v")"));
  const std::string expected = read(text);
  for (const std::string& spelling : spellings) CHECK(read(spelling) == expected);
}

TEST_CASE("a damaged profile is repaired with a warning", "[trace]") {
  const std::vector<Node> nodes = Operators({"f", "é"});
  const std::string text =
      ProfileText({HostEvent("f", 10, 0, 1), HostEvent("é", 20, 5, 2), HostEvent("g", 30, 9, 3)});
  const auto check = [&](const std::string& profile, const std::string& warning) {
    const Trace trace = Timed(nodes, profile);
    CHECK(DurationsOf(trace) == Durations{1, 2});
    CheckOneWarning(trace, warning);
  };
  check(ReplaceAll(text, "\"g\"", R"("a "g" b")"), ":4: repaired a name");
  check(ReplaceAll(text, "\"dur\": 3", "\"dur\": -3"),
        ":4: took an event's negative duration for 0");
  check(text.substr(0, text.size() - 20), "the file stops early; kept every complete event (2)");
}

TEST_CASE("a file in the wrong role, or a faulty profile, is refused by name", "[trace]") {
  const auto refused = [](const std::string& profile, const std::string& cause,
                          const trace::Limits& limits = {}) {
    const TempFile file(profile);
    const TempFile trace(TraceText(Operators({"f"})));
    const std::string message(
        trace::ReadTrace(trace.path(), {.limits = limits, .profile = file.path()})
            .status()
            .message());
    CAPTURE(message, cause);
    CHECK(message.starts_with(file.path() + ":"));
    CHECK(Contains(message, cause));
  };
  const std::string text = ProfileText({HostEvent("f", 10, 0, 1)});
  refused(TraceText(Operators({"f"})), "this is a trace, not a Kineto profile");
  refused(ReadText(kVersion1), "this is a trace, not a Kineto profile");
  refused("", "the file is empty");
  refused("[]", "not a Kineto profile: it is a JSON array");
  refused("{}", "it has no \"traceEvents\"");
  refused(text.substr(0, 30), "stops before its first complete event");
  refused(ReplaceAll(text, "\"dur\": 1", R"("dur": "1")"),
          R"(:2: in event 'f': "dur" is missing or)");
  refused(ReplaceAll(text, "\"dur\": 1", "\"dur\": 1e30"),
          R"(:2: in event 'f': "dur" is missing or)");
  refused(ReplaceAll(text, "\"name\"", "\"title\""), ":2: in an event: \"name\" is missing");
  refused(ReplaceAll(text, "\n]", "], \"traceEvents\": []"), "appears twice");
  refused(Gzip(text + std::string(9999, ' ')), "larger than the limit of 4 KiB",
          {.max_bytes = 4096});
  refused(ProfileText({Event("x", "x", 0, 0, "\"x\": " + std::string(99, '['))}), ":2: nesting is");

  const std::string profile = ExampleProfile("tiny_views");
  CHECK(Contains(trace::ReadTrace(kVersion1, {.profile = profile}).status().ToString(),
                 "version1.jsonl: this is a native trace, which holds its own durations"));
  CHECK(Contains(
      trace::ReadTrace(profile, {.profile = ExampleTrace("tiny_views")}).status().ToString(),
      "kineto.json.gz: this is a Kineto profile"));
  CHECK(absl::IsNotFound(
      trace::ReadTrace(ExampleTrace("tiny_views"), {.profile = profile + ".missing"}).status()));
}

}  // namespace
}  // namespace eagervm::testing
