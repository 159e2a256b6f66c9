#include "tensor/program/lowering.h"

#include <algorithm>
#include <map>
#include <set>

#include "status_macros.h"
#include "tensor/ops/dispatch.h"
#include "tensor/ops/storage.h"

namespace eagervm::internal {
namespace {

int RegionOf(const Tensor& tensor) { return StorageOf(tensor).As<Storage::Placeholder>()->region; }

class Lowerer final : public RecordingSink {
 public:
  using RecordingSink::RecordingSink;

  absl::StatusOr<Lowered> Run(const ProgramData& program, const RunOperands& operands, bool keep);

  absl::Status Call(const Operator& op, const OperatorCall& call, Site site,
                    Tensors& outputs) override;
  absl::StatusOr<Tensor> View(const Tensor& base, std::string /*text*/, ViewFn make) override {
    const EagerScope eager(runtime());
    return make(base);
  }
  absl::Status Submit(const KernelCall& call) override;
  absl::Status SubmitCollective(const KernelCall& call, const GroupInfo& group,
                                absl::FunctionRef<absl::Status()> submit_now) override;

 private:
  absl::StatusOr<std::vector<Tensor>> StandIns(const RunOperands& operands);

  Lowered lowered_;
  ProgramPlan& plan_ = lowered_.plan;
  std::set<Generator> lasting_generators_;
  std::map<Generator, int> by_generator_;  // Indices among the draws.
};

// Each has a Storage of its own, so that a result tells which of them it is a view of.
absl::StatusOr<std::vector<Tensor>> Lowerer::StandIns(const RunOperands& operands) {
  std::vector<Tensor> spans;
  for (const RunOperands::Span& span : operands.spans) {
    const Storage& real = StorageOf(*operands.operands[span.first].tensor);
    EAGERVM_TRY(Allocate(spans.emplace_back(), real.device(), real.allocator(), span.bytes, {},
                         Timing::kAtCall));
  }
  std::vector<Tensor> tensors;
  for (const RunOperands::Operand& operand : operands.operands) {
    Storage& span = StorageOf(spans[operand.span]);
    auto storage =
        std::make_shared<Storage>(runtime().shared_from_this(), span.device(), span.allocator());
    storage->Init<Storage::Placeholder>(nullptr, span.bytes()) = *span.As<Storage::Placeholder>();
    Layout layout = *TensorAccess::KnownLayout(*operand.tensor);
    layout.offset =
        operand.tensor->numel() == 0
            ? 0
            : layout.offset + (operand.begin - operand.range.begin) / SizeOf(layout.dtype);
    tensors.push_back(TensorAccess::Make(std::move(storage), std::move(layout)));
  }
  return tensors;
}

absl::Status Lowerer::Call(const Operator& op, const OperatorCall& call, Site site,
                           Tensors& outputs) {
  // One of the function's own gives the same positions at every run.
  if (call.generator == nullptr || !lasting_generators_.contains(*call.generator)) {
    return CallSink::Call(op, call, site, outputs);
  }
  const auto [known, is_new] =
      by_generator_.emplace(*call.generator, static_cast<int>(plan_.draws.size()));
  if (is_new) plan_.draws.push_back({*call.generator, 0});
  const int draw = known->second;
  Generator within_run(0);
  within_run.Take(plan_.draws[draw].count);
  EAGERVM_TRY(
      CallSink::Call(op, {call.inputs, call.attributes, call.device, &within_run}, site, outputs));
  plan_.steps.back().draw = draw;
  plan_.draws[draw].count = within_run.Take(0);
  return absl::OkStatus();
}

absl::Status Lowerer::Submit(const KernelCall& call) {
  const Instruction& instruction = call.instruction;
  ProgramPlan::Step& step =
      plan_.steps.emplace_back(ProgramPlan::Step{instruction.name,
                                                 &call.kernel,
                                                 call.num_inputs,
                                                 {},
                                                 {},
                                                 {},
                                                 OwnedAttributes(call.attributes)});
  std::map<uint64_t, int> by_object;  // By their objects' ids.
  for (const Tensor* tensor : call.tensors) {
    const Layout& layout = *TensorAccess::KnownLayout(*tensor);
    step.dims.insert(step.dims.end(), layout.shape.begin(), layout.shape.end());
    step.dims.insert(step.dims.end(), layout.strides.begin(), layout.strides.end());
    step.arguments.push_back({RegionOf(*tensor), layout.offset * SizeOf(layout.dtype)});
    by_object[StorageOf(*tensor).object().id()] = RegionOf(*tensor);
  }
  const int64_t* dims = step.dims.data();
  for (const Tensor* tensor : call.tensors) {
    const Layout& layout = *TensorAccess::KnownLayout(*tensor);
    const size_t rank = layout.shape.size();
    step.views.push_back({nullptr, layout.dtype, {dims, rank}, {dims + rank, rank}});
    dims += 2 * rank;
  }

  ScheduledInstruction& planned = lowered_.instructions.emplace_back(
      ScheduledInstruction{instruction.name, call.stream, {}, instruction.brief, call.site});
  if (instruction.supplement != nullptr) planned.supplement = *instruction.supplement;
  const auto add = [&](Operands list, Access access) {
    for (const ObjectRef& object : list) {
      planned.operands.push_back(
          {by_object.at(object.id()), access, object.range_begin(), object.range_end()});
    }
  };
  add(instruction.reads, Access::kRead);
  add(instruction.writes, Access::kWrite);
  add(instruction.overwrites, Access::kOverwrite);
  return absl::OkStatus();
}

absl::Status Lowerer::SubmitCollective(const KernelCall& call, const GroupInfo& group,
                                       absl::FunctionRef<absl::Status()> /*submit_now*/) {
  EAGERVM_TRY(Submit(call));
  ProgramPlan::Step& step = plan_.steps.back();
  step.collective = true;
  if (!group.has_remote()) return absl::OkStatus();
  const auto* route = static_cast<const GroupRoute*>(&group);
  step.group = static_cast<int>(std::ranges::find(plan_.groups, route) - plan_.groups.begin());
  if (step.group == std::ssize(plan_.groups)) plan_.groups.push_back(route);
  return absl::OkStatus();
}

absl::StatusOr<Lowered> Lowerer::Run(const ProgramData& program, const RunOperands& operands,
                                     bool keep) {
  for (const Statement& statement : program.statements) {
    if (statement.generator && !statement.own_generator)
      lasting_generators_.insert(*statement.generator);
  }
  EAGERVM_ASSIGN(const std::vector<Tensor> stand_ins, StandIns(operands));
  EAGERVM_ASSIGN(const Tensors results, program.Replay(*this, stand_ins, keep));
  std::map<const Storage*, int> by_storage;
  for (int i = 0; i < std::ssize(stand_ins); ++i) by_storage.emplace(&StorageOf(stand_ins[i]), i);
  for (const Tensor& result : results) {
    const auto found = by_storage.find(&StorageOf(result));
    const int operand = found != by_storage.end() ? found->second : -1;
    Layout layout = *TensorAccess::KnownLayout(result);
    if (operand >= 0) layout.offset -= stand_ins[operand].offset();
    plan_.results.push_back({operand, RegionOf(result), std::move(layout)});
  }
  for (const auto& [device, allocator, bytes] : regions()) {
    plan_.regions.push_back({.device = device, .allocator = allocator, .bytes = bytes});
  }
  return std::move(lowered_);
}

}  // namespace

absl::StatusOr<Lowered> Lower(const ProgramData& program, const RunOperands& operands, bool keep) {
  return Lowerer(*program.runtime).Run(program, operands, keep);
}

}  // namespace eagervm::internal
