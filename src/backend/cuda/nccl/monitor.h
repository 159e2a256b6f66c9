// Gives every collective on the GPUs an end: its result, an abort, or giving CUDA up. Thread-safe.
//
// One thread polls the GPUs, since a launch that is stuck keeps its stream's own threads waiting.
// Another keeps the deadlines and calls no CUDA, because a CUDA call can block for as long as a
// collective hangs: a kernel's first launch holds the context's lock until the GPU is idle.
#pragma once

#include <atomic>
#include <list>
#include <map>
#include <optional>
#include <string>
#include <thread>

#include "backend/cuda/nccl/clique.h"
#include "backend/cuda/pools.h"
#include "backend/cuda/watch.h"
#include "mutex.h"

namespace eagervm::nccl {

class Monitor : public std::enable_shared_from_this<Monitor> {
 public:
  class Flight;
  struct Launch {
    std::string label;
    std::shared_ptr<Clique> clique;
    int device;  // Of `stream`.
    cudaStream_t stream;
    std::vector<cudaStream_t> sides;  // They last until the clique is closed.
    std::chrono::milliseconds timeout;
  };

  explicit Monitor(std::chrono::milliseconds grace) : grace_(grace) {}
  ~Monitor();

  // For a step, before it launches. The flight lasts as long as the instruction.
  absl::StatusOr<Flight*> Begin(Launch launch);
  // Ends a clique, and fails its flights and those behind them. Does not wait.
  void Abort(Clique& clique, const absl::Status& why);
  // Closes a clique, with little patience once any has failed: its peer is probably gone.
  void Close(Clique& clique, std::chrono::milliseconds timeout);

 private:
  // Calls `sweep` periodically while there are flights.
  void Work(const char* thread_name, absl::FunctionRef<void()> sweep);
  void Poll(const Flight* until = nullptr) ABSL_EXCLUSIVE_LOCKS_REQUIRED(polling_);
  void Examine(Flight& flight) ABSL_EXCLUSIVE_LOCKS_REQUIRED(polling_);
  void EnforceDeadlines() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void SetDeadline(Flight& flight) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Fail(Flight& culprit, const absl::Status& why) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::chrono::milliseconds grace_;
  std::atomic<bool> troubled_ = false;
  // Held while CUDA is asked about a flight, and to take one off the list. Before `mutex_`.
  internal::Mutex polling_;
  internal::Mutex mutex_;  // Never held during a CUDA call.
  // In the order of launch, until their outcome is taken.
  std::list<Flight*> flights_ ABSL_GUARDED_BY(mutex_);
  std::map<int, cuda::EventPool> events_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::condition_variable_any wake_;
  std::thread poller_ ABSL_GUARDED_BY(mutex_);
  std::thread timer_ ABSL_GUARDED_BY(mutex_);
};

// One collective between its launch and its outcome.
class Monitor::Flight final : public cuda::Watch {
 public:
  Flight(std::shared_ptr<Monitor> monitor, Launch launch)
      : monitor_(std::move(monitor)), launch_(std::move(launch)) {}
  ~Flight() override;

  cudaEvent_t start() const { return start_; }  // Reached when the inputs are ready.
  // For the step, which must then fail. Aborts it, and returns its first failure without the label.
  absl::Status Fail(const absl::Status& why);
  // Call it once all the work is on the stream, or joined to it, even after a failure.
  absl::Status Launched();
  absl::Status Outcome() override;
  void Drain() override;

 private:
  friend class Monitor;

  const std::shared_ptr<Monitor> monitor_;
  const Launch launch_;
  cudaEvent_t start_ = nullptr;
  cudaEvent_t end_ = nullptr;
  // The monitor's mutex guards the rest.
  bool launched_ = false;  // `end_` has been recorded.
  bool started_ = false;   // The GPU has reached `start_`, or cannot be asked.
  bool finished_ = false;
  bool step_failed_ = false;  // So the Vm knows of the failure before it launches anything more.
  std::optional<Deadline> deadline_;    // Once it has started: its timeout, or its grace.
  std::optional<Deadline> answer_due_;  // While CUDA is being asked about it.
  absl::Status status_;
};

}  // namespace eagervm::nccl
