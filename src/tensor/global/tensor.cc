#include <eagervm/tensor/ops.h>
#include <fmt/format.h>

#include "status_macros.h"
#include "tensor/comm/combine.h"
#include "tensor/comm/communicator.h"
#include "tensor/global/convert.h"
#include "tensor/global/geometry.h"
#include "tensor/global/global_call.h"
#include "tensor/ops/layout.h"
#include "tensor/ops/out_of_memory.h"
#include "tensor/ops/storage.h"

namespace eagervm {

using internal::GlobalCall;

absl::StatusOr<GlobalTensor> GlobalCall::Describe(Runtime& runtime, const TensorSpec& spec,
                                                  global::Distribution where) {
  EAGERVM_TRY(runtime.CheckOpen());
  EAGERVM_TRY(CheckedBytes(spec.dtype, spec.shape).status());
  GlobalTensor tensor;
  EAGERVM_ASSIGN(tensor.where_, Checked(spec.shape, std::move(where)));
  EAGERVM_TRY(CheckRanks(runtime, tensor.placement()));
  if (IsPartial(tensor.layout())) {
    EAGERVM_TRY(CheckReduction(tensor.layout().reduce_type(), spec.dtype));
  }
  tensor.runtime_ = runtime.shared_from_this();
  tensor.spec_ = spec;
  return tensor;
}

absl::StatusOr<GlobalTensor> GlobalCall::Convert(const GlobalTensor& x,
                                                 const global::Distribution& to, bool may_share,
                                                 Site site) {
  if (x && x.where_ == to) {
    EAGERVM_TRY(x.runtime_->CheckOpen());
    return x;
  }
  EAGERVM_ASSIGN(const global::Plan plan, x.PlanFor(to.placement, to.layout));
  if (plan.steps.empty()) return x;
  GlobalTensor result = x;
  result.where_ = plan.steps.back().result;
  EAGERVM_ASSIGN(result.shards_,
                 internal::Convert(*x.runtime_, plan, x.dtype(), x.shards_, may_share, site));
  return result;
}

absl::StatusOr<GlobalTensor> GlobalTensor::FromShards(Context& context,
                                                      absl::Span<const Tensor> shards,
                                                      const TensorSpec& spec,
                                                      const global::Placement& placement,
                                                      global::Layout layout) try {
  internal::Runtime& runtime = internal::TensorAccess::RuntimeOf(context);
  EAGERVM_ASSIGN(GlobalTensor tensor, GlobalCall::Describe(runtime, spec, {placement, layout}));
  const auto local = std::ranges::count(placement, runtime.vm->rank(), &Member::rank);
  if (std::ssize(shards) != local) {
    return absl::InvalidArgumentError(
        fmt::format("FromShards: this process has {} members, not {}", local, shards.size()));
  }
  for (int i = 0; i < global::SizeOf(placement); ++i) {
    if (placement[i].rank != runtime.vm->rank()) continue;
    const Tensor& shard = tensor.shards_.emplace_back(shards[tensor.shards_.size()]);
    EAGERVM_TRY(shard.WaitMetadata());
    const Dims shape = BoxOf(spec.shape, tensor.where_, i).shape;
    if (&internal::StorageOf(shard).runtime() == &runtime && shard.dtype() == spec.dtype &&
        shard.shape() == shape && shard.device() == placement[i].device) {
      continue;
    }
    return absl::InvalidArgumentError(fmt::format(
        "FromShards: member {} needs {} on {} in this Context, not {} on {}", i,
        internal::Describe({nullptr, spec.dtype, shape}), placement[i].device.ToString(),
        internal::Describe({nullptr, shard.dtype(), shard.shape()}), shard.device().ToString()));
  }
  return tensor;
} catch (const std::bad_alloc&) {
  return internal::HeapExhausted();
}

absl::StatusOr<GlobalTensor> GlobalTensor::FromWhole(const Tensor& whole,
                                                     const global::Placement& placement,
                                                     global::Layout layout, Site site) try {
  EAGERVM_TRY(whole.WaitMetadata());
  internal::Runtime& runtime = internal::StorageOf(whole).runtime();
  const TensorSpec spec = {whole.dtype(), whole.shape()};
  EAGERVM_ASSIGN(GlobalTensor tensor, GlobalCall::Describe(runtime, spec, {placement, layout}));
  if (IsPartial(layout)) tensor.where_.layout = global::Layout::Broadcast();
  const Dims origin(whole.rank(), 0);
  for (int i = 0; i < global::SizeOf(placement); ++i) {
    if (placement[i].rank != runtime.vm->rank()) continue;
    EAGERVM_ASSIGN(const Tensor part,
                   internal::Cut(whole, origin, BoxOf(spec.shape, tensor.where_, i)));
    EAGERVM_ASSIGN(tensor.shards_.emplace_back(), ops::To(part, placement[i].device, site));
  }
  return GlobalCall::Convert(tensor, {placement, layout}, /*may_share=*/true, site);
} catch (const std::bad_alloc&) {
  return internal::HeapExhausted();
}

absl::StatusOr<global::Plan> GlobalTensor::PlanFor(const global::Placement& placement,
                                                   global::Layout layout) const try {
  if (runtime_ == nullptr) return absl::InvalidArgumentError("the handle names no global tensor");
  EAGERVM_TRY(GlobalCall::Describe(*runtime_, spec_, {placement, layout}).status());
  std::vector<int> machines;
  if (const Network* network = runtime_->comm().network.get()) {
    for (int rank = 0; rank < network->size(); ++rank) machines.push_back(network->MachineOf(rank));
  }
  return PlanConversion(shape(), where_, {placement, layout}, machines);
} catch (const std::bad_alloc&) {
  return internal::HeapExhausted();
}

absl::StatusOr<GlobalTensor> GlobalTensor::ToGlobal(const global::Placement& placement,
                                                    global::Layout layout, Site site) const try {
  absl::StatusOr<GlobalTensor> result =
      GlobalCall::Convert(*this, {placement, layout}, /*may_share=*/false, site);
  // A conversion that has a plan has told just the groups that it uses.
  if (!result.ok() && !PlanFor(placement, layout).ok()) {
    GlobalCall::NoteUnplannedRefusal({this, 1}, placement);
  }
  return result;
} catch (const std::bad_alloc&) {
  GlobalCall::NoteUnplannedRefusal({this, 1}, placement);
  return internal::HeapExhausted();
}

}  // namespace eagervm
