// What every subcommand needs in order to talk to its user.
#pragma once

#include <absl/status/status.h>

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "trace/json_writer.h"

namespace eagervm::replay {

// One line on standard error, if that is a terminal and the work is long. Erased at the end.
class Progress {
 public:
  Progress();
  Progress(const Progress&) = delete;
  ~Progress();

  void Show(std::string_view text);

 private:
  std::chrono::steady_clock::time_point due_;
  bool shown_ = false;
};

// One line on standard error.
void PrintError(std::string_view message);

// A subcommand's result in both its forms.
struct Report {
  // Adds an indented row to `text`.
  void Row(std::string_view label, std::string_view value);

  // Writes one form to standard output. With `text`, the warnings go to standard error.
  absl::Status Print(bool as_json);

  std::vector<std::string> warnings{};
  trace::JsonWriter json{trace::JsonWriter::Numbers::kThreeDecimals};
  std::string text{};
};

// "12.3 ms"
std::string TimeText(double microseconds);
// The same, or "12 instructions" for a trace without durations.
std::string WeightText(double weight, bool is_time);
// "1.5 MiB"
std::string BytesText(uint64_t bytes);
// "12%"
std::string PercentText(double part, double whole);
// "1 stream", "2 streams"
std::string CountText(uint64_t count, std::string_view noun);
// Printable, and cut to `most` characters.
std::string NameText(std::string_view name, size_t most = 40);

}  // namespace eagervm::replay
