#include "tensor/comm/collective_call.h"

#include <eagervm/tensor/ops.h>
#include <fmt/format.h>

#include <algorithm>
#include <vector>

#include "status_macros.h"
#include "tensor/ops/borrowed.h"
#include "tensor/ops/dispatch.h"
#include "tensor/ops/layout.h"
#include "tensor/ops/operand_builder.h"

namespace eagervm::internal {
namespace {

// The step of a call that has peers. Unlike a packed step it owns things: the ticket, and
// the memory in which it receives.
class TicketedStep {
 public:
  // It takes `staging`, which may be among the call's tensors, if that is shared between calls.
  TicketedStep(const KernelCall& call, std::unique_ptr<Ticket> ticket, Tensor& staging, bool shared)
      : kernel_(&call.kernel),
        num_inputs_(call.num_inputs),
        attributes_(call.attributes),
        ticket_(std::move(ticket)) {
    for (const Tensor* tensor : call.tensors) {
      tensors_.emplace_back(StorageOf(*tensor).base(), *TensorAccess::KnownLayout(*tensor));
    }
    if (shared) {
      staging_ = std::move(staging);
    } else if (staging) {
      pending_ = StorageOf(staging).allocator().NoteAwaitsPeer(StorageOf(staging).bytes());
    }
  }

  TicketedStep(TicketedStep&&) = default;
  // With the lock, a call that finds no memory to share also finds that the allocator has it back.
  ~TicketedStep() {
    if (!staging_) return;
    const Lock lock(GroupRoute::Of(attributes_.get()[0]).staging_mutex);
    staging_ = {};
  }

  absl::Status operator()(const StepContext& context) const {
    Views views;
    for (const auto& [data, layout] : tensors_) views.push_back(ViewOf(layout, data));
    const absl::Span<const TensorView> all = views;
    return ticket_->Run(*kernel_, {{all.first(num_inputs_), attributes_.get()},
                                   all.subspan(num_inputs_),
                                   context,
                                   RefuseToResolve});
  }

 private:
  const KernelDef* kernel_;
  std::vector<std::pair<char*, Layout>> tensors_;
  size_t num_inputs_;
  OwnedAttributes attributes_;
  std::unique_ptr<Ticket> ticket_;
  Tensor staging_;
  ScopedBytes pending_;
};

class CollectiveCall {
 public:
  CollectiveCall(CallSink& sink, const GroupRoute& group, const Operator& op,
                 const Attributes& attributes, Site site)
      : sink_(sink), group_(group), op_(op), attributes_(attributes), site_(site) {}

  absl::Status Run(absl::Span<const TensorArg> inputs, Tensors& outputs) {
    EAGERVM_TRY(Check(inputs));
    if (!TakesPart(group_, op_.def, members_)) return absl::OkStatus();
    for (size_t i = 0; i < inputs.size(); ++i) EAGERVM_TRY(AddInput(i, *inputs[i].tensor));
    for (size_t i = 0; i < members_.outputs.size(); ++i) EAGERVM_TRY(AddOutput(i));
    EAGERVM_TRY(AddStaging());
    EAGERVM_TRY(Submit());

    if (WritesNothing(op_, attributes_, members_)) {
      EAGERVM_TRY(group_.ReportIfSkipped(op_.def.name, site_));
    }
    for (size_t i = 0; i < outputs_.size(); ++i) {
      EAGERVM_TRY(Deliver(i, op_.in_place ? inputs[i].tensor : nullptr, outputs.emplace_back()));
    }
    return absl::OkStatus();
  }

 private:
  absl::Status FindMembers();
  absl::Status Check(absl::Span<const TensorArg> inputs);
  absl::Status AddInput(size_t i, const Tensor& input);
  absl::StatusOr<Tensor> Allocate(const TensorSpec& spec, DeviceState& device,
                                  Allocator& allocator) const;
  absl::Status AddOutput(size_t i);
  absl::Status AddStaging();
  absl::Status Submit();

