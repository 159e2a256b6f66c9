// What every call of MPI needs: a lock, a check of the process, and its result as a status.
#pragma once

#include <absl/status/status.h>
#include <eagervm/deadline.h>

#include "mutex.h"

namespace eagervm::mpi {

// Held around each call of MPI, so that MPI_THREAD_SERIALIZED is enough. It also guards every Link.
extern internal::Mutex mpi_mutex;

// Notes that MPI belongs to this process.
void ClaimMpi();
// Whether this process was forked after ClaimMpi. It then shares its parent's connections, and the
// lock may be held by a thread that it does not have, so it must touch neither.
bool InForkedChild();

absl::Status Check(int result, const char* what) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mpi_mutex);

// Lets other threads run between two polls of a wait that has lasted for `waited`.
void SleepBetweenPolls(Deadline::Clock::duration waited);

}  // namespace eagervm::mpi
