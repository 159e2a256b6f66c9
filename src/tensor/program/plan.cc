// From a program's instructions to its memory, and then to its schedule.
#include "tensor/program/plan.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <numeric>

#include "status_macros.h"
#include "tensor/program/lowering.h"
#include "tensor/program/memory_plan.h"

namespace eagervm::internal {
namespace {

// Numbers keys from 0 in the order of their first appearance.
template <class Key>
int NumberOf(std::map<Key, int>& numbers, const Key& key) {
  return numbers.emplace(key, static_cast<int>(numbers.size())).first->second;
}

// cuBLAS picks its kernels by the alignment of their arguments, and eager outputs have this much.
constexpr uint64_t kDeviceAlignment = 256;

// Planning takes time and memory in proportion to the lanes.
constexpr int kMostPoolLanes = 64;

class Planner {
 public:
  Planner(Runtime& runtime, const RunOperands& operands, Lowered lowered)
      : runtime_(runtime),
        num_spans_(static_cast<int>(operands.spans.size())),
        instructions_(std::move(lowered.instructions)),
        plan_(std::move(lowered.plan)) {}

  absl::StatusOr<ProgramPlan> Run(Reuse reuse, bool as_graph, const Label& name) {
    EAGERVM_ASSIGN(const Schedule by_value, Order());
    AssignLanes(by_value);
    PlaceValues(by_value, reuse);
    EAGERVM_ASSIGN(plan_.schedule, Order());
    Summarise();
    if (as_graph && !instructions_.empty()) EAGERVM_TRY(MakeGraph(name));
    NoteUses();
    return std::move(plan_);
  }

 private:
  absl::StatusOr<Schedule> Order() const;
  void AssignLanes(const Schedule& by_value);
  void PlaceValues(const Schedule& by_value, Reuse reuse);
  absl::Status MakeGraph(const Label& name);
  void NoteUses();
  void Summarise();

