#include "tensor/global/convert.h"

#include <eagervm/tensor/ops.h>

#include <set>
#include <utility>

#include "status_macros.h"
#include "tensor/comm/combine.h"
#include "tensor/comm/communicator.h"
#include "tensor/comm/operators.h"
#include "tensor/global/fillers.h"
#include "tensor/global/geometry.h"
#include "tensor/global/member_index.h"
#include "tensor/ops/borrowed.h"
#include "tensor/ops/dispatch.h"
#include "tensor/ops/out_of_memory.h"

namespace eagervm::internal {
namespace {

using global::Box;
using global::BoxOf;
using global::CountOf;
using global::Distribution;
using global::MemberIndex;
using global::Placement;
using Step = global::Plan::Step;

// A transport may pay dearly for each group, so conversions agree on few: a placement itself where
// that has just these members, and otherwise the members in a fixed order.
Placement Canonical(const global::Plan& plan, Placement members) {
  std::ranges::sort(members, {}, global::KeyOf);
  members.erase(std::unique(members.begin(), members.end()), members.end());
  for (const Distribution* where : {&plan.source, &plan.steps.back().result}) {
    if (global::HaveSameMembers(members, where->placement)) return where->placement;
  }
  return members;
}

Placement GroupOf(const global::Plan& plan, const Step& step) {
  if (step.kind != Step::Kind::kMoves) return Canonical(plan, step.group);
  Placement all = plan.source.placement;
  all.insert(all.end(), step.result.placement.begin(), step.result.placement.end());
  return Canonical(plan, std::move(all));
}

// Empty messages go between hosts, since a device's transport may not send them.
Placement HostsOf(const global::Plan& plan, Placement members) {
  for (Member& member : members) member.device = Device::Cpu();
  return Canonical(plan, std::move(members));
}

// Messages between members of a group. Every rank adds every message.
class Batch {
 public:
  explicit Batch(Placement members) : members_(std::move(members)), index_(members_) {}
  // `x` is unset unless `from` is local.
  void Add(const Member& from, const Member& to, const TensorSpec& spec, const Tensor& x) {
    messages_.push_back({index_.Find(from), index_.Find(to), spec.dtype, spec.shape});
    if (x) inputs_.push_back(x);
  }
  ops::Results Run(Runtime& runtime, Site site) const {
    if (messages_.empty()) return Tensors();
    EAGERVM_ASSIGN(const Group group, MakeGroup(runtime, members_, site));
    return ops::SendRecv(inputs_, group, messages_, site);
  }

 private:
  const Placement members_;
  const MemberIndex index_;
  std::vector<ops::Message> messages_;
  Tensors inputs_;
};

class Conversion {
 public:
  Conversion(Runtime& runtime, const global::Plan& plan, DType dtype, Site site)
      : runtime_(runtime),
        plan_(plan),
        shape_(plan.shape),
        dtype_(dtype),
        site_(site),
        now_(&plan.source) {}

  absl::StatusOr<Tensors> Run(const Tensors& sources, bool may_share) {
    const Tensor* source = sources.data();
    for (const Member& member : now_->placement) {
      shards_.push_back(IsLocal(member) ? *source++ : Tensor());
    }
    for (const Step& step : plan_.steps) {
      EAGERVM_ASSIGN(shards_, step.kind == Step::Kind::kMoves ? Moves(step) : Collective(step));
      now_ = &step.result;
    }
    std::set<const Storage*> source_storages;
    for (const Tensor& shard : sources) source_storages.insert(&StorageOf(shard));
    Tensors results;
    for (Tensor& shard : shards_) {
      if (!shard) continue;
      if (!may_share && (source_storages.contains(&StorageOf(shard)) || !shard.is_contiguous())) {
        EAGERVM_ASSIGN(shard, ops::Clone(shard, site_));
      }
      results.push_back(std::move(shard));
    }
    return results;
  }

