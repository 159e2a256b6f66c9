#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "trace/trace.h"

namespace eagervm::trace {

// Divides an execution trace into training steps, by its labels. Not thread-safe.
class PyTorchSteps {
 public:
  // `last_id` is the largest id up to this label in the file, and so the last given within it.
  void AddLabel(std::string_view name, uint64_t id, uint64_t last_id);

  // `ids` are those of `instructions`, and ascend.
  void Assign(std::span<const uint64_t> ids, std::span<Instruction> instructions);

  std::vector<uint32_t> ProfilerSteps() const;
  // After Assign: the first and last id of the profiler's step that holds `id`.
  std::optional<std::pair<uint64_t, uint64_t>> IdsOfStepAround(uint64_t id) const;

 private:
  struct Label {
    uint64_t id;
    uint64_t last_id;
    uint32_t number;
  };

  void AssignByProfiler(std::span<const uint64_t> ids, std::span<Instruction> instructions) const;
  void AssignByOptimizer(std::span<const uint64_t> ids, std::span<Instruction> instructions) const;

  std::vector<Label> profiler_;
  std::vector<Label> optimizer_;
};

}  // namespace eagervm::trace
