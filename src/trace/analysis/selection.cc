#include "trace/analysis/selection.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <map>
#include <set>

#include "status_macros.h"

namespace eagervm::trace {
namespace {

void KeepTimeOfInstructions(Trace& trace) {
  double first = std::numeric_limits<double>::max();
  double last = std::numeric_limits<double>::lowest();
  for (const Instruction& each : trace.instructions) {
    first = std::min(first, each.times.submit.value_or(each.times.start.value_or(first)));
    last = std::max(last, each.times.end.value_or(last));
  }
  std::erase_if(trace.spans,
                [&](const Span& span) { return span.end_us < first || span.start_us > last; });
  // A counter keeps its value until its next sample, so the last one before carries over.
  std::map<uint32_t, CounterSample> before;
  for (const CounterSample& sample : trace.counters) {
    if (sample.time_us >= first || first > last) continue;
    CounterSample& kept = before.try_emplace(sample.name, sample).first->second;
    if (sample.time_us >= kept.time_us) kept = sample;
  }
  std::erase_if(trace.counters, [&](const CounterSample& sample) {
    return sample.time_us < first || sample.time_us > last;
  });
  std::vector<CounterSample> carried;
  carried.reserve(before.size());
  for (const auto& [name, sample] : before) carried.push_back({name, first, sample.value});
  trace.counters.insert(trace.counters.begin(), carried.rbegin(), carried.rend());
}

}  // namespace

std::vector<uint32_t> StepsOf(const Trace& trace) {
  std::set<uint32_t> steps;
  for (const Instruction& each : trace.instructions) {
    if (each.step != kNone) steps.insert(each.step);
  }
  return {steps.begin(), steps.end()};
}

absl::Status CheckStep(uint32_t step, const std::vector<uint32_t>& steps) {
  if (std::ranges::binary_search(steps, step)) return absl::OkStatus();
  return absl::NotFoundError(
      steps.empty() ? fmt::format("there is no step {}: the trace marks no steps", step)
                    : fmt::format("there is no step {}: the first is {} and the last is {}", step,
                                  steps.front(), steps.back()));
}

absl::Status SelectStep(uint32_t step, Trace& trace) {
  const std::vector<uint32_t> steps = StepsOf(trace);
  EAGERVM_TRY(CheckStep(step, steps));
  std::erase_if(trace.instructions, [&](const Instruction& each) { return each.step != step; });
  KeepTimeOfInstructions(trace);
  if (steps.size() > 1 && trace.unattributed_device_us.value_or(0) > 0) {
    trace.warnings.emplace_back("the unattributed device time is that of all steps");
  }
  return absl::OkStatus();
}

void AddHostWaits(Trace& trace) {
  const auto first = std::ranges::find(trace.instructions, true, &Instruction::host_wait);
  if (first == trace.instructions.end() || trace.FindStorage(kHostStorage)) return;
  const StorageId host = trace.AddStorage(kHostStorage);
  for (auto each = first; each != trace.instructions.end(); ++each) {
    if (each->kind != Kind::kInstruction) continue;
    each->accesses.push_back({host, each->host_wait ? Use::kWrite : Use::kAfter});
  }
}

}  // namespace eagervm::trace
