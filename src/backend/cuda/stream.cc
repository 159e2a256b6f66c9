// The device interface on CUDA's streams and events.
#include <fmt/format.h>
#include <nvtx3/nvToolsExt.h>

#include <algorithm>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "backend/cuda/clock.h"
#include "backend/cuda/device.h"
#include "backend/cuda/last_error.h"
#include "backend/cuda/pools.h"
#include "backend/cuda/preload.h"
#include "backend/cuda/watch.h"
#include "mutex.h"

namespace eagervm::cuda {
namespace {

// How a launch may fail on the device: by its word or by its watch.
struct Flag {
  uint32_t launch;
  int* word;
  absl::Status error;
  std::shared_ptr<Watch> watch = nullptr;
};

using Flags = std::vector<Flag>;

struct TimedLaunch {
  uint32_t launch;
  Stopwatch stopwatch;
};

class CudaStream;
thread_local CudaStream* launching = nullptr;

class CudaStream final : public DeviceStream {
 public:
  CudaStream(int device, cudaStream_t stream, bool owned, std::shared_ptr<DeviceClock> clock)
      : device_(device), stream_(stream), owned_(owned), clock_(std::move(clock)) {}
  ~CudaStream() override;

  void* native_stream() override { return stream_; }
  void SetDrain(const std::function<void(Deadline)>& drain) override {
    registration_.SetDrain(drain);
  }
  absl::Status BeginLaunch(Name instruction) override;
  absl::Status EndLaunch() override;
  void TimeLaunch() override;
  absl::StatusOr<std::unique_ptr<DeviceEvent>> Record() override;
  absl::Status Wait(DeviceEvent& event) override;

  absl::StatusOr<int*> NewFlag(absl::Status error);
  void Attach(std::shared_ptr<Watch> watch) {
    batch_.push_back({launches_, nullptr, {}, std::move(watch)});
  }

 private:
  class Event;

  // For the Vm's own threads, inside a CallScope. A step may have changed the device, so this is
  // not remembered.
  absl::Status MakeCurrent() const {
    absl::Status status = CheckProcess();
    if (status.ok()) status = Check(cudaSetDevice(device_), "cudaSetDevice");
    if (!status.ok()) return status;
    [[maybe_unused]] thread_local const auto kBefore =
        SwapCaptureMode(cudaStreamCaptureModeRelaxed);
    return status;
  }

  // Timing never fails an instruction: after an error the launch has no device time.
  bool Stamp(cudaEvent_t event) const {
    return event != nullptr && CheckProcess().ok() &&
           Check(cudaEventRecord(event, stream_), "cudaEventRecord").ok();
  }
  void PutBack(const Stopwatch& stopwatch) {
    for (cudaEvent_t event : {stopwatch.start, stopwatch.end}) {
      if (event != nullptr) timing_events_.Put(event);
    }
  }

  StreamRegistration registration_;
  const int device_;
  const cudaStream_t stream_;
  const bool owned_;
  EventPool events_;
  uint32_t launches_ = 0;
  Flags batch_;  // Of the launches since the last event.
  // These two last from BeginLaunch to EndLaunch.
  std::optional<CallScope> launch_calls_;
  std::optional<StepRuntimes> launch_runtimes_;

  const std::shared_ptr<DeviceClock> clock_;
  EventPool timing_events_{cudaEventDefault};
  // In a simulation, the stream whose step is waiting while this one launches.
  CudaStream* outer_launch_ = nullptr;
  std::optional<Stopwatch> running_;  // Of the launch in progress.
  std::vector<TimedLaunch> timed_;    // Those that have ended since the last event.
};

class CudaStream::Event final : public DeviceEvent {
 public:
  Event(CudaStream& stream, Flags batch)
      : stream_(stream), batch_(std::move(batch)), timed_(std::exchange(stream.timed_, {})) {}
  ~Event() override {
    if (native != nullptr) stream_.events_.Put(native);
    for (const Flag& flag : batch_) {
      if (flag.word != nullptr) FlagPool::Get().Put(flag.word);
    }
    for (const TimedLaunch& timed : timed_) stream_.PutBack(timed.stopwatch);
  }

