// Files as they arrive: encoded, compressed, broken, foreign or too large.
#include <algorithm>
#include <string>
#include <vector>

#include "support/catch.h"
#include "trace/files.h"
#include "trace/json_writer.h"
#include "trace/reading.h"
#include "trace/text.h"

namespace eagervm::testing {
namespace {

using trace::Limits;
using trace::Trace;

// A chain of `length` instructions.
std::vector<Node> Chain(int length, const std::string& name = "aten::neg") {
  std::vector<Node> nodes;
  for (int i = 1; i <= length; ++i) {
    nodes.push_back({i, name, "aten::neg(Tensor self) -> Tensor", {Tensor(i)}, {Tensor(i + 1)}});
  }
  return nodes;
}

absl::StatusOr<Trace> Read(const std::string& content, const Limits& limits = {}) {
  return trace::ReadTrace(TempFile(content).path(), {.limits = limits});
}

// Checks that `content` reads as a chain, with one warning that holds `warning` or with none.
Trace CheckChain(const std::string& content, size_t length, const std::string& warning = "") {
  absl::StatusOr<Trace> trace = Read(content);
  INFO(trace.status().ToString());
  REQUIRE(trace.ok());
  CHECK(CountsOf(*trace) == Counts{length, length + 1, length, 0});
  CAPTURE(trace->warnings, warning);
  REQUIRE(trace->warnings.size() == (warning.empty() ? 0 : 1));
  if (!warning.empty()) CHECK(Contains(trace->warnings[0], warning));
  return *std::move(trace);
}

TEST_CASE("spelling and compression change nothing", "[trace]") {
  // Long enough to span several blocks.
  const std::string text = TraceText(Chain(1000));
  CheckChain(text, 1000);
  for (const std::string& spelling : Spellings(text)) CheckChain(spelling, 1000);
  CheckChain(ReplaceAll(text, "\"pid\"", R"("format": "x", "op": 1, "pid")"), 1000);
  CheckChain(ReplaceAll("\n" + text, "\n", "\r\n\r\n\t"), 1000);
  CheckChain(ReplaceAll(text, "\n", ""), 1000);
  CheckChain(ReplaceAll(text, "\"pid\"", R"("x": {"nodes": ["]}\"", 1e3, null]}, "pid")"), 1000);
  CheckChain(ReplaceAll(text, "\"ctrl_deps\"", R"("x": {"id": 0, "name": "}"}, "ctrl_deps")"),
             1000);
  for (const std::string number : {"-inf", "NaN", "1e999", "123456789012345678901234567890"}) {
    CheckChain(ReplaceAll(TraceText(Chain(2)), "\"ctrl_deps\": 1", "\"x\": " + number), 2);
  }
  CheckChain(Gzip("\xef\xbb\xbf" + text), 1000);
  CheckChain(Gzip(text.substr(0, 999)) + Gzip(text.substr(999)) + std::string(9, '\0'), 1000);
}

TEST_CASE("a whole number may be written with a point", "[trace]") {
  const std::string text = ReplaceAll(TraceText(Chain(2)), R"("id": 2)", R"("id": 2.0)");
  CheckChain(ReplaceAll(ReplaceAll(text, "1}", "1.0}"), ",2,", ",2.0,"), 2);
  CheckRefused(ReplaceAll(text, "2.0", "2.5"), R"("id" is missing or is not a whole number)");
}

TEST_CASE("keys may come in any order", "[trace]") {
  const char* sorted = R"json({"nodes": [{
      "attrs": [{"value": "f(Tensor x) -> Tensor", "name": "op_schema"},
                {"value": 1, "name": "tid"}],
      "id": 1,
      "inputs": {"types": ["Tensor(int)"], "values": [[1, 1, 0, 1, 4, "cpu"]]},
      "name": "f",
      "outputs": {"types": ["Tensor(int)"], "values": [[1, 2, 0, 1, 4, "cpu"]]}
    }], "schema": "1.0.3"})json";
  CheckChain(sorted, 1);
}

TEST_CASE("UTF-16 is read, with characters split between blocks", "[trace]") {
  // The 100,000 pairs cross a block's end; the padding moves that end to the middle of one.
  const std::string ascii = std::string(GENERATE(0, 1), ' ') + TraceText(Chain(1, "@"));
  std::u16string wide_name = u"é层";
  std::string name = "é层";
  for (int i = 0; i < 100000; ++i) {
    wide_name += u"😀";
    name += "😀";
  }
  std::u16string text = u"\ufeff" + std::u16string(ascii.begin(), ascii.end());
  text.replace(text.find(u'@'), 1, wide_name);
  const bool same = CheckChain(Widen(text, GENERATE(false, true)), 1).names.at(0) == name;
  CHECK(same);
}

