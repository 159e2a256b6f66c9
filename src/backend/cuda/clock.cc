#include "backend/cuda/clock.h"

#include <algorithm>
#include <initializer_list>
#include <thread>
#include <utility>

#include "backend/cuda/device.h"

namespace eagervm::cuda {
namespace {

using HostClock = std::chrono::steady_clock;

// Over this span a float of milliseconds is good to 8 ns, and clocks that differ by 50 parts in a
// million drift 5 us apart.
constexpr std::chrono::milliseconds kAnchorLife{100};
// An idle stream may share a hardware queue with a busy one, whose work must not be waited for.
constexpr std::chrono::milliseconds kAnchorPatience{1};
// An anchor that is known less well, since its thread was preempted, is tried again.
constexpr std::chrono::microseconds kAnchorDoubt{50};
constexpr int kAnchorTries = 4;

std::optional<HostClock::duration> Between(cudaEvent_t from, cudaEvent_t to) {
  float ms = 0;
  if (!Check(cudaEventElapsedTime(&ms, from, to), "cudaEventElapsedTime").ok()) return std::nullopt;
  return std::chrono::round<HostClock::duration>(std::chrono::duration<double, std::milli>(ms));
}

}  // namespace

DeviceClock::~DeviceClock() {
  if (stream_ == nullptr) return;
  const DeviceScope scope(device_);
  if (!scope.status().ok()) return;
  for (cudaEvent_t event : {anchor_, spare_}) {
    if (event != nullptr) Check(cudaEventDestroy(event), "cudaEventDestroy").IgnoreError();
  }
  Check(cudaStreamDestroy(stream_), "cudaStreamDestroy").IgnoreError();
}

std::optional<LaunchTimes> DeviceClock::Read(const Stopwatch& stopwatch) {
  const Time now = HostClock::now();
  const auto measured = Between(stopwatch.start, stopwatch.end);
  if (!measured) return std::nullopt;
  // Whatever the anchor's error, the work lies between its launch and now.
  const auto duration = std::clamp(*measured, {}, now - stopwatch.began);
  const Time start =
      std::clamp(TimeOf(stopwatch.start).value_or(now), stopwatch.began, now - duration);
  return LaunchTimes{start, start + duration};
}

std::optional<DeviceClock::Time> DeviceClock::TimeOf(cudaEvent_t event) {
  const internal::Lock lock(mutex_);
  if (HostClock::now() >= renew_at_) Renew();
  if (!anchor_time_) return std::nullopt;
  const auto since = Between(anchor_, event);  // Negative if the anchor is the later.
  return since ? std::optional(*anchor_time_ + *since) : std::nullopt;
}

void DeviceClock::Renew() {
  for (int i = 0; i < kAnchorTries; ++i) {
    const std::optional<LaunchTimes> bounds = WatchSpare();
    if (!bounds) break;
    const auto doubt = bounds->end - bounds->start;
    std::swap(anchor_, spare_);
    anchor_time_ = bounds->start + doubt / 2;
    if (doubt <= kAnchorDoubt) break;
  }
  renew_at_ = HostClock::now() + kAnchorLife;
}

std::optional<LaunchTimes> DeviceClock::WatchSpare() {
  const auto ok = [](cudaError_t error) { return Check(error, "the profiler's clock").ok(); };
  if (stream_ == nullptr && !ok(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking))) {
    stream_ = nullptr;
    return std::nullopt;
  }
  if (spare_ == nullptr && !ok(cudaEventCreateWithFlags(&spare_, cudaEventDefault))) {
    spare_ = nullptr;
    return std::nullopt;
  }
  Time earliest = HostClock::now();
  const Time deadline = earliest + kAnchorPatience;
  if (!ok(cudaEventRecord(spare_, stream_))) return std::nullopt;
  for (; earliest < deadline; std::this_thread::yield()) {
    const Time asked = HostClock::now();
    const cudaError_t error = cudaEventQuery(spare_);
    if (error == cudaSuccess) return LaunchTimes{earliest, HostClock::now()};
    cudaGetLastError();
    if (error != cudaErrorNotReady) break;
    earliest = asked;
  }
  return std::nullopt;
}

}  // namespace eagervm::cuda
