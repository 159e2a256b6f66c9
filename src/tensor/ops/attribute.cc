// The conversions that an Attribute makes on the caller's thread.
#include <eagervm/tensor/operator.h>

#include <bit>
#include <cfenv>

namespace eagervm {

// A subnormal is built from its bits, since the processor's denormals-are-zero mode would lose it.
double Attribute::ToDouble(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  if ((bits & 0x7f800000) != 0) return value;
  const double magnitude = static_cast<int32_t>(bits & 0x7fffff) * 0x1p-149;
  return bits >> 31 != 0 ? -magnitude : magnitude;
}

double Attribute::ToDouble(long double value) {
  std::fenv_t callers;
  std::fegetenv(&callers);
  std::fesetenv(FE_DFL_ENV);
  // These are volatile so that the conversion stays between the two changes of mode.
  const volatile long double wide = value;
  const volatile auto rounded = static_cast<double>(wide);
  std::fesetenv(&callers);
  return rounded;
}

}  // namespace eagervm
