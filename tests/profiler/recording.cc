#include "profiler/recording.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstdlib>
#include <set>
#include <stdexcept>
#include <type_traits>
#include <vector>

#include "trace/analysis/check.h"
#include "trace/read/read_trace.h"

namespace eagervm::testing {

TempFolder::TempFolder() {
  std::string pattern = std::filesystem::temp_directory_path() / "eagervm-profile-XXXXXX";
  REQUIRE(mkdtemp(pattern.data()) != nullptr);
  path_ = pattern;
}

TempFolder::~TempFolder() { std::filesystem::remove_all(path_); }

std::string TempFolder::Listing() const {
  std::set<std::string> files;
  for (const auto& entry : std::filesystem::directory_iterator(path_)) {
    files.insert(entry.path().filename());
  }
  return fmt::to_string(fmt::join(files, " "));
}

Recording::Recording(const std::string& path) { Load(path); }

Recording::Recording(const Profile& profile) {
  const TempFolder folder;
  ExpectOk(profile.WriteTrace(folder / "trace"));
  Load(folder / "trace");
  CHECK(warnings.size() == (instructions.empty() ? 1 : 0));  // The reader remarks on having none.
  CHECK(instructions.size() == profile.instructions());
  CHECK(dropped == profile.dropped());
  CHECK(std::ranges::all_of(instructions, [](const trace::Instruction& each) {
    return each.times.start && each.times.end && each.duration_us;
  }));
}

void Recording::Load(const std::string& path) {
  static_cast<trace::Trace&>(*this) = trace::ReadTrace(path).value();
  std::erase_if(spans, [this](const trace::Span& span) {
    if (span.role == trace::Span::Role::kWait) waits.push_back(span);
    if (span.role == trace::Span::Role::kLease) leases.push_back(span);
    return span.role != trace::Span::Role::kRange;
  });
  CHECK(std::ranges::all_of(instructions, [](const trace::Instruction& each) {
    const trace::Times& times = each.times;
    std::vector<double> known = {times.submit.value(), times.dispatch.value()};
    for (const auto& time : {times.infer, times.start, times.end}) {
      if (time) known.push_back(*time);
    }
    return std::ranges::is_sorted(known);
  }));
  const auto violation = trace::CheckOrder(*this).violation;
  ExpectText(violation ? violation->message : "", "");
}

std::string Recording::Ops() const {
  std::vector<std::string> ops;
  ops.reserve(instructions.size());
  for (const trace::Instruction& each : instructions) ops.push_back(names[each.name]);
  return fmt::to_string(fmt::join(ops, " "));
}

const trace::Instruction& Recording::operator[](std::string_view op) const {
  for (const trace::Instruction& each : instructions) {
    if (names[each.name] == op) return each;
  }
  throw std::out_of_range(fmt::format("no {} in {}", op, Ops()));
}

std::string Recording::SupplementOf(std::string_view op) const {
  const uint32_t index = (*this)[op].supplement;
  if (index == trace::kNone) return "";
  const auto text = []<class T>(const T& value) {
    if constexpr (std::is_same_v<T, std::vector<int64_t>>) {
      return fmt::format("[{}]", fmt::join(value, ","));
    } else {
      return fmt::format("{}", value);
    }
  };
  std::vector<std::string> words;
  for (const auto& input : supplements[index].inputs) {
    words.push_back(input.name + ":" + input.dtype + text(input.shape));
  }
  for (const auto& attribute : supplements[index].attributes) {
    words.push_back(attribute.name + "=" + std::visit(text, attribute.value));
  }
  return fmt::to_string(fmt::join(words, " "));
}

const trace::Span& Recording::Range(std::string_view name) const {
  const auto found = std::ranges::find(spans, name, &trace::Span::name);
  if (found == spans.end()) throw std::out_of_range(fmt::format("no range {}", name));
  return *found;
}

}  // namespace eagervm::testing
