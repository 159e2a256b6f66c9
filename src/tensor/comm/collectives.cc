#include <fmt/format.h>

#include <algorithm>

#include "status_macros.h"
#include "tensor/comm/collective_call.h"
#include "tensor/comm/communicator.h"
#include "tensor/comm/operators.h"
#include "tensor/ops/dispatch.h"

namespace eagervm::ops {
namespace {

using internal::GroupRoute;

absl::Status NoGroup(const char* name) {
  return absl::InvalidArgumentError(fmt::format("{}: the handle names no group", name));
}

Results Call(const char* name, Pieces x, const Group& group,
             std::initializer_list<NamedAttribute> given, Site site) {
  if (!group) return NoGroup(name);
  const GroupRoute& route = *GroupRoute::Of(group);
  return route.Guard([&]() -> Results {
    std::vector<NamedAttribute> attributes = given;
    attributes.push_back({"group", group});
    const std::vector<TensorArg> inputs(x.begin(), x.end());
    Tensors outputs;
    EAGERVM_TRY(Dispatch(*route.runtime, name, {inputs, attributes}, site, outputs));
    return outputs;
  });
}

absl::Status SubmitBarrier(const GroupRoute& group, Site site) {
  Vm& vm = *group.runtime->vm;
  EAGERVM_TRY(group.CheckCaller("barrier"));
  if (group.local.empty()) return absl::OkStatus();
  EAGERVM_TRY(vm.SubmitBarrier(site));
  if (!group.has_remote()) return absl::OkStatus();
  auto meet = [ticket =
                   group.TakeTicket(/*op=*/nullptr, std::nullopt)](const StepContext& context) {
    return ticket->Run(internal::EmptyKernel(), {{}, {}, context, internal::RefuseToResolve});
  };
  EAGERVM_TRY(group.lane->Submit({.name = "barrier"}, std::move(meet), site));
  EAGERVM_TRY(group.ReportIfSkipped("barrier", site));
  return vm.SubmitBarrier(site);
}

}  // namespace

Results AllReduce(Pieces x, const Group& group, ReduceType type, Site site) {
  return Call("all_reduce", x, group, {{"reduce_type", type}}, site);
}

absl::Status AllReduceInPlace(Pieces x, const Group& group, ReduceType type, Site site) {
  return Call("all_reduce_", x, group, {{"reduce_type", type}}, site).status();
}

Results Reduce(Pieces x, const Group& group, int root, ReduceType type, Site site) {
  return Call("reduce", x, group, {{"root", root}, {"reduce_type", type}}, site);
}

Results Broadcast(Pieces x, const Group& group, int root, Site site) {
  return Call("broadcast", x, group, {{"root", root}}, site);
}

absl::Status BroadcastInPlace(Pieces x, const Group& group, int root, Site site) {
  return Call("broadcast_", x, group, {{"root", root}}, site).status();
}

Results AllGather(Pieces x, const Group& group, DimSpan rows, Site site) {
  return Call("all_gather", x, group, {{"rows", rows}}, site);
}

Results ReduceScatter(Pieces x, const Group& group, ReduceType type, Site site) {
  return Call("reduce_scatter", x, group, {{"reduce_type", type}}, site);
}

Results AllToAll(Pieces x, const Group& group, DimSpan rows, Site site) {
  return Call("all_to_all", x, group, {{"rows", rows}}, site);
}

Results SendRecv(Pieces x, const Group& group, absl::Span<const Message> messages, Site site) {
  if (!group) return NoGroup("send_recv");
  return GroupRoute::Of(group)->Guard([&] {
    const std::vector<int64_t> list = internal::EncodeMessages(messages);
    return Call("send_recv", x, group, {{"messages", DimSpan(list)}}, site);
  });
}

absl::Status Send(const Tensor& x, const Group& group, int to, Site site) {
  const GroupInfo& info = group.info();
  const auto from = std::ranges::find_if(
      info.local, [&](int member) { return info.members[member].device == x.device(); });
  return Call("send", {x}, group, {{"to", to}, {"from", from != info.local.end() ? *from : -1}},
              site)
      .status();
}

absl::StatusOr<Tensor> Recv(const Group& group, int from, DType dtype, DimSpan shape, int to,
                            Site site) {
  EAGERVM_ASSIGN(Tensors results,
                 Call("recv", {}, group,
                      {{"from", from}, {"to", to}, {"dtype", dtype}, {"shape", shape}}, site));
  return std::move(results.front());
}

absl::Status Barrier(const Group& group, Site site) {
  if (!group) return NoGroup("barrier");
  const GroupRoute& route = *GroupRoute::Of(group);
  return route.Guard([&] {
    absl::Status status = SubmitBarrier(route, site);
    route.NoteRefusal("barrier", status, site);
    return status;
  });
}

}  // namespace eagervm::ops
