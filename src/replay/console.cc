#include "replay/console.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <system_error>

#include "trace/text.h"

namespace eagervm::replay {
namespace {

constexpr std::chrono::milliseconds kProgressInterval(250);

// Unlike fmt::print, this does not throw when standard error is closed.
void Tell(const std::string& text) { std::fputs(text.c_str(), stderr); }

}  // namespace

Progress::Progress()
    : due_(isatty(STDERR_FILENO) != 0 ? std::chrono::steady_clock::now() + 2 * kProgressInterval
                                      : std::chrono::steady_clock::time_point::max()) {}

Progress::~Progress() {
  if (shown_) Tell("\r\x1b[K");
}

void Progress::Show(std::string_view text) {
  const auto now = std::chrono::steady_clock::now();
  if (now < due_) return;
  due_ = now + kProgressInterval;
  shown_ = true;
  Tell(fmt::format("\r{}\x1b[K", text));
}

void PrintError(std::string_view message) {
  Tell(fmt::format("eagervm-replay: {}\n", trace::Printable(message)));
}

void Report::Row(std::string_view label, std::string_view value) {
  text += fmt::format("  {:<14} {}\n", label, value);
}

absl::Status Report::Print(bool as_json) {
  if (as_json) {
    text = json.Add("warnings", warnings).Finish() + "\n";
  } else {
    for (const std::string& warning : warnings) PrintError("warning: " + warning);
  }
  if (std::fwrite(text.data(), 1, text.size(), stdout) == text.size() && std::fflush(stdout) == 0) {
    return absl::OkStatus();
  }
  return absl::UnavailableError("cannot write the result: " +
                                std::generic_category().message(errno));
}

std::string TimeText(double microseconds) {
  if (microseconds < 999.95) return fmt::format("{:.4g} us", microseconds);
  if (microseconds < 999950) return fmt::format("{:.4g} ms", microseconds / 1e3);
  return fmt::format("{:.4g} s", microseconds / 1e6);
}

std::string WeightText(double weight, bool is_time) {
  if (is_time) return TimeText(weight);
  return fmt::format("{:.8g} instruction{}", weight, weight == 1 ? "" : "s");
}

std::string BytesText(uint64_t bytes) {
  if (bytes < 1024) return CountText(bytes, "byte");
  auto size = static_cast<double>(bytes);
  const char* unit = "";
  for (const char* larger : {"KiB", "MiB", "GiB"}) {
    if (size < 1024) break;
    size /= 1024;
    unit = larger;
  }
  return fmt::format("{:.1f} {}", size, unit);
}

std::string PercentText(double part, double whole) {
  return fmt::format("{:.0f}%", whole > 0 ? 100 * part / whole : 0);
}

std::string CountText(uint64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string NameText(std::string_view name, size_t most) {
  size_t end = 0;
  for (; most > 0 && end < name.size(); --most) {
    end += std::max<size_t>(trace::Utf8Length(name.substr(end)), 1);
  }
  return trace::Printable(name.substr(0, end)) + (end < name.size() ? "..." : "");
}

}  // namespace eagervm::replay
