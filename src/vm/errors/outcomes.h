// What errors do around a compute step, on whichever thread runs it: whether it runs at all, and
// what it leaves behind. Thread-safe.
#pragma once

#include <absl/status/status.h>

#include <atomic>
#include <cstdint>

#include "vm/errors/error.h"
#include "vm/errors/failure_log.h"
#include "vm/errors/poison.h"

namespace eagervm::internal {

// An instruction at its turn.
struct Turn {
  Message& message;
  uint64_t order;
  FailureLog& stream_failures;
};

class Outcomes {
 public:
  // While these two are false, which is nearly always, CheckSkip and Record have nothing to do.
  bool MaySkip(uint64_t order) const { return poison_.any() || IsCancelled(order); }
  bool MayRecord(const absl::Status& result) const { return !result.ok() || poison_.any(); }

  // OK if the step should run. Otherwise it is skipped, and this has poisoned its outputs.
  absl::Status CheckSkip(Turn turn, const absl::Status& infer_error = {});
  // Passes an input's poison on to the outputs. On a device the step may have run by then.
  absl::Status SkipIfPoisoned(Turn turn, bool has_run);
  absl::Status FirstPoisonedInput(Turn turn);

  // Takes the step's result: poisons its outputs, or heals what it has overwritten. Returns the
  // instruction's error.
  absl::Status Record(Turn turn, const absl::Status& result);
  // For a collective that has run before it was found to have failed, and so may have mixed in
  // anything. It leaves no value, but ClearError must still clear the lane's object.
  void VoidCollective(Turn turn, const absl::Status& error);
  // Logs a failure for Synchronize, and for the observers of a phase and a stream if it has those.
  void Report(uint64_t order, const absl::Status& error, FailureLog* phase = nullptr,
              FailureLog* stream = nullptr);

  // A cancellation covers everything from the call until the VM thread gives it its place.
  bool IsCancelled(uint64_t order) const { return order < cancel_before_.load(); }
  void BeginCancel();
  void PlaceCancel(uint64_t order);

  // At shutdown. Returns the first failure that Synchronize has not reported.
  absl::Status Clear();

  PoisonTable& poison() { return poison_; }
  FailureLog& all_failures() { return all_failures_; }
  FailureLog& failures_for(Kind callback) {
    return callback == Kind::kInferCallback ? infer_failures_ : compute_failures_;
  }
  uint64_t failed() const { return failed_.load(); }
  uint64_t skipped() const { return skipped_.load(); }

 private:
  absl::Status PoisonOutputs(Turn turn, absl::Status error, bool was_skipped);

  std::atomic<uint64_t> cancel_before_ = 0;  // Written under cancel_mutex_.
  PoisonTable poison_;
  FailureLog all_failures_;
  alignas(kCacheLine) FailureLog infer_failures_;
  alignas(kCacheLine) FailureLog compute_failures_;
  std::atomic<uint64_t> failed_ = 0;
  std::atomic<uint64_t> skipped_ = 0;
  Mutex cancel_mutex_;
  int unplaced_cancels_ ABSL_GUARDED_BY(cancel_mutex_) = 0;
};

}  // namespace eagervm::internal
