// Finds or makes each group's communicators.
#include <eagervm/nccl.h>
#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "backend/cuda/device.h"
#include "backend/cuda/nccl/channel.h"
#include "backend/cuda/nccl/rendezvous.h"
#include "mutex.h"
#include "status_macros.h"

namespace eagervm::nccl {
namespace {

using Seats = std::vector<Clique::Seat>;

// Any question to a communicator that is still initialising is an error that lasts.
absl::Status AwaitReady(const std::vector<ncclComm_t>& comms, Deadline deadline) {
  Seats seats;
  seats.reserve(comms.size());
  for (ncclComm_t comm : comms) seats.push_back({0, 0, comm});
  return Clique(std::move(seats), /*owned=*/false).Settle(deadline);
}

// The seat that an adopted communicator says it has.
absl::StatusOr<Clique::Seat> SeatOf(ncclComm_t comm) {
  Clique::Seat seat = {0, 0, comm};
  EAGERVM_TRY(Check(ncclCommUserRank(comm, &seat.member), "ncclCommUserRank"));
  EAGERVM_TRY(Check(ncclCommCuDevice(comm, &seat.device), "ncclCommCuDevice"));
  return seat;
}

absl::Status Fit(const std::vector<ncclComm_t>& comms, int group_size, Seats& seats) {
  if (comms.size() != seats.size()) {
    return absl::InvalidArgumentError(fmt::format(
        "{} communicators were given for this process's {} members", comms.size(), seats.size()));
  }
  for (size_t i = 0; i < seats.size(); ++i) {
    int size = 0;
    EAGERVM_TRY(Check(ncclCommCount(comms[i], &size), "ncclCommCount"));
    EAGERVM_ASSIGN(const Clique::Seat seat, SeatOf(comms[i]));
    if (size != group_size || seat.member != seats[i].member || seat.device != seats[i].device) {
      return absl::InvalidArgumentError(fmt::format(
          "the communicator given for member {} of {} on cuda:{} is rank {} of {} on cuda:{}",
          seats[i].member, group_size, seats[i].device, seat.member, size, seat.device));
    }
    seats[i] = seat;
  }
  return absl::OkStatus();
}

class NcclTransport final : public Transport {
 public:
  explicit NcclTransport(Options options) : options_(std::move(options)) {}
  ~NcclTransport() override;

  Name device_type() const override { return Device::Cuda().type(); }
  absl::StatusOr<std::unique_ptr<Channel>> Open(const ChannelOptions& options) override;

 private:
  // Null if none was given for the group.
  absl::StatusOr<std::shared_ptr<Clique>> Adopt(const GroupInfo& group, Seats seats,
                                                Deadline deadline);
  std::shared_ptr<Monitor> SharedMonitor();

