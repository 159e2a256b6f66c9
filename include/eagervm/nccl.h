// Collectives between NVIDIA GPUs: the library eagervm-nccl. Thread-safe.
#pragma once

#include <eagervm/tensor/context.h>
#include <nccl.h>

#include <chrono>
#include <optional>
#include <vector>

namespace eagervm::nccl {

// Communicators of your own, for the group of exactly these members. Every rank of the group must
// give its own. Make them non-blocking, or a launch has no timeout and an abort is not safe.
struct Adopted {
  std::vector<Member> members;    // In the order of their NCCL ranks.
  std::vector<ncclComm_t> comms;  // One for each member of this process, in order.
  // Whether eagervm aborts them after a failure and destroys them in the end. Otherwise they must
  // outlive the Context, and your calls on them belong in the group's lane.
  bool owned = false;
};

struct Options {
  std::vector<Adopted> adopted = {};
  // For making a group's communicators, which takes seconds. By default `comm.timeout`.
  std::optional<std::chrono::milliseconds> open_timeout = std::nullopt;
  // How long a collective that has failed may go on occupying its GPU. After that the process gives
  // CUDA up, as after a sticky error: all work on any GPU fails, and its memory is never freed.
  // One that has failed before NCCL enqueued it gets `comm.timeout`, if that is longer.
  std::chrono::milliseconds grace = std::chrono::seconds(2);
};

// Has NCCL serve the groups whose members are all GPUs. Call it after cuda::AddTo. It calls NCCL
// only once such a group is made.
EAGERVM_API absl::Status AddTo(ContextOptions& options, Options nccl = {});

}  // namespace eagervm::nccl
