// Recording a function's calls. Each is also made, on placeholders, which checks it and gives the
// function its shapes.
#include <absl/cleanup/cleanup.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "reworded.h"
#include "status_macros.h"
#include "tensor/comm/communicator.h"
#include "tensor/ops/dispatch.h"
#include "tensor/ops/layout.h"
#include "tensor/ops/out_of_memory.h"
#include "tensor/ops/storage.h"
#include "tensor/program/program.h"

namespace eagervm {
namespace internal {
namespace {

std::string TextOf(const std::vector<int>& values) {
  return values.empty() ? "" : fmt::format("%{}", fmt::join(values, ", %"));
}

// The id of the capture whose placeholder it is, or 0.
uint64_t OwnerOf(const Tensor& tensor) {
  const auto* placeholder = StorageOf(tensor).As<Storage::Placeholder>();
  return placeholder != nullptr ? placeholder->recording : 0;
}

// A call that was refused is not made again, but the function may have branched on its refusal.
void AssumeLayout(const Tensor& input) {
  if (!IsPlaceholder(input)) return;
  using enum Property;
  for (const Property property : {kDType, kShape, kStrides, kDevice}) {
    ReadObserver::Notify(input, property);
  }
}

class Recorder final : public RecordingSink {
 public:
  explicit Recorder(ProgramData& program)
      : RecordingSink(*program.runtime),
        program_(program),
        outer_guards_(runtime().Guards().size()) {}

  absl::Status Run(absl::Span<const Tensor> examples, Program::Function function);
  absl::Status Keep(const Tensor& tensor);

  absl::Status Call(const Operator& op, const OperatorCall& call, Site site,
                    Tensors& outputs) override;
  absl::StatusOr<Tensor> View(const Tensor& base, std::string text, ViewFn make) override;
  // A program keeps only the calls. Their instructions depend on each run's inputs.
  absl::Status Submit(const KernelCall& /*call*/) override { return absl::OkStatus(); }
  absl::Status SubmitCollective(const KernelCall& /*call*/, const GroupInfo& /*group*/,
                                absl::FunctionRef<absl::Status()> /*submit_now*/) override {
    return absl::OkStatus();
  }

 private:
  absl::Status Record(const Operator& op, const OperatorCall& call, Site site, Tensors& outputs);
  absl::StatusOr<Tensor> Declare(const char* role, const Tensor& like);
  absl::StatusOr<Tensor> Resolve(const Tensor& tensor);
  void NoteRead(const Tensor& placeholder, Property property, absl::Span<const Tensor> inputs);
  int Number(Tensor& tensor) { return TensorAccess::ValueOf(tensor) = program_.num_values++; }

