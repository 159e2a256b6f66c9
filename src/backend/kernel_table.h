// What every back end's kernels share: lists of element types, and registration by type.
#pragma once

#include <eagervm/tensor/operator.h>

#include <string_view>
#include <type_traits>
#include <vector>

#include "tensor/ops/formulas.h"

namespace eagervm::backend {

using formulas::Bool;

template <class... T>
struct Types {};
using Floats = Types<float, double>;
using WideNumbers = Types<float, double, int32_t, int64_t>;
using Numbers = Types<float, double, int32_t, int64_t, uint8_t>;
using NumbersAndBool = Types<float, double, int32_t, int64_t, uint8_t, Bool>;
using AllTypes = Types<float, double, F16, BF16, int32_t, int64_t, uint8_t, Bool>;

template <class T>
inline constexpr DType kTypeOf = kDTypeOf<std::conditional_t<std::is_same_v<T, Bool>, bool, T>>;

// Calls `visit`, a `[]<class T>()` that returns a status, with the T that `type` names.
template <class First, class... Rest, class F>
absl::Status WithType(Types<First, Rest...> /*types*/, DType type, F visit) {
  if (type == kTypeOf<First>) return visit.template operator()<First>();
  if constexpr (sizeof...(Rest) > 0) {
    return WithType(Types<Rest...>(), type, visit);
  } else {
    return absl::InternalError("a kernel was given a type that it does not take");
  }
}

template <class T>
T Scalar(const Attribute& value) {
  if (value.is_large_unsigned()) return formulas::Convert<T>(static_cast<uint64_t>(value.AsInt()));
  return value.type() == Attribute::Type::kInt ? formulas::Convert<T>(value.AsInt())
                                               : formulas::Convert<T>(value.AsNumber());
}

class KernelTable {
 public:
  KernelTable(std::vector<OperatorDef>& operators, Name device_type)
      : operators_(operators), device_type_(device_type) {}

  // `kernel` is a lambda, `[]<class T>(const KernelArgs&)`. An absent operator is skipped.
  template <class... T, class F>
  void Add(std::string_view name, Types<T...> /*types*/, const F& kernel) {
    (Add(name, kTypeOf<T>, ForType<T>(kernel)), ...);
  }

 private:
  using Kernel = decltype(KernelDef::run);

  template <class T, class F>
  static Kernel ForType(const F& kernel) {
    if constexpr (std::is_empty_v<F>) {  // Plain functions share one instance of std::function.
      return +[](const KernelArgs& args) { return F{}.template operator()<T>(args); };
    } else {
      return [kernel](const KernelArgs& args) { return kernel.template operator()<T>(args); };
    }
  }

  void Add(std::string_view name, DType type, const Kernel& kernel) {
    for (OperatorDef& def : operators_) {
      if (def.name.view() == name) def.kernels.push_back({device_type_, {type}, kernel});
    }
  }

  std::vector<OperatorDef>& operators_;
  const Name device_type_;
};

}  // namespace eagervm::backend
