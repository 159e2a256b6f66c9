// Collectives on host memory: copies between this process's members, and messages to the others.
#pragma once

#include <eagervm/comm/transport.h>

#include <functional>

#include "tensor/comm/group_route.h"

namespace eagervm::internal {

using NetworkMessages = absl::Span<const Network::Message>;
using ExchangeFn = std::function<absl::Status(NetworkMessages sends, NetworkMessages receives)>;

// The memory that this process needs for what it receives. The collective needs no pieces.
uint64_t StagingBytes(const GroupRoute& group, const Collective& collective, bool in_place);

// `exchange` is called only if the group has peers.
absl::Status RunThroughHost(const GroupRoute& group, const Collective& collective, char* staging,
                            const ExchangeFn& exchange);

}  // namespace eagervm::internal
