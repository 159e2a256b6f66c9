#include "tensor/comm/group_state.h"

#include <absl/cleanup/cleanup.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "status_macros.h"
#include "tensor/comm/communicator.h"
#include "tensor/comm/host_collective.h"
#include "tensor/ops/layout.h"

namespace eagervm::internal {
namespace {

// A channel's late errors have the label already.
absl::Status Labelled(const std::string& label, const absl::Status& status) {
  const std::string message(status.message());
  if (status.ok() || message.starts_with(label)) return status;
  return {status.code(), fmt::format("{}: {}", label, message)};
}

// Ranks may have different numbers of pieces, so each type and shape is named once.
std::string DescribeOwnCall(const OperatorDef& op, const KernelArgs& args) {
  if (op.describe) return fmt::format("{}({})", op.name.view(), op.describe(args));
  std::set<std::string> pieces;
  for (const TensorView& piece : args.inputs.empty() ? args.outputs : args.inputs) {
    pieces.insert(Describe(piece));
  }
  std::vector<std::string> parts(pieces.begin(), pieces.end());
  for (size_t i = 1; i < args.attributes.size(); ++i) {  // The first is the group.
    parts.push_back(
        fmt::format("{}={}", op.attributes[i].name.view(), DescribeAttribute(args.attributes[i])));
  }
  return fmt::format("{}({})", op.name.view(), fmt::join(parts, ", "));
}

}  // namespace

class GroupState::CallTicket final : public Ticket {
 public:
  CallTicket(GroupState& owner, const OperatorDef* def, const Partners& partners)
      : group(std::static_pointer_cast<GroupState>(owner.shared_from_this())),
        op(def),
        name(def != nullptr ? def->name : Name("barrier")),
        call(owner.AddCall(partners)) {}
  ~CallTicket() override { group->agreement_->Drop(*call, launch_error); }

  absl::Status Run(const KernelDef& kernel, const KernelArgs& args) override {
    label = group->LabelOf(name, call->number);
    if (op == nullptr || BuiltinPieces::Of(*op) == nullptr) {
      return group->RunOwnKernel(*this, kernel, args);
    }
    group->running_ = this;
    const absl::Cleanup leave = [this] { group->running_ = nullptr; };
    return kernel.run(args);
  }

