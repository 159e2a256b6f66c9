// run_program: find the plan, allocate its buffers, and submit its schedule.
#include <absl/cleanup/cleanup.h>
#include <fmt/format.h>

#include <algorithm>
#include <exception>
#include <stdexcept>

#include "reworded.h"
#include "status_macros.h"
#include "tensor/ops/borrowed.h"
#include "tensor/ops/operand_builder.h"
#include "tensor/ops/out_of_memory.h"
#include "tensor/program/plan.h"

namespace eagervm {
namespace internal {
namespace {

// The steps of one run.
struct Steps {
  absl::Status operator()(int index, const StepContext& context) const {
    if (plan->graph == nullptr) return Run(index, context);
    return plan->graph->Launch(
        context, words, [this](int node, const StepContext& lane) { return RunNode(node, lane); });
  }

  // An error names the node.
  absl::Status RunNode(int node, const StepContext& lane) const {
    const auto named = [&](std::string_view what) {
      return fmt::format("{}: {}", plan->steps[node].name.view(), what);
    };
    absl::Status status;
    try {
      status = Run(node, lane);
    } catch (const std::exception& exception) {
      std::throw_with_nested(std::runtime_error(named(exception.what())));
    } catch (...) {
      if (std::current_exception() == nullptr) throw;  // The thread is exiting.
      std::throw_with_nested(
          std::runtime_error(named("an exception that is not a std::exception")));
    }
    return status.ok() ? absl::OkStatus() : Reworded(status, named(std::string(status.message())));
  }

  absl::Status Run(int index, const StepContext& context) const {
    const ProgramPlan::Step& step = plan->steps[index];
    Views views(step.views.begin(), step.views.end());
    TensorView* view = views.data();
    for (const auto& [region, offset] : step.arguments)
      view++->data = reinterpret_cast<void*>(words[region] + offset);
    const absl::Span<const TensorView> all = views;
    KernelArgs args = {{all.first(step.num_inputs), step.attributes.get()},
                       all.subspan(step.num_inputs),
                       context,
                       RefuseToResolve};
    if (step.group >= 0) return tickets->Run(*plan->groups[step.group], *step.kernel, args);
    if (step.draw < 0) return step.kernel->run(args);
    Attributes attributes(args.attributes.begin(), args.attributes.end());
    attributes.back() = words[plan->regions.size() + step.draw] + attributes.back().AsInt();
    args.attributes = attributes;
    return step.kernel->run(args);
  }