  absl::Status Synchronize() override {
    const CallScope calls;
    // Going back to the thread's default afterwards would create a context on cuda:0.
    absl::Status status = stream_.MakeCurrent();
    if (status.ok()) status = Explained(Await(native));
    NoteProgress();
    if (status.ok()) return status;
    // The batch's memory is free for reuse once this returns, and the error may not be sticky.
    if (CheckProcess().ok()) Await(stream_.stream_).IgnoreError();
    Drain();
    return status;
  }

  void Drain() const {
    for (const Flag& flag : batch_) {
      if (flag.watch != nullptr) flag.watch->Drain();
    }
  }

  absl::Status OutcomeOf(uint32_t launch) override {
    for (const Flag& flag : batch_) {
      if (flag.launch != launch) continue;
      if (flag.word != nullptr && *flag.word != 0) return flag.error;
      if (flag.watch == nullptr) continue;
      if (absl::Status status = flag.watch->Outcome(); !status.ok()) return status;
    }
    return absl::OkStatus();
  }

  std::optional<LaunchTimes> TimesOf(uint32_t launch) override {
    const CallScope calls;
    const auto timed = std::ranges::find(timed_, launch, &TimedLaunch::launch);
    if (timed == timed_.end() || !stream_.MakeCurrent().ok()) return std::nullopt;
    return stream_.clock_->Read(timed->stopwatch);
  }

  // CUDA does not say which kernel faulted, so the instruction that the Vm names may be innocent.
  absl::Status Explained(const absl::Status& status) const {
    if (status.ok() || !CheckProcess().ok()) return status;
    return {status.code(),
            fmt::format("{}, caused by this or other work on cuda:{} (VmOptions::serial finds it)",
                        std::string(status.message()), stream_.device_)};
  }

  cudaEvent_t native = nullptr;

 private:
  CudaStream& stream_;
  const Flags batch_;
  const std::vector<TimedLaunch> timed_;
};

CudaStream::~CudaStream() {
  const DeviceScope scope(device_);
  if (!scope.status().ok()) return;
  events_.Clear();
  timing_events_.Clear();
  if (owned_) Check(cudaStreamDestroy(stream_), "cudaStreamDestroy").IgnoreError();
}

absl::Status CudaStream::BeginLaunch(Name instruction) {
  launch_calls_.emplace();
  if (absl::Status status = MakeCurrent(); !status.ok()) {
    launch_calls_.reset();
    return status;
  }
  launch_runtimes_.emplace();
  cudaGetLastError();  // Whatever ran on this thread before is not this instruction's fault.
  // NVTX's own first call sets its tables up without a lock.
  [[maybe_unused]] static const bool kNvtxReady = (nvtxInitialize(nullptr), true);
  nvtxRangePushA(instruction.c_str());
  outer_launch_ = std::exchange(launching, this);
  return absl::OkStatus();
}

void CudaStream::TimeLaunch() {
  // Both are made now, since the step may change the current device.
  const Stopwatch stopwatch = {timing_events_.Take().value_or(nullptr),
                               timing_events_.Take().value_or(nullptr),
                               std::chrono::steady_clock::now()};
  if (Stamp(stopwatch.start)) {
    running_ = stopwatch;
  } else {
    PutBack(stopwatch);
  }
}

absl::Status CudaStream::EndLaunch() {
  launching = outer_launch_;
  nvtxRangePop();
  absl::Status status = CheckProcess();
  if (status.ok()) status = Check(TakeLastError(), "a CUDA call of the step failed");
  launch_runtimes_.reset();
  if (running_) {
    if (Stamp(running_->end)) {
      timed_.push_back({launches_, *running_});
    } else {
      PutBack(*running_);
    }
    running_.reset();
  }
  ++launches_;
  if (outer_launch_ != nullptr) outer_launch_->MakeCurrent().IgnoreError();
  launch_calls_.reset();
  return status;
}

absl::StatusOr<int*> CudaStream::NewFlag(absl::Status error) {
  absl::StatusOr<int*> word = FlagPool::Get().Take(device_);
  if (word.ok()) batch_.push_back({launches_, *word, std::move(error)});
  return word;
}

absl::StatusOr<std::unique_ptr<DeviceEvent>> CudaStream::Record() {
  const CallScope calls;
  // A step that is about to block ends its batch, and its own flags belong to the next.
  Flags next;
  for (; !batch_.empty() && batch_.back().launch == launches_; batch_.pop_back()) {
    next.push_back(std::move(batch_.back()));
  }
  auto event = std::make_unique<Event>(*this, std::exchange(batch_, std::move(next)));
  absl::Status status = MakeCurrent();
  if (status.ok()) {
    const absl::StatusOr<cudaEvent_t> native = events_.Take();
    event->native = native.value_or(nullptr);
    status =
        native.ok() ? Check(cudaEventRecord(*native, stream_), "cudaEventRecord") : native.status();
  }
  if (status.ok()) return event;
  if (!CheckProcess().ok()) return status;
  // The batch's memory is free for reuse once this returns.
  Await(stream_).IgnoreError();
  event->Drain();
  return event->Explained(status);
}

absl::Status CudaStream::Wait(DeviceEvent& event) {
  const CallScope calls;
  if (absl::Status status = MakeCurrent(); !status.ok()) return status;
  return Check(cudaStreamWaitEvent(stream_, static_cast<Event&>(event).native, 0),
               "cudaStreamWaitEvent");
}

class CudaBackend final : public Backend {
 public:
  Name type() const override { return Device::Cuda().type(); }

