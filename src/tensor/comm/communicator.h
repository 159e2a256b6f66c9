// A Context's groups, and the streams that their collectives run on.
#pragma once

#include <eagervm/comm/transport.h>

#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "mutex.h"
#include "tensor/comm/group_state.h"

namespace eagervm::internal {

// Thread-safe.
class Communicator final : public Extension {
 public:
  explicit Communicator(Runtime& runtime) : runtime_(runtime) {}
  ~Communicator() override;

  absl::StatusOr<std::shared_ptr<GroupState>> GroupOf(absl::Span<const Member> members, Site site);
  absl::Status Release(const std::shared_ptr<GroupState>& group, Site site);
  // For a call that was refused before it knew which groups it would use. Every group within
  // `ranks`, even one that is made later, then pairs only with peers that were refused as well.
  void NoteRefusal(const std::set<int>& ranks);

 private:
  struct SharedStream {
    Stream stream;
    int groups = 0;
  };

  uint64_t RefusalsFor(const GroupState& group) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool IsListed(const GroupState& group) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status Connect(const std::shared_ptr<GroupState>& group, Site site)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::StatusOr<Stream> JoinStream(const Transport* transport, Device device)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void LeaveStream(const Transport* transport) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Runtime& runtime_;
  Mutex mutex_;
  std::map<std::string, std::shared_ptr<GroupState>> groups_ ABSL_GUARDED_BY(mutex_);
  std::map<std::set<int>, uint64_t> refusals_ ABSL_GUARDED_BY(mutex_);  // By NoteRefusal's ranks.
  // By a group's text: how many of those came before its release, and so no longer count.
  std::map<std::string, uint64_t> forgiven_ ABSL_GUARDED_BY(mutex_);
  // One for each transport, and for the host as null, so that all its groups keep one order.
  std::map<const Transport*, SharedStream> streams_ ABSL_GUARDED_BY(mutex_);
};

absl::StatusOr<Group> MakeGroup(Runtime& runtime, absl::Span<const Member> members, Site site);
int NumRanks(const Runtime& runtime);

// Refuses an empty list, a member that is listed twice, and a negative rank or index.
absl::Status CheckMembers(absl::Span<const Member> members);
absl::Status CheckRanks(const Runtime& runtime, absl::Span<const Member> members);
std::string Describe(absl::Span<const Member> members);
std::string DescribeAttribute(const Attribute& value);  // The same in every process.

}  // namespace eagervm::internal
