// Ranks that are threads of this process, each with GPUs of its own.
#pragma once

#include <eagervm/cuda/tensor.h>
#include <eagervm/nccl.h>

#include <optional>

#include "comm/memory_network.h"
#include "comm/party.h"

namespace eagervm::testing {

// Rank i has gpus[i] of them, numbered through all the ranks. Without `nccl`, collectives go
// through the host.
inline World OnGpus(const std::vector<int>& gpus, const ContextOptions& options,
                    const std::optional<nccl::Options>& nccl,
                    const std::shared_ptr<Switchboard>& board = std::make_shared<Switchboard>()) {
  World world = board->Connect(gpus, options);
  for (int next = 0; Member & member : world.members) member.device = Device::Cuda(next++);
  for (ContextOptions& own : world.ranks) {
    cuda::AddTo(own);
    if (nccl) check::Ok(nccl::AddTo(own, *nccl));
  }
  return world;
}

// Tests shorten `comm.timeout` for waits that are to run out. A loaded machine must fail no other.
inline nccl::Options Patient() { return {.open_timeout = kPeerTimeout, .grace = kPeerTimeout}; }

}  // namespace eagervm::testing
