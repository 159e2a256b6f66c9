// The native format: what version 1 promises, and how its faults are reported.
#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <limits>
#include <string>
#include <vector>

#include "support/catch.h"
#include "trace/invariants.h"
#include "trace/native_writer.h"
#include "trace/reading.h"

namespace eagervm::testing {
namespace {

using trace::Access;
using trace::Instruction;
using trace::Kind;
using trace::kNone;
using trace::Supplement;
using trace::Trace;
using trace::Use;
using Accesses = std::vector<Access>;

std::string WithHeader(const std::string& lines) {
  return "{\"format\": \"eagervm-trace\", \"version\": 1}\n" + lines;
}

std::string Repeated(const std::string& text, size_t times) {
  std::string all;
  while (times-- > 0) all += text;
  return all;
}

// Collective, brief, launched, skipped and host_wait.
std::string FlagsOf(const Instruction& i) {
  std::string flags;
  for (const bool flag : {i.collective, i.brief, i.launched, i.skipped, i.host_wait}) {
    flags += flag ? '1' : '0';
  }
  return flags;
}

// Files of version 1 must stay readable, so neither that file nor these values may change.
TEST_CASE("every key of version 1 is read, before and after a round trip", "[trace]") {
  Trace trace = ImportFile(kVersion1);
  if (GENERATE(false, true)) trace = ImportText(NativeText(trace));
  CHECK(trace.format == "eagervm-trace, version 1");
  CHECK(trace.warnings.empty());
  CHECK(trace.rank == 3);
  CHECK(trace.origin_us == 1790000000000000);
  CHECK(trace.unattributed_device_us == 2.5);
  CHECK(trace.dropped == 5);

  REQUIRE(trace.num_storages == 5);
  REQUIRE(trace.storage_names.size() == 5);
  REQUIRE(trace.storage_bytes.size() == 5);
  const auto id = [&](const char* name) {
    const auto found = std::ranges::find(trace.storage_names, name);
    REQUIRE(found != trace.storage_names.end());
    return static_cast<trace::StorageId>(found - trace.storage_names.begin());
  };
  CHECK(trace.storage_bytes[id("x")] == 4096);
  CHECK(trace.storage_bytes[id("y")] == 24);
  CHECK(trace.storage_bytes[id("w")] == 0);

  Strings names, flags;
  std::vector<Kind> kinds;
  for (const Instruction& instruction : trace.instructions) {
    names.push_back(trace.names.at(instruction.name));
    flags.push_back(FlagsOf(instruction));
    kinds.push_back(instruction.kind);
  }
  REQUIRE(names == Strings{"plain", "matmul", "all_reduce", "barrier", "on shape", "on value"});
  CHECK(flags == Strings{"00000", "01100", "10000", "10000", "00010", "00001"});
  CHECK(kinds == std::vector{Kind::kInstruction, Kind::kInstruction, Kind::kInstruction,
                             Kind::kBarrier, Kind::kInferCallback, Kind::kComputeCallback});

  const Instruction& plain = trace.instructions[0];
  CHECK(std::vector{plain.stream, plain.group, plain.site, plain.supplement, plain.step} ==
        std::vector<uint32_t>(5, kNone));
  CHECK(plain.accesses.empty());
  CHECK(!plain.duration_us);
  CHECK(plain.times == trace::Times{});

  const Instruction& matmul = trace.instructions[1];
  CHECK(trace.names.at(matmul.stream) == "cuda:0/1");
  CHECK(trace.names.at(matmul.site) == "model.cc:12");
  CHECK(matmul.step == 7);
  CHECK(matmul.accesses == Accesses{{id("x"), Use::kRead},
                                    {id("w"), Use::kRead, 16, 48},
                                    {id("y"), Use::kWrite},
                                    {id("5"), Use::kOverwrite, 0, 8},
                                    {id("z"), Use::kResolve},
                                    {id("x"), Use::kAfter, 64, Access::kEnd}});
  CHECK(matmul.duration_us == 1.5);
  CHECK(matmul.times == trace::Times{-1, 2, 3, 4, 9.25, 5, 6.5});
  CHECK(trace.supplements.at(matmul.supplement) ==
        Supplement{{{"a", "f32", {2, 3}}, {"b", "i64", {}}},
                   {{"transpose", true},
                    {"axis", int64_t{-1}},
                    {"alpha", 2.0},
                    {"floor", -std::numeric_limits<double>::infinity()},
                    {"mode", std::string("sum")},
                    {"order", std::vector<int64_t>{1, 0}}}});

  CHECK(trace.names.at(trace.instructions[2].group) == "world");
  CHECK(trace.instructions[2].accesses == Accesses{{id("5"), Use::kWrite}});
  CHECK(trace.names.at(trace.instructions[3].stream) == "control");
  CHECK(trace.instructions[5].accesses == Accesses{{id("y"), Use::kRead}});

  REQUIRE(trace.spans.size() == 1);
  CHECK(trace.spans[0].name == "forward");
  CHECK(trace.spans[0].detail == "batch 1");
  CHECK(trace.spans[0].thread == 42);
  CHECK(trace.spans[0].start_us == 0.5);
  CHECK(trace.spans[0].end_us == 10);
  REQUIRE(trace.counters.size() == 1);
  CHECK(trace.names.at(trace.counters[0].name) == "memory cpu:0");
  CHECK(trace.counters[0].time_us == 4.5);
  CHECK(trace.counters[0].value == 8192);
}

TEST_CASE("a PyTorch trace that is written and read again is the same", "[trace]") {
  const std::string name = GENERATE("cnn_sgd", "kv_decode", "ddp_rank1", "quoted_name");
  const Trace before =
      ImportFile(ExampleTrace(name),
                 {.profile = ExampleProfile(name), .byte_ranges = true, .supplements = true});
  const std::string path = TempFile("").path() + ".gz";
  REQUIRE(trace::WriteNativeTrace(before, path).ok());
  const absl::StatusOr<Trace> after = trace::ReadTrace(path);
  std::remove(path.c_str());
  REQUIRE(after.ok());
  CHECK(after->warnings.empty());
  CHECK(after->rank == before.rank);
  CHECK(after->storage_bytes == before.storage_bytes);
  CHECK(after->supplements == before.supplements);
  CHECK(std::ranges::equal(before.instructions, after->instructions, {}, &Instruction::accesses,
                           &Instruction::accesses));
  CHECK(std::ranges::equal(before.instructions, after->instructions, {}, &Instruction::duration_us,
                           &Instruction::duration_us));
  CHECK((NativeText(*after) == NativeText(before)));
}

TEST_CASE("the spelling of a native trace changes nothing", "[trace]") {
  const std::string text = ReadText(kVersion1);
  const std::string expected = NativeText(ImportText(text));
  Strings spellings = Spellings(text);
  spellings.push_back(text.substr(0, text.size() - 1));
  spellings.push_back(
      ReplaceAll("\n" + text, "\n{", "\n{\"nodes\": [{\"op\": \"}\"}], \"é\": NaN, "));
  spellings.push_back("{\"note\": \"" + std::string(300000, 'x') + "\", " + text.substr(1));
  spellings.push_back(ReplaceAll(text, R"("format": "eagervm-trace", "version": 1,)",
                                 R"("version": 1.0, "format": "eagervm-trace",)"));
  spellings.push_back(
      ReplaceAll(text, R"("op": "all_reduce", "group": "world", "writes": [5])",
                 R"("writes": ["5"], "step": null, "group": "world", "op": "all_reduce")"));
  spellings.push_back(
      ReplaceAll(text, R"("op": "plain")",
                 R"("event": "e", "object": 1, "dropped": 9, "format": 1, "op": "plain")"));
  for (size_t i = 0; i < spellings.size(); ++i) {
    CAPTURE(i);
    const Trace trace = ImportText(spellings[i]);
    CHECK(trace.warnings.empty());
    CHECK(NativeText(trace) == expected);
  }
}

TEST_CASE("an instruction's accesses do not depend on the order of its keys", "[trace]") {
  const Trace trace = ImportText(WithHeader(R"({"writes": ["b"], "op": "f", "reads": ["a"]})"));
  CHECK(trace.storage_names == Strings{"a", "b"});
  CHECK(trace.instructions.at(0).accesses == Accesses{{0, Use::kRead}, {1, Use::kWrite}});
}

TEST_CASE("names and supplements are kept once, and times make no duration", "[trace]") {
  const std::string line = R"({"op": "层😀", "start_us": 1, "end_us": 2, "attributes": {"k": 1}})"
                           "\n";
  const Trace trace = ImportText(WithHeader(line + ReplaceAll(line, "1}", "1.0}") + line));
  CHECK(trace.names == Strings{"层😀"});
  CHECK(trace.supplements.size() == 2);
  CHECK(trace.instructions.at(2).supplement == trace.instructions[0].supplement);
  CHECK(!trace.instructions[0].duration_us);
}

TEST_CASE("many objects keep their names, across blocks of the file", "[trace]") {
  constexpr size_t kLength = 10000;
  std::string text = WithHeader("");
  for (size_t i = 0; i < kLength; ++i) {
    text += R"({"op": "f", "reads": [)" + std::to_string(i) + R"(], "writes": [")" +
            std::to_string(i + 1) + "\"]}\n";
  }
  std::vector<uint64_t> reports;
  const Trace trace =
      ImportText(text, {.progress = [&](uint64_t done, uint64_t) { reports.push_back(done); }});
  CHECK(CountsOf(trace) == Counts{kLength, kLength + 1, kLength, 0});
  CHECK(trace.storage_names.back() == "10000");
  REQUIRE(reports.size() > 2);
  CHECK(reports.back() == text.size());
  CheckRefused(text + "{}\n", ":10002: \"op\" is missing");
}

TEST_CASE("a native trace cut at any byte opens up to its last whole line", "[trace]") {
  const std::string header = WithHeader("");
  const std::string line =
      R"({"op": "é\u00e9", "reads": [{"object": 1}], "brief": true, "end_us": -1.5e+1})";
  const std::string text = header + line + "\n" + line + "\n";
  for (size_t size = 12; size + 1 < header.size(); ++size) {
    CheckRefused(text.substr(0, size), ":1: the file stops inside its first line");
  }
  for (size_t size = header.size() + line.size(); size <= text.size(); ++size) {
    const std::string prefix = text.substr(0, size);
    CAPTURE(prefix);
    const Trace trace = ImportText(prefix);
    CHECK(trace.instructions.size() == (size + 1 < text.size() ? 1 : 2));
    if (prefix.ends_with(line) || prefix.ends_with('\n')) {
      CHECK(trace.warnings.empty());
    } else {
      CheckOneWarning(trace, ":3: the file stops early");
    }
  }
  CheckOneWarning(ImportText(text + "{\"op" + std::string(99, '\0')), ":4: the file stops early");
  CheckOneWarning(ImportText(text + std::string(99, '\0')), ":4: the file stops early");
  CheckOneWarning(ImportText(header), "holds no instructions");
}

TEST_CASE("a compressed native trace that is cut short opens with a warning", "[trace]") {
  std::string text = WithHeader("");
  for (int i = 0; i < 1000; ++i) text += R"({"op": ")" + std::to_string(i) + "\"}\n";
  const std::string gzip = Gzip(text);
  const Trace half = ImportText(gzip.substr(0, gzip.size() / 2));
  CheckOneWarning(half, "the file stops early");
  REQUIRE(half.instructions.size() > 300);
  CHECK(half.names.back() == std::to_string(half.instructions.size() - 1));
  const Trace all = ImportText(gzip.substr(0, gzip.size() - 8));
  CheckOneWarning(all, "the file stops early");
  CHECK(all.instructions.size() == 1000);
}

