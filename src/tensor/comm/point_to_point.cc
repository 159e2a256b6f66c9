// send, recv and send_recv, which differ only in how they spell their list of messages.
#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "status_macros.h"
#include "tensor/comm/communicator.h"
#include "tensor/comm/operators.h"
#include "tensor/ops/layout.h"

namespace eagervm::internal {
namespace {

using Args = absl::Span<const Attribute>;
using Messages = absl::StatusOr<std::vector<ops::Message>>;
// A send's type and shape are its input's, so before that is known it is given none.
using Reader = Messages (*)(Args attributes, absl::Span<const TensorView> inputs);

const GroupState& GroupOf(Args attributes) { return GroupState::Of(attributes[0].AsGroup()); }

Messages ReadBatch(Args attributes, absl::Span<const TensorView> /*inputs*/) {
  const GroupState& group = GroupOf(attributes);
  std::vector<ops::Message> messages;
  for (DimSpan list = attributes[1].AsInts(); !list.empty(); list.remove_prefix(4 + list[3])) {
    if (list.size() < 4 || list[2] < 0 || list[2] >= int64_t{kNumDTypes} || list[3] < 0 ||
        list[3] > std::ssize(list) - 4) {
      return absl::InvalidArgumentError("`messages` must repeat: from, to, type, rank, shape");
    }
    const DimSpan shape = list.subspan(4, list[3]);
    const auto dtype = static_cast<DType>(list[2]);
    EAGERVM_TRY(CheckMember(group, "from", list[0]));
    EAGERVM_TRY(CheckMember(group, "to", list[1]));
    EAGERVM_TRY(CheckedBytes(dtype, shape).status());
    messages.push_back({static_cast<int>(list[0]),
                        static_cast<int>(list[1]),
                        dtype,
                        {shape.begin(), shape.end()}});
  }
  return messages;
}

// `own` is the local end, or -1 for the only local member.
absl::StatusOr<int> LocalEnd(const GroupState& group, const char* peer_role, int64_t peer,
                             const char* own_role, int64_t own) {
  if (own == -1 && group.local.size() == 1) own = group.local[0];
  EAGERVM_TRY(CheckMember(group, peer_role, peer));
  if (!std::ranges::binary_search(group.local, own)) {
    return absl::InvalidArgumentError(
        fmt::format("`{}` must name one of this process's members", own_role));
  }
  if (!group.IsLocal(static_cast<int>(peer))) return static_cast<int>(own);
  return absl::InvalidArgumentError("both ends are in this process, so they need one send_recv");
}

Messages ReadSend(Args attributes, absl::Span<const TensorView> inputs) {
  const int64_t to = attributes[1].AsInt();
  EAGERVM_ASSIGN(const int from,
                 LocalEnd(GroupOf(attributes), "to", to, "from", attributes[2].AsInt()));
  const TensorView x = inputs.empty() ? TensorView() : inputs[0];
  return std::vector<ops::Message>{
      {from, static_cast<int>(to), x.dtype, {x.shape.begin(), x.shape.end()}}};
}

Messages ReadRecv(Args attributes, absl::Span<const TensorView> /*inputs*/) {
  const int64_t from = attributes[1].AsInt();
  EAGERVM_ASSIGN(const int to,
                 LocalEnd(GroupOf(attributes), "from", from, "to", attributes[2].AsInt()));
  const DimSpan shape = attributes[4].AsInts();
  return std::vector<ops::Message>{
      {static_cast<int>(from), to, attributes[3].AsDType(), {shape.begin(), shape.end()}}};
}

absl::StatusOr<PieceMembers> PiecesOf(const GroupState& group, const Messages& messages) {
  EAGERVM_TRY(messages.status());
  PieceMembers members;
  for (const ops::Message& message : *messages) {
    if (group.IsLocal(message.from)) members.inputs.push_back(message.from);
    if (group.IsLocal(message.to)) members.outputs.push_back(message.to);
  }
  return members;
}

absl::StatusOr<std::vector<int>> RemoteEnds(const GroupState& group, const Messages& messages) {
  EAGERVM_TRY(messages.status());
  std::vector<int> ends;
  for (const ops::Message& message : *messages) {
    const bool sends = group.IsLocal(message.from);
    if (sends != group.IsLocal(message.to)) ends.push_back(sends ? message.to : message.from);
  }
  return ends;
}

absl::Status Infer(const OperatorArgs& args, const std::vector<ops::Message>& messages,
                   absl::Span<TensorSpec> outputs) {
  const GroupState& group = GroupOf(args.attributes);
  const TensorView* input = args.inputs.data();
  TensorSpec* output = outputs.data();
  for (const auto& [from, to, dtype, shape] : messages) {
    if (group.IsLocal(to)) *output++ = {dtype, shape};
    if (!group.IsLocal(from)) continue;
    if (input->dtype != dtype || input->shape != DimSpan(shape)) {
      return absl::InvalidArgumentError(fmt::format("the message from {} to {} is {}", from, to,
                                                    Describe({nullptr, dtype, shape})));
    }
    ++input;
  }
  return absl::OkStatus();
}

absl::Status Run(Name name, const KernelArgs& args, const std::vector<ops::Message>& messages) {
  GroupState& group = GroupState::Of(args.attributes[0].AsGroup());
  const TensorView* input = args.inputs.data();
  const TensorView* output = args.outputs.data();
  Collective collective;
  std::map<int, std::string> calls;  // By peer.
  for (const auto& [from, to, dtype, shape] : messages) {
    const bool sends = group.IsLocal(from), receives = group.IsLocal(to);
    if (!sends && !receives) continue;
    collective.transfers.push_back({from, to, sends ? input++->data : nullptr,
                                    receives ? output++->data : nullptr,
                                    *CheckedBytes(dtype, shape)});
    if (sends && receives) continue;
    std::string& call = calls[group.members[sends ? to : from].rank];
    call += fmt::format("{}{} from {} to {}", call.empty() ? "for " : ", ",
                        Describe({nullptr, dtype, shape}), from, to);
  }
  GroupState::Descriptions descriptions;
  descriptions.reserve(calls.size());
  for (auto& [peer, call] : calls) descriptions.push_back(std::move(call));
  return group.Run(name, /*whole=*/false, collective, std::move(descriptions), /*staging=*/nullptr,
                   args.context);
}

OperatorDef Declare(Name name, Reader read, bool sends, bool receives,
                    std::vector<AttributeDef> attributes) {
  attributes.insert(attributes.begin(), {"group", Attribute::Type::kGroup});
  OperatorDef def = {.name = name, .attributes = std::move(attributes)};
  if (sends) def.inputs = {{"x"}};
  if (receives) def.outputs = {{"out"}};
  def.pieces = BuiltinPieces{
      .members = [read](Args given) { return PiecesOf(GroupOf(given), read(given, {})); },
      .ends = [read](Args given) { return RemoteEnds(GroupOf(given), read(given, {})); }};
  def.infer = [read](const OperatorArgs& args, absl::Span<TensorSpec> outputs) {
    return Infer(args, *read(args.attributes, args.inputs), outputs);
  };
  const auto run = [name, read](const KernelArgs& args) {
    return Run(name, args, *read(args.attributes, args.inputs));
  };
  def.kernels = {{{}, {}, run}};
  return def;
}

}  // namespace

std::vector<int64_t> EncodeMessages(absl::Span<const ops::Message> messages) {
  std::vector<int64_t> list;
  for (const auto& [from, to, dtype, shape] : messages) {
    list.insert(list.end(), {from, to, static_cast<int64_t>(dtype), std::ssize(shape)});
    list.insert(list.end(), shape.begin(), shape.end());
  }
  return list;
}

void DeclarePointToPoint(std::vector<OperatorDef>& all) {
  using Type = Attribute::Type;
  all.push_back(Declare("send_recv", ReadBatch, true, true, {{"messages", Type::kInts}}));
  all.push_back(
      Declare("send", ReadSend, true, false, {{"to", Type::kInt}, {"from", Type::kInt, -1}}));
  all.push_back(Declare("recv", ReadRecv, false, true,
                        {{"from", Type::kInt},
                         {"to", Type::kInt, -1},
                         {"dtype", Type::kDType},
                         {"shape", Type::kInts}}));
}

}  // namespace eagervm::internal
