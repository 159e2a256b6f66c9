#include "trace/read/input.h"

#include <fmt/format.h>

#include <utility>

#include "status_macros.h"
#include "trace/read/json_repair.h"
#include "trace/text.h"

namespace eagervm::trace {

Input::Input(std::string path, const ReadOptions& options)
    : path_(std::move(path)), options_(options), file_(options) {}

absl::Status Input::Open() {
  const absl::Status status = file_.Open(path_);
  return status.ok() ? status : FileError(std::string(status.message()), status.code());
}

absl::Status Input::Fill(size_t bytes) {
  if (exhausted_ || window().size() >= bytes) return absl::OkStatus();
  Line();
  buffer_.erase(0, start_);
  start_ = counted_ = 0;
  while (!exhausted_ && buffer_.size() < bytes) {
    const size_t before = buffer_.size();
    if (const absl::Status status = file_.Read(buffer_); !status.ok()) {
      return FileError(std::string(status.message()), status.code());
    }
    exhausted_ = buffer_.size() == before;
  }
  return absl::OkStatus();
}

absl::Status Input::SkipBlanks() {
  size_t skipped = 0;
  while (true) {
    const size_t blanks = CountBlanks(window());
    Consume(blanks);
    skipped += blanks;
    if (skipped > limits().max_value_bytes) {
      return Error(Line(),
                   fmt::format("blank space runs on past the limit of {}",
                               ByteCount(limits().max_value_bytes)),
                   absl::StatusCode::kResourceExhausted);
    }
    if (!window().empty() || exhausted_) return absl::OkStatus();
    EAGERVM_TRY(Fill(1));
  }
}

uint64_t Input::Line() {
  const std::string_view consumed(buffer_.data(), start_);
  for (size_t at = counted_; (at = consumed.find('\n', at)) != std::string_view::npos; ++at) {
    ++line_;
  }
  counted_ = start_;
  return line_;
}

absl::Status Input::Error(uint64_t line, std::string_view cause, absl::StatusCode code) const {
  return {code, Locate(line, cause)};
}

absl::Status Input::FileError(std::string_view cause, absl::StatusCode code) const {
  return Error(0, cause, code);
}

void Input::Warn(uint64_t line, std::string_view cause) {
  for (Warning& warning : warnings_) {
    if (warning.cause == cause) {
      ++warning.count;
      return;
    }
  }
  warnings_.push_back({std::string(cause), line, 1});
}

std::vector<std::string> Input::Warnings() const {
  std::vector<std::string> lines;
  for (const Warning& warning : warnings_) {
    lines.push_back(Locate(warning.first_line, warning.cause));
    if (warning.count > 1) lines.back() += fmt::format(" ({} times)", warning.count);
  }
  return lines;
}

std::string Input::Locate(uint64_t line, std::string_view cause) const {
  if (line == 0) return fmt::format("{}: {}", Printable(path_), cause);
  return fmt::format("{}:{}: {}", Printable(path_), line, cause);
}

}  // namespace eagervm::trace