 private:
  using Shards = std::vector<Tensor>;  // By index in a placement, and unset if not local.

  bool IsLocal(const Member& member) const { return member.rank == runtime_.vm->rank(); }

  absl::StatusOr<Shards> Collective(const Step& step) const;
  ops::Results Call(const Step& step, const Group& group, Tensors inputs) const;
  ops::Results AllToAll(const Step& step, const Group& group, Tensors inputs) const;
  absl::StatusOr<Shards> Moves(const Step& step) const;
  absl::Status AddFillers(const Step& step, Shards& results) const;

  Runtime& runtime_;
  const global::Plan& plan_;
  const DimSpan shape_;
  const DType dtype_;
  const Site site_;
  const Distribution* now_;
  Shards shards_;
};

absl::Status SwapWithFirst(int axis, Tensors& tensors) {
  for (Tensor& tensor : tensors) {
    EAGERVM_ASSIGN(tensor, tensor.Transpose(0, axis));
  }
  return absl::OkStatus();
}

absl::StatusOr<Conversion::Shards> Conversion::Collective(const Step& step) const {
  const Placement members = GroupOf(plan_, step);
  EAGERVM_ASSIGN(const Group group, MakeGroup(runtime_, members, site_));
  const MemberIndex before(now_->placement);
  MemberIndex pieces;  // The group's local members, in the order of its inputs and outputs.
  Tensors inputs;
  for (const int local : group.info().local) {
    const Member& member = members[local];
    pieces.Add(member, static_cast<int>(inputs.size()));
    const int index = before.Find(member);
    EAGERVM_ASSIGN(inputs.emplace_back(),
                   index >= 0 ? shards_[index]
                              : Empty(runtime_, {dtype_, {shape_.begin(), shape_.end()}},
                                      member.device, site_));
  }
  EAGERVM_ASSIGN(const Tensors outputs, Call(step, group, std::move(inputs)));
  Shards results;
  for (const Member& member : step.result.placement) {
    const int piece = pieces.Find(member);
    results.push_back(!IsLocal(member) ? Tensor()
                      : piece >= 0     ? outputs[step.kind == Step::Kind::kReduce ? 0 : piece]
                                       : shards_[before.Find(member)]);
  }
  return results;
}

ops::Results Conversion::Call(const Step& step, const Group& group, Tensors inputs) const {
  const ReduceType type = now_->layout.reduce_type();
  const int root = MemberIndex(group.info().members).Find(step.group[0]);
  if (step.kind == Step::Kind::kAllReduce) return ops::AllReduce(inputs, group, type, site_);
  if (step.kind == Step::Kind::kReduce) return ops::Reduce(inputs, group, root, type, site_);
  if (step.kind == Step::Kind::kBroadcast) return ops::Broadcast(inputs, group, root, site_);
  if (step.kind == Step::Kind::kAllToAll) return AllToAll(step, group, std::move(inputs));
  const bool gathers = step.kind == Step::Kind::kAllGather;
  const int axis = (gathers ? *now_ : step.result).layout.axis();
  Dims rows;
  for (int i = 0; gathers && i < group.info().size(); ++i) {
    rows.push_back(BoxOf(shape_, *now_, i).shape[axis]);
  }
  EAGERVM_TRY(SwapWithFirst(axis, inputs));
  EAGERVM_ASSIGN(Tensors outputs, gathers ? ops::AllGather(inputs, group, rows, site_)
                                          : ops::ReduceScatter(inputs, group, type, site_));
  EAGERVM_TRY(SwapWithFirst(axis, outputs));
  return outputs;
}

// With the new axis first, what goes to each member is one run of elements.
ops::Results Conversion::AllToAll(const Step& step, const Group& group, Tensors inputs) const {
  const int size = group.info().size();
  const int axis = step.result.layout.axis();
  const auto block = [&](int from, int to) {
    return Overlap(BoxOf(shape_, *now_, from), BoxOf(shape_, step.result, to));
  };
  std::vector<int64_t> counts;
  counts.reserve(size * size);
  for (int i = 0; i < size * size; ++i) counts.push_back(CountOf(block(i / size, i % size).shape));
  EAGERVM_TRY(SwapWithFirst(axis, inputs));
  for (Tensor& input : inputs) {
    EAGERVM_ASSIGN(input, input.is_contiguous() ? input : ops::Clone(input, site_));
    EAGERVM_ASSIGN(input, input.Reshape({input.numel()}));
  }
  EAGERVM_ASSIGN(Tensors outputs, ops::AllToAll(inputs, group, counts, site_));
  for (size_t i = 0; i < outputs.size(); ++i) {
    const int to = group.info().local[i];
    const Box own = BoxOf(shape_, step.result, to);
    const Tensor received = outputs[i];
    EAGERVM_ASSIGN(outputs[i], Empty(runtime_, {dtype_, own.shape}, received.device(), site_));
    int64_t at = 0;
    for (int from = 0; from < size; ++from) {
      const int64_t count = counts[from * size + to];
      if (count == 0) continue;
      EAGERVM_ASSIGN(Tensor target, Cut(outputs[i], own.begin, block(from, to)));
      EAGERVM_ASSIGN(target, target.Transpose(0, axis));
      EAGERVM_ASSIGN(Tensor part, received.Slice(0, at, at + count));
      EAGERVM_ASSIGN(part, part.Reshape(target.shape()));
      EAGERVM_TRY(ops::CopyInPlace(target, part, site_));
      at += count;
    }
  }
  return outputs;
}

absl::StatusOr<Conversion::Shards> Conversion::Moves(const Step& step) const {
  const Placement& targets = step.result.placement;
  Batch batch(GroupOf(plan_, step));
  Shards parts(step.moves.size());
  for (size_t i = 0; i < parts.size(); ++i) {
    const auto& [from, to, box] = step.moves[i];
    const Member& source = now_->placement[from];
    if (IsLocal(source)) {
      EAGERVM_ASSIGN(parts[i], Cut(shards_[from], BoxOf(shape_, *now_, from).begin, box));
    }
    if (source.rank != targets[to].rank) {
      batch.Add(source, targets[to], {dtype_, box.shape}, std::exchange(parts[i], {}));
    }
  }
  EAGERVM_ASSIGN(const Tensors received, batch.Run(runtime_, site_));

  Shards results(targets.size());
  EAGERVM_TRY(AddFillers(step, results));
  const Tensor* next = received.data();
  for (size_t i = 0; i < parts.size(); ++i) {
    const auto& [from, to, box] = step.moves[i];
    if (!IsLocal(targets[to])) continue;
    const Tensor& part = parts[i] ? parts[i] : *next++;
    const Box own = BoxOf(shape_, step.result, to);
    const Device device = targets[to].device;
    if (box.shape == own.shape) {
      EAGERVM_ASSIGN(results[to], part.device() == device ? part : ops::To(part, device, site_));
      continue;
    }
    if (!results[to]) {
      const global::Layout layout = step.result.layout;
      const bool pads = IsPartial(layout) && layout.reduce_type() != ReduceType::kAverage;
      EAGERVM_ASSIGN(results[to],
                     pads ? Full(runtime_, {dtype_, own.shape},
                                 IdentityOf(layout.reduce_type(), dtype_), device, site_)
                          : Empty(runtime_, {dtype_, own.shape}, device, site_));
    }
    EAGERVM_ASSIGN(const Tensor target, Cut(results[to], own.begin, box));
    EAGERVM_TRY(ops::CopyInPlace(target, part, site_));
  }
  for (int to = 0; to < global::SizeOf(targets); ++to) {  // What is left has no elements.
    if (results[to] || !IsLocal(targets[to])) continue;
    EAGERVM_ASSIGN(results[to], Empty(runtime_, {dtype_, BoxOf(shape_, step.result, to).shape},
                                      targets[to].device, site_));
  }
  return results;
}

absl::Status Conversion::AddFillers(const Step& step, Shards& results) const {
  const Placement& targets = step.result.placement;
  const TensorSpec nothing = {DType::kU8, {0}};
  Batch signals(HostsOf(plan_, GroupOf(plan_, step)));
  for (const auto& [to, after] : step.fillers) {
    if (after < 0 || now_->placement[after].rank == targets[to].rank) continue;
    Tensor signal;
    if (shards_[after]) {
      EAGERVM_ASSIGN(signal, Empty(runtime_, nothing, {}, site_, {shards_[after].object()}));
    }
    signals.Add({now_->placement[after].rank}, {targets[to].rank}, nothing, signal);
  }
  EAGERVM_ASSIGN(const Tensors received, signals.Run(runtime_, site_));
  const Tensor* next = received.data();
  for (const auto& [to, after] : step.fillers) {
    if (!IsLocal(targets[to])) continue;
    const ReduceType type = step.result.layout.reduce_type();
    if (runtime_.sink().records()) {  // A program plans its own memory.
      EAGERVM_ASSIGN(results[to], Full(runtime_, {dtype_, {shape_.begin(), shape_.end()}},
                                       IdentityOf(type, dtype_), targets[to].device, site_));
      continue;
    }
    EAGERVM_ASSIGN(const std::shared_ptr<Fillers> fillers, runtime_.Get<Fillers>());
    EAGERVM_ASSIGN(const Tensor filler,
                   fillers->Get(targets[to].device, dtype_, type, CountOf(shape_), site_));
    std::vector<ObjectRef> signal, source;
    if (after >= 0) {
      shards_[after] ? source.push_back(shards_[after].object())
                     : signal.push_back(next++->object());
    }
    EAGERVM_ASSIGN(results[to], Borrow(filler, shape_, signal, source, site_));
  }
  return absl::OkStatus();
}

}  // namespace

void NoteRefusal(Runtime& runtime, const global::Plan& plan, const absl::Status& status,
                 Site site) {
  if (runtime.sink().records()) return;
  const auto note = [&](const Placement& members) {
    const absl::StatusOr<Group> group = MakeGroup(runtime, members, site);
    if (group.ok()) GroupRoute::Of(*group)->NoteRefusal("to_global", status, site);
  };
  const Placement* before = &plan.source.placement;
  for (const Step& step : plan.steps) {
    const auto crosses = [&](int from, int to) {
      return from >= 0 && (*before)[from].rank != step.result.placement[to].rank;
    };
    const auto sends = [&](const auto& move) { return crosses(move.from, move.to); };
    const auto signals = [&](const auto& filler) { return crosses(filler.after, filler.to); };
    const Placement members = GroupOf(plan, step);
    if (step.kind != Step::Kind::kMoves || std::ranges::any_of(step.moves, sends)) note(members);
    if (std::ranges::any_of(step.fillers, signals)) note(HostsOf(plan, members));
    before = &step.result.placement;
  }
}

absl::StatusOr<Tensor> Cut(Tensor tensor, DimSpan origin, const Box& box) {
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    const int64_t begin = box.begin[axis] - origin[axis];
    EAGERVM_ASSIGN(tensor, tensor.Slice(axis, begin, begin + box.shape[axis]));
  }
  return tensor;
}

absl::StatusOr<Tensors> Convert(Runtime& runtime, const global::Plan& plan, DType dtype,
                                const Tensors& shards, bool may_share, Site site) {
  ops::Results results = CatchOutOfMemory(
      [&] { return Conversion(runtime, plan, dtype, site).Run(shards, may_share); });
  if (!results.ok()) NoteRefusal(runtime, plan, results.status(), site);
  return results;
}

}  // namespace eagervm::internal
