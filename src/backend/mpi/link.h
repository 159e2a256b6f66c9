// One network's MPI communicator, from its copy until it is freed.
//
// A communicator cannot be freed when its network ends. MPI reuses its number, so a message that
// was never received would reach a later communicator. Instead each rank *leaves*: it sends every
// peer a last, empty message, the farewell, and discards what arrives until it has all of theirs.
// The farewell also tells a peer that is still waiting for this rank to give up.
#pragma once

#include <absl/status/statusor.h>
#include <eagervm/mpi.h>

#include <array>
#include <memory>
#include <utility>
#include <vector>

#include "backend/mpi/calls.h"

namespace eagervm::mpi {

// Thread-safe, under mpi_mutex.
class Link {
 public:
  using HostName = std::array<char, MPI_MAX_PROCESSOR_NAME>;

  // Copies `parent`, and learns where each rank runs. `timeout` bounds this, and CloseAll's wait
  // for queued work. Takes the lock itself.
  static absl::StatusOr<std::shared_ptr<Link>> Connect(MPI_Comm parent,
                                                       std::chrono::milliseconds timeout);

  // Waits for the work that is queued on every link's streams, leaves them all for good, and waits
  // for the peers to do so. Returns whether MPI may now be finalised: not if a request is still
  // open, or if this has been called before. Takes the lock itself.
  static bool CloseAll();
  static bool AnyInUse()
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mpi_mutex);  // Whether some link has not left.

  // These are fixed once Connect has returned, and need no lock.
  MPI_Comm comm() const { return comm_; }
  int rank() const { return rank_; }
  int size() const { return size_; }
  const std::vector<HostName>& hosts() const { return hosts_; }
  int MpiTag(uint32_t tag) const { return static_cast<int>(tag % farewell_tag_); }

  void AddStream(const std::weak_ptr<Vm>& vm, const Stream& stream)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mpi_mutex);
  void RemoveStream(const Stream& stream) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mpi_mutex);

  // An exchange may begin only while the link has not left, and must end soon after it has.
  // Beginning makes room for its `requests`, so that Adopt cannot run out of memory.
  void BeginExchange(size_t requests) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mpi_mutex);
  void EndExchange(size_t requests, bool failed) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mpi_mutex);
  // Takes over a request that has not finished, with the memory that it uses if that is ours.
  void Adopt(MPI_Request request, std::unique_ptr<char[]> memory)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mpi_mutex);

  // Does not wait. Later calls of Connect, Leave and CloseAll see the link to its end.
  void Leave() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mpi_mutex);
  bool has_left() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mpi_mutex) { return left_; }
  // Whether nothing more can come from `peer`, since its farewell was seen a while ago.
  bool PeerIsGone(int peer) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mpi_mutex);

 private:
  struct OpenRequest {
    MPI_Request request = MPI_REQUEST_NULL;
    std::unique_ptr<char[]> memory = nullptr;
  };

  static void FinishQueuedWork() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mpi_mutex);
  static void AdvanceAll() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mpi_mutex);

  absl::Status Join(MPI_Comm parent, Deadline deadline) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mpi_mutex);
  absl::Status AwaitCollective(Deadline deadline) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mpi_mutex);
  void SetUpCopy() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mpi_mutex);
  void DropFinishedRequests() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mpi_mutex);
  // Does what can be done now for a link that has left. Returns whether it has ended.
  bool Advance() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mpi_mutex);
  void SendFarewells() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mpi_mutex);
  void DiscardArrivals() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mpi_mutex);

  MPI_Comm comm_ = MPI_COMM_NULL;
  int rank_ = 0;
  int size_ = 1;
  int farewell_tag_ = 32767;  // The largest tag, which no MPI may set lower than this.
  std::vector<HostName> hosts_;
  std::chrono::milliseconds timeout_{};
  std::vector<std::pair<std::weak_ptr<Vm>, Stream>> streams_ ABSL_GUARDED_BY(mpi_mutex);

  std::vector<OpenRequest> open_requests_ ABSL_GUARDED_BY(mpi_mutex);
  size_t reserved_requests_ ABSL_GUARDED_BY(mpi_mutex) = 0;  // Those of the exchanges in progress.
  int exchanges_ ABSL_GUARDED_BY(mpi_mutex) = 0;    // In progress. Connecting counts as one.
  bool copied_ ABSL_GUARDED_BY(mpi_mutex) = false;  // Until then, `comm_` may not be used.
  bool failed_ ABSL_GUARDED_BY(mpi_mutex) =
      false;  // Something has failed, so a peer may be out of reach.
  bool left_ ABSL_GUARDED_BY(mpi_mutex) = false;
  int next_farewell_ ABSL_GUARDED_BY(mpi_mutex) = 0;  // Ranks below this one have been sent theirs.
  int farewells_received_ ABSL_GUARDED_BY(mpi_mutex) = 0;
  std::vector<Deadline> gone_after_
      ABSL_GUARDED_BY(mpi_mutex);  // By rank. Never, until PeerIsGone has seen its farewell.
};

}  // namespace eagervm::mpi
