#pragma once

#include <eagervm/comm/transport.h>
#include <nccl.h>

namespace eagervm::nccl {

// Agrees with the group's other ranks on an id for its communicators, and checks that no two
// members are one GPU, unless NCCL allows that. Every rank gets an error if one does.
absl::StatusOr<ncclUniqueId> Rendezvous(const ChannelOptions& options, Deadline deadline);

}  // namespace eagervm::nccl
