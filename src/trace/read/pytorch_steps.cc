#include "trace/read/pytorch_steps.h"

#include <algorithm>

#include "trace/rank_profile.h"

namespace eagervm::trace {

void PyTorchSteps::AddLabel(std::string_view name, uint64_t id, uint64_t last_id) {
  if (const std::optional<uint32_t> number = ProfilerStepNumber(name)) {
    profiler_.push_back({id, last_id, *number});
  } else if (name.starts_with("Optimizer.step")) {
    optimizer_.push_back({id, last_id, 0});
  }
}

void PyTorchSteps::Assign(std::span<const uint64_t> ids, std::span<Instruction> instructions) {
  std::ranges::sort(profiler_, {}, &Label::id);
  std::ranges::sort(optimizer_, {}, &Label::id);
  if (!profiler_.empty()) {
    AssignByProfiler(ids, instructions);
  } else if (!optimizer_.empty()) {
    AssignByOptimizer(ids, instructions);
  }
}

std::vector<uint32_t> PyTorchSteps::ProfilerSteps() const {
  std::vector<uint32_t> numbers;
  numbers.reserve(profiler_.size());
  for (const Label& label : profiler_) numbers.push_back(label.number);
  return numbers;
}

std::optional<std::pair<uint64_t, uint64_t>> PyTorchSteps::IdsOfStepAround(uint64_t id) const {
  const auto next = std::ranges::lower_bound(profiler_, id, {}, &Label::id);
  if (next == profiler_.begin() || id > next[-1].last_id) return std::nullopt;
  return std::pair(next[-1].id, next[-1].last_id);
}

void PyTorchSteps::AssignByProfiler(std::span<const uint64_t> ids,
                                    std::span<Instruction> instructions) const {
  size_t begun = 0;
  for (size_t i = 0; i < ids.size(); ++i) {
    while (begun < profiler_.size() && profiler_[begun].id < ids[i]) ++begun;
    if (begun > 0 && ids[i] <= profiler_[begun - 1].last_id) {
      instructions[i].step = profiler_[begun - 1].number;
    }
  }
}

void PyTorchSteps::AssignByOptimizer(std::span<const uint64_t> ids,
                                     std::span<Instruction> instructions) const {
  size_t begun = 0;
  uint64_t last_id = 0;  // Of the labels begun.
  uint32_t step = 1;
  bool updated = false;  // Whether an optimizer has begun in this step.
  for (size_t i = 0; i < ids.size(); ++i) {
    for (; begun < optimizer_.size() && optimizer_[begun].id < ids[i]; ++begun) {
      last_id = std::max(last_id, optimizer_[begun].last_id);
      updated = true;
    }
    // Only an instruction outside every optimizer starts a step, so several in a row end one.
    if (updated && ids[i] > last_id) {
      if (i > 0) ++step;
      updated = false;
    }
    instructions[i].step = step;
  }
}

}  // namespace eagervm::trace
