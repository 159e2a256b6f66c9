#include "backend/mpi/link.h"

#include <absl/cleanup/cleanup.h>

#include <algorithm>
#include <new>

#include "backend/mpi/calls.h"

namespace eagervm::mpi {
namespace {

// How long a message may still take after its peer's farewell, which can overtake data that is
// spread over several connections. More would only delay the error.
constexpr std::chrono::seconds kFarewellGrace{1};
// How long closing waits for peers after a failure. Less would often leave MPI unfinalised, so that
// the launcher fails the job, and more would delay the end of a job that has lost a peer.
constexpr std::chrono::seconds kClosePatience{3};

struct Registry {
  std::vector<std::shared_ptr<Link>> links;  // Those that have not ended.
  bool closed = false;
};

// It is never destroyed, since it is used while the process exits.
Registry& TheRegistry() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mpi_mutex) {
  static Registry& registry = *new Registry;
  return registry;
}

}  // namespace

absl::StatusOr<std::shared_ptr<Link>> Link::Connect(MPI_Comm parent,
                                                    std::chrono::milliseconds timeout) {
  const internal::Lock lock(mpi_mutex);
  if (TheRegistry().closed) return absl::FailedPreconditionError("MPI has been finalised");
  AdvanceAll();
  auto link = std::make_shared<Link>();
  link->timeout_ = timeout;
  link->BeginExchange(/*requests=*/1);
  TheRegistry().links.push_back(link);
  bool joined = false;
  const absl::Cleanup end = [&joined, &link = *link]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mpi_mutex) {
    link.EndExchange(/*requests=*/1, /*failed=*/!joined);
    if (!joined) link.Leave();
  };
  if (absl::Status status = link->Join(parent, timeout); !status.ok()) return status;
  joined = true;
  return link;
}

absl::Status Link::Join(MPI_Comm parent, Deadline deadline) {
  MPI_Comm_rank(parent, &rank_);
  MPI_Comm_size(parent, &size_);
  absl::Status status =
      Check(MPI_Comm_idup(parent, &comm_, &open_requests_.emplace_back().request), "MPI_Comm_idup");
  if (!status.ok()) {
    comm_ = MPI_COMM_NULL;
    return status;
  }
  if (status = AwaitCollective(deadline); !status.ok()) return status;
  SetUpCopy();

  gone_after_.resize(size_);
  hosts_.resize(size_);
  int length = 0;
  MPI_Get_processor_name(hosts_[rank_].data(), &length);
  status = Check(MPI_Iallgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, hosts_.data(), sizeof(HostName),
                                MPI_BYTE, comm_, &open_requests_.emplace_back().request),
                 "MPI_Iallgather");
  return status.ok() ? AwaitCollective(deadline) : status;
}

// A collective cannot be cancelled, so after an error its request stays open.
absl::Status Link::AwaitCollective(Deadline deadline) {
  for (const auto start = Deadline::Clock::now(); !left_;) {
    int done = 0;
    const int result = MPI_Test(&open_requests_.back().request, &done, MPI_STATUS_IGNORE);
    if (result != MPI_SUCCESS) return Check(result, "mpi::AddTo");
    if (done != 0) {
      open_requests_.pop_back();
      return absl::OkStatus();
    }
    if (deadline.expired()) {
      return absl::DeadlineExceededError("mpi::AddTo: not every rank has called it in time");
    }
    mpi_mutex.unlock();
    SleepBetweenPolls(Deadline::Clock::now() - start);
    mpi_mutex.lock();
  }
  return absl::FailedPreconditionError("MPI has been finalised");
}

void Link::SetUpCopy() {
  copied_ = true;
  MPI_Comm_set_errhandler(comm_, MPI_ERRORS_RETURN);
  int* largest_tag = nullptr;
  int found = 0;
  MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, static_cast<void*>(&largest_tag), &found);
  if (found != 0) farewell_tag_ = *largest_tag;
}

void Link::AddStream(const std::weak_ptr<Vm>& vm, const Stream& stream) {
  std::erase_if(streams_, [](const auto& entry) { return entry.first.expired(); });
  streams_.emplace_back(vm, stream);
}

void Link::RemoveStream(const Stream& stream) {
  std::erase_if(streams_, [&](const auto& entry) { return entry.second == stream; });
}

void Link::BeginExchange(size_t requests) {
  open_requests_.reserve(open_requests_.size() + reserved_requests_ + requests);
  reserved_requests_ += requests;
  ++exchanges_;
}

void Link::EndExchange(size_t requests, bool failed) {
  reserved_requests_ -= requests;
  --exchanges_;
  failed_ = failed_ || failed;
  if (failed) DropFinishedRequests();
}

void Link::Adopt(MPI_Request request, std::unique_ptr<char[]> memory) {
  open_requests_.push_back({request, std::move(memory)});
}

