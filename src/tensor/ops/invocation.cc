// The call of an operator that is not a collective, from its arguments to its instruction.
#include <absl/container/fixed_array.h>
#include <eagervm/tensor/ops.h>
#include <fmt/format.h>

#include <algorithm>
#include <forward_list>

#include "status_macros.h"
#include "tensor/ops/borrowed.h"
#include "tensor/ops/deferred_call.h"
#include "tensor/ops/dispatch.h"
#include "tensor/ops/layout.h"
#include "tensor/ops/operand_builder.h"

namespace eagervm::internal {
namespace {

// Work of this many element operations takes a microsecond or two, which is about what it costs to
// hand a step to a worker. A call that costs no more is marked brief.
constexpr double kBriefCost = 4096;

// Whether a kernel that writes `output` could spoil an element of `input` before it has read it.
bool Clobbers(const Tensor& output, const Tensor& input) {
  const ObjectRef a = OperandOf(output);
  const ObjectRef b = OperandOf(input);
  if (a.id() != b.id() || a.range_begin() >= b.range_end() || b.range_begin() >= a.range_end()) {
    return false;
  }
  const Layout* out = TensorAccess::KnownLayout(output);
  const Layout* in = TensorAccess::KnownLayout(input);
  // A storage whose layout is unknown has no views yet, so the two are one tensor.
  if (out == nullptr || in == nullptr) return false;
  return a != b || out->dtype != in->dtype || out->shape != in->shape ||
         out->strides != in->strides;
}

// An error on a whole object also lies beyond its storage's last byte. So that overwriting each
// part removes all of it, the last part reaches to the object's end.
ObjectRef WithOpenEnd(ObjectRef part, Storage& storage) {
  if (storage.As<Storage::Imported>() || storage.As<Storage::Placeholder>()) return part;
  const uint64_t bytes = storage.As<Storage::Allocated>()
                             ? storage.bytes()
                             : BoundingRange(storage.deferred_state().layout).end;
  const bool is_last = part.range_begin() < bytes && part.range_end() == bytes;
  return is_last ? part.Range(part.range_begin(), ObjectRef::kEnd) : part;
}

// With kSimple the operator is Operator::simple, and the call names only inputs. That is the usual
// call, and the compiler then leaves out the stages that it cannot need.
template <bool kSimple>
class Invocation {
 public:
  // The outputs' memory is from `allocator`, if that is given.
  Invocation(CallSink& sink, const Operator& op, Site site, Tensors& outputs,
             Allocator* allocator = nullptr)
      : sink_(sink),
        op_(op),
        site_(site),
        outputs_(outputs),
        allocator_(allocator),
        tensors_(num_inputs_ + num_outputs() + 1),
        all_views_(num_inputs_) {}

  absl::Status Run(const OperatorCall& call) {
    EAGERVM_TRY(BindInputs(call));
    const bool draws = !kSimple && call.generator != nullptr;
    if (!kSimple && (!call.attributes.empty() || !op_.def.attributes.empty() || draws)) {
      EAGERVM_TRY(BindCall(op_, call, attributes_));
    }
    if (draws && !shapes_known_) {
      return BadCall(op_, "it cannot draw from a generator while an input's shape is not known");
    }
    EAGERVM_TRY(ChooseDevice(call));
    if (shapes_known_) {
      EAGERVM_TRY(InferSignature(op_, {views_, attributes_}, kernel_device_->device, signature_));
    }
    if (!kSimple && op_.def.crosses_devices)
      EAGERVM_TRY(op_.transfers ? PrepareTransfer() : TransferInputs());
    if (!kSimple && op_.in_place) EAGERVM_TRY(SeparateInputs());
    EAGERVM_TRY(MakeOutputs());
    if (!kSimple && op_.has_scratch) EAGERVM_TRY(MakeScratch());
    if (draws) attributes_.back() = call.generator->Take(outputs_[0].numel());
    return Submit();
  }

