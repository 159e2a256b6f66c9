#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "trace/read/read_options.h"
#include "trace/read/text_file.h"

namespace eagervm::trace {

// A window that slides over a file's text, and the place where faults get their file and line.
// Readers of every format work through it. Not thread-safe.
class Input {
 public:
  // `options` must outlive this.
  Input(std::string path, const ReadOptions& options);

  absl::Status Open();

  // The text that is loaded and not yet consumed. Valid until the next Fill or SkipBlanks.
  std::string_view window() const { return std::string_view(buffer_).substr(start_); }
  // Whether the window reaches the end of the file.
  bool exhausted() const { return exhausted_; }
  bool cut_short() const { return file_.cut_short(); }
  const Limits& limits() const { return options_.limits; }

  // Extends the window to at least `bytes`, or to the end of the file.
  absl::Status Fill(size_t bytes);
  void Consume(size_t bytes) { start_ += bytes; }
  // Consumes JSON white space. Afterwards the window is empty only at the end of the file.
  absl::Status SkipBlanks();

  // The line on which the window starts, from 1.
  uint64_t Line();

  absl::Status Error(uint64_t line, std::string_view cause,
                     absl::StatusCode code = absl::StatusCode::kInvalidArgument) const;
  absl::Status FileError(std::string_view cause,
                         absl::StatusCode code = absl::StatusCode::kInvalidArgument) const;

  // Repeats of a `cause` are counted, not listed, so it must not quote the input. `line` is 0 for
  // the file as a whole.
  void Warn(uint64_t line, std::string_view cause);
  std::vector<std::string> Warnings() const;

 private:
  struct Warning {
    std::string cause;
    uint64_t first_line;
    uint64_t count;
  };

  std::string Locate(uint64_t line, std::string_view cause) const;

  const std::string path_;
  const ReadOptions& options_;
  TextFile file_;
  std::string buffer_;
  size_t start_ = 0;    // Of the window in `buffer_`.
  size_t counted_ = 0;  // At most `start_`: the place in `buffer_` that is on line `line_`.
  uint64_t line_ = 1;
  bool exhausted_ = false;
  std::vector<Warning> warnings_;
};

}  // namespace eagervm::trace
