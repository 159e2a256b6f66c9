#pragma once

#include <simdjson.h>

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "trace/read/input.h"

namespace eagervm::trace {

// Walks a file that is one JSON object, with a long array of objects among its members, holding
// only one value at a time. Execution traces and Kineto profiles both have that shape.
//
// Methods that return bool return false at the end of what they walk, after an error, and where
// the file stops early; every later call then fails too in the last two cases. Not thread-safe.
class JsonStream {
 public:
  // The window of `input` must start with '{', or with the '[' of an array that is the whole file.
  explicit JsonStream(Input& input);

  // Moves to the next member of the outer object. Follow it with ReadValue or EnterArray.
  bool NextKey();
  const std::string& key() const { return key_; }

  bool ReadValue();
  bool EnterArray();
  // Reads the array's next object, whatever the number of commas before it.
  bool NextElement();
  // Fails unless only blank space is left.
  void ExpectEnd();

  // The value or element read last, valid until the next call, and the line it starts on.
  simdjson::dom::element value() const { return value_; }
  uint64_t line() const { return line_; }

  const absl::Status& status() const { return status_; }
  bool stopped_early() const { return stopped_early_; }

 private:
  // Makes the next character that is not blank the start of the window.
  bool Advance();
  bool Take(char c);
  bool Fail(absl::Status status);
  bool Expected(std::string_view what);
  bool ReadIntactObject();
  bool ReadAndRepair();
  simdjson::error_code Parse(std::string_view json);

  Input& input_;
  simdjson::dom::parser parser_;
  simdjson::dom::element value_;
  std::string key_;
  uint64_t line_ = 1;
  bool first_key_ = true;
  bool first_element_ = true;
  bool stopped_early_ = false;
  absl::Status status_;
};

}  // namespace eagervm::trace