TEST_CASE("a name written without escapes is repaired", "[trace]") {
  const std::string name =
      GENERATE(R"(layer "one")", R"(5" tall)", R"(")", R"("a", "b")", R"(a"}b)", R"(open {"a)",
               R"({"a": "x", "id": "y"})", R"(C:\dir\)", "tab\there", "two\nlines", "\n",
               "a \"b\"\r\n\nc\n", "{\n \"a\": \"x\",\n \"id\": \"y\"\n}");
  const int length = GENERATE(1, 600);
  const std::string text =
      GENERATE(false, true) ? FlatTraceText(Chain(length, name)) : TraceText(Chain(length, name));
  CAPTURE(name);
  CHECK(CheckChain(text, length, ":3: repaired a name").names == std::vector{name});
}

TEST_CASE("a name with an open brace does not run on into a later node", "[trace]") {
  std::vector<Node> nodes = Chain(2);
  nodes[0].name = "open {\n";
  nodes[1].name = "close }";
  const std::string text = GENERATE(false, true) ? FlatTraceText(nodes) : TraceText(nodes);
  CHECK(CheckChain(text, 2, "repaired a name").names == Strings{"open {\n", "close }"});
}

TEST_CASE("commas between nodes and bytes that are not UTF-8 are repaired", "[trace]") {
  const std::string text = TraceText(Chain(3));
  CheckChain(ReplaceAll(text, "]},\n{", "]}\n{"), 3, ":6: supplied a missing comma (2 times)");
  CheckChain(ReplaceAll(text, "]},\n{", "]}, ,\n{"), 3, ":6: ignored an extra comma (2 times)");
  CheckChain(ReplaceAll(text, "[\n", "[,\n"), 3, ":3: ignored an extra comma");
  CheckChain(ReplaceAll(text, "\n]", ",\n]"), 3, ":12: ignored an extra comma");
  CHECK(CheckChain(TraceText(Chain(1, "caf\xe9")), 1, "not UTF-8").names.at(0) == "caf\ufffd");
}

TEST_CASE("a file cut at any byte keeps every complete node", "[trace]") {
  const std::string text = TraceText(Chain(3, "é\\u00e9"));
  size_t complete = 0;
  for (size_t size = 1; size + 1 < text.size(); ++size) {
    const std::string prefix = text.substr(0, size);
    CAPTURE(prefix);
    if (prefix.ends_with("\"\"}]}")) ++complete;
    if (complete == 0) {
      CheckRefused(prefix, "stops before its first complete node");
    } else {
      CheckChain(prefix, complete, "the file stops early");
    }
  }
  CHECK(complete == 3);
}

TEST_CASE("gzip data may stop early but may not be corrupt", "[trace]") {
  std::string gzip = Gzip(TraceText(Chain(1000)));
  CheckChain(gzip.substr(0, gzip.size() - 4), 1000, "checksum was not verified");
  const absl::StatusOr<Trace> half = Read(gzip.substr(0, gzip.size() / 2));
  REQUIRE(half.ok());
  CHECK(half->instructions.size() > 300);
  CHECK(Contains(half->warnings.at(0), "the file stops early"));
  CheckRefused(gzip + "x" + Gzip("more").substr(1), "the gzip data is corrupt");
  gzip[gzip.size() - 6] ^= 1;
  CheckRefused(gzip, "the gzip data is corrupt");
}

TEST_CASE("other faults name their line and cause", "[trace]") {
  const std::string text = TraceText(Chain(1000));
  const auto refused = [&](const char* from, const char* to, const char* cause) {
    CheckRefused(ReplaceAll(text, from, to), cause);
  };
  refused("\"id\": 900,", "\"id\": 900", ":2700: expected ',' or '}'");
  refused("\"id\": 900,", "\"id\": \"x\",", ":2700: in node 'aten::neg': \"id\" is missing or");
  refused("[99,1,0,4,", "[99,1,,4,", ":4: expected a value at ',4,");
  refused("[99,1,0,4,", "[99,1,4,", ":3: in node 'aten::neg': inputs[0] is not a tensor");
  refused("op_schema", "schema", ":3: in node 'aten::neg': \"op_schema\" is missing");
  // A lost brace must not pass for a file that stops early.
  refused("]},\n{\"id\": 2,", "],\n{\"id\": 2,", ":6: expected a key in quotes");
  refused("[\n", "[\n7,", ":3: expected an object or ']'");
  refused("2}\n", "2}\n{}", ":3004: expected the end of the file");
  refused("\"finish_ts\": 2", "\"nodes\": []", "\"nodes\" appears twice");
}

