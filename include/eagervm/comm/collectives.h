// Typed shorthands for the collective operators. Thread-safe, but every rank of a group must make
// the same calls in the same order. Each returns at once, and is refused in a step or callback.
//
// A call takes one tensor for each of the group's members in this process, in their order, and
// returns likewise. So with one device in each process, write `AllReduce({x}, group)`.
#pragma once

#include <eagervm/comm/group.h>

namespace eagervm::ops {

using Pieces = absl::Span<const Tensor>;
using Results = absl::StatusOr<Tensors>;

EAGERVM_API Results AllReduce(Pieces x, const Group& group, ReduceType type = ReduceType::kSum,
                              Site site = Site::Current());
EAGERVM_API absl::Status AllReduceInPlace(Pieces x, const Group& group,
                                          ReduceType type = ReduceType::kSum,
                                          Site site = Site::Current());
// Returns one tensor in the process of member `root`, and none elsewhere.
EAGERVM_API Results Reduce(Pieces x, const Group& group, int root,
                           ReduceType type = ReduceType::kSum, Site site = Site::Current());
// All get the value of member `root`. The others' tensors give only the shape and type, so they may
// be poisoned. In place, the root's tensor is only read.
EAGERVM_API Results Broadcast(Pieces x, const Group& group, int root, Site site = Site::Current());
EAGERVM_API absl::Status BroadcastInPlace(Pieces x, const Group& group, int root,
                                          Site site = Site::Current());

// These three join and split along axis 0, and split as Share does.

// If the members' tensors differ in length, `rows` gives each one's.
EAGERVM_API Results AllGather(Pieces x, const Group& group, DimSpan rows = {},
                              Site site = Site::Current());
EAGERVM_API Results ReduceScatter(Pieces x, const Group& group, ReduceType type = ReduceType::kSum,
                                  Site site = Site::Current());
// Member j gets part j of every member's tensor. If those differ in length, or are to be split
// another way, rows[i * size + j] go from member i to member j.
EAGERVM_API Results AllToAll(Pieces x, const Group& group, DimSpan rows = {},
                             Site site = Site::Current());

// Only the two ends of a message take part in it. A send holds up later collectives until it has
// been received, so messages that would wait for each other must share one SendRecv.

struct Message {
  int from;  // Members of the group.
  int to;
  DType dtype;
  Dims shape;
};
// `x` has a tensor for each message from a local member. Returns one for each message to one.
// Messages with no local end are ignored.
EAGERVM_API Results SendRecv(Pieces x, const Group& group, absl::Span<const Message> messages,
                             Site site = Site::Current());
// To and from a member of another process.
EAGERVM_API absl::Status Send(const Tensor& x, const Group& group, int to,
                              Site site = Site::Current());
// `to` is needed only if this process has several members.
EAGERVM_API absl::StatusOr<Tensor> Recv(const Group& group, int from, DType dtype, DimSpan shape,
                                        int to = -1, Site site = Site::Current());

// On each rank of the group, every later compute step follows every earlier instruction of all of
// them. Synchronize reports a failure.
EAGERVM_API absl::Status Barrier(const Group& group, Site site = Site::Current());

}  // namespace eagervm::ops
