#include "tensor/ops/dispatch.h"

#include <eagervm/tensor/ops.h>
#include <fmt/format.h>

#include "status_macros.h"

#include "tensor/ops/layout.h"
#include "tensor/ops/out_of_memory.h"
#include "tensor/ops/storage.h"

namespace eagervm::internal {
namespace {

absl::Status CheckDraws(const Operator& op, const OperatorCall& call) {
  const OperatorDef& def = op.def;
  const char* why = nullptr;
  if (def.pieces) {
    why = "it is a collective";
  } else if (def.attributes.empty() || def.attributes.back().name.view() != "position" ||
             def.attributes.back().type != Attribute::Type::kInt) {
    why = "its last attribute is not the integer `position`";
  } else if (def.outputs.empty() || def.data_dependent_shape || def.expand) {
    why = "it has no output whose shape is known at the call";
  } else if (std::ranges::count(call.attributes, "position", &NamedAttribute::name) != 0) {
    why = "`position` is given too";
  }
  if (why == nullptr) return absl::OkStatus();
  return BadCall(op, fmt::format("it cannot draw from a generator: {}", why));
}

}  // namespace

absl::StatusOr<const Operator*> FindOperator(const Runtime& runtime, std::string_view name) {
  EAGERVM_TRY(runtime.CheckOpen());
  if (const Operator* op = runtime.registry.Find(name)) return op;
  return absl::NotFoundError(fmt::format("there is no operator '{}'", name));
}

absl::Status Dispatch(Runtime& runtime, std::string_view name, const OperatorCall& call, Site site,
                      Tensors& outputs) try {
  const Runtime::CallScope in_progress(runtime);
  EAGERVM_TRY(runtime.CheckOpen());
  const Operator* op = runtime.registry.Find(name);
  if (op == nullptr) return FindOperator(runtime, name).status();
  if (op->def.expand) [[unlikely]] {
    Attributes attributes;
    EAGERVM_TRY(BindCall(*op, call, attributes));
    EAGERVM_ASSIGN(outputs, op->def.expand(call.inputs, attributes, site));
    return absl::OkStatus();
  }
  return runtime.sink().Call(*op, call, site, outputs);
} catch (const std::bad_alloc&) {
  return HeapExhausted();
}

absl::Status BindCall(const Operator& op, const OperatorCall& call, Attributes& bound) {
  if (call.generator == nullptr) return BindAttributes(op, call.attributes, bound);
  EAGERVM_TRY(CheckDraws(op, call));
  absl::InlinedVector<NamedAttribute, 4> given(call.attributes.begin(), call.attributes.end());
  given.push_back({"position", 0});
  return BindAttributes(op, given, bound);
}

absl::StatusOr<Tensor> Full(Runtime& runtime, const TensorSpec& spec, Attribute value,
                            Device device, Site site) {
  Tensors outputs;
  EAGERVM_TRY(Dispatch(
      runtime, "full",
      {{}, {{"shape", DimSpan(spec.shape)}, {"dtype", spec.dtype}, {"value", value}}, device}, site,
      outputs));
  return std::move(outputs.front());
}

absl::StatusOr<Tensor> Empty(Runtime& runtime, const TensorSpec& spec, Device device, Site site,
                             Operands after) {
  CallSink& sink = runtime.sink();
  if (sink.records()) return Full(runtime, spec, 0, device, site);
  EAGERVM_ASSIGN(DeviceState* const state, runtime.StateOf(device));
  const Stream& stream = runtime.CurrentStream(*state);
  Tensor tensor = Unallocated(spec.dtype, spec.shape);
  const uint64_t bytes = *CheckedBytes(spec.dtype, spec.shape);
  EAGERVM_TRY(sink.Allocate(tensor, *state, state->allocator, bytes, stream, Timing::kAtCall));
  EAGERVM_TRY(runtime.vm->Submit(
      stream,
      {.name = "empty",
       .overwrites = {OperandOf(tensor)},
       .brief = true,
       .after = after,
       .initializes = true},
      [] {}, site));
  StorageOf(tensor).As<Storage::Allocated>()->unwritten = bytes;
  return tensor;
}

}  // namespace eagervm::internal
