// Collectives between processes: the library eagervm-mpi. Call these on one thread at a time.
#pragma once

#include <eagervm/tensor/context.h>

// The C++ bindings, which MPI 3 removed, would need a library of their own.
#ifndef OMPI_SKIP_MPICXX
#define OMPI_SKIP_MPICXX 1
#endif
#ifndef MPICH_SKIP_MPICXX
#define MPICH_SKIP_MPICXX 1
#endif
#include <mpi.h>

namespace eagervm::mpi {

// Sets the Vm's rank and the network in `options`, from a copy of `comm` that no other message can
// match. Every rank of `comm` must call it, within `options.comm.timeout`.
//
// If MPI is not yet initialised this does that, and finalises it when the process exits with status
// 0, after the destructors of globals. If you initialise it, ask for MPI_THREAD_MULTIPLE
// (MPI_THREAD_SERIALIZED will do if you call MPI only while no collective is unfinished). Either
// way, finalising first waits for the collectives that are queued, for at most that timeout.
//
// A forked child leaves its parent's MPI alone, even when it exits, and gets an error from this.
EAGERVM_API absl::Status AddTo(ContextOptions& options, MPI_Comm comm = MPI_COMM_WORLD);

}  // namespace eagervm::mpi
