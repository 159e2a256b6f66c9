#pragma once

#include <eagervm/comm/transport.h>

#include "backend/cuda/nccl/monitor.h"

namespace eagervm::nccl {

// It closes the clique in the end.
std::unique_ptr<Channel> NewChannel(std::shared_ptr<Clique> clique,
                                    std::shared_ptr<Monitor> monitor, int members,
                                    std::chrono::milliseconds timeout);

}  // namespace eagervm::nccl
