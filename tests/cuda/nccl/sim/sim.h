// A strict stand-in for NCCL, which a test links instead of libnccl, beside the simulated runtime.
// It reports through sim::Breach. Its ranks are threads of this process. Thread-safe.
//
// A call on a non-blocking communicator takes effect only once that has been polled twice. As in
// NCCL, the peers of an aborted kernel and calls that do not match finish with garbage and no
// error.
#pragma once

#include <nccl.h>

namespace eagervm::sim::nccl {

// What goes wrong for the communicators on one device.
struct Faults {
  bool never_ready = false;  // They stay in progress, as when a peer does not connect.
  enum class Abort { kWorks, kBlocksAfterKernelsLeave, kBlocksWithKernels } abort = Abort::kWorks;
  ncclResult_t next_call = ncclSuccess;  // What the next collective, send or receive returns.
};

// They last until the next call for that device, which also frees the aborts that it has blocked.
void SetFaults(int device, const Faults& faults);
// Gives the device's communicators an asynchronous error. Their kernels hang, or end with no
// result.
void FailCommunicators(int device, ncclResult_t error, bool kernels_leave = false);

// As ncclGetVersion gives it. Returns the previous one, which at first is 2.28.0.
int SetVersion(int version);

inline constexpr unsigned char kGarbageByte = 0x4b;

struct Counters {
  int live = 0;  // Communicators.
  int aborted = 0;
  int destroyed = 0;
  int waiting_kernels = 0;  // Those that have started, and wait for a peer.
  int connecting = 0;       // Kernels that have been issued, and that NCCL has yet to enqueue.
  int mismatches = 0;       // Calls that were paired with different ones, which gives garbage.
};

Counters Count();  // Since the process began.

}  // namespace eagervm::sim::nccl
