// Infer the shape, choose the layouts, reshard each input, and run the local kernels.
#include "tensor/global/global_call.h"

#include <absl/cleanup/cleanup.h>
#include <eagervm/global/ops.h>
#include <eagervm/profiler.h>
#include <fmt/format.h>

#include <optional>
#include <set>

#include "status_macros.h"
#include "tensor/comm/combine.h"
#include "tensor/comm/communicator.h"
#include "tensor/global/convert.h"
#include "tensor/global/geometry.h"
#include "tensor/ops/dispatch.h"
#include "tensor/ops/layout.h"
#include "tensor/ops/out_of_memory.h"
#include "tensor/ops/signature.h"
#include "tensor/ops/storage.h"

namespace eagervm {
namespace internal {
namespace {

std::string_view OutOfPlaceName(const Operator& op) {
  return op.name.substr(0, op.name.size() - (op.in_place ? 1 : 0));
}

// The input on whose placement the call runs: the one that is written, or else the first.
size_t LeadingInput(const Operator& op) { return op.in_place ? *op.def.outputs[0].may_reuse : 0; }

// Checks what the operator's function says, and makes the axes non-negative.
absl::StatusOr<global::LayoutRules> RulesOf(const Operator& op, const OperatorArgs& args,
                                            const TensorSpec& output) {
  global::LayoutRules rules = op.def.global_layouts(args, output.shape);
  const auto normalise = [&](global::Layout& layout, DimSpan shape) {
    if (!IsSplit(layout)) return absl::OkStatus();
    const absl::StatusOr<int> axis = CheckedAxis(layout.axis(), static_cast<int>(shape.size()));
    if (!axis.ok()) {
      return BadCall(op, fmt::format("a layout rule has {} for the shape {}", layout.ToString(),
                                     ToString(shape)));
    }
    layout = global::Layout::Split(*axis);
    return absl::OkStatus();
  };
  for (global::LayoutRule& rule : rules) {
    if (rule.inputs.size() != args.inputs.size()) {
      return BadCall(op, fmt::format("a layout rule has {} inputs, not {}", rule.inputs.size(),
                                     args.inputs.size()));
    }
    for (size_t i = 0; i < args.inputs.size(); ++i)
      EAGERVM_TRY(normalise(rule.inputs[i], args.inputs[i].shape));
    EAGERVM_TRY(normalise(rule.output, output.shape));
  }
  std::erase_if(rules, [&](const global::LayoutRule& rule) {
    return IsPartial(rule.output) && !CheckReduction(rule.output.reduce_type(), output.dtype).ok();
  });
  return rules;
}

// The rule that moves the fewest bytes, and then converts the fewest inputs. An in-place call must
// keep the layout of the input that it writes, and there may be no rule that does.
std::optional<global::LayoutRule> Cheapest(const Operator& op,
                                           absl::Span<const GlobalTensor> inputs,
                                           const global::LayoutRules& rules) {
  const size_t lead = LeadingInput(op);
  const global::Layout own = inputs[lead].layout();
  const auto allowed = [&](const global::LayoutRule& rule) {
    return !op.in_place || (rule.inputs[lead] == own && rule.output == own);
  };
  // The usual call moves nothing, and needs no plans.
  const auto together = [&](const GlobalTensor& x) {
    return x.placement() == inputs[lead].placement();
  };
  if (std::ranges::all_of(inputs, together)) {
    for (const global::LayoutRule& rule : rules) {
      if (allowed(rule) && std::ranges::equal(inputs, rule.inputs, {}, &GlobalTensor::layout)) {
        return rule;
      }
    }
  }
  std::optional<global::LayoutRule> best;
  std::pair<double, int> least;
  for (const global::LayoutRule& rule : rules) {
    bool possible = allowed(rule);
    std::pair<double, int> cost;
    for (size_t i = 0; possible && i < inputs.size(); ++i) {
      const auto plan = inputs[i].PlanFor(inputs[lead].placement(), rule.inputs[i]);
      possible = plan.ok();
      if (!possible || plan->steps.empty()) continue;
      ++cost.second;
      if (op.def.inputs[i].shape_only) continue;
      cost.first += static_cast<double>(plan->elements_moved()) * SizeOf(inputs[i].dtype());
    }
    if (!possible || (best && least <= cost)) continue;
    best = rule;
    least = cost;
  }
  return best;
}

// For the profiler: "b: split(0) to broadcast by all_gather".
std::string Conversion(const InputDef& input, const GlobalTensor& x,
                       const global::Distribution& to) {
  const bool moves = x.placement() != to.placement;
  std::string text = fmt::format(
      "{}: {} to {}", input.name.view(),
      moves ? global::Distribution{x.placement(), x.layout()}.ToString() : x.layout().ToString(),
      moves ? to.ToString() : to.layout.ToString());
  const auto plan = x.PlanFor(to.placement, to.layout);
  if (!plan.ok() || plan->steps.empty() || input.shape_only) return text + ", with nothing to move";
  for (const global::Plan::Step& step : plan->steps) {
    text += fmt::format("{} {}", &step == plan->steps.data() ? " by" : " and", NameOf(step.kind));
  }
  return text;
}

}  // namespace

absl::StatusOr<GlobalTensor> GlobalCall::Apply(std::string_view name,
                                               absl::Span<const GlobalTensor> inputs,
                                               absl::Span<const NamedAttribute> attributes,
                                               Site site) {
  const auto usable = [&](const GlobalTensor& x) { return x && x.runtime_ == inputs[0].runtime_; };
  if (inputs.empty() || !std::ranges::all_of(inputs, usable)) {
    return absl::InvalidArgumentError(
        fmt::format("{}: the inputs must be global tensors of one Context", name));
  }
  Runtime& runtime = *inputs[0].runtime_;
  const Runtime::CallScope in_progress(runtime);
  EAGERVM_TRY(runtime.CheckOpen());

  EAGERVM_ASSIGN(const Operator* op, FindOperator(runtime, name));
  if (op->def.pieces || op->def.expand || inputs.size() != op->def.inputs.size()) {
    return BadCall(*op, fmt::format("it does not take {} global tensors", inputs.size()));
  }
  if (!op->def.global_layouts) return BadCall(*op, "it does not take global tensors");
  const GlobalTensor& lead = inputs[LeadingInput(*op)];
  const global::Placement& placement = lead.placement();

  Vm& vm = *runtime.vm;
  const RecordEvent whole_call(vm, op->def.name, "global");
  RecordEvent infer_shape(vm, "infer shape");
  Attributes bound;
  EAGERVM_TRY(BindAttributes(*op, attributes, bound));
  std::vector<Layout> layouts;
  layouts.reserve(inputs.size());
  Views views;
  for (const GlobalTensor& x : inputs) {
    SetContiguous(layouts.emplace_back(), x.dtype(), x.shape());
    views.push_back({nullptr, x.dtype(), x.shape(), layouts.back().strides});
  }
  Signature whole;
  EAGERVM_TRY(InferSignature(*op, {views, bound}, placement[0].device, whole));
  infer_shape.End();

  RecordEvent infer_layout(vm, "infer layout");
  EAGERVM_ASSIGN(const global::LayoutRules rules, RulesOf(*op, {views, bound}, whole.outputs[0]));
  const std::optional<global::LayoutRule> chosen = Cheapest(*op, inputs, rules);
  infer_layout.End();
  if (!chosen) {
    EAGERVM_TRY(lead.PlanFor(placement, lead.layout()).status());
    if (!op->in_place) return BadCall(*op, "none of its layout rules fits these tensors");
    return ThroughCopy(*op, inputs, attributes, site);
  }

  std::vector<GlobalTensor> ready(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    const global::Distribution to = {placement, chosen->inputs[i]};
    const RecordEvent reshard(vm, "reshard",
                              vm.profiling() ? Conversion(op->def.inputs[i], inputs[i], to) : "");
    absl::StatusOr<GlobalTensor> converted =
        Reshard(inputs[i], to, op->def.inputs[i].shape_only, site);
    for (size_t skipped = i + 1; !converted.ok() && skipped < inputs.size(); ++skipped) {
      if (op->def.inputs[skipped].shape_only) continue;
      Skip(inputs[skipped], {placement, chosen->inputs[skipped]}, converted.status(), site);
    }
    EAGERVM_ASSIGN(ready[i], std::move(converted));
  }

  RecordEvent prepare_data(vm, "prepare data");
  GlobalTensor result;  // Its members were checked when the first input was made.
  result.runtime_ = inputs[0].runtime_;
  result.spec_ = whole.outputs[0];
  result.where_ = {placement, chosen->output};
  std::vector<absl::InlinedVector<TensorArg, 3>> locals(ready[0].shards_.size());
  for (size_t shard = 0; shard < locals.size(); ++shard) {
    for (const GlobalTensor& x : ready) locals[shard].push_back(x.shards_[shard]);
  }
  prepare_data.End();

  const RecordEvent kernel(vm, "kernel");
  for (const auto& local : locals) {
    Tensors outputs;
    EAGERVM_TRY(Dispatch(runtime, name, {local, attributes}, site, outputs));
    result.shards_.push_back(std::move(outputs.front()));
  }
  const Tensor* shard = result.shards_.data();
  for (int i = 0; i < global::SizeOf(placement); ++i) {
    if (placement[i].rank != vm.rank()) continue;
    const Dims& shape = TensorAccess::KnownLayout(*shard++)->shape;
    const Dims expected = BoxOf(result.shape(), result.where_, i).shape;
    if (shape == expected) continue;
    return BadCall(
        *op,
        fmt::format("a layout rule is wrong: its {} needs a shard of {}, and the kernel gives {}",
                    chosen->output.ToString(), ToString(expected), ToString(shape)));
  }
  return result;
}

void GlobalCall::NoteUnplannedRefusal(absl::Span<const GlobalTensor> inputs,
                                      const global::Placement& target) try {
  const auto first =
      std::ranges::find_if(inputs, [](const GlobalTensor& x) { return x.runtime_ != nullptr; });
  if (first == inputs.end()) return;
  Runtime& runtime = *first->runtime_;
  const auto communicator = runtime.Get<Communicator>();
  // A call that was only being recorded had no place in the order to lose.
  if (!communicator.ok() || runtime.sink().records()) return;
  std::set<int> ranks;
  bool known = target.empty() || (CheckMembers(target).ok() && CheckRanks(runtime, target).ok());
  for (const Member& member : target) ranks.insert(member.rank);
  for (const GlobalTensor& x : inputs) {
    known &= x.runtime_ == first->runtime_;
    for (const Member& member : x.placement()) ranks.insert(member.rank);
  }
  if (!known) {  // The placement that was meant could have any rank.
    ranks.clear();
    for (int rank = 0; rank < NumRanks(runtime); ++rank) ranks.insert(rank);
  }
  if (ranks.size() > 1) (*communicator)->NoteRefusal(ranks);
} catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the caller reports the error.
}

void GlobalCall::Skip(const GlobalTensor& x, const global::Distribution& to,
                      const absl::Status& why, Site site) {
  const absl::StatusOr<global::Plan> plan = x.PlanFor(to.placement, to.layout);
  if (plan.ok()) NoteRefusal(*x.runtime_, *plan, why, site);
}

absl::StatusOr<GlobalTensor> GlobalCall::Reshard(const GlobalTensor& x,
                                                 const global::Distribution& to, bool shape_only,
                                                 Site site) {
  if (!shape_only || x.where_ == to) return Convert(x, to, /*may_share=*/true, site);
  EAGERVM_ASSIGN(GlobalTensor like, Describe(*x.runtime_, x.spec_, to));
  for (int i = 0; i < global::SizeOf(to.placement); ++i) {
    if (to.placement[i].rank != x.runtime_->vm->rank()) continue;
    EAGERVM_ASSIGN(like.shards_.emplace_back(),
                   Empty(*x.runtime_, {x.dtype(), BoxOf(x.shape(), to, i).shape},
                         to.placement[i].device, site));
  }
  return like;
}

absl::StatusOr<GlobalTensor> GlobalCall::ThroughCopy(const Operator& op,
                                                     absl::Span<const GlobalTensor> inputs,
                                                     absl::Span<const NamedAttribute> attributes,
                                                     Site site) {
  const GlobalTensor& target = inputs[LeadingInput(op)];
  EAGERVM_ASSIGN(GlobalTensor result, Apply(OutOfPlaceName(op), inputs, attributes, site));
  EAGERVM_ASSIGN(result, Convert(result, target.where_, /*may_share=*/true, site));
  for (size_t i = 0; i < target.shards_.size(); ++i) {
    EAGERVM_TRY(ops::CopyInPlace(target.shards_[i], result.shards_[i], site));
  }
  return target;
}

}  // namespace internal

ops::GlobalResult ops::ApplyGlobal(std::string_view name, absl::Span<const GlobalTensor> inputs,
                                   absl::Span<const NamedAttribute> attributes, Site site) {
  absl::Cleanup note_refusal = [&] { internal::GlobalCall::NoteUnplannedRefusal(inputs, {}); };
  GlobalResult result = internal::CatchOutOfMemory(
      [&] { return internal::GlobalCall::Apply(name, inputs, attributes, site); });
  if (result.ok()) std::move(note_refusal).Cancel();
  return result;
}

}  // namespace eagervm
