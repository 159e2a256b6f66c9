#include "trace/rank_profile.h"

#include <algorithm>
#include <charconv>

namespace eagervm::trace {

void SortEvents(std::vector<ProfileEvent>& events) {
  std::stable_sort(events.begin(), events.end(), [](const ProfileEvent& a, const ProfileEvent& b) {
    return a.start != b.start ? a.start < b.start : a.end > b.end;
  });
}

std::optional<uint32_t> ProfilerStepNumber(std::string_view label) {
  constexpr std::string_view kPrefix = "ProfilerStep#";
  if (!label.starts_with(kPrefix)) return std::nullopt;
  const char* const end = label.data() + label.size();
  uint32_t number = 0;
  const auto [stop, error] = std::from_chars(label.data() + kPrefix.size(), end, number);
  if (error != std::errc() || stop != end || number == kNone) return std::nullopt;
  return number;
}

bool NamesDataLoader(std::string_view name) {
  return name.find("DataLoader") != name.npos || name.starts_with("enumerate(DataPipe)");
}

bool NamesCompiledRegion(std::string_view name) {
  return name.starts_with("Torch-Compiled Region") || name.starts_with("CompiledFunction") ||
         name.starts_with("## Call CompiledFxGraph");
}

bool NamesCollectiveCall(std::string_view name) {
  return name.starts_with("c10d::") || name.find("c10d_functional") != name.npos;
}

bool NamesCollectiveWait(std::string_view name) {
  return NamesCollectiveCall(name) && name.ends_with("::wait_tensor");
}

}  // namespace eagervm::trace
