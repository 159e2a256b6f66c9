// What the transport's own tests share.
#pragma once

#include "comm/model.h"
#include "cuda/nccl/gpu_ranks.h"
#include "cuda/nccl/sim/sim.h"
#include "support/rig.h"

namespace eagervm::testing {

namespace fake = sim::nccl;

inline constexpr std::chrono::milliseconds kBriefTimeout{50};

inline ContextOptions WithTimeout(std::chrono::milliseconds timeout) {
  return {.comm = {.timeout = timeout}};
}

inline Tensors Ones(const Party& party, const Members& members) {
  return party.Pieces(members, Arrays(members.size(), Filled({4}, 1)));
}

inline absl::Status OutcomeOf(const Party& party, const ops::Results& results) {
  return results.ok() ? party.vm.WaitValue(results->front().object()) : results.status();
}

inline void ExpectSum(const Party& party, const Members& members, Site site = Site::Current()) {
  party.Expect(Must(ops::AllReduce(Ones(party, members), party.GroupOf(members)), site), members,
               Arrays(members.size(), Filled({4}, static_cast<double>(members.size()))),
               DType::kF32, site);
}

inline void AwaitKernels(int count) {
  AwaitTrue([count] { return fake::Count().waiting_kernels == count; });
}

// Non-blocking communicators on the first `size` GPUs. Unless `ready`, they are still initialising.
inline std::vector<ncclComm_t> NewComms(int size, bool ready = true) {
  ncclUniqueId id;
  ncclGetUniqueId(&id);
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  std::vector<ncclComm_t> comms(size);
  for (int rank = size - 1; rank >= 0; --rank) {
    cudaSetDevice(rank);
    ncclCommInitRankConfig(&comms[rank], size, id, rank, &config);
  }
  if (!ready) return comms;
  for (ncclComm_t comm : comms) {
    for (ncclResult_t state = ncclInProgress; state == ncclInProgress;)
      ncclCommGetAsyncError(comm, &state);
  }
  return comms;
}

}  // namespace eagervm::testing
