#include "trace/read/json_lines.h"

#include <fmt/format.h>

#include <algorithm>
#include <string>

#include "status_macros.h"
#include "trace/read/json_repair.h"
#include "trace/text.h"

namespace eagervm::trace {

JsonLines::JsonLines(Input& input) : input_(input) {
  constexpr size_t kUsualLineBytes = 4096;
  const size_t depth = std::max(input.limits().max_depth, 1);
  if (quick_parser_.allocate(kUsualLineBytes, depth) != simdjson::SUCCESS) {
    status_ = input_.FileError("out of memory", absl::StatusCode::kResourceExhausted);
  }
}

bool JsonLines::Next() {
  if (status_.ok()) status_ = input_.SkipBlanks();
  if (!status_.ok() || input_.window().empty()) return false;
  line_ = input_.Line();
  size_t length = 0;
  status_ = LoadLine(length);
  if (!status_.ok()) return false;
  const std::string_view text = input_.window().substr(0, length);
  if (quick_parser_.parse(text.data(), text.size()).get(value_) != simdjson::SUCCESS) {
    status_ = ParseWithRepairs(text, /*unterminated=*/length == input_.window().size());
  }
  input_.Consume(length);
  return status_.ok() && !stopped_early_;
}

absl::Status JsonLines::LoadLine(size_t& length) {
  const size_t limit = input_.limits().max_line_bytes;
  for (length = 0;;) {
    const std::string_view window = input_.window();
    length = std::min(window.find('\n', length), window.size());
    if (length - (window[length - 1] == '\r' ? 1 : 0) > limit) {
      return input_.Error(line_, "the line is longer than the limit of " + ByteCount(limit),
                          absl::StatusCode::kResourceExhausted);
    }
    if (length < window.size() || input_.exhausted()) return absl::OkStatus();
    EAGERVM_TRY(input_.Fill(length + 1));
  }
}

absl::Status JsonLines::ParseWithRepairs(std::string_view text, bool unterminated) {
  using Outcome = RepairedJson::Outcome;
  // After a power failure, a file system may give the unwritten end of a file as zeros.
  if (unterminated) text = text.substr(0, text.find_last_not_of('\0') + 1);
  const int max_depth = input_.limits().max_depth;
  const RepairedJson repaired =
      RepairJson(text, /*text_is_all=*/true, max_depth, JsonDialect::kNative);
  switch (repaired.outcome) {
    case Outcome::kIncomplete:
      stopped_early_ = unterminated && (text.empty() || text.starts_with('{'));
      if (stopped_early_) return absl::OkStatus();
      return input_.Error(line_, text.starts_with('{')
                                     ? "the line ends inside its object; each must be on one line"
                                     : "expected a JSON object at " + Excerpt(text));
    case Outcome::kTooDeep:
      return input_.Error(line_, fmt::format("nesting is deeper than the limit of {}", max_depth),
                          absl::StatusCode::kResourceExhausted);
    case Outcome::kInvalid:
      return input_.Error(line_, repaired.cause);
    case Outcome::kComplete:
      break;
  }
  std::string_view rest = text.substr(repaired.end);
  rest.remove_prefix(CountBlanks(rest));
  if (!rest.empty()) {
    return input_.Error(line_, "expected the end of the line at " + Excerpt(rest.substr(0, 24)));
  }
  if (const auto error = parser_.parse(repaired.json).get(value_); error != simdjson::SUCCESS) {
    return input_.Error(line_, fmt::format("invalid JSON: {}", simdjson::error_message(error)));
  }
  if (repaired.replaced_bytes) input_.Warn(line_, "replaced bytes that are not UTF-8");
  return absl::OkStatus();
}

}  // namespace eagervm::trace