 private:
  absl::Status BindInputs(const OperatorCall& call);
  absl::Status ChooseDevice(const OperatorCall& call);
  absl::Status PrepareTransfer();
  absl::Status TransferInputs();
  absl::Status SeparateInputs();
  absl::Status ReplaceByClone(size_t input, std::optional<Device> device = {},
                              Allocator* allocator = nullptr);
  absl::Status MakeOutputs();
  absl::Status MakeScratch();
  absl::Status Defer(Tensor& tensor, DeviceState& device, Allocator& allocator);
  absl::Status Submit();
  bool AddInPlaceOutput(const Tensor& output, int input, OperandBuilder& operands) const;
  bool IsBrief() const;
  [[gnu::noinline]] absl::Status SubmitDeferred(OperandBuilder& operands, bool initializes);

  size_t num_outputs() const { return kSimple ? 1 : op_.def.outputs.size(); }
  bool is_data_dependent() const { return !kSimple && op_.def.data_dependent_shape; }
  Runtime& runtime() const { return sink_.runtime(); }
  std::optional<int> Reused(size_t output) const {
    return !kSimple && op_.in_place ? op_.def.outputs[output].may_reuse : std::nullopt;
  }
  absl::Status Named(const absl::Status& status) const {
    return status.ok() ? absl::OkStatus() : InCall(op_, views_, status);
  }

  CallSink& sink_;
  const Operator& op_;
  const Site site_;
  Tensors& outputs_;
  Allocator* allocator_;

