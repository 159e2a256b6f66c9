// A member on the step's device uses the step's stream. Any other has a side stream, which follows
// the step's stream at the start of each collective and is followed by it at the end. So that one
// stream puts the collectives of all communicators in one order on every device.
#include "backend/cuda/nccl/channel.h"

#include "backend/cuda/device.h"
#include "backend/cuda/nccl/calls.h"
#include "status_macros.h"

namespace eagervm::nccl {
namespace {

class NcclChannel final : public Channel {
 public:
  NcclChannel(std::shared_ptr<Clique> clique, std::shared_ptr<Monitor> monitor, int members,
              std::chrono::milliseconds timeout)
      : clique_(std::move(clique)),
        monitor_(std::move(monitor)),
        members_(members),
        timeout_(timeout) {}
  ~NcclChannel() override;

  absl::Status Run(const Collective& collective, const StepContext& context) override;
  absl::Status status() override {
    EAGERVM_TRY(clique_->failure());
    return cuda::CheckProcess();
  }
  void Abort(const absl::Status& why) override { monitor_->Abort(*clique_, why); }

 private:
  struct Side {
    cudaStream_t stream = nullptr;
    cudaEvent_t end = nullptr;
  };
  struct Part {
    const Clique::Seat* seat;
    const Side* side;  // Null on the step's device.
  };

  absl::StatusOr<const Side*> SideOn(int device);
  absl::Status Enqueue(const Collective& collective, const std::vector<Part>& parts,
                       cudaStream_t stream, Monitor::Flight& flight);
  static absl::Status Join(const Side& side, cudaStream_t stream, Monitor::Flight& flight);

  const std::shared_ptr<Clique> clique_;
  const std::shared_ptr<Monitor> monitor_;
  const int members_;
  const std::chrono::milliseconds timeout_;
  std::map<int, Side> sides_;
};

NcclChannel::~NcclChannel() {
  {
    const cuda::DeviceScope scope(clique_->seats()[0].device);
    monitor_->Close(*clique_, timeout_);
  }
  for (const auto& [device, side] : sides_) {
    const cuda::DeviceScope scope(device);
    if (!scope.status().ok()) continue;
    if (side.stream) cuda::Check(cudaStreamDestroy(side.stream), "cudaStreamDestroy").IgnoreError();
    if (side.end) cuda::Check(cudaEventDestroy(side.end), "cudaEventDestroy").IgnoreError();
  }
}

absl::StatusOr<const NcclChannel::Side*> NcclChannel::SideOn(int device) {
  Side& side = sides_[device];
  if (side.end != nullptr) return &side;
  const cuda::DeviceScope scope(device);
  EAGERVM_TRY(scope.status());
  if (side.stream == nullptr) {
    EAGERVM_TRY(cuda::Check(cudaStreamCreateWithFlags(&side.stream, cudaStreamNonBlocking),
                            "cudaStreamCreateWithFlags"));
  }
  EAGERVM_TRY(cuda::Check(cudaEventCreateWithFlags(&side.end, cudaEventDisableTiming),
                          "cudaEventCreateWithFlags"));
  return &side;
}

absl::Status NcclChannel::Run(const Collective& collective, const StepContext& context) {
  const int device = context.device.index();
  cudaStream_t stream = cuda::StreamOf(context);
  std::vector<Part> parts;
  std::vector<cudaStream_t> sides;
  for (const Clique::Seat& seat : clique_->seats()) {
    if (!TakesPart(collective, seat.member)) continue;
    Part& part = parts.emplace_back(Part{&seat, nullptr});
    if (seat.device == device) continue;
    EAGERVM_ASSIGN(part.side, SideOn(seat.device));
    sides.push_back(part.side->stream);
  }
  if (parts.empty()) return absl::OkStatus();

  EAGERVM_ASSIGN(
      Monitor::Flight* const flight,
      monitor_->Begin({collective.label, clique_, device, stream, std::move(sides), timeout_}));
  absl::Status status = Enqueue(collective, parts, stream, *flight);
  // Even after a failure, since the instruction's memory is free once the stream has finished it.
  for (const Part& part : parts) {
    if (part.side != nullptr) status.Update(Join(*part.side, stream, *flight));
  }
  EAGERVM_TRY(cuda::CheckProcess());
  status.Update(flight->Launched());
  return status;
}

// Returns when NCCL will put nothing more on the streams.
absl::Status NcclChannel::Enqueue(const Collective& collective, const std::vector<Part>& parts,
                                  cudaStream_t stream, Monitor::Flight& flight) {
  for (const Part& part : parts) {
    if (part.side == nullptr) continue;
    EAGERVM_TRY(cuda::Check(cudaStreamWaitEvent(part.side->stream, flight.start(), 0),
                            "cudaStreamWaitEvent"));
  }
  absl::Status status = clique_->Issue([&] {
    for (const auto& [seat, side] : parts) {
      EAGERVM_TRY(
          Call(collective, seat->member, members_, seat->comm, side ? side->stream : stream));
    }
    return absl::OkStatus();
  });
  // NCCL may have to connect to a peer first. The monitor ends these waits. Any error ends the
  // clique, since a non-blocking communicator keeps even that of a wrong argument.
  for (const cuda::Backoff backoff; status.ok(); backoff.Pause()) {
    const absl::StatusOr<bool> enqueued = clique_->Poll();
    if (enqueued.value_or(false)) return status;
    status = enqueued.ok() ? cuda::CheckProcess() : enqueued.status();
  }
  status = flight.Fail(status);
  for (const cuda::Backoff backoff; !clique_->IsQuiet() && cuda::CheckProcess().ok();) {
    backoff.Pause();
  }
  return status;
}

absl::Status NcclChannel::Join(const Side& side, cudaStream_t stream, Monitor::Flight& flight) {
  EAGERVM_TRY(cuda::CheckProcess());
  absl::Status status = cuda::Check(cudaEventRecord(side.end, side.stream), "cudaEventRecord");
  if (status.ok())
    status = cuda::Check(cudaStreamWaitEvent(stream, side.end, 0), "cudaStreamWaitEvent");
  if (status.ok()) return status;
  status = flight.Fail(status);
  cuda::Await(side.stream).IgnoreError();
  return status;
}

}  // namespace

std::unique_ptr<Channel> NewChannel(std::shared_ptr<Clique> clique,
                                    std::shared_ptr<Monitor> monitor, int members,
                                    std::chrono::milliseconds timeout) {
  return std::make_unique<NcclChannel>(std::move(clique), std::move(monitor), members, timeout);
}

}  // namespace eagervm::nccl
