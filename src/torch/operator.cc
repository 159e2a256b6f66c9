#include "operator.h"

#include <algorithm>
#include <span>

#include "device.h"

namespace eagervm::pytorch {
namespace {

using Key = c10::DispatchKey;
using Words = std::initializer_list<std::string_view>;

// An operator forgets its plans when it has this many, so that ever new sizes take no more memory.
constexpr size_t kMostPlans = 1024;

bool IsOneOf(std::string_view name, Words words) { return std::ranges::count(words, name) != 0; }

bool HasOneOf(std::string_view name, Words words) {
  return std::ranges::any_of(words, [&](auto word) { return name.find(word) != name.npos; });
}

bool IsForeach(std::string_view name) { return name.starts_with("aten::_foreach_"); }

bool IsWritten(const c10::Argument& argument) {
  return argument.alias_info() != nullptr && argument.alias_info()->isWrite();
}

// Whether the type is `kind`, or is an optional or a list of it.
auto Holds(c10::TypeKind kind) {
  return [kind](const c10::Argument& argument) {
    c10::TypePtr type = argument.real_type();
    while (type->containedTypeSize() == 1) type = type->containedType(0);
    return type->kind() == kind;
  };
}

size_t Hash(std::span<const int64_t> signature) {
  return std::hash<std::string_view>()(
      {reinterpret_cast<const char*>(signature.data()), signature.size_bytes()});
}

}  // namespace

std::pmr::memory_resource* PlanMemory() {
  static auto* const pool = new std::pmr::synchronized_pool_resource;  // Steps may outlast statics.
  return pool;
}

Operator::Operator(const c10::OperatorHandle& op)
    : handle(op), name(c10::toString(op.operator_name())) {
  const auto& arguments = op.schema().arguments();
  const auto& results = op.schema().returns();
  const std::string_view base = op.schema().name();
  const bool writes = std::ranges::any_of(arguments, IsWritten);
  has_out = std::ranges::any_of(arguments, &c10::Argument::is_out);
  is_index = base == "aten::index";
  is_foreach = IsForeach(base) && op.hasKernelForDispatchKey(Key::CompositeExplicitAutograd);
  is_structured = !writes && op.hasKernelForDispatchKey(kKernelKey) &&
                  op.hasKernelForDispatchKey(Key::CompositeExplicitAutogradNonFunctional);

  // Random operators draw on the caller, in program order, from the same generator as the CPU's.
  // The CPU's attention is tagged as one of them, but has no dropout.
  const bool is_random = std::ranges::any_of(arguments, Holds(c10::TypeKind::GeneratorType)) ||
                         (op.hasTag(at::Tag::nondeterministic_seeded) &&
                          base != "aten::_scaled_dot_product_flash_attention_for_cpu");
  // Of other libraries' operators, nothing says whether their results' sizes depend on data.
  waits = is_random || !base.starts_with("aten::") || (results.empty() && !writes) ||
          !std::ranges::all_of(results, Holds(c10::TypeKind::TensorType)) ||
          (op.hasTag(at::Tag::dynamic_output_shape) && !is_index);

  const bool updates_statistics =
      IsOneOf(base, {"aten::native_batch_norm", "aten::batch_norm_update_stats"});
  for (const c10::Argument& argument : arguments) {
    if (argument.name() == "training") training = static_cast<int>(parameters.size());
    const bool is_scalar = Holds(c10::TypeKind::NumberType)(argument);
    const bool is_float = Holds(c10::TypeKind::FloatType)(argument);
    parameters.push_back({
        .written = IsWritten(argument),
        .written_in_training = updates_statistics && argument.name().starts_with("running_"),
        .overwritten =
            parameters.empty() && IsOneOf(base, {"aten::copy_", "aten::fill_", "aten::zero_",
                                                 "aten::_foreach_copy_", "aten::_foreach_zero_"}),
        .decides_sizes = is_scalar ? IsOneOf(base, {"aten::arange", "aten::range"})
                                   : !is_float || !writes || has_out,
        .may_be_on_host = base == "aten::copy_" || !base.starts_with("aten::") ||
                          HasOneOf(argument.name(), {"indices", "lengths"}),
    });
  }
  for (const c10::Argument& result : results) {
    const auto found = std::ranges::find_if(arguments, [&](const c10::Argument& argument) {
      return IsWritten(result) && IsWritten(argument) &&
             result.alias_info()->beforeSets() == argument.alias_info()->beforeSets();
    });
    returned.push_back(found != arguments.end() ? found - arguments.begin() : -1);
  }
}

// One instruction costs less than several, and if it is skipped it leaves no half-made result.
bool Operator::RunsWhole(const c10::OperatorHandle& op) {
  const std::string_view base = op.schema().name();
  if (HasOneOf(base, {"nested"})) return false;
  if (op.hasKernelForDispatchKey(kKernelKey)) return true;
  // These claim to serve every device, but reach for the CPU's code.
  if (IsOneOf(base, {"aten::copy_", "aten::conj_physical_", "aten::mode"})) {
    return !op.hasKernelForDispatchKey(Key::CompositeImplicitAutograd);
  }
  if (!op.hasKernelForDispatchKey(Key::CompositeExplicitAutograd) &&
      !op.hasKernelForDispatchKey(Key::CompositeExplicitAutogradNonFunctional)) {
    return false;
  }
  const auto& arguments = op.schema().arguments();
  const auto& results = op.schema().returns();
  if (IsForeach(base)) return std::ranges::none_of(arguments, &c10::Argument::is_out);
  // These are views in all but name, look at a tensor's offset or device, or take tensors on the
  // host.
  if (HasOneOf(base, {"::_unsafe_view", "::unsafe_split", "::lift", "::set", "as_strided",
                      "_reshape_alias", "same_feature_meta", "_lazy_clone", "_pack_padded",
                      "sparse", "overrideable", "::_test_"})) {
    return false;
  }
  return !results.empty() && std::ranges::all_of(results, Holds(c10::TypeKind::TensorType)) &&
         std::ranges::none_of(arguments, &c10::Argument::alias_info) &&
         std::ranges::none_of(arguments, Holds(c10::TypeKind::DeviceObjType)) &&
         !op.hasTag(at::Tag::nondeterministic_seeded);
}

std::shared_ptr<Plan> Operator::FindPlan(const Signature& signature) {
  const size_t hash = Hash(signature);
  const internal::Lock lock(mutex_);
  const auto found = plans_.find(hash);
  if (found == plans_.end()) return nullptr;
  return std::ranges::equal(found->second->signature, signature) ? found->second : nullptr;
}

void Operator::AddPlan(std::shared_ptr<Plan> plan) {
  const size_t hash = Hash(plan->signature);
  const internal::Lock lock(mutex_);
  if (plans_.size() == kMostPlans) plans_.clear();
  plans_[hash] = std::move(plan);
}

}  // namespace eagervm::pytorch
