// What a collective's caller and a program know of a group. GroupState is the rest of it.
#pragma once

#include <eagervm/comm/group.h>

#include <atomic>
#include <map>
#include <memory>
#include <new>
#include <optional>
#include <vector>

#include "mutex.h"
#include "tensor/ops/out_of_memory.h"
#include "tensor/ops/runtime.h"

namespace eagervm::internal {

// The other ranks of a point-to-point call, in ascending order. Unset for a call of the whole
// group.
using Partners = std::optional<std::vector<int>>;

// The `pieces` of a built-in collective, with what else its call must know.
struct BuiltinPieces {
  using Args = absl::Span<const Attribute>;

  static const BuiltinPieces* Of(const OperatorDef& op) {
    return op.pieces.target<BuiltinPieces>();
  }
  absl::StatusOr<PieceMembers> operator()(Args attributes) const { return members(attributes); }

  std::function<absl::StatusOr<PieceMembers>(Args)> members;
  // Set for a point-to-point call: the members at the other ends of its messages.
  std::function<absl::StatusOr<std::vector<int>>(Args)> ends = nullptr;
  // Set if a call through the host may need memory for what it receives. If the result is not 0,
  // the kernel gets that many bytes as one more output.
  std::function<uint64_t(const OperatorArgs&, bool in_place)> staging_bytes = nullptr;
  // Only the tensor of the member in attribute 1 is read, and in place only the others are written.
  bool from_root = false;
};

// A call's place in the order of a group that has other ranks. If it is destroyed before its kernel
// has run, the peers' calls at that place fail.
class Ticket {
 public:
  virtual ~Ticket() = default;
  // For the call's step, whose captures must own the ticket.
  virtual absl::Status Run(const KernelDef& kernel, const KernelArgs& args) = 0;
};

// Thread-safe. Every GroupInfo of an Attribute with members is one.
struct GroupRoute : GroupInfo, std::enable_shared_from_this<GroupRoute> {
  static Group Make(std::shared_ptr<Runtime> runtime, std::shared_ptr<GroupRoute> route) {
    Group group;
    group.runtime_ = std::move(runtime);
    group.route_ = std::move(route);
    return group;
  }
  static GroupRoute* Of(const Group& group) { return group.route_.get(); }
  static const GroupRoute& Of(const Attribute& group) {
    return static_cast<const GroupRoute&>(group.AsGroup());
  }

  virtual ~GroupRoute() = default;

  bool IsLocal(int member) const { return members[member].rank == rank; }
  bool has_peers() const { return has_remote() && !local.empty(); }
  // Refuses a call from a step or callback, and one on a group that has been released.
  absl::Status CheckCaller(const Label& call) const;
  // If the attributes are wrong, a point-to-point call may have been meant for any peer.
  Partners PartnersOf(const OperatorDef& op, absl::Span<const Attribute> attributes) const;

  // For a group that has peers, just before the call is submitted. A built-in kernel comes to an
  // agreement with them itself, and the ticket does that for any other. A barrier has no `op`.
  virtual std::unique_ptr<Ticket> TakeTicket(const OperatorDef* op,
                                             const Partners& partners) const = 0;
  // If `status` is an error, makes sure that no later call of this rank pairs with the one that the
  // peers may have made. Unless the error is a wrong argument, it also fails the lane.
  void NoteRefusal(const Label& call, const absl::Status& status, Site site,
                   const Partners& partners = std::nullopt) const;

  // Makes a call with `make`. If that throws, the call may have taken no place in the order, so it
  // counts as refused. Running out of heap becomes a status.
  template <class Make>
  std::invoke_result_t<Make> Guard(Make make) const {
    try {
      return make();
    } catch (const std::bad_alloc&) {
      call_has_thrown = true;
      return HeapExhausted();
    } catch (...) {
      call_has_thrown = true;
      throw;
    }
  }

  // For a call with no output to carry an error: has Synchronize report it if the lane skipped it.
  absl::Status ReportIfSkipped(Name call, Site site) const;

  // An allocator keeps what a stuck transfer may still touch, but an import's deleter would free
  // it. Call this after submitting collectives, with the objects of the imported storages that they
  // use.
  absl::Status GuardImports(std::vector<Object> imports, Site site) const;

  Runtime* runtime = nullptr;
  int rank = 0;
  std::vector<int> peers;               // The other ranks, in ascending order.
  std::map<int, DeviceState*> devices;  // By local member.
  DeviceState* host = nullptr;          // Of cpu:0, if a member is local.
  bool through_host = false;            // Kernels see host copies of the pieces on other devices.
  mutable std::optional<CollectiveLane> lane;  // If a member is local.
  // The memory in which its latest eager call receives, until that has finished.
  mutable std::weak_ptr<Storage> staging ABSL_GUARDED_BY(staging_mutex);
  mutable Mutex staging_mutex;
  std::atomic<bool> released = false;
  mutable std::atomic<bool> call_has_thrown = false;  // Until the next call records the refusal.

 protected:
  // A call from a step or callback is not `in_order`: it has no place among the others.
  virtual void RecordRefusal(const Partners& partners, const absl::Status& status,
                             bool in_order) const = 0;
};

// The collectives of a captured program, in order. Thread-safe once they have all been added.
class CapturedCollectives {
 public:
  // The tickets of one run.
  class Tickets {
   public:
    // Runs the next collective of `group`. They must come in order, and none after a skipped one.
    absl::Status Run(const GroupRoute& group, const KernelDef& kernel, const KernelArgs& args);

   private:
    friend class CapturedCollectives;
    struct Queue {
      std::vector<std::unique_ptr<Ticket>> tickets;
      size_t next = 0;
    };
    std::map<const GroupRoute*, Queue> groups_;
  };

  void Add(const Operator& op, absl::Span<const Attribute> attributes);

  absl::Status CheckCaller(Name program) const;  // As GroupRoute's.
  // Call it just before a run is submitted. Null if no collective has peers.
  std::unique_ptr<Tickets> TakeTickets() const;
  // These two are as GroupRoute's, for each call that they apply to.
  absl::Status ReportIfSkipped(Site site) const;
  void NoteRefusal(const Label& program, const absl::Status& status, Site site) const;
  void NoteException() const noexcept;  // See GroupRoute::Guard.

 private:
  struct Call {
    const GroupRoute* group;
    const OperatorDef* op;
    Partners partners;
  };

  std::vector<Call> calls_;  // Those that have peers.
  // All the groups, each with the name of a call that writes no tensor here, if it has one.
  std::map<std::shared_ptr<const GroupRoute>, std::optional<Name>> groups_;
};

// Whether a call with these pieces is an instruction in this process. An embedder's own collective
// is one even without tensors here, since its peers wait for every rank's agreement.
bool TakesPart(const GroupRoute& group, const OperatorDef& op, const PieceMembers& members);
// Whether no output of this process would show that the call has failed.
bool WritesNothing(const Operator& op, absl::Span<const Attribute> attributes,
                   const PieceMembers& members);

}  // namespace eagervm::internal
