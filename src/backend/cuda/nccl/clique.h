// This process's communicators of one group. Thread-safe.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>
#include <eagervm/deadline.h>
#include <nccl.h>

#include <condition_variable>
#include <memory>
#include <mutex>
#include <vector>

#include "mutex.h"

namespace eagervm::nccl {

// The error of the call named `what`. ncclInProgress is none.
absl::Status Check(ncclResult_t result, const char* what);

class Clique : public std::enable_shared_from_this<Clique> {
 public:
  struct Seat {
    int member;
    int device;
    ncclComm_t comm = nullptr;
  };

  // Those that are not `owned` are never aborted or destroyed.
  Clique(std::vector<Seat> seats, bool owned) : seats_(std::move(seats)), owned_(owned) {}

  // Makes the communicators. No other thread may know of the clique yet.
  absl::Status Join(const ncclUniqueId& id, int size, Deadline deadline);
  const std::vector<Seat>& seats() const { return seats_; }

  // Makes `calls` as one NCCL group, unless the clique has failed. One thread at a time.
  absl::Status Issue(absl::FunctionRef<absl::Status()> calls);
  // Whether NCCL has enqueued all that was issued; or the failure, or an asynchronous error.
  absl::StatusOr<bool> Poll();
  absl::Status Settle(Deadline deadline);  // Polls until NCCL has nothing in progress.

  // Ends the clique with `why`, if nothing has yet. Does not wait for the aborts, which may block.
  void Fail(const absl::Status& why);
  absl::Status failure();  // What has ended it, if anything. Calls neither NCCL nor CUDA.
  // After Fail: whether NCCL will enqueue nothing more.
  bool IsQuiet();

  // Call it once all work has left the GPUs. What misses the deadline is aborted, and what is not
  // aborted within `grace` is left behind. Returns whether nothing went wrong.
  bool Close(Deadline deadline, std::chrono::milliseconds grace);

 private:
  absl::StatusOr<bool> PollLocked() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Calls `end` on a thread for each communicator, since one call may block and hold up the rest.
  void EndLocked(const absl::Status& why, ncclResult_t (*end)(ncclComm_t))
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  std::vector<Seat> seats_;
  const bool owned_;
  // Held during Issue, which neither an abort nor a poll may overlap. Before `mutex_`.
  std::timed_mutex issuing_;
  internal::Mutex mutex_;
  // NCCL may have yet to enqueue something that was issued.
  bool in_progress_ ABSL_GUARDED_BY(mutex_) = false;
  // Once it is set, no call on an owned communicator begins but its last.
  absl::Status ended_ ABSL_GUARDED_BY(mutex_);
  int ending_ ABSL_GUARDED_BY(mutex_) = 0;  // How many of those have yet to return.
  std::condition_variable_any one_ended_;
};

}  // namespace eagervm::nccl