  std::shared_ptr<const ProgramPlan> plan;
  std::vector<uint64_t> words;  // Each region's address, and then where each draw begins.
  std::unique_ptr<CapturedCollectives::Tickets> tickets = nullptr;
};

absl::StatusOr<std::shared_ptr<const ProgramPlan>> FindPlan(ProgramData& program,
                                                            absl::Span<const Tensor> inputs,
                                                            const RunOptions& options,
                                                            RunOperands& operands) {
  EAGERVM_TRY(operands.Gather(program, inputs));
  PlanCache::Key key = operands.Key(*program.runtime, options);
  if (auto plan = program.plans.Find(key, program.runtime->Guards())) return plan;
  EAGERVM_ASSIGN(auto plan, MakePlan(program, operands, options, Reuse::kLikeEager));
  program.plans.Add(std::move(key), plan, program.options.max_plans);
  return plan;
}

// A run's new memory. What is not returned is dropped at once, and the allocator keeps it until the
// run has used it.
using Buffers = absl::InlinedVector<Tensor, 4>;

absl::Status Allocate(Runtime& runtime, const ProgramPlan& plan, const RunOperands& operands,
                      Buffers& buffers) {
  for (const auto& region : absl::MakeSpan(plan.regions).subspan(operands.spans.size())) {
    EAGERVM_TRY(runtime.sink().Allocate(buffers.emplace_back(), *region.device, *region.allocator,
                                        region.bytes, region.only_stream(), Timing::kAtCall));
  }
  return absl::OkStatus();
}

absl::StatusOr<Tensors> Submit(Runtime& runtime, const CapturedCollectives& collectives,
                               const std::shared_ptr<const ProgramPlan>& shared_plan,
                               const RunOperands& operands, const Buffers& buffers, Site site) {
  const ProgramPlan& plan = *shared_plan;
  Steps steps = {shared_plan, {}};
  steps.words.reserve(plan.regions.size() + plan.draws.size());
  absl::InlinedVector<ObjectRef, 16> objects;
  // The schedule has the operand lists, so these only learn how the run uses each storage.
  std::vector by_group(plan.groups.size(), OperandBuilder::ForCollective());
  for (const RunOperands::Operand& operand : operands.operands) {
    const ProgramPlan::Region& region = plan.regions[operand.span];
    if (region.stream) StorageOf(*operand.tensor).NoteUse(region.only_stream());
    for (const int group : region.groups) by_group[group].Add(*operand.tensor, Use::kNone);
  }
  for (const RunOperands::Span& span : operands.spans) {
    objects.push_back(span.object);
    steps.words.push_back(reinterpret_cast<uintptr_t>(operands.AddressOf(span)));
  }
  for (const Tensor& buffer : buffers) {
    objects.push_back(StorageOf(buffer).object());
    steps.words.push_back(reinterpret_cast<uintptr_t>(StorageOf(buffer).base()));
  }
  for (const GroupRoute* group : plan.groups) objects.push_back(group->lane->object());
  for (ProgramPlan::Draw draw : plan.draws) steps.words.push_back(draw.generator.Take(draw.count));

  Tensors results;
  for (const auto& [operand, region, layout] : plan.results) {
    const Tensor& base =
        operand >= 0 ? *operands.operands[operand].tensor : buffers[region - operands.spans.size()];
    Tensor& result = results.emplace_back(base);  // A view of a read-only input is read-only too.
    TensorAccess::HasDeferredLayout(result) = false;
    TensorAccess::OwnLayout(result) = layout;
    if (operand >= 0) TensorAccess::OwnLayout(result).offset += base.offset();
  }
  steps.tickets = collectives.TakeTickets();
  EAGERVM_TRY(runtime.vm->SubmitSchedule(plan.schedule, objects, std::move(steps)));
  for (size_t i = 0; i < by_group.size(); ++i)
    EAGERVM_TRY(plan.groups[i]->GuardImports(by_group[i].imports(), site));
  EAGERVM_TRY(collectives.ReportIfSkipped(site));
  return results;
}

absl::StatusOr<Tensors> PlanAndSubmit(ProgramData& program, absl::Span<const Tensor> inputs,
                                      const RunOptions& options, Site site) {
  Runtime& runtime = *program.runtime;
  EAGERVM_TRY(program.collectives.CheckCaller("run_program"));
  RunOperands operands;
  EAGERVM_ASSIGN(auto plan, FindPlan(program, inputs, options, operands));
  for (const RunOperands::Operand& operand : operands.operands) {
    if (plan->regions[operand.span].written) EAGERVM_TRY(MakeWritable(*operand.tensor, site));
  }
  Buffers buffers;
  absl::Status status = Allocate(runtime, *plan, operands, buffers);
  if (absl::IsResourceExhausted(status) && plan->can_shrink) {
    buffers.clear();
    EAGERVM_ASSIGN(plan, MakePlan(program, operands, options, Reuse::kSerial));
    status = Allocate(runtime, *plan, operands, buffers);
    if (status.ok()) {
      program.plans.Add(operands.Key(runtime, options), plan, program.options.max_plans);
    }
  }
  EAGERVM_TRY(status);
  return Submit(runtime, program.collectives, plan, operands, buffers, site);
}

absl::StatusOr<Tensors> Run(ProgramData& program, absl::Span<const Tensor> inputs,
                            const RunOptions& options, Site site) {
  Runtime& runtime = *program.runtime;
  EAGERVM_TRY(runtime.CheckOpen());
  if (runtime.sink().records()) {  // Its calls become those of the program that is being captured.

    EAGERVM_TRY(CheckInputCount(program, inputs.size()));
    EAGERVM_TRY(program.assumptions.CheckOffsets(inputs));
    std::vector<Tensor> operands(inputs.begin(), inputs.end());
    operands.insert(operands.end(), program.parameters.begin(), program.parameters.end());
    return program.Replay(runtime.sink(), operands, options.keep);
  }
  absl::Cleanup note_exception = [&] { program.collectives.NoteException(); };
  absl::StatusOr<Tensors> results = PlanAndSubmit(program, inputs, options, site);
  program.collectives.NoteRefusal(program.options.name, results.status(), site);
  std::move(note_exception).Cancel();
  return results;
}

absl::Status NoProgram() { return absl::InvalidArgumentError("the handle names no program"); }

}  // namespace

OperatorDef DeclareRunProgram() {
  using Type = Attribute::Type;
  return {.name = "run_program",
          .inputs = {{"inputs"}},
          .outputs = {{"outputs"}},
          .attributes = {{"program", Type::kProgram},
                         {"keep", Type::kBool, false},
                         {"as_graph", Type::kBool, false}},
          .expand = [](absl::Span<const TensorArg> arguments,
                       absl::Span<const Attribute> attributes, Site site) {
            Tensors inputs;
            for (const TensorArg& argument : arguments) inputs.push_back(*argument.tensor);
            return ops::RunProgram(attributes[0].AsProgram(), inputs,
                                   {attributes[1].AsBool(), attributes[2].AsBool()}, site);
          }};
}

}  // namespace internal

absl::StatusOr<PlanSummary> Program::PlanFor(absl::Span<const Tensor> inputs,
                                             const RunOptions& options) const try {
  if (data_ == nullptr) return internal::NoProgram();
  const internal::Runtime::CallScope in_progress(*data_->runtime);
  EAGERVM_TRY(data_->Named(data_->runtime->CheckOpen()));
  const internal::EagerScope eager(*data_->runtime);
  internal::RunOperands operands;
  const auto plan = internal::FindPlan(*data_, inputs, options, operands);
  if (!plan.ok()) return data_->Named(plan.status());
  return (*plan)->summary;
} catch (const std::bad_alloc&) {
  return internal::HeapExhausted();
}

absl::StatusOr<Tensors> ops::RunProgram(const Program& program, absl::Span<const Tensor> inputs,
                                        const RunOptions& options, Site site) try {
  internal::ProgramData* data = internal::ProgramData::Of(program);
  if (data == nullptr) return internal::NoProgram();
  const internal::Runtime::CallScope in_progress(*data->runtime);
  absl::StatusOr<Tensors> results = internal::Run(*data, inputs, options, site);
  if (!results.ok()) return data->Named(results.status());
  return results;
} catch (const std::bad_alloc&) {
  return internal::HeapExhausted();
}

}  // namespace eagervm