TEST_CASE("a fault in the header is named", "[trace]") {
  CheckRefused("\n{\"op\": \"f\"}\n", ":2: the header is missing");
  CheckRefused(R"({"object": "x", "bytes": 1})", ":1: the header is missing");
  CheckRefused(R"({"format": "other", "version": 2})", ":1: \"format\" is 'other'");
  CheckRefused(R"({"format": "eagervm-trace"})", ":1: \"version\" is missing");
  CheckRefused(R"({"format": "eagervm-trace", "version": "1"})", "must be the number 1");
  CheckRefused(R"({"format": "eagervm-trace", "version": 0})", "must be the number 1");
  CheckRefused(R"({"format": "eagervm-trace", "version": 1, "rank": -1})", "\"rank\" must be");
  CheckRefused(R"({"rank": "new", "version": 2, "format": "eagervm-trace"})",
               ":1: eagervm-trace version 2 is newer than 1");
  CheckRefused("{\n\"format\": \"eagervm-trace\",\n\"version\": 1\n}\n", "must be on one line");
}

TEST_CASE("a fault in a record names its line and cause", "[trace]") {
  const auto refused = [](const std::string& line, const std::string& cause) {
    CheckRefused(WithHeader("\r\n" + line + "\n{\"op\": \"last\"}\n"), ":3: " + cause);
  };
  const auto refused_member = [&](const std::string& member, const std::string& cause) {
    refused(R"({"op": "f", )" + member + "}", cause);
  };
  refused(R"({"Op": "f"})", R"("op" is missing)");
  refused(R"({"op": 1})", R"("op" must be a string, not '1')");
  refused(R"({"op": "f")", "the line ends inside its object");
  refused(R"({"op": "f",})", "expected a key in quotes");
  refused(R"({"op": "f"} {"op": "g"})", "expected the end of the line");
  refused(R"(["f"])", "expected a JSON object");
  refused("word", "expected a JSON object");
  refused(WithHeader(""), "this is a second header");
  refused_member(R"("op": "g")", R"("op" appears twice)");
  refused_member(R"("reads": [], "reads": [])", R"("reads" appears twice)");
  refused_member(R"("reads": "a")", R"("reads" must be a list)");
  refused_member(R"("reads": [1.5])", R"("reads" must be a list of names and ranges, not '1.5')");
  refused_member(R"("after": [{"end": 1}])", R"(in "after": "object" is missing)");
  refused_member(R"("writes": [{"object": "a", "begin": 2, "end": 1}])",
                 R"(in "writes": "end" (1) is before "begin" (2))");
  refused_member(R"("writes": [{"object": "a", "begin": -1}])", R"(in "writes": "begin" must be)");
  refused_member(R"("duration_us": -0.5)", R"("duration_us" is negative (-0.5))");
  refused_member(R"("duration_us": "1")", R"("duration_us" must be a number)");
  refused_member(R"("duration_us": NaN)", R"("duration_us" must be a number)");
  refused_member(R"("end_us": 1e300)", R"("end_us" must be within)");
  refused_member(R"("step": 4294967295)", R"("step" must be a whole number from 0 to 4294967294)");
  refused_member(R"("brief": 1)", R"("brief" must be true or false)");
  refused_member(R"("kind": "callback")", R"("kind" must be instruction, infer_callback)");
  refused_member(R"("inputs": ["a"])", R"("inputs" must be a list of objects)");
  refused_member(R"("inputs": [{"shape": [0.5]}])", R"(in "inputs": "shape" must be a list)");
  refused_member(R"("attributes": {"a": {}})", R"("attributes" must be flags)");
  refused_member(R"("attributes": {"a": 1, "b": 1, "a": 1})", R"("attributes" has 'a' twice)");
  refused(R"({"object": "a"})", R"("bytes" is missing)");
  refused(R"({"object": [], "bytes": 1})", R"("object" must be a string or a whole number)");
  refused(R"({"event": "e", "start_us": 2})", R"("end_us" is missing)");
  refused(R"({"event": "e", "start_us": 2, "end_us": 1})", R"("end_us" (1) is before)");
  refused(R"({"counter": "c", "time_us": 1, "value": 0.5})", R"("value" must be a whole number)");
  refused(R"({"dropped": -1})", R"("dropped" must be a whole number)");
  // Without a line feed it is still a fault, since no more text could mend it.
  CheckRefused(WithHeader(R"({"op" "f")"), ":2: expected ':'");
}

