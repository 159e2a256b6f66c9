#include "tensor/comm/communicator.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "status_macros.h"
#include "tensor/ops/recording.h"
#include "tensor/ops/storage.h"

namespace eagervm {
namespace internal {
namespace {

Transport* TransportFor(const CommOptions& options, const std::vector<Member>& members) {
  for (const auto& transport : options.transports) {
    const auto serves = [&](const Member& m) {
      return m.device.type() == transport->device_type();
    };
    if (std::ranges::all_of(members, serves)) return transport.get();
  }
  return nullptr;
}

bool IsAmong(const GroupState& group, const std::set<int>& ranks) {
  return std::ranges::all_of(group.members,
                             [&](const Member& m) { return ranks.contains(m.rank); });
}

}  // namespace

std::string Describe(absl::Span<const Member> members) {
  std::string text;
  for (const Member& member : members) text += (text.empty() ? "" : ", ") + member.ToString();
  return "{" + text + "}";
}

std::string DescribeAttribute(const Attribute& value) {
  using enum Attribute::Type;
  switch (value.type()) {
    case kBool:
      return value.AsBool() ? "true" : "false";
    case kInt:
      return std::to_string(value.AsInt());
    case kNumber:
      return fmt::format("{}", value.AsNumber());
    case kDType:
      return ToString(value.AsDType());
    case kName:
      return value.AsName().c_str();
    case kInts:
      return ToString(value.AsInts());
    case kReduceType:
      return ToString(value.AsReduceType());
    case kGroup:
      return Describe(value.AsGroup().members);
    case kProgram:
      break;
  }
  return "a program";
}

absl::Status CheckMembers(absl::Span<const Member> members) {
  if (members.empty()) return absl::InvalidArgumentError("there must be at least one member");
  std::set<std::string> seen;
  for (const Member& member : members) {
    const char* fault = member.rank < 0 || member.device.index() < 0 ? "has a negative number"
                        : !seen.insert(member.ToString()).second     ? "is listed twice"
                                                                     : nullptr;
    if (fault == nullptr) continue;
    return absl::InvalidArgumentError(fmt::format("member {} {}", member.ToString(), fault));
  }
  return absl::OkStatus();
}

int NumRanks(const Runtime& runtime) {
  return runtime.comm().network != nullptr ? runtime.comm().network->size() : 1;
}

absl::Status CheckRanks(const Runtime& runtime, absl::Span<const Member> members) {
  const bool alone = runtime.comm().network == nullptr;
  for (const Member& member : members) {
    if (alone ? member.rank == runtime.vm->rank() : member.rank < NumRanks(runtime)) continue;
    return absl::InvalidArgumentError(fmt::format(
        "member {} cannot be reached: {}", member.ToString(),
        alone ? fmt::format("this is rank {}, and it has no network", runtime.vm->rank())
              : fmt::format("there are {} ranks", NumRanks(runtime))));
  }
  return absl::OkStatus();
}

Communicator::~Communicator() {
  for (const auto& [text, group] : groups_) group->Disconnect();
}

absl::StatusOr<std::shared_ptr<GroupState>> Communicator::GroupOf(absl::Span<const Member> members,
                                                                  Site site) {
  EAGERVM_TRY(CheckMembers(members));
  EAGERVM_TRY(CheckRanks(runtime_, members));
  EAGERVM_TRY(CollectiveLane::CheckCaller(*runtime_.vm, "Group::Create"));
  const std::string text = Describe(members);
  const Lock lock(mutex_);
  if (const auto found = groups_.find(text); found != groups_.end()) {
    if (!found->second->released.load()) return found->second;
    return absl::FailedPreconditionError(
        fmt::format("group {} cannot be made again until its release has succeeded", text));
  }
  auto group = std::make_shared<GroupState>(runtime_, members, text);
  const auto forgiven = forgiven_.find(text);
  group->NoteUnplannedRefusals(RefusalsFor(*group) -
                               (forgiven != forgiven_.end() ? forgiven->second : 0));
  if (!group->local.empty()) EAGERVM_TRY(Connect(group, site));
  return groups_[text] = std::move(group);
}

void Communicator::NoteRefusal(const std::set<int>& ranks) {
  const Lock lock(mutex_);
  for (const auto& [text, group] : groups_) {
    if (IsAmong(*group, ranks)) group->NoteUnplannedRefusals(1);
  }
  ++refusals_[ranks];
}

uint64_t Communicator::RefusalsFor(const GroupState& group) const {
  uint64_t total = 0;
  for (const auto& [ranks, count] : refusals_) total += IsAmong(group, ranks) ? count : 0;
  return total;
}

absl::Status Communicator::Connect(const std::shared_ptr<GroupState>& group, Site site) {
  EAGERVM_ASSIGN(group->host, runtime_.StateOf(Device::Cpu()));
  for (const int member : group->local) {
    EAGERVM_ASSIGN(group->devices[member], runtime_.StateOf(group->members[member].device));
  }
  Transport* const transport = TransportFor(runtime_.comm(), group->members);
  group->through_host = transport == nullptr;
  EAGERVM_ASSIGN(
      const Stream stream,
      JoinStream(transport,
                 group->through_host ? Device::Cpu() : group->members[group->local[0]].device));
  group->lane.emplace(*runtime_.vm, stream);
  if (group->through_host) return absl::OkStatus();
  absl::Status status = group->lane->Submit(
      {.name = "open_group"}, [group, transport] { return group->Open(*transport); }, site);
  if (!status.ok()) LeaveStream(transport);
  return status;
}

absl::StatusOr<Stream> Communicator::JoinStream(const Transport* transport, Device device) {
  SharedStream& shared = streams_[transport];
  if (shared.groups == 0) {
    // Its steps wait for peers, and libraries of this kind like to be called from one thread.
    EAGERVM_ASSIGN(shared.stream, runtime_.vm->NewStream(device, {.dedicated_thread = true}));
    if (runtime_.comm().network != nullptr) {
      runtime_.comm().network->AddStream(
          std::shared_ptr<Vm>(runtime_.shared_from_this(), runtime_.vm.get()), shared.stream);
    }
  }
  ++shared.groups;
  return shared.stream;
}

void Communicator::LeaveStream(const Transport* transport) {
  SharedStream& shared = streams_[transport];
  if (--shared.groups > 0) return;
  const Stream stream = std::exchange(shared.stream, {});
  if (runtime_.comm().network != nullptr) runtime_.comm().network->RemoveStream(stream);
  runtime_.vm->ReleaseStream(stream).IgnoreError();  // A Vm that is stopping frees it anyway.
}

bool Communicator::IsListed(const GroupState& group) const {
  const auto found = groups_.find(group.text());
  return found != groups_.end() && found->second.get() == &group;
}

absl::Status Communicator::Release(const std::shared_ptr<GroupState>& group, Site site) {
  Vm& vm = *runtime_.vm;
  if (const Lock lock(mutex_); !IsListed(*group)) return absl::OkStatus();
  group->released.store(true);
  if (group->lane) {
    // Neither step uses the lane, whose failure is the usual reason to release a group. The first
    // is needed because on a device the second could start before the earlier calls had finished.
    const Object done = vm.NewObject();
    const auto run = [&](auto step) {
      EAGERVM_TRY(vm.Submit(group->lane->stream(), {.name = "release_group", .overwrites = {done}},
                            std::move(step), site));
      return vm.Wait(done);
    };
    EAGERVM_TRY(run([] {}));
    EAGERVM_TRY(run([group] { return group->Release(); }));
  }
  const Lock lock(mutex_);
  if (!IsListed(*group)) return absl::OkStatus();
  if (const uint64_t refusals = RefusalsFor(*group)) forgiven_[group->text()] = refusals;
  groups_.erase(group->text());
  if (group->lane) LeaveStream(TransportFor(runtime_.comm(), group->members));
  return absl::OkStatus();
}

absl::StatusOr<Group> MakeGroup(Runtime& runtime, absl::Span<const Member> members, Site site) {
  const EagerScope eager(runtime);
  EAGERVM_ASSIGN(const auto communicator, runtime.Get<Communicator>());
  EAGERVM_ASSIGN(auto state, communicator->GroupOf(members, site));
  return GroupRoute::Make(runtime.shared_from_this(), std::move(state));
}

}  // namespace internal

using internal::TensorAccess;

std::string Member::ToString() const { return fmt::format("{}/{}", rank, device.ToString()); }

Attribute::Attribute(const Group& value) : type_(Type::kGroup), group_(&value.info()) {}

int NumRanks(Context& context) { return internal::NumRanks(TensorAccess::RuntimeOf(context)); }

absl::StatusOr<Group> Group::Create(Context& context, absl::Span<const Member> members, Site site) {
  return MakeGroup(TensorAccess::RuntimeOf(context), members, site);
}

absl::StatusOr<Group> Group::OfAllRanks(Context& context, Device device, Site site) {
  const int count = NumRanks(context);
  std::vector<Member> members;
  members.reserve(count);
  for (int rank = 0; rank < count; ++rank) {
    members.push_back({count == 1 ? context.vm().rank() : rank, device});
  }
  return Create(context, members, site);
}

absl::Status Group::Release(Site site) const {
  if (route_ == nullptr) return absl::InvalidArgumentError("Release: the handle names no group");
  EAGERVM_TRY(CollectiveLane::CheckCaller(*runtime_->vm, "Group::Release"));
  EAGERVM_TRY(runtime_->sink().RequireEager("Group::Release", "it waits for the group's calls"));
  EAGERVM_ASSIGN(const auto communicator, runtime_->Get<internal::Communicator>());
  return communicator->Release(std::static_pointer_cast<internal::GroupState>(route_), site);
}

const GroupInfo& Group::info() const {
  static const GroupInfo kNone;
  return route_ != nullptr ? *route_ : kNone;
}

CollectiveLane* Group::lane() const { return route_ && route_->lane ? &*route_->lane : nullptr; }

}  // namespace eagervm
