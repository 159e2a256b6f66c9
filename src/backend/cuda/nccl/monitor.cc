#include "backend/cuda/nccl/monitor.h"

#include <fmt/format.h>
#include <pthread.h>

#include <algorithm>
#include <system_error>

#include "backend/cuda/device.h"
#include "status_macros.h"

namespace eagervm::nccl {
namespace {

// Only failures wait for this: the Vm learns of a success from its own event.
constexpr std::chrono::milliseconds kSweepPeriod{5};

absl::Status Prefixed(const std::string& prefix, const absl::Status& status) {
  if (status.ok()) return status;
  return {status.code(), fmt::format("{}: {}", prefix, std::string(status.message()))};
}

absl::StatusOr<bool> IsReached(cudaError_t query) {
  if (query == cudaSuccess) return true;
  if (query != cudaErrorNotReady) return cuda::Check(query, "a GPU of the group failed");
  cudaGetLastError();
  return false;
}

}  // namespace

Monitor::~Monitor() {
  {
    const internal::Lock lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_all();
  for (std::thread* thread : {&poller_, &timer_}) {
    if (thread->joinable()) thread->join();
  }
  for (auto& [device, events] : events_) {
    if (const cuda::DeviceScope scope(device); scope.status().ok()) events.Clear();
  }
}

absl::StatusOr<Monitor::Flight*> Monitor::Begin(Launch launch) {
  const auto flight = std::make_shared<Flight>(shared_from_this(), std::move(launch));
  EAGERVM_TRY(cuda::Attach(flight));
  internal::UniqueLock lock(mutex_);
  cuda::EventPool& events = events_[flight->launch_.device];
  lock.unlock();
  EAGERVM_ASSIGN(flight->start_, events.Take());
  EAGERVM_ASSIGN(flight->end_, events.Take());
  cudaStream_t stream = flight->launch_.stream;
  EAGERVM_TRY(cuda::Check(cudaEventRecord(flight->start_, stream), "cudaEventRecord"));

  lock.lock();
  // As in Fail: it may read what a failed flight wrote, which the Vm has yet to poison.
  for (const Flight* earlier : flights_) {
    if (!troubled_) break;
    if (earlier->launch_.stream != stream || earlier->status_.ok() || earlier->step_failed_)
      continue;
    return Prefixed("it follows " + earlier->launch_.label, earlier->status_);
  }
  try {
    if (!poller_.joinable()) {
      poller_ = std::thread([this] {
        Work("evm-nccl", [this] {
          const internal::Lock polling(polling_);
          Poll();
        });
      });
    }
    if (!timer_.joinable()) {
      timer_ = std::thread([this] {
        Work("evm-nccl-timer", [this] {
          const internal::Lock timing(mutex_);
          EnforceDeadlines();
        });
      });
    }
  } catch (const std::system_error& error) {
    return absl::ResourceExhaustedError(fmt::format("cannot start a thread: {}", error.what()));
  }
  if (flights_.empty()) wake_.notify_all();
  flights_.push_back(flight.get());
  return flight.get();
}

void Monitor::Abort(Clique& clique, const absl::Status& why) {
  const internal::Lock lock(mutex_);
  troubled_ = true;
  clique.Fail(why);
  const auto first = std::ranges::find_if(flights_, [&](const Flight* flight) {
    return flight->launch_.clique.get() == &clique && !flight->finished_;
  });
  if (first != flights_.end()) Fail(**first, why);
}

void Monitor::Close(Clique& clique, std::chrono::milliseconds timeout) {
  {
    const internal::Lock polling(polling_);
    const internal::Lock lock(mutex_);
    flights_.remove_if([&](const Flight* one) { return one->launch_.clique.get() == &clique; });
  }
  if (!clique.Close(troubled_ ? std::min(grace_, timeout) : timeout, grace_)) troubled_ = true;
}

void Monitor::Work(const char* thread_name, absl::FunctionRef<void()> sweep) {
  pthread_setname_np(pthread_self(), thread_name);
  for (;; sweep()) {
    const internal::Lock lock(mutex_);
    while (!stopping_ && flights_.empty()) wake_.wait(mutex_);
    for (const Deadline next = kSweepPeriod; !stopping_ && !next.expired();)
      wake_.wait_until(mutex_, next.when());
    if (stopping_) return;
  }
}

void Monitor::Poll(const Flight* until) {
  std::vector<cudaStream_t> busy;  // A stream's later flights cannot have started.
  internal::UniqueLock lock(mutex_);
  for (Flight* flight : flights_) {
    if (flight == until || !cuda::CheckProcess().ok()) return;
    if (flight->finished_ || std::ranges::count(busy, flight->launch_.stream) != 0) continue;
    lock.unlock();
    Examine(*flight);
    lock.lock();
    if (!flight->finished_) busy.push_back(flight->launch_.stream);
  }
}

void Monitor::Examine(Flight& flight) {
  const Launch& launch = flight.launch_;
  internal::UniqueLock lock(mutex_);
  if (flight.finished_) return;
  const bool launched = flight.launched_;
  flight.answer_due_ = launch.timeout;
  lock.unlock();

  absl::StatusOr<bool> started = false, ended = false;
  absl::Status status;
  bool sides_ended = true;
  if (const cuda::DeviceScope scope(launch.device); cuda::CheckProcess().ok()) {
    started = IsReached(cudaEventQuery(flight.start_));
    if (launched) ended = IsReached(cudaEventQuery(flight.end_));
    status.Update(started.status());
    status.Update(ended.status());
    for (cudaStream_t side : launch.sides) {
      const absl::StatusOr<bool> idle = IsReached(cudaStreamQuery(side));
      status.Update(idle.status());
      sides_ended = sides_ended && idle.value_or(true);
    }
  }
  // After the queries, so that an error which ended the work is not missed.
  status.Update(launch.clique->Poll().status());

  lock.lock();
  flight.answer_due_.reset();
  if (!status.ok()) Fail(flight, status);
  if (ended.value_or(sides_ended)) flight.finished_ = true;  // A failed GPU waits for no other.
  if (started.value_or(true) && !std::exchange(flight.started_, true)) SetDeadline(flight);
}

// If a peer was missing while NCCL connected, nothing is on the GPU yet, and the launch ends only
// when the whole abort has. That joins NCCL's threads, which may take much longer than the grace.
void Monitor::SetDeadline(Flight& flight) const {
  if (!flight.started_) return;
  const std::chrono::milliseconds timeout = flight.launch_.timeout;
  flight.deadline_ = flight.status_.ok() ? timeout
                     : flight.launched_  ? grace_
                                         : std::max(grace_, timeout);
}

void Monitor::EnforceDeadlines() {
  for (Flight* flight : flights_) {
    const std::optional<Deadline>& due = flight->started_ ? flight->deadline_ : flight->answer_due_;
    if (flight->finished_ || !due || !due->expired() || !cuda::CheckProcess().ok()) continue;
    const Launch& launch = flight->launch_;
    const bool had_started = std::exchange(flight->started_, true);
    if (flight->status_.ok()) {
      Fail(*flight, absl::DeadlineExceededError(fmt::format(
                        "timed out after {} ms waiting for a peer", launch.timeout.count())));
    } else if (!had_started) {
      SetDeadline(*flight);
    } else {
      cuda::GiveUp({flight->status_.code(),
                    fmt::format("{}: {}; it is still on the GPU, so this process has given CUDA up",
                                launch.label, std::string(flight->status_.message()))});
    }
  }
}

// Those behind it may read what it left half written, and would each wait out a timeout in turn.
void Monitor::Fail(Flight& culprit, const absl::Status& why) {
  if (!culprit.status_.ok()) return;
  troubled_ = true;
  const absl::Status later = Prefixed("it follows " + culprit.launch_.label, why);
  // From the last, so that they are aborted before the stream gets to them.
  for (auto next = flights_.rbegin(); next != flights_.rend(); ++next) {
    Flight& flight = **next;
    if (flight.launch_.stream == culprit.launch_.stream && flight.status_.ok()) {
      flight.status_ = &flight == &culprit ? why : later;
      SetDeadline(flight);
      flight.launch_.clique->Fail(later);
    }
    if (&flight == &culprit) break;
  }
}

Monitor::Flight::~Flight() {
  const internal::Lock polling(monitor_->polling_);
  const internal::Lock lock(monitor_->mutex_);
  monitor_->flights_.remove(this);
  for (cudaEvent_t event : {start_, end_}) {
    if (event != nullptr) monitor_->events_[launch_.device].Put(event);
  }
}

absl::Status Monitor::Flight::Fail(const absl::Status& why) {
  const internal::Lock polling(monitor_->polling_);
  monitor_->Poll(this);  // Earlier flights that have finished are not to fail with the clique.
  const internal::Lock lock(monitor_->mutex_);
  monitor_->Fail(*this, why);
  step_failed_ = true;
  return status_;
}

absl::Status Monitor::Flight::Launched() {
  absl::Status status = cuda::Check(cudaEventRecord(end_, launch_.stream), "cudaEventRecord");
  if (!status.ok()) {
    status = Fail(status);
    cuda::Await(launch_.stream).IgnoreError();
    for (cudaStream_t side : launch_.sides) cuda::Await(side).IgnoreError();
  }
  const internal::Lock lock(monitor_->mutex_);
  (status.ok() ? launched_ : finished_) = true;
  if (!status_.ok()) monitor_->SetDeadline(*this);
  return status;
}

absl::Status Monitor::Flight::Outcome() {
  const internal::Lock polling(monitor_->polling_);
  monitor_->Examine(*this);
  const internal::Lock lock(monitor_->mutex_);
  std::list<Flight*>& flights = monitor_->flights_;
  if (const auto own = std::ranges::find(flights, this); own != flights.end()) flights.erase(own);
  return Prefixed(launch_.label, status_);
}

void Monitor::Flight::Drain() {
  for (const cuda::Backoff backoff; cuda::CheckProcess().ok(); backoff.Pause()) {
    const internal::Lock lock(monitor_->mutex_);
    if (finished_ || std::ranges::count(monitor_->flights_, this) == 0) return;
  }
}

}  // namespace eagervm::nccl
