#include "trace/analysis/figures.h"

#include <algorithm>
#include <vector>

#include "trace/analysis/critical_path.h"
#include "trace/analysis/durations.h"

namespace eagervm::trace {

Figures ComputeFigures(const Trace& trace, const Order& order) {
  Figures figures;
  std::vector<bool> used(trace.num_storages);
  for (const Instruction& instruction : trace.instructions) {
    const std::optional<double> duration = DurationOf(instruction);
    if (duration) figures.total_us = figures.total_us.value_or(0) + *duration;
    if (instruction.kind != Kind::kInstruction) {
      ++(instruction.kind == Kind::kBarrier ? figures.barriers : figures.callbacks);
      continue;
    }
    ++figures.instructions;
    if (instruction.collective) ++figures.collectives;
    if (duration) ++figures.timed_instructions;
    for (const Access& access : instruction.accesses) used[access.storage] = true;
  }
  for (const std::string_view name : {kHostStorage, kUnlistedStorage}) {
    if (const std::optional<StorageId> storage = trace.FindStorage(name)) used[*storage] = false;
  }
  figures.storages = std::count(used.begin(), used.end(), true);
  figures.critical_path_instructions =
      static_cast<size_t>(FindCriticalPath(order, UnitWeights(trace)).length);
  if (figures.total_us) figures.critical_path_us = FindCriticalPath(order, Weights(trace)).length;
  return figures;
}

}  // namespace eagervm::trace