  internal::Mutex mutex_;
  Options options_;  // Owned communicators leave `adopted` when a channel takes them.
  // Of those that are not owned.
  std::map<ncclComm_t, std::shared_ptr<Clique>> last_use_ ABSL_GUARDED_BY(mutex_);
  // The channels keep it, so that its thread and events end with the Context.
  std::weak_ptr<Monitor> monitor_ ABSL_GUARDED_BY(mutex_);
};

NcclTransport::~NcclTransport() {
  for (const Adopted& adopted : options_.adopted) {
    if (!adopted.owned || !cuda::CheckProcess().ok()) continue;
    // One that is not ready cannot name its device, so it is aborted from that of a member.
    const Seats::value_type unknown = {0, adopted.members[0].device.index()};
    Seats seats;
    for (ncclComm_t comm : adopted.comms) {
      const bool ready = AwaitReady({comm}, options_.grace).ok();
      seats.push_back(ready ? SeatOf(comm).value_or(unknown) : unknown);
      seats.back().comm = comm;
    }
    std::make_shared<Clique>(std::move(seats), /*owned=*/true)
        ->Close(options_.grace, options_.grace);
  }
}

absl::StatusOr<std::unique_ptr<Channel>> NcclTransport::Open(const ChannelOptions& options) {
  const GroupInfo& group = options.group;
  Seats seats;
  seats.reserve(group.local.size());
  for (const int member : group.local)
    seats.push_back({member, group.members[member].device.index()});
  const Deadline deadline = options_.open_timeout.value_or(options.timeout);
  EAGERVM_ASSIGN(std::shared_ptr<Clique> clique, Adopt(group, seats, deadline));
  if (clique == nullptr) {
    EAGERVM_ASSIGN(const ncclUniqueId id, Rendezvous(options, deadline));
    clique = std::make_shared<Clique>(std::move(seats), /*owned=*/true);
    if (absl::Status status = clique->Join(id, group.size(), deadline); !status.ok()) {
      clique->Close(deadline, options_.grace);
      return status;
    }
  }
  return NewChannel(std::move(clique), SharedMonitor(), group.size(), options.timeout);
}

absl::StatusOr<std::shared_ptr<Clique>> NcclTransport::Adopt(const GroupInfo& group, Seats seats,
                                                             Deadline deadline) {
  const internal::Lock lock(mutex_);
  const auto adopted = std::ranges::find(options_.adopted, group.members, &Adopted::members);
  if (adopted == options_.adopted.end()) return nullptr;
  // After a failure the ranks may have launched different calls, which would shift all later ones.
  const auto last = last_use_.find(adopted->comms[0]);
  if (last != last_use_.end() && !last->second->failure().ok()) {
    return absl::FailedPreconditionError("its adopted communicators have failed in an earlier use");
  }
  EAGERVM_TRY(AwaitReady(adopted->comms, deadline));
  EAGERVM_TRY(Fit(adopted->comms, group.size(), seats));
  auto clique = std::make_shared<Clique>(std::move(seats), adopted->owned);
  if (adopted->owned) {
    options_.adopted.erase(adopted);
  } else {
    last_use_[adopted->comms[0]] = clique;
  }
  return clique;
}

std::shared_ptr<Monitor> NcclTransport::SharedMonitor() {
  const internal::Lock lock(mutex_);
  std::shared_ptr<Monitor> monitor = monitor_.lock();
  if (monitor == nullptr) monitor_ = monitor = std::make_shared<Monitor>(options_.grace);
  return monitor;
}

absl::Status Validate(const ContextOptions& options, const Options& nccl) {
  const Name cuda = Device::Cuda().type();
  if (std::ranges::none_of(options.vm.backends,
                           [&](auto& one) { return one && one->type() == cuda; })) {
    return absl::FailedPreconditionError("nccl::AddTo must come after cuda::AddTo");
  }
  if (std::ranges::any_of(options.comm.transports,
                          [&](auto& one) { return one && one->device_type() == cuda; })) {
    return absl::AlreadyExistsError("the options already have a transport for cuda");
  }
  if (nccl.grace.count() <= 0 || nccl.open_timeout.value_or(nccl.grace).count() <= 0) {
    return absl::InvalidArgumentError("`grace` and `open_timeout` must be positive");
  }
  const auto is_gpu = [&](const Member& member) { return member.device.type() == cuda; };
  for (const Adopted& adopted : nccl.adopted) {
    const char* fault = adopted.members.empty() || !std::ranges::all_of(adopted.members, is_gpu)
                            ? "needs members, all of them GPUs"
                        : adopted.comms.empty() || std::ranges::count(adopted.comms, nullptr) != 0
                            ? "needs communicators, none of them null"
                        : std::ranges::count(nccl.adopted, adopted.members, &Adopted::members) > 1
                            ? "is listed twice"
                            : nullptr;
    if (fault != nullptr)
      return absl::InvalidArgumentError(fmt::format("an adopted group {}", fault));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status AddTo(ContextOptions& options, Options nccl) {
  EAGERVM_TRY(Validate(options, nccl));
  options.comm.transports.push_back(std::make_shared<NcclTransport>(std::move(nccl)));
  return absl::OkStatus();
}

}  // namespace eagervm::nccl
