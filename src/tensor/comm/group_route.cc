#include "tensor/comm/group_route.h"

#include <eagervm/comm/transport.h>
#include <eagervm/error.h>
#include <fmt/format.h>

#include <set>
#include <stdexcept>

#include "keep.h"
#include "status_macros.h"

namespace eagervm::internal {

absl::Status GroupRoute::CheckCaller(const Label& call) const {
  EAGERVM_TRY(CollectiveLane::CheckCaller(*runtime->vm, call));
  if (!released.load()) return absl::OkStatus();
  return absl::FailedPreconditionError(fmt::format("{}: its group has been released", call.view()));
}

Partners GroupRoute::PartnersOf(const OperatorDef& op,
                                absl::Span<const Attribute> attributes) const {
  const BuiltinPieces* builtin = BuiltinPieces::Of(op);
  if (builtin == nullptr || !builtin->ends) return std::nullopt;
  if (attributes.empty()) return peers;
  const absl::StatusOr<std::vector<int>> ends = builtin->ends(attributes);
  if (!ends.ok()) return peers;
  std::set<int> ranks;
  for (const int member : *ends) ranks.insert(members[member].rank);
  return std::vector<int>(ranks.begin(), ranks.end());
}

void GroupRoute::NoteRefusal(const Label& call, const absl::Status& status, Site site,
                             const Partners& partners) const {
  // A call that was only being recorded had no place in the order to lose.
  if (status.ok() || !has_peers() || released.load() || runtime->sink().records()) return;
  const bool in_order = !runtime->vm->InStepOrCallback();
  RecordRefusal(partners, status, in_order);
  // An input's poison may have any code, and is no mistake in this call.
  const bool mistake = absl::IsInvalidArgument(status) && GetErrorInfo(status) == nullptr;
  if (mistake || !in_order) return;
  lane->Submit({.name = call}, [status] { return status; }, site).IgnoreError();
}

absl::Status GroupRoute::ReportIfSkipped(Name call, Site site) const {
  if (!has_remote() || runtime->sink().records()) return absl::OkStatus();
  const auto report = [call](const absl::Status& error) {
    if (error.ok()) return;
    throw std::runtime_error(
        fmt::format("{}: its group has failed: {}", call.view(), std::string(error.message())));
  };
  return runtime->vm->OnReady({lane->object()}, report, site);
}

absl::Status GroupRoute::GuardImports(std::vector<Object> imports, Site site) const {
  if (imports.empty() || !has_remote()) return absl::OkStatus();
  return runtime->vm->OnReady(
      {lane->object()},
      [imports = std::move(imports), network = runtime->comm().network](const absl::Status& error) {
        if (!error.ok() && network->stuck()) KeepForever(imports);
      },
      site);
}

bool TakesPart(const GroupRoute& group, const OperatorDef& op, const PieceMembers& members) {
  return !members.inputs.empty() || !members.outputs.empty() ||
         (group.has_peers() && BuiltinPieces::Of(op) == nullptr);
}

bool WritesNothing(const Operator& op, absl::Span<const Attribute> attributes,
                   const PieceMembers& members) {
  const BuiltinPieces* builtin = BuiltinPieces::Of(op.def);
  return members.outputs.empty() ||
         (op.in_place && builtin != nullptr && builtin->from_root && members.outputs.size() == 1 &&
          members.outputs[0] == attributes[1].AsInt());
}

void CapturedCollectives::Add(const Operator& op, absl::Span<const Attribute> attributes) {
  const OperatorDef& def = op.def;
  const GroupRoute& group = GroupRoute::Of(attributes[0]);
  std::optional<Name>& silent = groups_[group.shared_from_this()];
  const absl::StatusOr<PieceMembers> members = def.pieces(attributes);
  if (!group.has_peers() || !members.ok() || !TakesPart(group, def, *members)) return;
  calls_.push_back({&group, &def, group.PartnersOf(def, attributes)});
  if (!silent && WritesNothing(op, attributes, *members)) silent = def.name;
}

absl::Status CapturedCollectives::CheckCaller(Name program) const {
  for (const auto& [group, silent] : groups_) EAGERVM_TRY(group->CheckCaller(program));
  return absl::OkStatus();
}

std::unique_ptr<CapturedCollectives::Tickets> CapturedCollectives::TakeTickets() const {
  if (calls_.empty()) return nullptr;
  auto tickets = std::make_unique<Tickets>();
  for (const auto& [group, op, partners] : calls_) {
    tickets->groups_[group].tickets.push_back(group->TakeTicket(op, partners));
  }
  return tickets;
}

absl::Status CapturedCollectives::ReportIfSkipped(Site site) const {
  for (const auto& [group, silent] : groups_) {
    if (silent) EAGERVM_TRY(group->ReportIfSkipped(*silent, site));
  }
  return absl::OkStatus();
}

void CapturedCollectives::NoteRefusal(const Label& program, const absl::Status& status,
                                      Site site) const {
  if (status.ok()) return;
  for (const Call& call : calls_) call.group->NoteRefusal(program, status, site, call.partners);
}

void CapturedCollectives::NoteException() const noexcept {
  for (const Call& call : calls_) call.group->call_has_thrown = true;
}

absl::Status CapturedCollectives::Tickets::Run(const GroupRoute& group, const KernelDef& kernel,
                                               const KernelArgs& args) {
  Queue& queue = groups_.at(&group);
  return queue.tickets.at(queue.next++)->Run(kernel, args);
}

}  // namespace eagervm::internal
