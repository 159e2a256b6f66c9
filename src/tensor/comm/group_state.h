// A group in this process, and how its calls run.
#pragma once

#include <eagervm/comm/transport.h>

#include <memory>
#include <string>
#include <vector>

#include "tensor/comm/agreement.h"
#include "tensor/comm/group_route.h"

namespace eagervm::internal {

class GroupState final : public GroupRoute {
 public:
  // Those of a built-in call: one for each rank at the other end of its messages, in ascending
  // order, or one for all. A peer must describe its call in the same words.
  using Descriptions = std::vector<std::string>;

  static GroupState& Of(const GroupInfo& info) {
    return static_cast<GroupState&>(const_cast<GroupInfo&>(info));
  }

  GroupState(Runtime& owner, absl::Span<const Member> all, std::string description);

  const std::string& text() const { return text_; }  // "{0/cpu:0, 1/cpu:0}"
  std::unique_ptr<Ticket> TakeTicket(const OperatorDef* op,
                                     const Partners& partners) const override;
  void NoteUnplannedRefusals(uint64_t count);  // See Communicator::NoteRefusal.

  // These are for steps on the group's stream.

  absl::Status Open(Transport& transport);
  // For a built-in kernel. `staging` has the size that StagingBytes gives.
  absl::Status Run(Name name, bool whole, Collective& collective, Descriptions descriptions,
                   char* staging, const StepContext& context);
  // Once all its calls have finished: meets the peers for the last time, and closes the channel.
  absl::Status Release();

  void Disconnect();  // Once the Vm has stopped. A Group may outlive the transports.

 private:
  class CallTicket;

  void RecordRefusal(const Partners& partners, const absl::Status& status,
                     bool in_order) const override;
  std::shared_ptr<Agreement::Call> AddCall(const Partners& partners) const;
  std::string LabelOf(Name name, uint64_t number) const;
  absl::Status RunOnHost(CallTicket& ticket, const Collective& collective, char* staging);
  absl::Status RunOwnKernel(CallTicket& ticket, const KernelDef& kernel, const KernelArgs& args);
  absl::Status Launch(CallTicket& ticket, absl::FunctionRef<absl::Status()> launch);
  absl::Status Confirm(CallTicket& ticket, absl::FunctionRef<absl::Status()> finish);

  const std::string text_;
  std::unique_ptr<Agreement> agreement_;  // If it has peers.

  // Only steps change these.
  absl::StatusOr<std::unique_ptr<Channel>> channel_ =
      absl::FailedPreconditionError("the group was never opened");
  CallTicket* running_ = nullptr;
  uint64_t launches_ = 0;
  // With no peers, calls have no tickets and are numbered here.
  uint64_t collectives_ = 0;
  uint64_t exchanges_ = 0;

  // For the thread that confirms launches. Once a peer has missed one, the transport pairs all
  // later ones wrongly, and some of them may have finished already.
  absl::Status mispaired_;
  uint64_t confirmations_ = 0;
};

}  // namespace eagervm::internal
