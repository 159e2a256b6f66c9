// The members of a collective. A value that any thread may copy and use.
#pragma once

#include <eagervm/collective_lane.h>
#include <eagervm/tensor/context.h>

namespace eagervm {
namespace internal {
struct GroupRoute;
}

class EAGERVM_API Group {
 public:
  // Every rank that has a member must first make the group at the same place among its collectives;
  // other ranks may too. Making it again is cheap, and gives the same group. Waits for no peer.
  static absl::StatusOr<Group> Create(Context& context, absl::Span<const Member> members,
                                      Site site = Site::Current());
  // The device of that name in every rank.
  static absl::StatusOr<Group> OfAllRanks(Context& context, Device device = {},
                                          Site site = Site::Current());

  Group() = default;  // Names no group; using it is an error.
  explicit operator bool() const { return route_ != nullptr; }

  const GroupInfo& info() const;
  // For calls of your own that must keep one order with the group's. Null if no member is local.
  CollectiveLane* lane() const;

  // Waits for the group's calls and for its other ranks, which must release it at the same place
  // among their collectives, and then frees all that it holds. Later calls on it are refused, and
  // Create makes a new group of these members, whatever had gone wrong in this one. After an error
  // that is possible only once Release has been called again and has succeeded.
  absl::Status Release(Site site = Site::Current()) const;

 private:
  friend struct internal::GroupRoute;

  std::shared_ptr<internal::Runtime> runtime_;
  std::shared_ptr<internal::GroupRoute> route_;
};

// The number of processes: 1 without a network.
EAGERVM_API int NumRanks(Context& context);

}  // namespace eagervm
