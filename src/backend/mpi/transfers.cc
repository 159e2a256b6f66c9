#include "backend/mpi/transfers.h"

#include <absl/cleanup/cleanup.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>
#include <thread>

#include "backend/mpi/calls.h"

namespace eagervm::mpi {
namespace {

constexpr size_t kMaxPart = size_t{1} << 30;  // Counts are `int`.
// Up to this size a message is cheap to copy, and arrives in one piece.
constexpr size_t kSmallMessage = 1024;
// How often a wait looks for its peer's farewell.
constexpr std::chrono::milliseconds kFarewellInterval{100};
// How long parts that are under way may take after a failure. Those that take longer leave the
// network stuck, and waiting longer delays the error.
constexpr std::chrono::milliseconds kFinishPatience{50};

}  // namespace

Transfers::Transfers(Link& link, absl::Span<const Network::Message> sends,
                     absl::Span<const Network::Message> receives)
    : link_(link) {
  parts_.reserve(sends.size() + receives.size());
  for (const Network::Message& message : receives) Divide(message, /*is_receive=*/true);
  if (!std::ranges::is_sorted(parts_, {}, &Part::peer))
    std::ranges::stable_sort(parts_, {}, &Part::peer);
  for (size_t i = 0; i < parts_.size(); ++i) {
    if (i == 0 || parts_[i].peer != parts_[i - 1].peer) next_receives_.push_back(i);
  }
  for (const Network::Message& message : sends) Divide(message, /*is_receive=*/false);
}

// The last part is shorter than kMaxPart, if need be empty, so that messages of different lengths
// always differ in the length of some part.
void Transfers::Divide(const Network::Message& message, bool is_receive) {
  for (size_t at = 0; at <= message.bytes; at += kMaxPart) {
    parts_.push_back({.is_receive = is_receive,
                      .peer = message.peer,
                      .data = static_cast<char*>(message.data) + at,
                      .bytes = static_cast<int>(std::min(message.bytes - at, kMaxPart))});
  }
  if (message.bytes > kSmallMessage) {
    all_small_ = false;
  } else if (!is_receive) {
    Part& part = parts_.back();
    part.own_memory = std::make_unique_for_overwrite<char[]>(message.bytes);
    std::copy_n(part.data, message.bytes, part.own_memory.get());
    part.data = part.own_memory.get();
  }
}

absl::Status Transfers::Run(uint32_t tag, Deadline deadline) {
  for (const Part& part : parts_) {
    if (part.peer >= 0 && part.peer < link_.size()) continue;
    return absl::InvalidArgumentError(fmt::format("there is no rank {}", part.peer));
  }
  tag_ = link_.MpiTag(tag);
  const internal::Lock lock(mpi_mutex);
  if (link_.has_left()) return absl::FailedPreconditionError("MPI has been finalised");
  link_.BeginExchange(parts_.size());
  bool failed = true;
  const absl::Cleanup end = [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mpi_mutex) {
    for (Part& part : parts_) {
      if (part.request == MPI_REQUEST_NULL) continue;
      holds_callers_memory_ = holds_callers_memory_ || part.own_memory == nullptr;
      link_.Adopt(part.request, std::move(part.own_memory));
    }
    link_.EndExchange(parts_.size(), failed);
  };
  absl::Status status = StartSends();
  if (status.ok()) status = Await(deadline);
  if (!status.ok()) status = GiveUp(status);
  failed = !status.ok();
  return status;
}

absl::Status Transfers::StartSends() {
  for (Part& part : parts_) {
    if (part.is_receive) continue;
    const int result =
        MPI_Isend(part.data, part.bytes, MPI_BYTE, part.peer, tag_, link_.comm(), &part.request);
    if (result != MPI_SUCCESS) return Check(result, "MPI_Isend");
    part.started = true;
  }
  return absl::OkStatus();
}

absl::Status Transfers::StartAnnouncedReceives() {
  absl::Status status;
  size_t still_waiting = 0;
  for (size_t next : next_receives_) {
    const int peer = parts_[next].peer;
    for (; next < parts_.size() && parts_[next].is_receive && parts_[next].peer == peer; ++next) {
      const absl::Status outcome = StartIfAnnounced(parts_[next]);
      status.Update(outcome);
      if (!outcome.ok()) break;  // The peer's later messages cannot be trusted to match.
      if (parts_[next].started) continue;
      next_receives_[still_waiting++] = next;
      break;
    }
  }
  next_receives_.resize(still_waiting);
  return status;
}

// The lock keeps other threads from taking the message between the probe and the receive.
absl::Status Transfers::StartIfAnnounced(Part& receive) {
  int announced = 0;
  MPI_Status message;
  int result = MPI_Iprobe(receive.peer, tag_, link_.comm(), &announced, &message);
  if (result != MPI_SUCCESS || announced == 0) return Check(result, "MPI_Iprobe");
  int bytes = 0;
  MPI_Get_count(&message, MPI_BYTE, &bytes);
  if (bytes != receive.bytes) {
    receive.own_memory = std::make_unique_for_overwrite<char[]>(bytes);
    receive.data = receive.own_memory.get();
  }
  result =
      MPI_Irecv(receive.data, bytes, MPI_BYTE, receive.peer, tag_, link_.comm(), &receive.request);
  receive.started = result == MPI_SUCCESS;
  if (bytes == receive.bytes) return Check(result, "MPI_Irecv");
  return absl::DataLossError(fmt::format("rank {} sent {} bytes where {} were expected",
                                         receive.peer, bytes, receive.bytes));
}

absl::Status Transfers::Await(Deadline deadline) {
  for (Part& part : parts_) {
    if (absl::Status status = AwaitPart(part, deadline); !status.ok()) return status;
  }
  return absl::OkStatus();
}

absl::Status Transfers::AwaitPart(Part& part, Deadline deadline) {
  Deadline next_look = std::min(deadline, Deadline(start_ + kFarewellInterval));
  for (;; Pause()) {
    // The time is read first, so a thread that was held up tests once more before it gives up.
    const Deadline now = Deadline::Clock::now();
    absl::Status status = StartAnnouncedReceives();
    if (status.ok()) status = Test(part);
    if (!status.ok() || part.finished()) return status;
    if (link_.has_left()) return absl::FailedPreconditionError("MPI has been finalised");
    if (now < next_look) continue;
    if (link_.PeerIsGone(part.peer)) {
      return absl::UnavailableError(
          fmt::format("rank {} has left: it has exited or destroyed its Context", part.peer));
    }
    if (!(now < deadline)) return absl::DeadlineExceededError("");
    next_look = std::min(deadline, Deadline(kFarewellInterval));
  }
}

absl::Status Transfers::Test(Part& part) {
  if (part.request == MPI_REQUEST_NULL) return absl::OkStatus();
  int done = 0;
  return Check(MPI_Test(&part.request, &done, MPI_STATUS_IGNORE), "MPI_Test");
}

// A receive that has not started needs no taking back, and MPI need not be able to cancel the rest.
absl::Status Transfers::GiveUp(const absl::Status& cause) {
  // A probe that fails may fetch the message that it looked for, so a timeout looks once more.
  absl::Status status = absl::IsDeadlineExceeded(cause) ? StartAnnouncedReceives() : cause;
  const auto is_open = [](const Part& part) { return part.request != MPI_REQUEST_NULL; };
  for (const Deadline patience = kFinishPatience;; Pause()) {
    const bool is_last_try = patience.expired();
    for (Part& part : parts_) status.Update(Test(part));
    if (is_last_try || std::ranges::none_of(parts_, is_open)) break;
  }
  if (!status.ok()) return status;

  std::set<int> late;
  for (const Part& part : parts_) {
    if (!part.finished()) late.insert(part.peer);
  }
  if (late.empty()) return absl::OkStatus();  // They came at the last moment.
  return absl::DeadlineExceededError(fmt::format(
      "timed out waiting for rank{} {}", late.size() > 1 ? "s" : "", fmt::join(late, ", ")));
}

// Data moves only while MPI is called, so only a wait for small messages may sleep.
void Transfers::Pause() {
  mpi_mutex.unlock();
  if (all_small_) {
    SleepBetweenPolls(Deadline::Clock::now() - start_);
  } else {
    std::this_thread::yield();
  }
  mpi_mutex.lock();
}

}  // namespace eagervm::mpi
