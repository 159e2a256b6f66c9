#include "backend/cuda/nccl/clique.h"

#include <fmt/format.h>

#include <system_error>
#include <thread>

#include "backend/cuda/device.h"
#include "backend/cuda/watch.h"
#include "status_macros.h"

namespace eagervm::nccl {

absl::Status Check(ncclResult_t result, const char* what) {
  if (result == ncclSuccess || result == ncclInProgress) return absl::OkStatus();
  const bool outside = result == ncclRemoteError || result == ncclSystemError;
  const absl::StatusCode code = result == ncclInvalidArgument ? absl::StatusCode::kInvalidArgument
                                : outside                     ? absl::StatusCode::kUnavailable
                                                              : absl::StatusCode::kInternal;
  return {code, fmt::format("{}: {}", what, ncclGetErrorString(result))};
}

absl::Status Clique::Join(const ncclUniqueId& id, int size, Deadline deadline) {
  absl::Status status = Issue([&] {
    for (Seat& seat : seats_) {
      const cuda::DeviceScope scope(seat.device);
      EAGERVM_TRY(scope.status());
      ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
      config.blocking = 0;
      EAGERVM_TRY(Check(ncclCommInitRankConfig(&seat.comm, size, id, seat.member, &config),
                        "ncclCommInitRankConfig"));
    }
    return absl::OkStatus();
  });
  if (status.ok()) status = Settle(deadline);
  if (!status.ok()) Fail(status);
  return status;
}

absl::Status Clique::Issue(absl::FunctionRef<absl::Status()> calls) {
  const std::lock_guard issuing(issuing_);
  if (const internal::Lock lock(mutex_); !ended_.ok()) return ended_;
  EAGERVM_TRY(Check(ncclGroupStart(), "ncclGroupStart"));
  absl::Status status = calls();
  status.Update(Check(ncclGroupEnd(), "ncclGroupEnd"));
  cudaGetLastError();  // NCCL leaves behind errors that it has recovered from.
  const internal::Lock lock(mutex_);
  in_progress_ = status.ok();
  return status;
}

absl::StatusOr<bool> Clique::Poll() {
  // A poll may finish the job that a non-blocking call is setting up. A call that takes this long
  // is on a blocking communicator, which has none. ThreadSanitizer knows only the system clock's
  // waits.
  const std::unique_lock issuing(issuing_,
                                 std::chrono::system_clock::now() + std::chrono::seconds(1));
  const internal::Lock lock(mutex_);
  return ended_.ok() ? PollLocked() : ended_;
}

absl::StatusOr<bool> Clique::PollLocked() {
  bool enqueued = true;
  for (const Seat& seat : seats_) {
    ncclResult_t state = ncclSuccess;
    EAGERVM_TRY(Check(ncclCommGetAsyncError(seat.comm, &state), "ncclCommGetAsyncError"));
    EAGERVM_TRY(Check(state, "NCCL failed"));
    enqueued = enqueued && state == ncclSuccess;
  }
  if (enqueued) in_progress_ = false;
  return enqueued;
}

absl::Status Clique::Settle(Deadline deadline) {
  for (const cuda::Backoff backoff;; backoff.Pause()) {
    const absl::StatusOr<bool> settled = Poll();
    if (settled.value_or(true)) return settled.status();
    if (deadline.expired()) {
      return absl::DeadlineExceededError("timed out waiting for NCCL to reach the other members");
    }
  }
}

void Clique::Fail(const absl::Status& why) {
  const internal::Lock lock(mutex_);
  EndLocked(why, ncclCommAbort);
}

absl::Status Clique::failure() {
  const internal::Lock lock(mutex_);
  return ended_;
}

void Clique::EndLocked(const absl::Status& why, ncclResult_t (*end)(ncclComm_t)) {
  if (!ended_.ok()) return;
  ended_ = why;
  for (const Seat& seat : seats_) {
    if (!owned_ || seat.comm == nullptr) continue;
    ++ending_;
    try {
      std::thread([self = shared_from_this(), seat, end] {
        std::unique_lock(self->issuing_).unlock();
        // Otherwise NCCL would go back to cuda:0 afterwards, and make a context there.
        if (cuda::CheckProcess().ok()) cudaSetDevice(seat.device);
        end(seat.comm);
        const internal::Lock lock(self->mutex_);
        --self->ending_;
        self->one_ended_.notify_all();
      }).detach();
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): as if it had blocked.
    }
  }
}

bool Clique::IsQuiet() {
  const internal::Lock lock(mutex_);
  if (!in_progress_) return true;
  return owned_ ? ending_ == 0 : PollLocked().value_or(true);
}

bool Clique::Close(Deadline deadline, std::chrono::milliseconds grace) {
  if (!owned_) return true;
  if (!cuda::CheckProcess().ok()) return false;
  // An abort could drop data that a finished send has left in NCCL's buffers.
  absl::Status status = Poll().status();
  if (status.ok()) {
    status = Issue([this] {
      for (const Seat& seat : seats_) {
        EAGERVM_TRY(Check(ncclCommFinalize(seat.comm), "ncclCommFinalize"));
      }
      return absl::OkStatus();
    });
  }
  if (status.ok()) status = Settle(deadline);
  const internal::Lock lock(mutex_);
  EndLocked(absl::FailedPreconditionError("the group has been closed"),
            status.ok() ? ncclCommDestroy : ncclCommAbort);
  const Deadline limit = status.ok() ? std::max(deadline, Deadline(grace)) : grace;
  while (ending_ != 0 && !limit.expired()) one_ended_.wait_until(mutex_, limit.when());
  return ending_ == 0 && status.ok();
}

}  // namespace eagervm::nccl