  absl::Status Deliver(size_t i, const Tensor* target, Tensor& result);

  Device DeviceOf(int member) const { return group_.members[member].device; }
  bool IsStaged(Device device) const { return group_.through_host && !device.is_cpu(); }
  // In a broadcast the root's piece is only read, and the others' are only written.
  bool FromRoot() const { return builtin_ != nullptr && builtin_->from_root; }
  bool IsRead(size_t i) const {
    return !FromRoot() || members_.inputs[i] == attributes_[1].AsInt();
  }
  bool IsWritten(size_t i) const { return !op_.in_place || !FromRoot() || !IsRead(i); }

  CallSink& sink_;
  const GroupRoute& group_;
  const Operator& op_;
  const BuiltinPieces* const builtin_ = BuiltinPieces::Of(op_.def);
  const Attributes& attributes_;
  const Site site_;
  PieceMembers members_;
  Signature signature_;
  uint64_t staging_bytes_ = 0;
  // As the kernel sees them. An input that is not read is unset until its output stands in for it.
  std::vector<Tensor> inputs_, outputs_;
  Tensor staging_;
  bool shares_staging_ = false;
};

absl::Status CollectiveCall::FindMembers() {
  absl::StatusOr<PieceMembers> members = op_.def.pieces(attributes_);
  if (!members.ok()) return BadCall(op_, std::string(members.status().message()));
  members_ = *std::move(members);
  for (const auto* list : {&members_.inputs, &members_.outputs}) {
    for (const int member : *list) {
      if (member >= 0 && member < group_.size() && group_.IsLocal(member)) continue;
      return BadCall(op_, fmt::format("its pieces name member {}, which is not local", member));
    }
  }
  if (!op_.in_place || members_.inputs == members_.outputs) return absl::OkStatus();
  return BadCall(op_, "in place, its inputs and outputs must be of the same members");
}

absl::Status CollectiveCall::Check(absl::Span<const TensorArg> inputs) {
  EAGERVM_TRY(FindMembers());
  if (inputs.size() != members_.inputs.size()) {
    return BadCall(op_, fmt::format("it takes {} tensors in this process, not {}",
                                    members_.inputs.size(), inputs.size()));
  }
  if (inputs.empty() && members_.outputs.empty()) {
    signature_.kernel = &EmptyKernel();
    return absl::OkStatus();
  }
  Views views;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Tensor& input = *inputs[i].tensor;
    if (!IsUsable(input, sink_)) return UnusableInput(op_, 0, input);
    if (input.device() != DeviceOf(members_.inputs[i])) {
      return BadCall(
          op_, fmt::format("the tensor of member {} is on {}, not on {}", members_.inputs[i],
                           input.device().ToString(), DeviceOf(members_.inputs[i]).ToString()));
    }
    EAGERVM_TRY(input.WaitMetadata());
    const Layout& layout = *TensorAccess::KnownLayout(input);
    if (op_.in_place && MayOverlapItself(layout)) {
      return BadCall(op_, "a tensor cannot be written in place: some elements share memory");
    }
    if (op_.in_place && IsWritten(i) && input.is_read_only()) {
      return BadCall(op_, "a read-only tensor cannot be written in place");
    }
    views.push_back(ViewOf(layout, nullptr));
  }
  signature_.outputs.resize(members_.outputs.size());
  EAGERVM_TRY(
      InferSignature(op_, {views, attributes_}, group_.lane->stream().device(), signature_));
  if (group_.through_host && group_.has_peers() && builtin_ != nullptr && builtin_->staging_bytes) {
    staging_bytes_ = builtin_->staging_bytes({views, attributes_}, op_.in_place);
  }
  return absl::OkStatus();
}

absl::Status CollectiveCall::AddInput(size_t i, const Tensor& input) {
  const bool direct = !IsStaged(input.device()) && input.is_contiguous();
  Tensor& usable = inputs_.emplace_back();
  if (!IsRead(i) && !(op_.in_place && direct)) return absl::OkStatus();
  EAGERVM_TRY(AwaitMemory(input));
  EAGERVM_ASSIGN(usable, direct                     ? ops::Result(input)
                         : IsStaged(input.device()) ? ops::To(input, Device::Cpu(), site_)
                                                    : ops::Clone(input, site_));
  return op_.in_place && IsWritten(i) ? MakeWritable(usable, site_) : absl::OkStatus();
}

absl::StatusOr<Tensor> CollectiveCall::Allocate(const TensorSpec& spec, DeviceState& device,
                                                Allocator& allocator) const {
  Tensor tensor;
  const uint64_t bytes = SetContiguous(TensorAccess::OwnLayout(tensor), spec.dtype, spec.shape);
  const absl::Status status =
      sink_.Allocate(tensor, device, allocator, bytes, /*stream=*/{}, Timing::kAtCall);
  if (!status.ok()) return InCall(op_, {}, status);
  return tensor;
}

absl::Status CollectiveCall::AddOutput(size_t i) {
  if (op_.in_place && inputs_[i]) {
    outputs_.push_back(inputs_[i]);
    return absl::OkStatus();
  }
  DeviceState& own = *group_.devices.at(members_.outputs[i]);
  const bool staged = IsStaged(own.device);
  Tensor& output = outputs_.emplace_back();
  EAGERVM_ASSIGN(output, Allocate(signature_.outputs[i], staged ? *group_.host : own,
                                  staged ? own.pinned : own.allocator));
  if (FromRoot() && !inputs_[i]) inputs_[i] = output;
  return absl::OkStatus();
}

// A group's unfinished calls run one at a time, so they share the memory in which they receive.
// Their steps own it, and it doubles when it is too small, so a group holds under four times the
// most that one call needs. Where memory is scarce, each call drops its own instead, so that a
// later allocation knows that it can wait for it.
absl::Status CollectiveCall::AddStaging() {
  if (staging_bytes_ == 0) return absl::OkStatus();
  Allocator& allocator = group_.host->allocator;
  shares_staging_ = !sink_.records() && !allocator.scarce();
  std::shared_ptr<Storage> storage;
  if (const Lock lock(group_.staging_mutex); shares_staging_) storage = group_.staging.lock();
  if (storage == nullptr || storage->bytes() < staging_bytes_) {
    const uint64_t bytes = std::max(staging_bytes_, storage != nullptr ? 2 * storage->bytes() : 0);
    EAGERVM_ASSIGN(const Tensor fresh,
                   Allocate({DType::kU8, {static_cast<int64_t>(bytes)}}, *group_.host, allocator));
    storage = TensorAccess::StorageOf(fresh);
    const Lock lock(group_.staging_mutex);
    if (shares_staging_) group_.staging = storage;
  }
  staging_ = TensorAccess::Make(std::move(storage),
                                {DType::kU8, {static_cast<int64_t>(staging_bytes_)}, {1}, 0});
  return absl::OkStatus();
}

absl::Status CollectiveCall::Submit() {
  OperandBuilder operands = OperandBuilder::ForCollective();
  Views inputs;
  for (size_t i = 0; i < inputs_.size(); ++i) {
    operands.Add(inputs_[i], IsRead(i) ? Use::kRead : Use::kNone);
    inputs.push_back(ViewOf(*TensorAccess::KnownLayout(inputs_[i]), nullptr));
  }
  for (size_t i = 0; i < outputs_.size(); ++i) {
    const Use use = op_.in_place && IsRead(i) ? Use::kWrite : Use::kOverwrite;
    operands.Add(outputs_[i], IsWritten(i) ? use : Use::kNone);
  }
  if (staging_) operands.Add(staging_, Use::kOverwrite);
  std::vector<const Tensor*> tensors;
  for (const auto* list : {&inputs_, &outputs_}) {
    for (const Tensor& tensor : *list) tensors.push_back(&tensor);
  }
  if (staging_) tensors.push_back(&staging_);
  Instruction instruction = operands.Build(op_.def.name);
  instruction.initializes = !op_.in_place;
  instruction.supplement = SupplementIfWanted(sink_, op_.def, {inputs, attributes_});
  const KernelCall call = {group_.lane->stream(), instruction, site_, *signature_.kernel, tensors,
                           inputs_.size(),        attributes_};
  return sink_.SubmitCollective(call, group_, [&] {
    // With no peer to mislead, a failure need not end the group, so the lane is left out.
    if (!group_.has_remote()) return sink_.Submit(call);
    operands.Add(group_.lane->object(), Use::kWrite);
    instruction.writes = operands.Build({}).writes;
    std::unique_ptr<Ticket> ticket =
        group_.TakeTicket(&op_.def, group_.PartnersOf(op_.def, attributes_));
    EAGERVM_TRY(group_.runtime->vm->Submit(
        call.stream, instruction, TicketedStep(call, std::move(ticket), staging_, shares_staging_),
        site_));
    return group_.GuardImports(operands.imports(), site_);
  });
}

absl::Status CollectiveCall::Deliver(size_t i, const Tensor* target, Tensor& result) {
  const Tensor& output = outputs_[i];
  if (target != nullptr) {
    result = *target;
    const bool same = !IsWritten(i) || &StorageOf(output) == &StorageOf(*target);
    return same ? absl::OkStatus() : ops::CopyInPlace(*target, output, site_);
  }
  const Device device = DeviceOf(members_.outputs[i]);
  EAGERVM_ASSIGN(result, IsStaged(device) ? ops::To(output, device, site_) : output);
  return absl::OkStatus();
}

// The group of a call whose other attributes may be wrong.
const GroupRoute* GroupAmong(absl::Span<const NamedAttribute> attributes) {
  for (const auto& [name, value] : attributes) {
    if (value.type() == Attribute::Type::kGroup && value.AsGroup().size() != 0) {
      return &GroupRoute::Of(value);
    }
  }
  return nullptr;
}

absl::Status BindAndRun(CallSink& sink, const Operator& op, const OperatorCall& call, Site site,
                        Attributes& attributes, Tensors& outputs) {
  if (absl::Status status = BindAttributes(op, call.attributes, attributes); !status.ok()) {
    attributes.clear();
    return status;
  }
  const GroupRoute& group = GroupRoute::Of(attributes[0]);
  if (group.runtime != &sink.runtime()) return BadCall(op, "the group belongs to another Context");
  EAGERVM_TRY(group.CheckCaller(op.def.name));
  if (call.device) return BadCall(op, "a collective takes its devices from its group");
  if (call.generator != nullptr) {
    return BadCall(op, "it cannot draw from a generator: it is a collective");
  }
  return CollectiveCall(sink, group, op, attributes, site).Run(call.inputs, outputs);
}

}  // namespace

const KernelDef& EmptyKernel() {
  static const KernelDef& kKernel =
      *new KernelDef{{}, {}, [](const KernelArgs&) { return absl::OkStatus(); }};
  return kKernel;
}

absl::Status CallCollective(CallSink& sink, const Operator& op, const OperatorCall& call, Site site,
                            Tensors& outputs) {
  Attributes attributes;
  const GroupRoute* const group = GroupAmong(call.attributes);
  if (group == nullptr || sink.records())
    return BindAndRun(sink, op, call, site, attributes, outputs);
  return group->Guard([&] {
    absl::Status status = BindAndRun(sink, op, call, site, attributes, outputs);
    if (!status.ok()) {
      group->NoteRefusal(op.def.name, status, site, group->PartnersOf(op.def, attributes));
    }
    return status;
  });
}

}  // namespace eagervm::internal
