#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

namespace eagervm::trace {

// What ties an execution trace to the profile of the same run.
struct PyTorchRun {
  // Where a node stands among the nodes of its name.
  struct Place {
    size_t ordinal = 0;    // By id, from 0.
    size_t namesakes = 0;  // The number of those nodes.
  };
  struct Call {
    uint64_t record_id = 0;  // Its "rf_id", or 0.
    uint32_t shapes = 0;     // ShapesFingerprint of its inputs.
    bool uses_host_memory = false;
    Place in_file{};
    Place in_step{};  // Empty outside the profiler's steps.
  };

  std::vector<Call> calls;  // For each instruction.
  std::optional<int64_t> process;
  std::vector<uint32_t> profiler_steps;  // Each N of a label "ProfilerStep#N".
};

}  // namespace eagervm::trace
