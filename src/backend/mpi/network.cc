#include "backend/mpi/network.h"

#include <absl/cleanup/cleanup.h>

#include <map>
#include <utility>

#include "backend/mpi/calls.h"
#include "backend/mpi/transfers.h"

namespace eagervm::mpi {

MpiNetwork::MpiNetwork(std::shared_ptr<Link> link) : link_(std::move(link)) {
  std::map<Link::HostName, int> numbers;
  for (const Link::HostName& host : link_->hosts()) {
    machines_.push_back(numbers.emplace(host, numbers.size()).first->second);
  }
}

MpiNetwork::~MpiNetwork() {
  if (InForkedChild()) return;
  const internal::Lock lock(mpi_mutex);
  link_->Leave();
}

void MpiNetwork::AddStream(const std::weak_ptr<Vm>& vm, const Stream& stream) {
  if (InForkedChild()) return;
  const internal::Lock lock(mpi_mutex);
  link_->AddStream(vm, stream);
}

void MpiNetwork::RemoveStream(const Stream& stream) {
  if (InForkedChild()) return;
  const internal::Lock lock(mpi_mutex);
  link_->RemoveStream(stream);
}

absl::Status MpiNetwork::Exchange(uint32_t tag, absl::Span<const Message> sends,
                                  absl::Span<const Message> receives, Deadline deadline) {
  if (InForkedChild()) return absl::FailedPreconditionError("MPI cannot be used in a forked child");
  if (stuck_) {
    return absl::FailedPreconditionError("MPI cannot be used since a transfer was left unfinished");
  }
  Transfers transfers(*link_, sends, receives);
  const absl::Cleanup note_stuck = [&] {
    if (transfers.holds_callers_memory()) stuck_ = true;
  };
  return transfers.Run(tag, deadline);
}

}  // namespace eagervm::mpi
