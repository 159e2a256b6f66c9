// The slow path of JSON reading. simdjson can only reject a value; this says where the fault is,
// tells a fault from a value that is merely cut short, and mends the faults that PyTorch writes.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace eagervm::trace {

// The number of JSON white space characters that start `text`.
inline size_t CountBlanks(std::string_view text) {
  size_t n = 0;
  while (n < text.size() &&
         (text[n] == ' ' || text[n] == '\n' || text[n] == '\r' || text[n] == '\t')) {
    ++n;
  }
  return n;
}

struct RepairedJson {
  enum class Outcome { kComplete, kIncomplete, kInvalid, kTooDeep };

  Outcome outcome = Outcome::kComplete;
  size_t end = 0;     // Where in the text the value ends, or where the fault is.
  std::string json;   // If complete: the value as valid JSON.
  std::string cause;  // If invalid: what is wrong.
  std::vector<std::string_view> repairs;  // A warning for each fault that was mended.
  bool replaced_bytes = false;            // A string held bytes that are not UTF-8.
};

// A native trace is held to JSON's rules. PyTorch writes its files with string formatting, and so
// breaks them in a few known ways.
enum class JsonDialect { kNative, kPyTorch };

// Reads the value that starts `text`. `text_is_all` says that no more text can follow.
// Infinity, NaN and numbers too large for simdjson become strings.
RepairedJson RepairJson(std::string_view text, bool text_is_all, int max_depth,
                        JsonDialect dialect);

}  // namespace eagervm::trace
