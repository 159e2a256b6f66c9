#pragma once

#include <absl/status/statusor.h>
#include <eagervm/stream.h>

#include <cstddef>
#include <functional>
#include <vector>

#include "trace/trace.h"

namespace eagervm::replay {

struct ReplayOptions {
  // For each instruction, a stream's number. The Vm finds the order for itself.
  std::vector<int> plan;
  Device device = {};  // A CPU or a CUDA GPU.
  // On a CPU, what each instruction and callback does first. Without it, steps are brief,
  // and an instruction without operands is a source instruction, whatever the plan says.
  std::function<absl::Status(size_t index)> work = nullptr;
  // If not 0, all instructions go to one pool of this many workers, whatever the plan says.
  int pool = 0;
  std::function<void(int pass)> before_pass = nullptr;
};

struct ReplayResult {
  bool verified = false;  // Every pass gave the checksum of a serial run, and ran every callback.
  int passes = 0;
  double median_us = 0;  // From a pass's first Submit until Synchronize returns.
};

// Runs `trace` a few times on a new Vm. Thread-safe.
absl::StatusOr<ReplayResult> Replay(const trace::Trace& trace, const ReplayOptions& options);

}  // namespace eagervm::replay
