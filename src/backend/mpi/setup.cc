// Initialising and finalising MPI.
#include <eagervm/mpi.h>

#include <atomic>
#include <cstdlib>

#include "backend/mpi/calls.h"
#include "backend/mpi/link.h"
#include "backend/mpi/network.h"

namespace eagervm::mpi {
namespace {

// The process is exiting, and MPI is to be finalised once its globals have been destroyed.
constinit std::atomic<bool> finalize_after_globals = false;

bool IsFinalized() {
  int finalized = 0;
  MPI_Finalized(&finalized);
  return finalized != 0;
}

// MPI calls this first in MPI_Finalize, whoever has called that, and still works meanwhile.
int CloseLinks(MPI_Comm /*self*/, int /*key*/, void* /*value*/, void* /*state*/) {
  if (!InForkedChild()) Link::CloseAll();
  return MPI_SUCCESS;
}

// The standard advises the thread that initialised MPI, but that one may have ended or be blocked.
// Open MPI and MPICH accept any, and a process that does not finalise fails the whole job.
void Finalize() {
  if (Link::CloseAll()) MPI_Finalize();
}

// Globals that were constructed before MPI was initialised are destroyed after this, and one of
// them may hold a Context, or something that its queued work is waiting for.
void OnExit(int exit_status, void* /*unused*/) {
  // Finalising waits for the other ranks, which may be waiting for this one if it has failed.
  // Without it, the launcher ends them.
  if (exit_status != 0 || InForkedChild()) return;
  internal::UniqueLock lock(mpi_mutex);
  finalize_after_globals = Link::AnyInUse();
  lock.unlock();
  if (!finalize_after_globals) Finalize();
}

// This runs after the destructors of the program and of the libraries that depend on this one, and
// before those of MPI.
[[gnu::destructor]] void AfterGlobals() {
  if (finalize_after_globals && !InForkedChild()) Finalize();
}

absl::Status Initialize() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mpi_mutex) {
  if (IsFinalized()) return absl::FailedPreconditionError("MPI has been finalised");
  int initialized = 0;
  int level = MPI_THREAD_SINGLE;
  MPI_Initialized(&initialized);
  if (initialized != 0) {
    MPI_Query_thread(&level);
  } else {
    absl::Status status =
        Check(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &level), "MPI_Init_thread");
    if (!status.ok()) return status;
    on_exit(OnExit, nullptr);
  }
  if (level >= MPI_THREAD_SERIALIZED) return absl::OkStatus();
  return absl::FailedPreconditionError(
      "MPI was initialised for one thread; ask MPI_Init_thread for MPI_THREAD_MULTIPLE");
}

// MPI_Finalize begins by deleting the attributes of MPI_COMM_SELF.
absl::Status WatchForFinalize() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mpi_mutex) {
  static int key = MPI_KEYVAL_INVALID;
  if (key != MPI_KEYVAL_INVALID) return absl::OkStatus();
  const absl::Status status =
      Check(MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, CloseLinks, &key, nullptr),
            "MPI_Comm_create_keyval");
  return status.ok() ? Check(MPI_Comm_set_attr(MPI_COMM_SELF, key, nullptr), "MPI_Comm_set_attr")
                     : status;
}

absl::Status Prepare(MPI_Comm comm) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mpi_mutex) {
  if (absl::Status status = Initialize(); !status.ok()) return status;
  int inter = 0;
  MPI_Comm_test_inter(comm, &inter);
  if (inter != 0) return absl::InvalidArgumentError("an MPI intercommunicator cannot be used");
  return WatchForFinalize();
}

}  // namespace

absl::Status AddTo(ContextOptions& options, MPI_Comm comm) {
  if (comm == MPI_COMM_NULL) return absl::InvalidArgumentError("the MPI communicator is null");
  if (InForkedChild()) return absl::FailedPreconditionError("MPI cannot be used in a forked child");
  ClaimMpi();
  internal::UniqueLock lock(mpi_mutex);
  if (absl::Status status = Prepare(comm); !status.ok()) return status;
  lock.unlock();
  absl::StatusOr<std::shared_ptr<Link>> link = Link::Connect(comm, options.comm.timeout);
  if (!link.ok()) return link.status();
  options.comm.network = std::make_shared<MpiNetwork>(*std::move(link));
  options.vm.rank = options.comm.network->rank();
  return absl::OkStatus();
}

}  // namespace eagervm::mpi