  const size_t num_inputs_ = op_.def.inputs.size();
  // As the kernel gets them: the inputs, the outputs, and any scratch memory.
  absl::FixedArray<const Tensor*, 6> tensors_;
  absl::FixedArray<TensorView, 4> all_views_;
  std::forward_list<Tensor> temporaries_;  // Copies of inputs, and the scratch memory.
  bool shapes_known_ = true;               // Those of all the inputs.
  // Of the inputs as they were given, without data. It is empty unless `shapes_known_`.
  absl::Span<const TensorView> views_;
  Attributes attributes_;
  Signature signature_;
  const Tensor* scratch_ = nullptr;  // Null if the kernel needs none.
  DeviceState* output_device_ = nullptr;
  DeviceState* kernel_device_ = nullptr;
  const Stream* stream_ = nullptr;
};

template <bool kSimple>
absl::Status Invocation<kSimple>::BindInputs(const OperatorCall& call) {
  if (call.inputs.size() != num_inputs_) {
    return BadCall(op_, fmt::format("it takes {} inputs, not {}", num_inputs_, call.inputs.size()));
  }
  for (size_t i = 0; i < num_inputs_; ++i) {
    const Tensor& input = *call.inputs[i].tensor;
    if (!IsUsable(input, sink_)) return UnusableInput(op_, i, input);
    tensors_[i] = &input;
    const Layout* layout = TensorAccess::KnownLayout(input);
    if (layout != nullptr) all_views_[i] = ViewOf(*layout, nullptr);
    shapes_known_ &= layout != nullptr;
  }
  if (shapes_known_) views_ = all_views_;
  return absl::OkStatus();
}

template <bool kSimple>
absl::Status Invocation<kSimple>::ChooseDevice(const OperatorCall& call) {
  if (kSimple || num_inputs_ != 0) output_device_ = &StorageOf(*tensors_[0]).device();
  if (!kSimple &&
      (output_device_ == nullptr || (call.device && *call.device != output_device_->device))) {
    const absl::StatusOr<DeviceState*> state = runtime().StateOf(call.device.value_or(Device()));
    EAGERVM_TRY(Named(state.status()));
    output_device_ = *state;
  }
  kernel_device_ = output_device_;
  for (size_t i = 0; i < num_inputs_; ++i) {
    DeviceState& own = StorageOf(*tensors_[i]).device();
    if (&own == output_device_) continue;
    if (!op_.def.crosses_devices) {
      return Named(absl::InvalidArgumentError(
          fmt::format("input `{}` is on {}, not on {}", op_.def.inputs[i].name.view(),
                      own.device.ToString(), output_device_->device.ToString())));
    }
    if (op_.transfers && kernel_device_->is_cpu && !own.is_cpu) kernel_device_ = &own;
  }
  if (allocator_ == nullptr) {
    allocator_ =
        kernel_device_ == output_device_ ? &output_device_->allocator : &kernel_device_->pinned;
  }
  stream_ = &runtime().CurrentStream(*kernel_device_);
  return absl::OkStatus();
}

template <bool kSimple>
absl::Status Invocation<kSimple>::ReplaceByClone(size_t input, std::optional<Device> device,
                                                 Allocator* allocator) {
  const Operator* clone = runtime().registry.Find("clone");
  if (clone == nullptr) return BadCall(op_, "it needs the operator 'clone'");
  Tensors copy;
  EAGERVM_TRY(Invocation<false>(sink_, *clone, site_, copy, allocator)
                  .Run({{*tensors_[input]}, {}, device}));
  tensors_[input] = &temporaries_.emplace_front(std::move(copy[0]));
  return absl::OkStatus();
}

// A GPU's copy engine takes only contiguous memory, and a copy from the host is asynchronous only
// if that memory is pinned.
template <bool kSimple>
absl::Status Invocation<kSimple>::PrepareTransfer() {
  const Storage& source = StorageOf(*tensors_[0]);
  if (kernel_device_->is_cpu || &source.device() == output_device_) return absl::OkStatus();
  const bool from_host = source.device().is_cpu;
  const Direction direction = from_host                ? Direction::kFromHost
                              : output_device_->is_cpu ? Direction::kToHost
                                                       : Direction::kFromPeer;
  EAGERVM_ASSIGN(stream_, runtime().CopyStream(*stream_, direction));
  const bool contiguous = !shapes_known_ || views_[0].is_contiguous();
  if (contiguous && (!from_host || source.pinned())) return absl::OkStatus();
  return ReplaceByClone(0, {}, from_host ? &kernel_device_->pinned : nullptr);
}

template <bool kSimple>
absl::Status Invocation<kSimple>::TransferInputs() {
  for (size_t i = 0; i < num_inputs_; ++i) {
    const DeviceState& own = StorageOf(*tensors_[i]).device();
    const bool reachable = &own == output_device_ || (own.is_cpu && output_device_->is_cpu);
    if (reachable) continue;
    if (op_.in_place &&
        std::ranges::count(op_.def.outputs, static_cast<int>(i), &OutputDef::may_reuse) != 0) {
      return BadCall(op_, fmt::format("`{}` is on {}, and cannot be written from {}",
                                      op_.def.inputs[i].name.view(), own.device.ToString(),
                                      output_device_->device.ToString()));
    }
    if (!op_.def.inputs[i].shape_only) EAGERVM_TRY(ReplaceByClone(i, output_device_->device));
  }
  return absl::OkStatus();
}

// An in-place call must give the same result as one with a new output, so an input that partly
// overlaps what is written is copied first.
template <bool kSimple>
absl::Status Invocation<kSimple>::SeparateInputs() {
  for (size_t output = 0; output < op_.def.outputs.size(); ++output) {
    if (!Reused(output)) continue;
    const Tensor& target = *tensors_[*Reused(output)];
    const Layout* layout = TensorAccess::KnownLayout(target);
    bool ambiguous = layout != nullptr && MayOverlapItself(*layout);
    for (size_t other = 0; other < output; ++other) {
      if (!Reused(other)) continue;
      const Tensor& earlier = *tensors_[*Reused(other)];
      ambiguous |= OperandOf(target) == OperandOf(earlier) || Clobbers(target, earlier);
    }
    if (ambiguous) {
      return Named(absl::InvalidArgumentError(
          fmt::format("`{}` cannot be written in place: some elements share memory",
                      op_.def.inputs[*Reused(output)].name.view())));
    }
    EAGERVM_TRY(Named(MakeWritable(target, site_)));
    for (size_t i = 0; i < num_inputs_; ++i) {
      if (op_.def.inputs[i].shape_only || !Clobbers(target, *tensors_[i])) continue;
      EAGERVM_TRY(ReplaceByClone(i));
    }
  }
  return absl::OkStatus();
}

template <bool kSimple>
absl::Status Invocation<kSimple>::Defer(Tensor& tensor, DeviceState& device, Allocator& allocator) {
  EAGERVM_TRY(sink_.RequireEager(op_.name, "its shape depends on the data"));
  MakeDeferred(tensor, runtime(), device, allocator);
  return absl::OkStatus();
}

template <bool kSimple>
absl::Status Invocation<kSimple>::MakeOutputs() {
  for (size_t i = 0; i < num_outputs(); ++i) {
    if (const std::optional<int> reused = Reused(i)) {
      outputs_.push_back(*tensors_[*reused]);
    } else if (!shapes_known_ || is_data_dependent()) {
      EAGERVM_TRY(Defer(outputs_.emplace_back(), *output_device_, *allocator_));
    } else {
      Tensor& output = outputs_.emplace_back();
      const TensorSpec& spec = signature_.outputs[i];
      const uint64_t bytes = SetContiguous(TensorAccess::OwnLayout(output), spec.dtype, spec.shape);
      EAGERVM_TRY(Named(sink_.Allocate(output, *output_device_, *allocator_, bytes, *stream_,
                                       Timing::kAtCallOrInStep)));
    }
  }
  return absl::OkStatus();
}

template <bool kSimple>
absl::Status Invocation<kSimple>::MakeScratch() {
  const uint64_t bytes = signature_.scratch_bytes;
  if (shapes_known_ && bytes == 0) return absl::OkStatus();
  Tensor& scratch =
      temporaries_.emplace_front(Unallocated(DType::kU8, {static_cast<int64_t>(bytes)}));
  scratch_ = &scratch;
  Allocator& allocator = kernel_device_->allocator;
  if (!shapes_known_) return Defer(scratch, *kernel_device_, allocator);
  return Named(sink_.Allocate(scratch, *kernel_device_, allocator, bytes, *stream_,
                              Timing::kAtCallOrInStep));
}

// Returns whether the call replaces a value that the output had.
template <bool kSimple>
bool Invocation<kSimple>::AddInPlaceOutput(const Tensor& output, int input,
                                           OperandBuilder& operands) const {
  // A range with gaps is not replaced as a whole, so writing it cannot heal it.
  const Layout* layout = TensorAccess::KnownLayout(output);
  const bool replaces = op_.def.inputs[input].shape_only && layout != nullptr && IsDense(*layout);
  const ObjectRef operand = OperandOf(output);
  operands.Add(output, replaces ? Use::kOverwrite : Use::kWrite,
               replaces ? WithOpenEnd(operand, StorageOf(output)) : operand);
  auto* const own = StorageOf(output).As<Storage::Allocated>();
  if (own == nullptr || own->unwritten == 0) return replaces;
  // This is the first write of a part of a tensor from Empty, so it counts as initialising that.
  own->unwritten -= std::min<uint64_t>(own->unwritten, output.numel() * SizeOf(output.dtype()));
  if (!replaces) operands.Add(operand, Use::kOverwrite);
  return false;
}

template <bool kSimple>
bool Invocation<kSimple>::IsBrief() const {
  if (op_.def.may_block) return false;
  if (op_.def.cost) return op_.def.cost({views_, attributes_}) <= kBriefCost;
  double elements = 0;
  for (const TensorView& input : views_) elements += static_cast<double>(input.numel());
  return elements + signature_.output_elements <= kBriefCost;
}

template <bool kSimple>
absl::Status Invocation<kSimple>::Submit() {
  OperandBuilder operands(*stream_);
  for (size_t i = 0; i < num_inputs_; ++i) {
    // Reading a tensor is how an instruction waits for its deferred layout.
    const bool reads = kSimple || !op_.def.inputs[i].shape_only || IsUnresolved(*tensors_[i]);
    operands.Add(*tensors_[i], reads ? Use::kRead : Use::kNone);
  }
  bool has_new_output = false;
  bool replaces_a_value = false;
  size_t count = num_inputs_;
  for (size_t i = 0; i < num_outputs(); ++i) {
    const Tensor& output = outputs_[i];
    tensors_[count++] = &output;
    if (const std::optional<int> reused = Reused(i)) {
      replaces_a_value |= AddInPlaceOutput(output, *reused, operands);
    } else {
      has_new_output = true;
      operands.Add(output, is_data_dependent() ? Use::kResolve : Use::kOverwrite,
                   StorageOf(output).object());
    }
  }
  if (!kSimple && scratch_ != nullptr) {
    tensors_[count++] = scratch_;
    operands.Add(*scratch_, Use::kOverwrite);
  }

  const bool initializes = has_new_output || !replaces_a_value;
  if (!shapes_known_ || operands.has_unresolved()) return SubmitDeferred(operands, initializes);
  Instruction instruction = operands.Build(op_.def.name);
  instruction.brief = IsBrief();
  instruction.initializes = initializes;
  instruction.supplement = SupplementIfWanted(sink_, op_.def, {views_, attributes_});
  return sink_.Submit({*stream_,
                       instruction,
                       site_,
                       *signature_.kernel,
                       {tensors_.data(), count},
                       num_inputs_,
                       attributes_});
}

// Some layout or memory is unknown, so the instruction's steps do what the caller could not.
template <bool kSimple>
absl::Status Invocation<kSimple>::SubmitDeferred(OperandBuilder& operands, bool initializes) {
  assert(!sink_.records());                       // Placeholders are never deferred.
  absl::InlinedVector<Allocator*, 2> allocators;  // Those that the step will call.
  const auto note_allocator = [&](const Tensor& tensor) {
    Allocator* const allocator = &StorageOf(tensor).allocator();
    if (TensorAccess::HasDeferredLayout(tensor) && std::ranges::count(allocators, allocator) == 0) {
      allocators.push_back(allocator);
    }
  };
  for (size_t i = 0; i < outputs_.size(); ++i) {
    if (!Reused(i)) note_allocator(outputs_[i]);
  }
  if (scratch_ != nullptr) note_allocator(*scratch_);
  std::vector<ScopedCount> until_submitted, until_finished;
  for (Allocator* allocator : allocators) {
    EAGERVM_ASSIGN(DeferredTurn turn, allocator->PrepareDeferred());
    if (turn.order.id() == 0) continue;
    operands.Add(turn.order, Use::kOverwrite);
    until_submitted.push_back(std::move(turn.until_submitted));
    until_finished.push_back(std::move(turn.until_finished));
  }
  Instruction instruction = operands.Build(op_.def.name);
  instruction.initializes = initializes;
  instruction.supplement = SupplementIfWanted(sink_, op_.def, {views_, attributes_});
  // The size is not known yet, but any size keeps the step from overtaking what may free memory.
  if (!allocators.empty() && stream_->looks_ahead()) instruction.bytes = 1;

  Vm& vm = *runtime().vm;
  auto call = std::make_unique<DeferredCall>(op_, kernel_device_->device, *allocator_,
                                             absl::MakeSpan(tensors_).first(num_inputs_), outputs_,
                                             scratch_, attributes_, std::move(signature_));
  const auto infer = [call = call.get()] { return call->Infer(); };
  EAGERVM_TRY(vm.Submit(
      *stream_, instruction, infer,
      [call = std::move(call), turns = std::move(until_finished)](const StepContext& context) {
        return call->Compute(context);
      },
      site_));
  for (size_t i = 0; i < instruction.resolves.size() && !kernel_device_->is_cpu; ++i) {
    const auto publish =
        [state = StorageOf(outputs_[i]).As<Storage::Deferred>()->state](const absl::Status& error) {
          if (error.ok() && state->resolved) state->known = true;
        };
    // If this is refused, WaitMetadata still finds out.
    vm.OnReady({instruction.resolves[i]}, publish, site_).IgnoreError();
  }
  return absl::OkStatus();
}

// Inlining every stage lets the compiler keep the call's state in registers.
[[gnu::flatten]] absl::Status CallSimple(CallSink& sink, const Operator& op,
                                         const OperatorCall& call, Site site, Tensors& outputs) {
  return Invocation<true>(sink, op, site, outputs).Run(call);
}

[[gnu::noinline]] absl::Status CallAny(CallSink& sink, const Operator& op, const OperatorCall& call,
                                       Site site, Tensors& outputs) {
  return Invocation<false>(sink, op, site, outputs).Run(call);
}

}  // namespace

absl::Status CallSink::Call(const Operator& op, const OperatorCall& call, Site site,
                            Tensors& outputs) {
  if (op.simple && call.attributes.empty() && !call.device && call.generator == nullptr) {
    return CallSimple(*this, op, call, site, outputs);
  }
  return (op.def.pieces ? runtime_.call_collective : CallAny)(*this, op, call, site, outputs);
}

}  // namespace eagervm::internal
