#include "trace/read/json_stream.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "trace/read/json_repair.h"
#include "trace/text.h"

namespace eagervm::trace {
namespace {

// The quick path looks no further, so a stray quote cannot send it through the rest of the file.
constexpr size_t kQuickBytes = size_t{64} << 10;

// The length of the object that starts `text`, if `text` is valid JSON so far; otherwise any
// guess, which simdjson then rejects. 0 if there is no end in sight or the nesting is too deep.
size_t GuessObjectLength(std::string_view text, int max_depth) {
  int depth = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') {
      for (++i; i < text.size() && text[i] != '"'; ++i) {
        if (text[i] == '\\') ++i;
      }
    } else if (c == '{' || c == '[') {
      if (++depth > max_depth) return 0;
    } else if ((c == '}' || c == ']') && --depth == 0) {
      return i + 1;
    }
  }
  return 0;
}

}  // namespace

JsonStream::JsonStream(Input& input) : input_(input) { input_.Consume(1); }

bool JsonStream::NextKey() {
  if (!Advance()) return false;
  if (Take('}')) {
    ExpectEnd();
    return false;
  }
  if (!std::exchange(first_key_, false) && !Take(',')) return Expected("',' or '}'");
  if (!Advance()) return false;
  if (input_.window().starts_with('}')) {
    input_.Warn(input_.Line(), "ignored an extra comma");
    return NextKey();
  }
  if (!input_.window().starts_with('"')) return Expected("a key in quotes");
  if (!ReadValue()) return false;
  key_ = value_.get_string().value_unsafe();
  return Advance() && (Take(':') || Expected("':'"));
}

bool JsonStream::ReadValue() {
  if (!Advance()) return false;
  line_ = input_.Line();
  return ReadIntactObject() || (status_.ok() && ReadAndRepair());
}

bool JsonStream::EnterArray() {
  first_element_ = true;
  return Advance() && (Take('[') || Expected(fmt::format("{} to be an array", Excerpt(key_))));
}

bool JsonStream::NextElement() {
  size_t commas = 0;
  while (Advance() && Take(',')) {
    if (++commas > input_.limits().max_value_bytes) return Expected("an object");
  }
  if (!Advance()) return false;
  const bool at_end = Take(']');
  if (!at_end && !input_.window().starts_with('{')) return Expected("an object or ']'");
  const size_t wanted = std::exchange(first_element_, false) || at_end ? 0 : 1;
  if (commas < wanted) input_.Warn(input_.Line(), "supplied a missing comma");
  if (commas > wanted) input_.Warn(input_.Line(), "ignored an extra comma");
  return !at_end && ReadValue();
}

void JsonStream::ExpectEnd() {
  if (!status_.ok() || stopped_early_) return;
  status_ = input_.SkipBlanks();
  if (status_.ok() && !input_.window().empty()) Expected("the end of the file");
}

bool JsonStream::Advance() {
  if (!status_.ok() || stopped_early_) return false;
  status_ = input_.SkipBlanks();
  stopped_early_ = status_.ok() && input_.window().empty();
  return status_.ok() && !stopped_early_;
}

bool JsonStream::Take(char c) {
  if (!input_.window().starts_with(c)) return false;
  input_.Consume(1);
  return true;
}

bool JsonStream::Fail(absl::Status status) {
  status_ = std::move(status);
  return false;
}

bool JsonStream::Expected(std::string_view what) {
  const std::string_view rest = input_.window().substr(0, 24);
  return Fail(input_.Error(
      input_.Line(),
      fmt::format("expected {} at {}", what, Excerpt(rest.substr(0, rest.find_first_of("\r\n"))))));
}

bool JsonStream::ReadIntactObject() {
  if (!input_.window().starts_with('{')) return false;
  status_ = input_.Fill(kQuickBytes);
  if (!status_.ok()) return false;
  const Limits& limits = input_.limits();
  const std::string_view text =
      input_.window().substr(0, std::min(kQuickBytes, limits.max_value_bytes));
  const size_t length = GuessObjectLength(text, limits.max_depth);
  if (length == 0) return false;
  // A name that holds `"}` can make the start of a node look like a whole one.
  const size_t next = length + CountBlanks(text.substr(length));
  if (next < text.size() && text[next] != ',' && text[next] != ']') return false;
  if (Parse(text.substr(0, length)) != simdjson::SUCCESS) return false;
  input_.Consume(length);
  return true;
}

bool JsonStream::ReadAndRepair() {
  using Outcome = RepairedJson::Outcome;
  const Limits& limits = input_.limits();
  constexpr absl::StatusCode kLimit = absl::StatusCode::kResourceExhausted;
  RepairedJson repaired;
  while (true) {
    repaired =
        RepairJson(input_.window(), input_.exhausted(), limits.max_depth, JsonDialect::kPyTorch);
    if (repaired.end > limits.max_value_bytes) {
      const std::string limit = ByteCount(limits.max_value_bytes);
      return Fail(input_.Error(line_, "a value is larger than the limit of " + limit, kLimit));
    }
    if (repaired.outcome != Outcome::kIncomplete || input_.exhausted()) break;
    // Doubling keeps the total work linear although each attempt starts over.
    const size_t loaded = input_.window().size();
    status_ = input_.Fill(std::max(std::min(2 * loaded, limits.max_value_bytes), loaded + 1));
    if (!status_.ok()) return false;
  }

  input_.Consume(repaired.end);
  switch (repaired.outcome) {
    case Outcome::kIncomplete:
      stopped_early_ = true;
      return false;
    case Outcome::kTooDeep:
      return Fail(input_.Error(
          input_.Line(), fmt::format("nesting is deeper than the limit of {}", limits.max_depth),
          kLimit));
    case Outcome::kInvalid:
      return Fail(input_.Error(input_.Line(), repaired.cause));
    case Outcome::kComplete:
      break;
  }
  if (const simdjson::error_code error = Parse(repaired.json); error != simdjson::SUCCESS) {
    return Fail(
        input_.Error(line_, fmt::format("invalid JSON: {}", simdjson::error_message(error))));
  }
  for (const std::string_view repair : repaired.repairs) input_.Warn(line_, repair);
  if (repaired.replaced_bytes) input_.Warn(line_, "replaced bytes that are not UTF-8");
  return true;
}

simdjson::error_code JsonStream::Parse(std::string_view json) {
  return parser_.parse(json.data(), json.size()).get(value_);
}

}  // namespace eagervm::trace
