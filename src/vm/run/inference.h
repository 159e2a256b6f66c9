// What an instruction carries into its queue while metadata hangs on it. See Inferrer.
#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <memory>

#include "vm/errors/failure_log.h"

namespace eagervm::internal {

// An object's metadata as one writer leaves it.
struct Metadata {
  uint64_t order = 0;  // The writer's.
  Point known;
  absl::Status error;  // Readable once `known` is reached.
};

// Of an instruction that is not inferred at intake, or fails to be.
struct Inference {
  struct Output {
    uint32_t slot;
    bool resolves;
    bool first_write;
    std::shared_ptr<Metadata> before;
    std::shared_ptr<Metadata> after;
  };

  // Takes the compute step's outcome, on its thread. An error stays.
  void Resolve(const absl::Status& outcome) {
    for (Output& output : outputs) {
      if (output.resolves) output.after->error.Update(outcome);
    }
  }

  uint64_t order = 0;
  FailureLog* stream_failures = nullptr;
  Waits waits;  // For the operands' metadata.
  Point gate;   // Reached when the infer step is over. Null if that was at intake.
  Vector<std::shared_ptr<Metadata>> inputs;
  Vector<Output> outputs;
  absl::Status error;
};

}  // namespace eagervm::internal
