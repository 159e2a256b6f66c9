// Helpers for the tests of the readers.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <utility>
#include <vector>

#include "support/catch.h"
#include "trace/dependencies.h"
#include "trace/files.h"
#include "trace/read/read_trace.h"

namespace eagervm::testing {

using Strings = std::vector<std::string>;

inline constexpr const char* kVersion1 = EAGERVM_SOURCE_ROOT "/tests/trace/version1.jsonl";

inline std::string ExampleTrace(const std::string& name) {
  return EAGERVM_SOURCE_ROOT "/docs/examples/traces/" + name + ".et.json.gz";
}

inline std::string ExampleProfile(const std::string& name) {
  return EAGERVM_SOURCE_ROOT "/docs/examples/traces/" + name + ".kineto.json.gz";
}

inline trace::Trace ImportFile(const std::string& path, const trace::ReadOptions& options = {}) {
  absl::StatusOr<trace::Trace> trace = trace::ReadTrace(path, options);
  INFO(trace.status().ToString());
  REQUIRE(trace.ok());
  return *std::move(trace);
}

inline trace::Trace ImportText(const std::string& text, const trace::ReadOptions& options = {}) {
  return ImportFile(TempFile(text).path(), options);
}

inline void CheckRefused(const std::string& content, const std::string& cause,
                         const trace::Limits& limits = {}) {
  const TempFile file(content);
  const std::string message(trace::ReadTrace(file.path(), {.limits = limits}).status().message());
  CAPTURE(message, cause);
  CHECK(message.starts_with(file.path() + ":"));
  CHECK(Contains(message, cause));
}

inline void CheckOneWarning(const trace::Trace& trace, const std::string& warning) {
  CAPTURE(trace.warnings, warning);
  REQUIRE(trace.warnings.size() == 1);
  CHECK(Contains(trace.warnings[0], warning));
}

// Instructions, storages, instructions on the critical path, and collectives.
using Counts = std::vector<size_t>;

inline Counts CountsOf(const trace::Trace& trace) {
  const trace::Dependencies dependencies(trace);
  std::vector<size_t> depths(trace.instructions.size(), 1);
  size_t depth = 0;
  size_t collectives = 0;
  for (size_t i = 0; i < trace.instructions.size(); ++i) {
    for (const trace::Dependency& edge : dependencies.of(i)) {
      depths[i] = std::max(depths[i], depths[edge.on] + 1);
    }
    depth = std::max(depth, depths[i]);
    if (trace.instructions[i].collective) ++collectives;
  }
  return {trace.instructions.size(), trace.num_storages, depth, collectives};
}

inline std::string Widen(const std::u16string& text, bool big_endian) {
  std::string bytes;
  for (const char16_t unit : text) {
    bytes += static_cast<char>(big_endian ? unit >> 8 : unit);
    bytes += static_cast<char>(big_endian ? unit : unit >> 8);
  }
  return bytes;
}

// The same ASCII text as editors, shells and archivers leave it.
inline Strings Spellings(const std::string& text) {
  const std::u16string wide(text.begin(), text.end());
  return {"\xef\xbb\xbf" + text,
          ReplaceAll(text, "\n", "\r\n"),
          ReplaceAll("\n" + text, "\n", "\n \r\n\n\t"),
          Widen(u"\ufeff" + wide, false),
          Widen(u"\ufeff" + wide, true),
          Gzip("\xef\xbb\xbf" + text),
          Gzip(text.substr(0, 99)) + Gzip(text.substr(99))};
}

}  // namespace eagervm::testing