TEST_CASE("a foreign file is refused by its kind", "[trace]") {
  CheckRefused("", "the file is empty");
  CheckRefused(Gzip("\xef\xbb\xbf \n"), "the file is empty");
  CheckRefused("a,b\n1,2\n", "not a JSON object");
  for (const bool big_endian : {false, true}) {
    CheckRefused(Widen(u"{}", big_endian), "UTF-16 with a byte-order mark");
    CheckRefused(Widen({u'\ufeff', u'{', 0xdc00, u'}'}, big_endian), "not valid UTF-16");
  }
  CheckRefused("[{}]", "a JSON array");
  CheckRefused("{}", "no \"nodes\"");
  CheckRefused(R"({"nodes": [{"id": "a"}], "links": []})", "no \"schema\"");
  CheckRefused(R"({"schemaVersion": 1, "traceEvents": [)", "Kineto profile");
  CheckRefused("PK\x03\x04", "zip archive");
  CheckRefused(Gzip(std::string(257, 'x') + "ustar"), "tar archive");
  CHECK(absl::IsNotFound(trace::ReadTrace(EAGERVM_SOURCE_ROOT "/no such file").status()));
  CHECK(Contains(trace::ReadTrace(EAGERVM_SOURCE_ROOT).status().ToString(), "a directory"));
}

TEST_CASE("a newer schema is refused by name, wherever the key is", "[trace]") {
  CheckRefused(ReplaceAll(TraceText(Chain(1)), "1.1.1", "1.10.0"),
               "'1.10.0-chakra.0.0.4' is newer");
  CheckRefused(R"({"nodes": [{"new": 1}], "schema": "2.0"})", "'2.0' is newer");
}

TEST_CASE("input past a limit is refused", "[trace]") {
  const std::string text = TraceText(Chain(1000));
  const auto with = [&](const std::string& value) {
    return ReplaceAll(text, "\"id\": 2,", "\"id\": 2, \"x\": " + value + ",");
  };
  CheckRefused(text, "larger than the limit of 64 KiB", {.max_bytes = 65536});
  CheckRefused(Gzip(text), "larger than the limit of 64 KiB", {.max_bytes = 65536});
  CheckRefused(Gzip(text + std::string(8 << 20, ' ')), "expands more than the limit of 256 times",
               {.expansion_grace_bytes = 1 << 20});

  const std::string large = with('"' + std::string(1 << 20, 'x') + '"');
  CheckChain(large, 1000);
  CheckRefused(large, ":6: a value is larger than the limit of 1 MiB",
               {.max_value_bytes = 1 << 20});
  CheckRefused(std::string(2000, ' ') + text, "blank space", {.max_value_bytes = 1024});

  CheckChain(with(std::string(63, '[') + std::string(63, ']')), 1000);
  CheckRefused(with(std::string(64, '[') + std::string(64, ']')), ":6: nesting is deeper");
  CheckRefused("{\"x\": " + std::string(1 << 20, '['), "deeper than the limit of 64");
}

TEST_CASE("progress rises to the size of the file", "[trace]") {
  const std::string text = TraceText(Chain(2000));
  std::vector<uint64_t> reports;
  const auto record = [&](uint64_t done, uint64_t total) {
    CHECK(total == text.size());
    reports.push_back(done);
  };
  REQUIRE(trace::ReadTrace(TempFile(text).path(), {.progress = record}).ok());
  REQUIRE(reports.size() > 2);
  CHECK(std::is_sorted(reports.begin(), reports.end()));
  CHECK(reports.back() == text.size());
}

TEST_CASE("names stay text", "[trace]") {
  CHECK(trace::Printable("é\x1b[2J\n\xc2\x9b\xff") == R"(é\x1b[2J\x0a\xc2\x9b\xff)");
  const std::string reversal = {'\xe2', '\x80', '\xae'};
  CHECK(trace::Printable("a" + reversal + "…") == R"(a\xe2\x80\xae…)");
  CHECK(trace::JsonString("é\"\\\n\xed\xa0") == R"("\u00E9\"\\\n\uFFFD\uFFFD")");
}

}  // namespace
}  // namespace eagervm::testing