  ProgramData& program_;
  const size_t outer_guards_;
  bool in_call_ = false;  // The calls that an operator makes of its own are made again with it.
  std::map<std::pair<uint64_t, int>, Tensor> earlier_;  // Inputs, by an earlier capture's value.
  // Their placeholders, by storage, offset, type, shape, strides and whether they are read-only.
  std::map<std::tuple<const Storage*, int64_t, DType, Dims, Dims, bool>, Tensor> parameters_;
  std::set<int> kept_;
  std::string declarations_, body_;
};

absl::StatusOr<Tensor> Recorder::Declare(const char* role, const Tensor& like) {
  const ReadObserver::Mute mute;
  EAGERVM_TRY(like.WaitMetadata());
  Layout layout = *TensorAccess::KnownLayout(like);
  // An import with negative strides reaches below its address, which a placeholder cannot.
  layout.offset -= std::min<int64_t>(BoundingRange(layout).begin, 0) / SizeOf(layout.dtype);
  const Storage& real = StorageOf(like);
  Tensor tensor = TensorAccess::Make(nullptr, layout);
  EAGERVM_TRY(Allocate(tensor, real.device(), real.allocator(), BoundingRange(layout).end, {},
                       Timing::kAtCall));
  declarations_ +=
      fmt::format("  {} %{}: {} on {}\n", role, Number(tensor),
                  Describe({nullptr, like.dtype(), like.shape()}), like.device().ToString());
  return tensor;
}

absl::StatusOr<Tensor> Recorder::Resolve(const Tensor& tensor) {
  if (!tensor || &StorageOf(tensor).runtime() != &runtime()) {
    return absl::InvalidArgumentError(fmt::format("a tensor {}", WhyUnusable(tensor)));
  }

  if (OwnerOf(tensor) == id()) return tensor;
  if (OwnerOf(tensor) != 0) {
    const auto found = earlier_.find({OwnerOf(tensor), TensorAccess::ValueOf(tensor)});
    if (found != earlier_.end()) return found->second;
    return absl::InvalidArgumentError("a placeholder of another capture is not among the examples");
  }
  EAGERVM_TRY(tensor.WaitMetadata());
  std::tuple key(&std::as_const(StorageOf(tensor)), tensor.offset(), tensor.dtype(), tensor.shape(),
                 tensor.strides(), tensor.is_read_only());
  if (const auto known = parameters_.find(key); known != parameters_.end()) return known->second;
  EAGERVM_ASSIGN(Tensor placeholder, Declare("parameter", tensor));
  parameters_.emplace(std::move(key), placeholder);
  program_.parameters.push_back(tensor);
  program_.parameter_values.push_back(TensorAccess::ValueOf(placeholder));
  return placeholder;
}

// This may be called on any thread, so it uses nothing that recording a call changes.
void Recorder::NoteRead(const Tensor& placeholder, Property property,
                        absl::Span<const Tensor> inputs) {
  int value = TensorAccess::ValueOf(placeholder);
  if (const uint64_t owner = OwnerOf(placeholder); owner != id()) {
    const auto input = earlier_.find({owner, value});
    if (input == earlier_.end()) return;
    value = TensorAccess::ValueOf(input->second);
  }
  program_.assumptions.Add(value, placeholder, property, inputs);
}

absl::Status Recorder::Call(const Operator& op, const OperatorCall& call, Site site,
                            Tensors& outputs) {
  if (in_call_) return CallSink::Call(op, call, site, outputs);
  absl::Status status = Record(op, call, site, outputs);
  if (status.ok()) return status;
  for (const TensorArg& input : call.inputs) AssumeLayout(*input.tensor);
  return status;
}

absl::Status Recorder::Record(const Operator& op, const OperatorCall& call, Site site,
                              Tensors& outputs) {
  Statement statement = {
      .op = &op, .device = call.device, .guards = runtime().Guards(outer_guards_), .site = site};
  if (call.generator != nullptr) {
    statement.generator = *call.generator;
    statement.taken_directly = call.generator->Take(0);
  }
  std::vector<Tensor> inputs;
  for (const TensorArg& input : call.inputs) {
    const absl::StatusOr<Tensor> resolved = Resolve(*input.tensor);
    if (!resolved.ok()) return InCall(op, {}, resolved.status());
    statement.inputs.push_back(TensorAccess::ValueOf(inputs.emplace_back(*resolved)));
  }
  Attributes bound;
  EAGERVM_TRY(BindCall(op, call, bound));
  if (call.generator != nullptr) bound.pop_back();  // Each run has its own position.
  statement.attributes = OwnedAttributes(bound);
  std::vector<NamedAttribute> named;
  std::string text = TextOf(statement.inputs);
  for (const Attribute& value : bound) {
    const std::string_view name = op.def.attributes[named.size()].name.view();
    named.push_back({name, value});
    text += fmt::format("{}{}={}", text.empty() ? "" : ", ", name, DescribeAttribute(value));
  }
  {
    Generator unused(0);
    const ReadObserver::Mute mute;
    in_call_ = true;
    const absl::Cleanup leave = [this] { in_call_ = false; };
    EAGERVM_TRY(CallSink::Call(op,
                               {std::vector<TensorArg>(inputs.begin(), inputs.end()), named,
                                call.device, call.generator != nullptr ? &unused : nullptr},
                               site, outputs));
  }
  if (op.def.pieces) program_.collectives.Add(op, bound);
  for (Tensor& output : outputs) statement.outputs.push_back(Number(output));
  body_ += fmt::format("  {}{}{}({})", TextOf(statement.outputs), outputs.empty() ? "" : " = ",
                       op.name, text);
  if (call.device) body_ += " on " + call.device->ToString();
  for (const Stream& stream : statement.guards) body_ += fmt::format(" in stream {}", stream.id());
  body_ += '\n';
  program_.statements.push_back(std::move(statement));
  return absl::OkStatus();
}

absl::StatusOr<Tensor> Recorder::View(const Tensor& base, std::string text, ViewFn make) {
  EAGERVM_ASSIGN(const Tensor own, Resolve(base));
  absl::StatusOr<Tensor> made = [&] {
    const EagerScope eager(runtime());
    const ReadObserver::Mute mute;
    return make(own);
  }();
  if (!made.ok()) AssumeLayout(own);
  EAGERVM_ASSIGN(Tensor view, std::move(made));
  if (in_call_) return view;
  const int from = TensorAccess::ValueOf(own), to = Number(view);
  body_ += fmt::format("  %{} = view(%{}, {})\n", to, from, text);
  program_.statements.push_back({.view = std::move(make), .inputs = {from}, .outputs = {to}});
  return view;
}

absl::Status Recorder::Keep(const Tensor& tensor) {
  EAGERVM_ASSIGN(const Tensor own, Resolve(tensor));
  const int value = TensorAccess::ValueOf(own);
  if (!kept_.insert(value).second) return absl::OkStatus();
  program_.kept_values.push_back(value);
  program_.kept.push_back(own);
  return absl::OkStatus();
}

absl::Status Recorder::Run(absl::Span<const Tensor> examples, Program::Function function) {
  std::vector<Tensor> inputs;
  for (const Tensor& example : examples) {
    if (!example || &StorageOf(example).runtime() != &runtime()) {
      return absl::InvalidArgumentError(
          fmt::format("example {} {}", inputs.size(), WhyUnusable(example)));
    }
    EAGERVM_ASSIGN(inputs.emplace_back(), Declare("input", example));
    if (TensorAccess::ValueOf(example) >= 0) {
      earlier_.emplace(std::pair(OwnerOf(example), TensorAccess::ValueOf(example)), inputs.back());
    }
  }
  program_.num_inputs = static_cast<int>(inputs.size());
  const absl::StatusOr<Tensors> outputs = [&] {
    const ReadObserver observer(runtime(), [&](const Tensor& placeholder, Property property) {
      NoteRead(placeholder, property, inputs);
    });
    return function(inputs);
  }();
  EAGERVM_TRY(first_refusal());
  EAGERVM_TRY(outputs.status());
  program_.FindOwnGenerators();
  for (const Tensor& output : *outputs) {
    const absl::StatusOr<Tensor> own = Resolve(output);
    if (!own.ok()) {
      return Reworded(own.status(), fmt::format("output {}: {}", program_.output_values.size(),
                                                std::string(own.status().message())));
    }
    program_.output_values.push_back(TensorAccess::ValueOf(*own));
  }
  program_.text = fmt::format("{}:\n{}{}", program_.options.name.view(), declarations_, body_);
  if (!program_.kept.empty())
    program_.text += fmt::format("  keep {}\n", TextOf(program_.kept_values));
  if (!outputs->empty())
    program_.text += fmt::format("  return {}\n", TextOf(program_.output_values));
  return absl::OkStatus();
}

}  // namespace
}  // namespace internal

absl::StatusOr<Program> Program::Capture(Context& context, absl::Span<const Tensor> examples,
                                         Function function, const CaptureOptions& options) try {
  auto data = std::make_shared<internal::ProgramData>();
  data->runtime = internal::TensorAccess::RuntimeOf(context).shared_from_this();
  data->options = options;
  if (options.max_plans == 0) return data->Named(absl::InvalidArgumentError("max_plans is 0"));
  EAGERVM_TRY(data->Named(internal::Recorder(*data).Run(examples, function)));
  return internal::ProgramData::Make(std::move(data));
} catch (const std::bad_alloc&) {
  return internal::HeapExhausted();
}

absl::Status Keep(const Tensor& tensor) try {
  if (!tensor) return tensor.WaitMetadata();
  auto* recorder = dynamic_cast<internal::Recorder*>(
      internal::RecordingSink::Of(internal::StorageOf(tensor).runtime()));
  return recorder != nullptr ? recorder->Keep(tensor) : absl::OkStatus();
} catch (const std::bad_alloc&) {
  return internal::HeapExhausted();
}

}  // namespace eagervm
