// The messages of one Network::Exchange, from their start until they finish or are given up.
//
// A receive starts only when its message has been announced and has the right length. Open MPI 4
// writes past the end of a receive that is too short, before it reports the error.
#pragma once

#include <eagervm/comm/transport.h>

#include <memory>
#include <vector>

#include "backend/mpi/link.h"

namespace eagervm::mpi {

// Belongs to one thread, which must not hold the lock.
class Transfers {
 public:
  Transfers(Link& link, absl::Span<const Network::Message> sends,
            absl::Span<const Network::Message> receives);

  absl::Status Run(uint32_t tag, Deadline deadline);  // Only once.
  // Whether MPI may still use the memory of some message, after Run has failed.
  bool holds_callers_memory() const { return holds_callers_memory_; }

 private:
  // A message, or a piece of one that is too long for MPI.
  struct Part {
    bool finished() const { return started && request == MPI_REQUEST_NULL; }

    bool is_receive = false;
    int peer = 0;
    char* data = nullptr;
    int bytes = 0;
    // Takes the place of `data` for a small send, so that it can be left to finish after its caller
    // has gone, and for a message of the wrong length.
    std::unique_ptr<char[]> own_memory = nullptr;
    bool started = false;
    MPI_Request request = MPI_REQUEST_NULL;  // Null unless it is under way.
  };

  void Divide(const Network::Message& message, bool is_receive);
  absl::Status StartSends() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mpi_mutex);
  absl::Status StartAnnouncedReceives() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mpi_mutex);
  absl::Status StartIfAnnounced(Part& receive) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mpi_mutex);
  // Waits for each part in turn, and stops at the first error.
  absl::Status Await(Deadline deadline) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mpi_mutex);
  absl::Status AwaitPart(Part& part, Deadline deadline) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mpi_mutex);
  static absl::Status Test(Part& part) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mpi_mutex);
  // Lets what is under way finish, if it does so soon, and returns the outcome of the whole.
  absl::Status GiveUp(const absl::Status& cause) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mpi_mutex);
  void Pause() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mpi_mutex);

  Link& link_;
  int tag_ = 0;
  std::vector<Part> parts_;  // The receives, by peer, and then the sends.
  // Each peer's first receive that has not started, since its messages match in order.
  std::vector<size_t> next_receives_;
  bool all_small_ = true;
  const Deadline::Clock::time_point start_ = Deadline::Clock::now();
  bool holds_callers_memory_ = false;
};

}  // namespace eagervm::mpi
