// Making and submitting a Schedule.
#include <eagervm/vm.h>
#include <fmt/format.h>

#include <algorithm>

#include "vm/api/send.h"

namespace eagervm {
namespace {

using namespace internal;

absl::Status CheckObjects(const Engine& engine, const ScheduleData& schedule, Operands objects) {
  if (objects.size() != schedule.written.size()) {
    return absl::InvalidArgumentError(fmt::format("SubmitSchedule: it takes {} objects, not {}",
                                                  schedule.written.size(), objects.size()));
  }
  absl::InlinedVector<size_t, 16> order;
  for (size_t i = 0; i < objects.size(); ++i) {
    const ObjectRef& object = objects[i];
    if (!IsGood(engine, object))
      return BadObject(object, fmt::format("SubmitSchedule, objects[{}]", i));
    if (object.range_end() - object.range_begin() < schedule.extent[i]) {
      return absl::InvalidArgumentError(fmt::format("SubmitSchedule: objects[{}] is too short", i));
    }
    if (object.range_begin() != object.range_end()) order.push_back(i);
  }
  std::ranges::sort(order, {},
                    [&](size_t i) { return std::pair(objects[i].id(), objects[i].range_begin()); });
  uint64_t id = 0, used_to = 0, written_to = 0;
  for (const size_t i : order) {
    if (std::exchange(id, objects[i].id()) != objects[i].id()) used_to = written_to = 0;
    if (objects[i].range_begin() < (schedule.written[i] ? used_to : written_to)) {
      return absl::InvalidArgumentError(fmt::format(
          "SubmitSchedule: objects[{}] overlaps another, and one of them is written", i));
    }
    used_to = std::max(used_to, objects[i].range_end());
    if (schedule.written[i]) written_to = used_to;
  }
  return absl::OkStatus();
}

}  // namespace

int Schedule::size() const { return data_ != nullptr ? static_cast<int>(data_->nodes.size()) : 0; }
absl::Span<const int> Schedule::waits(int index) const { return data_->nodes[index].waits; }

absl::StatusOr<Schedule> Vm::NewSchedule(int num_objects,
                                         absl::Span<const ScheduledInstruction> instructions,
                                         absl::Span<const int> new_objects) const {
  if (num_objects < 0 || num_objects > int{kSlotMask} || instructions.size() > kMaxInFlight) {
    return absl::InvalidArgumentError(
        "NewSchedule: there may be 2^24 instructions, and 2^26 objects");
  }
  auto data = std::make_shared<ScheduleData>();
  data->vm = engine_->key();
  data->written.resize(num_objects);
  data->extent.resize(num_objects);
  data->is_new.resize(num_objects);
  for (const int object : new_objects) {
    if (object < 0 || object >= num_objects) {
      return absl::InvalidArgumentError("NewSchedule: a new object's index is out of range");
    }
    data->is_new[object] = true;
  }
  for (const ScheduledInstruction& instruction : instructions) {
    const auto invalid = [&](const char* why) {
      return absl::InvalidArgumentError(fmt::format("NewSchedule: instruction {}, {}: {}",
                                                    data->nodes.size() - 1, instruction.name.view(),
                                                    why));
    };
    // The text is copied, since a schedule may outlive the library that holds the literals.
    const Name file = Name::Intern(instruction.site.file != nullptr ? instruction.site.file : "");
    ScheduleData::Node& node =
        data->nodes.emplace_back(ScheduleData::Node{instruction.name.view(),
                                                    {file.c_str(), instruction.site.line},
                                                    instruction.stream.id_,
                                                    instruction.brief,
                                                    instruction.stream.is_pool(),
                                                    instruction.supplement});
    if (!engine_->streams().IsOpen(node.stream, instruction.stream.key_) || node.stream == 0) {
      return invalid("its stream is unset, released, another Vm's, or the control stream");
    }
    data->stream_keys[node.stream] = instruction.stream.key_;
    if (instruction.operands.size() > kMaxOperands) return invalid("it has over 65535 operands");
    for (const auto& [object, access, begin, end] : instruction.operands) {
      const bool whole = begin == 0 && end == ObjectRef::kEnd;
      if (object < 0 || object >= num_objects || begin > end)
        return invalid("an operand is out of range");
      if (begin == end) continue;
      const Use use = UseOf(access);
      node.operands.push_back({object, use, {begin, end}});
      if (use != Use::kRead) data->written[object] = true;
      if (!whole) data->extent[object] = std::max(data->extent[object], end);
    }
  }
  data->Plan();
  Schedule schedule;
  schedule.data_ = std::move(data);
  return schedule;
}

absl::Status Vm::SubmitSchedule(const Schedule& schedule, Operands objects, ScheduledSteps steps) {
  Engine& engine = *engine_;
  EAGERVM_TRY(engine.CheckCall("SubmitSchedule", Engine::kNotCaptured));
  if (schedule.data_ == nullptr || schedule.data_->vm != engine.key() || !steps) {
    return absl::InvalidArgumentError(
        "SubmitSchedule: the schedule is unset or another Vm's, or it has no steps");
  }
  for (const auto& [id, key] : schedule.data_->stream_keys) {
    if (engine.streams().IsOpen(id, key)) continue;
    return absl::InvalidArgumentError("SubmitSchedule: one of its streams has been released");
  }
  EAGERVM_TRY(CheckObjects(engine, *schedule.data_, objects));
  return ReportOutOfMemory([&] {
    RunSchedule request = {std::make_shared<const ScheduleRun>(
        ScheduleRun{schedule.data_, std::vector<Target>(objects.begin(), objects.end()),
                    std::move(steps), engine.SubmitTime()})};
    EAGERVM_TRY(SendRequest(engine, "SubmitSchedule", std::move(request), schedule.size(),
                            Message::kRunsSteps));
    return AfterSubmit(engine, WaitForQueues{});
  });
}

}  // namespace eagervm
