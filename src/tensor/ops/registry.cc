#include "tensor/ops/registry.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <string>
#include <utility>

namespace eagervm::internal {
namespace {

bool HasTwin(const OperatorDef& def) {
  return std::ranges::any_of(def.outputs,
                             [](auto& output) { return output.may_reuse.has_value(); });
}

// Null if there is nothing wrong.
const char* FaultOf(const OperatorDef& def) {
  const auto is_input = [&](int index) { return index >= 0 && index < std::ssize(def.inputs); };
  if (def.name.view().empty()) return "it has no name";
  if (def.global_layouts &&
      (def.outputs.size() != 1 || def.data_dependent_shape || def.pieces || def.expand)) {
    return "global_layouts needs one output of a known shape, and neither `pieces` nor `expand`";
  }
  if (def.expand) {
    const bool alone = !def.infer && def.kernels.empty() && !def.pieces && !HasTwin(def);
    return alone ? nullptr : "with `expand` it can have no infer function, kernel or twin";
  }
  if (std::ranges::count(def.attributes, Attribute::Type::kProgram, &AttributeDef::type) != 0) {
    return "a program can be an attribute only with `expand`";
  }
  if (def.outputs.empty() && !def.pieces) return "it has no output";
  if (def.pieces) {
    if (def.attributes.empty() || def.attributes[0].type != Attribute::Type::kGroup) {
      return "a collective's first attribute must be a group";
    }
    if (def.inputs.size() > 1 || def.outputs.size() > 1 || def.data_dependent_shape) {
      return "a collective has at most one input and one output, whose shape is known at the call";
    }
  }
  if (!def.infer) return "it has no infer function";
  if (!def.inputs.empty() && !is_input(def.typed_by)) return "typed_by names no input";
  if (def.data_dependent_shape && HasTwin(def))
    return "a data-dependent shape cannot reuse an input";
  std::set<int> reused;
  for (const OutputDef& output : def.outputs) {
    if (!output.may_reuse) continue;
    if (!is_input(*output.may_reuse)) return "may_reuse names no input";
    if (!reused.insert(*output.may_reuse).second) return "two outputs reuse one input";
  }
  std::set<std::string_view> names;
  for (const AttributeDef& attribute : def.attributes) {
    if (!names.insert(attribute.name.view()).second) return "two attributes have one name";
    if (attribute.default_value && !Fits(*attribute.default_value, attribute.type)) {
      return "an attribute's default has the wrong type";
    }
  }
  for (const KernelDef& kernel : def.kernels) {
    if (!kernel.run) return "a kernel has no function";
    if (kernel.scratch_bytes && def.pieces) return "a collective's kernel has no scratch memory";
  }
  return nullptr;
}

// Scratch memory travels as one more output, so that calls and programs order it, plan it and free
// it as they do any temporary. This takes it off again for the kernel.
void SeparateScratch(KernelDef& kernel, size_t num_outputs) {
  kernel.run = [run = std::move(kernel.run), num_outputs](const KernelArgs& args) {
    if (args.outputs.size() == num_outputs) return run(args);
    const TensorView& scratch = args.outputs.back();
    return run({args,
                args.outputs.first(num_outputs),
                args.context,
                args.resolve,
                {scratch.As<std::byte>(), static_cast<size_t>(scratch.numel())}});
  };
}

}  // namespace

const KernelDef* Operator::FindKernel(Device device, DType type) const {
  for (const KernelDef& kernel : def.kernels) {
    const bool takes = kernel.dtypes.empty() || std::ranges::count(kernel.dtypes, type) != 0;
    const bool serves = kernel.device_type == device.type() || kernel.device_type.view().empty();
    if (takes && serves) return &kernel;
  }
  return nullptr;
}

size_t Registry::BucketOf(std::string_view name) {
  uint8_t hash = 0;
  for (const char c : name) hash = hash * 31 + c;
  return hash;
}

const Operator* Registry::Find(std::string_view name) const {
  const Operator* found = buckets_[BucketOf(name)].load();
  while (found != nullptr && found->name != name) found = found->next;
  return found;
}

absl::Status Registry::Register(OperatorDef definition) {
  if (const char* fault = FaultOf(definition)) {
    return absl::InvalidArgumentError(
        fmt::format("cannot register operator '{}': {}", definition.name.view(), fault));
  }
  const std::string twin = fmt::format("{}_", definition.name.view());
  const Lock lock(mutex_);
  const Operator* taken = Find(definition.name.view());
  if (taken == nullptr && HasTwin(definition)) taken = Find(twin);
  if (taken != nullptr) {
    return absl::AlreadyExistsError(
        fmt::format("operator '{}' is already registered", taken->name));
  }
  if (HasTwin(definition)) {
    OperatorDef in_place = definition;
    in_place.name = twin;
    Insert(std::move(in_place), /*in_place=*/true);
  }
  Insert(std::move(definition), /*in_place=*/false);
  return absl::OkStatus();
}

void Registry::Insert(OperatorDef definition, bool in_place) {
  Operator& added = operators_.emplace_back(Operator{std::move(definition), in_place});
  const OperatorDef& def = added.def;
  for (KernelDef& kernel : added.def.kernels) {
    if (!kernel.scratch_bytes) continue;
    SeparateScratch(kernel, def.outputs.size());
    added.has_scratch = true;
  }
  added.simple = !in_place && !added.has_scratch && !def.data_dependent_shape &&
                 !def.crosses_devices && !def.pieces && def.attributes.empty() &&
                 def.outputs.size() == 1 && !def.inputs.empty() &&
                 std::ranges::none_of(def.inputs, &InputDef::shape_only);
  for (size_t type = 0; type < kNumDTypes; ++type) {
    added.cpu_kernels[type] = added.FindKernel(Device::Cpu(), static_cast<DType>(type));
  }
  std::atomic<const Operator*>& bucket = buckets_[BucketOf(added.name)];
  added.next = bucket.load();
  bucket.store(&added);
}

void Registry::DropFunctions() {
  for (Operator& op : operators_) {
    OperatorDef& def = op.def;
    def.infer = nullptr;
    def.cost = nullptr;
    def.pieces = nullptr;
    def.describe = nullptr;
    def.expand = nullptr;
    def.global_layouts = nullptr;
    for (AttributeDef& attribute : def.attributes) attribute.default_at_call = nullptr;
    for (KernelDef& kernel : def.kernels) {
      kernel.run = nullptr;
      kernel.scratch_bytes = nullptr;
    }
  }
}

std::vector<const OperatorDef*> Registry::List() const {
  const Lock lock(mutex_);
  std::vector<const OperatorDef*> list;
  list.reserve(operators_.size());
  for (const Operator& entry : operators_) list.push_back(&entry.def);
  std::ranges::sort(list, {}, [](const OperatorDef* def) { return def->name.view(); });
  return list;
}

}  // namespace eagervm::internal