  const std::shared_ptr<GroupState> group;
  const OperatorDef* const op;
  const Name name;
  const std::shared_ptr<Agreement::Call> call;
  std::string label;
  Descriptions descriptions;
  absl::Status launch_error;
  uint64_t launch_number = 0;  // From 1, among the group's calls that the transport has taken.
};

GroupState::GroupState(Runtime& owner, absl::Span<const Member> all, std::string description)
    : text_(std::move(description)) {
  members.assign(all.begin(), all.end());
  runtime = &owner;
  rank = owner.vm->rank();
  std::set<int> others;
  for (int i = 0; i < size(); ++i) {
    if (IsLocal(i)) {
      local.push_back(i);
    } else {
      others.insert(members[i].rank);
    }
  }
  peers.assign(others.begin(), others.end());
  if (!has_peers()) return;
  agreement_ =
      std::make_unique<Agreement>(owner.comm().network, HashOf(text_), peers, owner.comm().timeout);
}

std::unique_ptr<Ticket> GroupState::TakeTicket(const OperatorDef* op,
                                               const Partners& partners) const {
  return std::make_unique<CallTicket>(Of(*this), op, partners);
}

void GroupState::NoteUnplannedRefusals(uint64_t count) {
  if (agreement_) agreement_->NoteUnplannedRefusals(count);
}

std::shared_ptr<Agreement::Call> GroupState::AddCall(const Partners& partners) const {
  if (call_has_thrown.exchange(false)) agreement_->NoteRefusal(std::nullopt);
  return agreement_->Add(partners);
}

void GroupState::RecordRefusal(const Partners& partners, const absl::Status& status,
                               bool in_order) const {
  const std::shared_ptr<Agreement::Call> call = in_order ? AddCall(partners) : nullptr;
  agreement_->NoteRefusal(partners);
  if (call == nullptr) return;
  agreement_->Drop(*call,
                   absl::AbortedError("its call was refused: " + std::string(status.message())));
}

std::string GroupState::LabelOf(Name name, uint64_t number) const {
  return fmt::format("{} #{} of group {}", name.view(), number, text_);
}

absl::Status GroupState::Open(Transport& transport) {
  channel_ = transport.Open({*this, agreement_ ? runtime->comm().network.get() : nullptr,
                             agreement_ ? agreement_->channel_tag() : 0, runtime->comm().timeout});
  return Labelled("opening group " + text_, channel_.status());
}

absl::Status GroupState::Run(Name name, bool whole, Collective& collective,
                             Descriptions descriptions, char* staging, const StepContext& context) {
  const auto launch = [&] {
    return channel_.ok() ? (*channel_)->Run(collective, context) : channel_.status();
  };
  if (!has_peers()) {
    collective.label = LabelOf(name, ++(whole ? collectives_ : exchanges_));
    return Labelled(collective.label,
                    through_host ? RunThroughHost(*this, collective, staging, nullptr) : launch());
  }
  if (running_ == nullptr) {
    return absl::FailedPreconditionError("a built-in collective's kernel needs its own `pieces`");
  }
  collective.label = running_->label;
  running_->descriptions = std::move(descriptions);
  return Labelled(collective.label, through_host ? RunOnHost(*running_, collective, staging)
                                                 : Launch(*running_, launch));
}

// Both rounds come before the data, which cannot be taken back from a peer that has given up.
absl::Status GroupState::RunOnHost(CallTicket& ticket, const Collective& collective,
                                   char* staging) {
  Agreement::Call& call = *ticket.call;
  absl::Status status = agreement_->Agree(call, ticket.descriptions,
                                          [](const absl::Status&) { return absl::OkStatus(); });
  // A batch of messages still serves the peers that have agreed, which would otherwise wait.
  if (!status.ok() && (call.ends.empty() || call.ends[0].position.whole)) return status;
  const auto exchange = [&](NetworkMessages sends, NetworkMessages receives) {
    absl::Status result = agreement_->Exchange(call, sends, receives);
    if (result.ok() || !runtime->comm().network->stuck()) return result;
    for (const NetworkMessages messages : {sends, receives}) {
      for (const Network::Message& message : messages) runtime->Abandon(message.data);
    }
    return result;
  };
  status.Update(RunThroughHost(*this, collective, staging, exchange));
  return status;
}

absl::Status GroupState::RunOwnKernel(CallTicket& ticket, const KernelDef& kernel,
                                      const KernelArgs& args) {
  ticket.descriptions = {ticket.op != nullptr ? DescribeOwnCall(*ticket.op, args)
                                              : std::string(ticket.name.view())};
  const auto run = [&] { return kernel.run(args); };
  if (!through_host) return Launch(ticket, run);
  absl::Status own;
  const absl::Status status = agreement_->Agree(
      *ticket.call, ticket.descriptions,
      [&](const absl::Status& proposed) { return proposed.ok() ? own = run() : absl::OkStatus(); });
  return own.ok() ? Labelled(ticket.label, status) : own;
}

absl::Status GroupState::Launch(CallTicket& ticket, absl::FunctionRef<absl::Status()> launch) {
  EAGERVM_TRY(
      CollectiveLane::ConfirmLaunch([this, &ticket](absl::FunctionRef<absl::Status()> finish) {
        return Confirm(ticket, finish);
      }));
  ticket.launch_error = launch();
  if (ticket.launch_error.ok()) ticket.launch_number = ++launches_;
  return ticket.launch_error;
}

// The first round runs while the device works, so a launch that no peer will match is aborted
// early.
absl::Status GroupState::Confirm(CallTicket& ticket, absl::FunctionRef<absl::Status()> finish) {
  Channel* const channel = channel_.ok() ? channel_->get() : nullptr;
  // A device can fail an instruction after the transport has taken its call, which the peers were
  // then told would not run.
  if (ticket.launch_number != ++confirmations_ && mispaired_.ok()) {
    mispaired_ = absl::AbortedError("it follows a call that failed after its launch");
    if (channel != nullptr) channel->Abort(mispaired_);
  }
  if (!mispaired_.ok()) {
    agreement_->Drop(*ticket.call, mispaired_);
    return Labelled(ticket.label, mispaired_);
  }
  const auto between = [&](const absl::Status& proposed) {
    if (proposed.ok()) return finish();
    const absl::Status error = Labelled(ticket.label, proposed);
    mispaired_ = {error.code(), "it follows " + std::string(error.message())};
    if (channel != nullptr) channel->Abort(mispaired_);
    return proposed;
  };
  const auto alarm = [&] {
    return channel == nullptr || channel->status().ok() ? absl::OkStatus() : finish();
  };
  return Labelled(ticket.label,
                  agreement_->Agree(*ticket.call, ticket.descriptions, between, alarm));
}

absl::Status GroupState::Release() {
  const absl::Status status =
      Labelled("releasing group " + text_, agreement_ ? agreement_->Release() : absl::OkStatus());
  if (!status.ok() && channel_.ok()) (*channel_)->Abort(status);
  channel_ = absl::FailedPreconditionError("the group has been released");
  return status;
}

void GroupState::Disconnect() {
  channel_ = absl::FailedPreconditionError("the Context has been destroyed");
  if (agreement_) agreement_->Disconnect();
}

}  // namespace eagervm::internal