TEST_CASE("a native trace past a limit is refused", "[trace]") {
  const auto with = [](const std::string& value) {
    return WithHeader(R"({"op": "f", "x": )" + value + "}\n");
  };
  const std::string long_line = with('"' + std::string(1 << 20, 'x') + '"');
  CHECK(ImportText(long_line).instructions.size() == 1);
  for (const std::string& content : {long_line, Gzip(long_line)}) {
    uint64_t blocks = 0;
    const absl::Status status =
        trace::ReadTrace(TempFile(content).path(), {.limits = {.max_line_bytes = 1024},
                                                    .progress = [&](auto, auto) { ++blocks; }})
            .status();
    CHECK(absl::IsResourceExhausted(status));
    CHECK(Contains(status.ToString(), ":2: the line is longer than the limit of 1 KiB"));
    CHECK(blocks == 1);
  }
  for (const char* innermost : {"", "1"}) {
    const std::string deepest = std::string(63, '[') + innermost + std::string(63, ']');
    CHECK(ImportText(with(deepest)).instructions.size() == 1);
    CheckRefused(with("[" + deepest + "]"), ":2: nesting is deeper than the limit of 64");
  }
  const std::string three = WithHeader(Repeated("{\"op\": \"f\"}\n", 3));
  CHECK(ImportText(three, {.limits = {.max_records = 3}}).instructions.size() == 3);
  CheckRefused(three, ":4: the trace has more records than the limit of 2", {.max_records = 2});
}

