// Running a Schedule: each node becomes an ordinary instruction, whose waits within the run are
// known already. So errors, cancellation and Explain need no case for schedules.
#include "vm/order/scheduler.h"

namespace eagervm::internal {
namespace {

Message& Compose(const std::shared_ptr<const ScheduleRun>& run, int index, Vector<uint64_t>& room) {
  const ScheduleData::Node& node = run->schedule->nodes[index];
  absl::InlinedVector<uint32_t, 16, RetryingAllocator<uint32_t>> words;
  absl::InlinedVector<Range, 8, RetryingAllocator<Range>> ranges;
  for (const ScheduleData::Operand& operand : node.operands) {
    Target target = run->objects[operand.object];
    const uint64_t base = target.range.begin;
    if (!operand.range.whole())
      target.range = {base + operand.range.begin, base + operand.range.end};
    if (target.empty()) continue;
    const bool initializes = operand.use != Use::kRead && run->schedule->is_new[operand.object];
    words.push_back(target
                        .As(operand.use, (initializes ? Operand::kInitializes : 0U) |
                                             (operand.planned ? Operand::kPlanned : 0U))
                        .word);
    if (!target.range.whole()) ranges.push_back(target.range);
  }
  words.push_back(0);  // See Draft::words.
  auto step = PackSteps(
      NoInfer{}, [run, index](const StepContext& context) { return run->steps(index, context); });
  const StepRef ref = step.ref();
  const Header header =
      HeaderOf(Kind::kInstruction, ref, node.name.c_str(), node.site, node.stream, node.brief);
  const Draft draft = {.header = header,
                       .step = ref.step,
                       .words = {words.data(), words.size() - 1},
                       .ranges = ranges,
                       .submit = run->submit,
                       .supplement = SupplementAccess::Words(node.supplement),
                       .copies_name = run->submit != 0};
  if (room.size() < draft.size() / 8) room.resize(draft.size() / 8);
  Message& message = *reinterpret_cast<Message*>(room.data());
  draft.WriteTo(message);
  return message;
}

}  // namespace

void Scheduler::Serve(RunSchedule& request) {
  const ScheduleRun& run = *request.run;
  const ScheduleData& schedule = *run.schedule;
  for (size_t i = 0; run.submit != 0 && i < run.objects.size(); ++i) {
    if (schedule.is_new[i] && run.objects[i].range.whole())
      sink_.NoteNewObject(run.objects[i].slot);
  }
  node_points_.clear();
  for (const ScheduleData::Node& node : schedule.nodes) {
    const int index = static_cast<int>(node_points_.size());
    ++order_;
    if (index % kBatch == kBatch - 1) {
      Publish();
      Refresh();
    }
    Queue& queue = *streams_[node.stream];
    for (const int earlier : node.waits) waits_.Merge(node_points_[earlier]);
    // The plan counts on the order of a stream.
    if (queue.options().order == Queue::Order::kLookAhead) waits_.Add(queue.AwaitLast());
    last_queued_ = {};
    TakeNode(Compose(request.run, index, node_message_));
    node_points_.push_back(last_queued_);
  }
}

}  // namespace eagervm::internal