void Link::DropFinishedRequests() {
  for (OpenRequest& open : open_requests_) {
    int done = 0;
    MPI_Test(&open.request, &done, MPI_STATUS_IGNORE);
  }
  std::erase_if(open_requests_,
                [](const OpenRequest& open) { return open.request == MPI_REQUEST_NULL; });
}

bool Link::PeerIsGone(int peer) {
  if (!gone_after_[peer].never()) return gone_after_[peer].expired();
  int arrived = 0;
  MPI_Iprobe(peer, farewell_tag_, comm_, &arrived, MPI_STATUS_IGNORE);
  if (arrived != 0) gone_after_[peer] = kFarewellGrace;
  return false;
}

void Link::Leave() {
  left_ = true;
  streams_.clear();
  if (!TheRegistry().closed) AdvanceAll();
}

void Link::AdvanceAll() {
  std::erase_if(
      TheRegistry().links,
      [](const std::shared_ptr<Link>& link) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mpi_mutex) {
        try {
          return link->left_ && link->Advance();
        } catch (const std::bad_alloc&) {
          return false;  // Each request is stored before it starts, so the next call can go on.
        }
      });
}

bool Link::Advance() {
  if (exchanges_ > 0) return false;
  if (comm_ == MPI_COMM_NULL) return true;
  if (!copied_) {
    DropFinishedRequests();
    if (!open_requests_.empty()) return false;
    SetUpCopy();
  }
  SendFarewells();
  DiscardArrivals();
  DropFinishedRequests();
  if (farewells_received_ < size_ - 1 || !open_requests_.empty()) return false;
  MPI_Comm_free(&comm_);
  return true;
}

void Link::SendFarewells() {
  for (; next_farewell_ < size_; ++next_farewell_) {
    if (next_farewell_ == rank_) continue;
    const int result = MPI_Isend(nullptr, 0, MPI_BYTE, next_farewell_, farewell_tag_, comm_,
                                 &open_requests_.emplace_back().request);
    failed_ = failed_ || result != MPI_SUCCESS;
  }
}

// A peer's messages are found in the order in which it sent them, so its farewell is the last.
void Link::DiscardArrivals() {
  while (farewells_received_ < size_ - 1) {
    int arrived = 0;
    MPI_Status message;
    MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, comm_, &arrived, &message);
    if (arrived == 0) return;
    int bytes = 0;
    MPI_Get_count(&message, MPI_BYTE, &bytes);
    OpenRequest& open = open_requests_.emplace_back();
    open.memory = std::make_unique_for_overwrite<char[]>(bytes);
    if (MPI_Irecv(open.memory.get(), bytes, MPI_BYTE, message.MPI_SOURCE, message.MPI_TAG, comm_,
                  &open.request) != MPI_SUCCESS) {
      failed_ = true;
      return;
    }
    if (message.MPI_TAG == farewell_tag_) ++farewells_received_;
  }
}

bool Link::AnyInUse() {
  return std::ranges::any_of(TheRegistry().links,
                             [](const auto& link)
                                 ABSL_EXCLUSIVE_LOCKS_REQUIRED(mpi_mutex) { return !link->left_; });
}

void Link::FinishQueuedWork() {
  const std::vector<std::shared_ptr<Link>> links = TheRegistry().links;
  for (const std::shared_ptr<Link>& link : links) {
    const auto streams = link->streams_;
    const Deadline deadline = link->timeout_;
    mpi_mutex.unlock();
    for (const auto& [weak_vm, stream] : streams) {
      // A failure is the owner's to see, and this hides none from Wait or Vm::Synchronize().
      if (const auto vm = weak_vm.lock()) vm->Synchronize(stream, deadline).IgnoreError();
    }
    mpi_mutex.lock();
  }
}

bool Link::CloseAll() {
  const internal::Lock lock(mpi_mutex);
  FinishQueuedWork();
  std::vector<std::shared_ptr<Link>>& links = TheRegistry().links;
  if (std::exchange(TheRegistry().closed, true)) return false;
  for (const std::shared_ptr<Link>& link : links) link->Leave();
  // The wait has no limit while all is well: a peer may work for hours yet, and MPI_Finalize would
  // wait for it too.
  const auto start = Deadline::Clock::now();
  Deadline deadline;
  for (AdvanceAll(); !links.empty(); AdvanceAll()) {
    if (deadline.never() && std::ranges::any_of(links, &Link::failed_)) deadline = kClosePatience;
    // An exchange must not call MPI after it is finalised, and ends soon now that its link has
    // left.
    if (deadline.expired() && std::ranges::none_of(links, &Link::exchanges_)) break;
    mpi_mutex.unlock();
    SleepBetweenPolls(Deadline::Clock::now() - start);
    mpi_mutex.lock();
  }
  return std::ranges::all_of(links, [](const auto& link) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mpi_mutex) {
    return link->open_requests_.empty();
  });
}

}  // namespace eagervm::mpi
