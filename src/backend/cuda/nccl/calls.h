// A collective as NCCL's calls.
#pragma once

#include <eagervm/comm/transport.h>
#include <nccl.h>

namespace eagervm::nccl {

// Whether the member sends or receives anything.
bool TakesPart(const Collective& collective, int member);

// Makes one local member's calls, inside an NCCL group. `members` is the size of the whole group.
absl::Status Call(const Collective& collective, int member, int members, ncclComm_t comm,
                  cudaStream_t stream);

}  // namespace eagervm::nccl