TEST_CASE("whatever is written can be read", "[trace]") {
  Trace trace;
  trace.instructions.resize(1);
  SECTION("a long line, of the text that compresses best") {
    trace.names = {std::string(17 << 20, 'x')};
    const std::string path = TempFile("").path() + ".gz";
    REQUIRE(WriteNativeTrace(trace, path).ok());
    const absl::StatusOr<Trace> again =
        trace::ReadTrace(path, {.limits = {.expansion_grace_bytes = 1 << 20}});
    std::remove(path.c_str());
    REQUIRE(again.ok());
    CHECK((again->names == trace.names));
  }
  SECTION("repeated attributes and a negative duration") {
    trace.names = {"f"};
    trace.supplements = {
        {{}, {{"a", true}, {"a#2", 2.0}, {"a", 3.0}, {"\xfe", 4.0}, {"\xff", 5.0}}}};
    trace.instructions[0].supplement = 0;
    trace.instructions[0].duration_us = -1;
    const Trace again = ImportText(NativeText(trace));
    CHECK(again.supplements.at(0).attributes.size() == 5);
    CHECK(again.instructions.at(0).duration_us == 0);
  }
}

TEST_CASE("gzip data that is on course to expand too much is refused early", "[trace]") {
  constexpr uint64_t kGrace = 4 << 20;
  const std::string block = Repeated("{\"op\": \"" + std::string(1000, 'f') + "\"}\n", 1024);
  const trace::Limits limits = {.expansion_grace_bytes = kGrace};
  const Trace small = ImportText(Gzip(WithHeader(Repeated(block, 3))), {.limits = limits});
  CHECK(small.instructions.size() == 3 * 1024);
  // The fault in the second MiB is never reached.
  CheckRefused(Gzip(WithHeader(block + "fault\n" + Repeated(block, 8))), "expands more", limits);
}

}  // namespace
}  // namespace eagervm::testing
