// Looking members up in a placement, in logarithmic time.
#pragma once

#include <absl/types/span.h>
#include <eagervm/global/layout.h>

#include <algorithm>
#include <map>
#include <string_view>
#include <tuple>

namespace eagervm::global {

// Members sort by rank, then by device type, then by device index.
using MemberKey = std::tuple<int, std::string_view, int>;
inline MemberKey KeyOf(const Member& member) {
  return {member.rank, member.device.type().view(), member.device.index()};
}

class MemberIndex {
 public:
  MemberIndex() = default;
  explicit MemberIndex(absl::Span<const Member> members) {
    for (int index = 0; index < std::ssize(members); ++index) Add(members[index], index);
  }

  // A member that is added again keeps its first index.
  void Add(const Member& member, int index) { indices_.emplace(KeyOf(member), index); }
  int Find(const Member& member) const {  // Its index, or -1.
    const auto found = indices_.find(KeyOf(member));
    return found != indices_.end() ? found->second : -1;
  }

 private:
  std::map<MemberKey, int> indices_;
};

// Whether they are equal but for their order. Neither may list a member twice.
inline bool HaveSameMembers(const Placement& a, const Placement& b) {
  if (a.size() != b.size()) return false;
  if (a == b) return true;
  const MemberIndex index(a);
  return std::ranges::all_of(b, [&](const Member& member) { return index.Find(member) >= 0; });
}

}  // namespace eagervm::global