  absl::StatusOr<std::unique_ptr<DeviceStream>> NewStream(int index,
                                                          const StreamOptions& options) override {
    if (absl::Status status = CheckDevice(index); !status.ok()) return status;
    const DeviceScope scope(index);
    if (!scope.status().ok()) return scope.status();
    auto* stream = static_cast<cudaStream_t>(options.native_stream);
    const bool owned = !options.native_stream.has_value();
    // What null means depends on how its user is compiled, so steps get the stream's own name.
    if (!owned && stream == nullptr) stream = cudaStreamLegacy;
    absl::Status status = owned ? Check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking),
                                        "cudaStreamCreateWithFlags")
                                : CheckAdopted(stream, index);
    if (!status.ok()) return status;
    if (IsFirstUse(index)) LoadListedKernels();
    return std::make_unique<CudaStream>(index, stream, owned, ClockOf(index));
  }

 private:
  bool IsFirstUse(int index) {
    const internal::Lock lock(mutex_);
    return !clocks_.contains(index);
  }

  std::shared_ptr<DeviceClock> ClockOf(int index) {
    const internal::Lock lock(mutex_);
    std::shared_ptr<DeviceClock> clock = clocks_[index].lock();
    if (clock == nullptr) clocks_[index] = clock = std::make_shared<DeviceClock>(index);
    return clock;
  }

  static absl::Status CheckAdopted(cudaStream_t stream, int index) {
    if (stream == cudaStreamLegacy) return absl::OkStatus();  // Each GPU has one.
    if (stream == cudaStreamPerThread) {
      return absl::InvalidArgumentError(
          "cudaStreamPerThread cannot be adopted: it is another stream on each worker");
    }
    const absl::StatusOr<int> device = DeviceOf(stream);
    if (!device.ok() || *device == index) return device.status();
    return absl::InvalidArgumentError(
        fmt::format("the stream to adopt is on cuda:{}, not on cuda:{}", *device, index));
  }

  internal::Mutex mutex_;
  // Each ends with its GPU's last stream.
  std::map<int, std::weak_ptr<DeviceClock>> clocks_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

std::shared_ptr<Backend> NewBackend() { return std::make_shared<CudaBackend>(); }

absl::StatusOr<int*> FailureFlag(absl::Status error) {
  if (FlagSource* source = FlagSource::Current()) return source->NewFlag(std::move(error));
  if (launching == nullptr) {
    return absl::FailedPreconditionError("FailureFlag was called outside a step on a CUDA stream");
  }
  return launching->NewFlag(std::move(error));
}

absl::Status Attach(std::shared_ptr<Watch> watch) {
  if (launching == nullptr || FlagSource::Current() != nullptr) {
    return absl::FailedPreconditionError(
        "work that waits for a peer needs a step on a CUDA stream, and cannot be part of a graph");
  }
  launching->Attach(std::move(watch));
  return absl::OkStatus();
}

}  // namespace eagervm::cuda