  Runtime& runtime_;
  const int num_spans_;
  // As in Lowered. A graph, which has no collectives, replaces them all by its launch.
  std::vector<ScheduledInstruction> instructions_;
  ProgramPlan plan_;
  size_t num_lanes_ = 0;
  std::vector<int> lanes_;  // By instruction.
};

absl::StatusOr<Schedule> Planner::Order() const {
  const int first_lane = static_cast<int>(plan_.regions.size());
  std::vector<ScheduledInstruction> instructions = instructions_;
  // Writing its lane keeps a group's collectives in order, and skips those after a failure.
  for (size_t i = 0; i < instructions.size(); ++i) {
    const int group = plan_.steps[i].group;
    if (group >= 0) instructions[i].operands.push_back({first_lane + group, Access::kWrite});
  }
  std::vector<int> new_buffers(first_lane - num_spans_);
  std::iota(new_buffers.begin(), new_buffers.end(), num_spans_);
  return runtime_.vm->NewSchedule(first_lane + static_cast<int>(plan_.groups.size()), instructions,
                                  new_buffers);
}

// Values of one lane share space as if their instructions ran in order. A stream is one lane. A
// pool's instructions are dealt out to several, so that sharing does not make its branches take
// turns.
void Planner::AssignLanes(const Schedule& by_value) {
  std::map<int, std::vector<int>> by_stream;
  std::vector<int> last;  // For each lane, its latest instruction.
  for (int i = 0; i < std::ssize(instructions_); ++i) {
    const Stream& stream = instructions_[i].stream;
    std::vector<int>& own = by_stream[stream.id()];
    const auto waits = by_value.waits(i);
    auto lane = std::ranges::find_if(
        own, [&](int each) { return std::ranges::count(waits, last[each]) != 0; });
    if (lane == own.end() &&
        std::ssize(own) < std::clamp(2 * stream.workers(), 1, kMostPoolLanes)) {
      lane = own.insert(own.end(), static_cast<int>(last.size()));
      last.emplace_back();
    } else if (lane == own.end()) {
      lane = std::ranges::min_element(own, {}, [&](int each) { return last[each]; });
    }
    last[*lane] = i;
    lanes_.push_back(*lane);
  }
  num_lanes_ = last.size();
}

void Planner::PlaceValues(const Schedule& by_value, Reuse reuse) {
  MemoryPlan memory;
  std::vector<std::pair<DeviceState*, Allocator*>> pools;
  std::map<std::pair<DeviceState*, Allocator*>, int> pool_numbers;
  const MemoryPlan::ByGroup none(plan_.groups.size(), -1);
  memory.values.reserve(plan_.regions.size() - num_spans_);
  for (const ProgramPlan::Region& region : absl::MakeSpan(plan_.regions).subspan(num_spans_)) {
    const int pool = NumberOf(pool_numbers, {region.device, region.allocator});
    if (pool == std::ssize(pools)) pools.emplace_back(region.device, region.allocator);
    memory.values.push_back({pool, region.bytes, false, {}, none, none});
    if (!region.device->is_cpu) memory.values.back().alignment = kDeviceAlignment;
  }
  const auto value_of = [&](int region) {
    return region >= num_spans_ ? &memory.values[region - num_spans_] : nullptr;
  };
  for (int i = 0; i < std::ssize(instructions_); ++i) {
    // Only the host's transport can leave a transfer unfinished.
    const int group = plan_.steps[i].group;
    const bool lends = group >= 0 && plan_.groups[group]->through_host;
    // A failure skips the later collectives of its own group only.
    MemoryPlan::ByGroup skipped_by = none;
    if (lends) skipped_by[group] = i;
    for (const auto& [region, access, begin, end] : instructions_[i].operands) {
      const auto* value = value_of(region);
      if (value != nullptr && access != Access::kOverwrite && begin != end)
        std::ranges::transform(skipped_by, value->skipped_by, skipped_by.begin(), std::ranges::max);
    }
    for (const ScheduledOperand& operand : instructions_[i].operands) {
      auto* value = value_of(operand.object);
      if (value == nullptr) continue;
      if (lends) value->last_lent[group] = i;
      if (operand.access == Access::kOverwrite) {
        if (value->uses.empty()) value->skipped_by = skipped_by;
        MemoryPlan::KeepEarlier(value->skipped_by, skipped_by);
      }
      value->uses.push_back(i);
    }
  }
  for (const ProgramPlan::Result& result : plan_.results) {
    if (auto* value = value_of(result.region)) value->output = true;
  }
  reuse == Reuse::kSerial ? memory.PlaceSerially(by_value)
                          : memory.PlaceLikeEager(by_value, lanes_);
  plan_.summary.scratch_bytes = memory.scratch_bytes();
  plan_.can_shrink = reuse != Reuse::kSerial && num_lanes_ > 1 && memory.scratch_bytes() != 0;

  plan_.regions.resize(num_spans_);
  for (const MemoryPlan::Buffer& buffer : memory.buffers) {
    const auto [device, allocator] = pools[buffer.pool];
    plan_.regions.push_back({.device = device, .allocator = allocator, .bytes = buffer.bytes});
  }
  const auto relocate = [&](int& region) -> const MemoryPlan::Value* {
    const auto* value = value_of(region);
    if (value != nullptr) region = num_spans_ + value->buffer;
    return value;
  };
  for (ScheduledInstruction& instruction : instructions_) {
    for (ScheduledOperand& operand : instruction.operands) {
      const auto* value = relocate(operand.object);
      if (value == nullptr || value->output) continue;
      // Even an empty value has a byte, to carry its error.
      operand.begin += value->offset;
      operand.end = value->offset + std::min(operand.end, std::max<uint64_t>(value->bytes, 1));
    }
  }
  for (ProgramPlan::Step& step : plan_.steps) {
    for (ProgramPlan::Argument& argument : step.arguments) {
      if (const auto* value = relocate(argument.region))
        argument.offset += static_cast<int64_t>(value->offset);
    }
  }
  for (ProgramPlan::Result& result : plan_.results) relocate(result.region);
}

absl::Status Planner::MakeGraph(const Label& name) {
  const Stream stream = instructions_[0].stream;
  const Device device = stream.device();
  const auto backend =
      std::ranges::find(runtime_.graphs, device.type(), &GraphBackend::device_type);
  std::vector<GraphNode> nodes;
  std::map<int, Access> uses;  // By region.
  for (int i = 0; i < std::ssize(instructions_); ++i) {
    const ScheduledInstruction& instruction = instructions_[i];
    const bool collective = plan_.steps[i].collective;
    bool there = instruction.stream.device() == device;
    for (const ScheduledOperand& operand : instruction.operands) {
      const ProgramPlan::Region& region = plan_.regions[operand.object];
      there = there && region.device->device == device;
      // What the program begins by replacing is healed of poison, as it is without a graph.
      const bool replaced =
          operand.object >= num_spans_ || (operand.access == Access::kOverwrite &&
                                           operand.begin == 0 && operand.end >= region.bytes);
      Access& use =
          uses.emplace(operand.object, replaced ? Access::kOverwrite : Access::kRead).first->second;
      if (use == Access::kRead && operand.access != Access::kRead) use = Access::kWrite;
    }
    if (backend == runtime_.graphs.end() || collective || !there) {
      return absl::InvalidArgumentError(
          fmt::format("it cannot run as a graph: {} {}", instruction.name.view(),
                      collective ? "is a collective"
                      : !there   ? "is not on " + device.ToString() + " alone"
                                 : "is on " + device.ToString() + ", which has no graphs"));
    }
    const auto waits = plan_.schedule.waits(i);
    // The VM knows only of the launch, so an error must say the rest itself.
    Name& label = plan_.steps[i].name;
    label = fmt::format("{} (captured at {}:{})", label.view(), instruction.site.file,
                        instruction.site.line);
    nodes.push_back({label, lanes_[i], {waits.begin(), waits.end()}});
    std::erase_if(nodes.back().waits, [&](int wait) { return lanes_[wait] == lanes_[i]; });
  }
  plan_.graph = (*backend)->NewGraph(device.index(), std::move(nodes));
  // A graph must always be launched on the same stream of its device, which a pool does not
  // promise.
  const Stream& home = stream.is_pool() ? runtime_.FindState(device)->default_stream : stream;
  ScheduledInstruction launch = {name, home, {}, false, instructions_[0].site};
  for (const auto& [region, access] : uses) launch.operands.push_back({region, access});
  instructions_ = {std::move(launch)};
  EAGERVM_ASSIGN(plan_.schedule, Order());
  return absl::OkStatus();
}

void Planner::NoteUses() {
  for (size_t i = 0; i < instructions_.size(); ++i) {
    const ScheduledInstruction& instruction = instructions_[i];
    const int group = plan_.steps[i].group;
    for (const ScheduledOperand& operand : instruction.operands) {
      ProgramPlan::Region& region = plan_.regions[operand.object];
      region.written |= operand.access != Access::kRead;
      if (!region.stream) region.stream = instruction.stream;
      region.shared |= region.stream != instruction.stream || group >= 0;
      if (group >= 0 && std::ranges::count(region.groups, group) == 0)
        region.groups.push_back(group);
    }
  }
}

void Planner::Summarise() {
  PlanSummary& summary = plan_.summary;
  summary.instructions = plan_.schedule.size();
  for (int i = 0; i < summary.instructions; ++i) {
    const auto waits = plan_.schedule.waits(i);
    const Stream& stream = instructions_[i].stream;
    summary.waits += static_cast<int>(waits.size());
    summary.text += fmt::format("{}: {} in stream {} ({}){}{}\n", i, instructions_[i].name.view(),
                                stream.id(), stream.device().ToString(),
                                waits.empty() ? "" : " after ", fmt::join(waits, ", "));
  }
}

}  // namespace

absl::StatusOr<std::shared_ptr<const ProgramPlan>> MakePlan(const ProgramData& program,
                                                            const RunOperands& operands,
                                                            const RunOptions& options,
                                                            Reuse reuse) {
  EAGERVM_ASSIGN(Lowered lowered, Lower(program, operands, options.keep));
  EAGERVM_ASSIGN(ProgramPlan plan, Planner(*program.runtime, operands, std::move(lowered))
                                       .Run(reuse, options.as_graph, program.options.name));
  plan.guards = program.runtime->Guards();
  return std::make_shared<const ProgramPlan>(std::move(plan));
}

}  // namespace eagervm::internal
