// What each operator does to one element. Written once, for the host and for GPUs.
#pragma once

#include <eagervm/tensor/types.h>

#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numbers>
#include <type_traits>

#ifdef __CUDACC__
#define EAGERVM_HOST_DEVICE __host__ __device__
#else
#define EAGERVM_HOST_DEVICE
#endif

namespace eagervm::formulas {

// A bool as it lies in memory, where another framework may have left any byte.
enum class Bool : uint8_t {};

EAGERVM_HOST_DEVICE inline float ToFloat(BF16 x) {
  return std::bit_cast<float>(static_cast<uint32_t>(x) << 16);
}

// The conversions of the half types use only integers and exact operations on normal floats, so
// neither the rounding mode nor the flushing of subnormals changes them.
EAGERVM_HOST_DEVICE inline float ToFloat(F16 x) {
  const auto bits = static_cast<uint32_t>(x);
  const uint32_t moved = (bits & 0x7fff) << 13;
  const auto subnormal =
      std::bit_cast<uint32_t>(static_cast<float>(static_cast<int32_t>(bits & 0x3ff)) * 0x1p-24F);
  const uint32_t exponent = bits & 0x7c00;
  const uint32_t magnitude = exponent == 0x7c00 ? moved | 0x7f800000
                             : exponent == 0    ? subnormal
                                                : moved + (112U << 23);
  return std::bit_cast<float>(magnitude | (bits & 0x8000) << 16);
}

// Both round to nearest, ties to even.
EAGERVM_HOST_DEVICE inline BF16 ToBF16(float x) {
  const auto bits = std::bit_cast<uint32_t>(x);
  return static_cast<BF16>(std::isnan(x) ? bits >> 16 | 0x40
                                         : (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

EAGERVM_HOST_DEVICE inline F16 ToF16(float x) {
  const float magnitude = std::fabs(x);
  const auto bits = std::bit_cast<uint32_t>(magnitude);
  // A subnormal half is a whole number of units of 2^-24.
  const float units = (magnitude < 0x1p-14F ? magnitude : 0) * 0x1p24F;
  const auto whole = static_cast<int32_t>(units);
  const float rest = units - static_cast<float>(whole);
  const int32_t subnormal = whole + (rest > 0.5F ? 1 : rest == 0.5F ? whole & 1 : 0);
  const uint32_t normal = (bits - (112U << 23) + 0xfff + (bits >> 13 & 1)) >> 13;
  const uint32_t half = std::isnan(x)          ? 0x7e00
                        : magnitude >= 0x1p16F ? 0x7c00
                        : magnitude < 0x1p-14F ? static_cast<uint32_t>(subnormal)
                                               : normal;
  return static_cast<F16>(half | (std::bit_cast<uint32_t>(x) >> 16 & 0x8000));
}

// A float for a half type to be rounded from. Bits that do not fit are cut off, and the last bit
// is set if any of them was. That never makes or breaks a tie, so the value is rounded only once.
template <class From>
EAGERVM_HOST_DEVICE float RoundToOdd(From x) {
  if constexpr (std::is_same_v<From, float>) {
    return x;
  } else if constexpr (std::is_same_v<From, double>) {
    const auto bits = std::bit_cast<uint64_t>(x);
    const auto sign = static_cast<uint32_t>(bits >> 32) & 0x80000000;
    const int exponent = static_cast<int>(bits >> 52 & 0x7ff) - (1023 - 127);
    if (exponent >= 0xff)
      return std::bit_cast<float>(sign | (std::isnan(x) ? 0x7fc00000 : 0x7f800000));
    if (exponent < -23) return std::bit_cast<float>(sign);  // It is zero in both half types.
    const uint64_t significand = (bits & ((uint64_t{1} << 52) - 1)) | uint64_t{1} << 52;
    const int cut = exponent > 0 ? 29 : 30 - exponent;
    const auto kept =
        static_cast<uint32_t>(significand >> cut) | (significand << (64 - cut) != 0 ? 1 : 0);
    // The significand's leading 1 adds one to the exponent.
    return std::bit_cast<float>(
        sign | ((exponent > 0 ? static_cast<uint32_t>(exponent - 1) << 23 : 0) + kept));
  } else if constexpr (sizeof(From) < 8) {
    return RoundToOdd(static_cast<double>(x));
  } else {  // The same step first makes the integer fit in a double.
    const auto bits = static_cast<uint64_t>(x);
    const bool negative = std::is_signed_v<From> && bits >> 63 != 0;
    uint64_t magnitude = negative ? 0 - bits : bits;
    if (magnitude >> 53 != 0 && (magnitude & 0x7ff) != 0)
      magnitude = (magnitude | 0x800) >> 11 << 11;
    // Some compilers convert a zero from uint64_t to -0 when rounding downwards.
    const double exact = std::fabs(static_cast<double>(magnitude));
    return RoundToOdd(negative ? -exact : exact);
  }
}

// Floating point to integer truncates and saturates, with NaN as 0. Integer to integer wraps.
template <class To, class From>
EAGERVM_HOST_DEVICE To Convert(From x) {
  if constexpr (std::is_same_v<From, Bool>) {
    return Convert<To>(static_cast<int32_t>(x != Bool{}));
  } else if constexpr (std::is_same_v<To, From>) {
    return x;
  } else if constexpr (std::is_enum_v<From>) {
    return Convert<To>(ToFloat(x));
  } else if constexpr (std::is_same_v<To, Bool>) {
    return static_cast<Bool>(x != 0);
  } else if constexpr (std::is_same_v<To, F16>) {
    return ToF16(RoundToOdd(x));
  } else if constexpr (std::is_same_v<To, BF16>) {
    return ToBF16(RoundToOdd(x));
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    using Limits = std::numeric_limits<To>;
    return x >= static_cast<From>(Limits::max())   ? Limits::max()
           : x <= static_cast<From>(Limits::min()) ? Limits::min()
           : std::isnan(x)                         ? To{}
                                                   : static_cast<To>(x);
  } else {
    return static_cast<To>(x);
  }
}

template <class To>
struct ConvertTo {
  template <class From>
  EAGERVM_HOST_DEVICE To operator()(From x) const {
    return Convert<To>(x);
  }
};

// Integer arithmetic wraps.
template <class T>
EAGERVM_HOST_DEVICE auto Wrapping(T x) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<std::make_unsigned_t<T>>(x);
  } else {
    return x;
  }
}

// These are types, since device code cannot refer to a constant object of the host.
struct Add {
  template <class T>
  EAGERVM_HOST_DEVICE T operator()(T a, T b) const {
    return static_cast<T>(Wrapping(a) + Wrapping(b));
  }
};
struct Sub {
  template <class T>
  EAGERVM_HOST_DEVICE T operator()(T a, T b) const {
    return static_cast<T>(Wrapping(a) - Wrapping(b));
  }
};
struct Mul {
  template <class T>
  EAGERVM_HOST_DEVICE T operator()(T a, T b) const {
    return static_cast<T>(Wrapping(a) * Wrapping(b));
  }
};
// Integers truncate, and must not be divided by zero.
struct Div {
  template <class T>
  EAGERVM_HOST_DEVICE T operator()(T a, T b) const {
    if constexpr (std::is_integral_v<T> && std::is_signed_v<T>) {
      if (b == -1) return Sub()(T{}, a);
    }
    return static_cast<T>(a / b);
  }
};
inline constexpr char kDivisionByZero[] = "integer division by zero";

template <class T>
struct Axpy {
  EAGERVM_HOST_DEVICE T operator()(T y, T x) const { return Add()(y, Mul()(alpha, x)); }
  T alpha;
};

struct Relu {
  template <class T>
  EAGERVM_HOST_DEVICE T operator()(T x) const {
    return x <= T{} ? T{} : x;
  }
};
struct Exp {
  template <class T>
  EAGERVM_HOST_DEVICE T operator()(T x) const {
    return std::exp(x);
  }
};
struct Log {
  template <class T>
  EAGERVM_HOST_DEVICE T operator()(T x) const {
    return std::log(x);
  }
};
struct Where {
  template <class T>
  EAGERVM_HOST_DEVICE T operator()(uint8_t condition, T a, T b) const {
    return condition != 0 ? a : b;
  }
};

// `Relation` is std::less<> or the like.
template <class Relation>
struct Compare {
  template <class T>
  EAGERVM_HOST_DEVICE uint8_t operator()(T a, T b) const {
    return static_cast<uint8_t>(Relation()(Convert<T>(a), Convert<T>(b)));
  }
};

// Floats add up as doubles, and integers wrap at 64 bits.
template <class T>
using Total = std::conditional_t<std::is_floating_point_v<T>, double, uint64_t>;
template <class T>
using SumOf = std::conditional_t<std::is_floating_point_v<T>, T, int64_t>;

// Where the search for the greatest begins.
template <class T>
EAGERVM_HOST_DEVICE constexpr T Least() {
  if constexpr (std::is_floating_point_v<T>) {
    return -std::numeric_limits<T>::infinity();
  } else {
    return std::numeric_limits<T>::min();
  }
}

// Whether `x` replaces the greatest so far. A NaN is greater than any number.
template <class T>
EAGERVM_HOST_DEVICE bool Exceeds(T x, T greatest) {
  if constexpr (std::is_floating_point_v<T>) {
    return !(x <= greatest) && !std::isnan(greatest);
  } else {
    return x > greatest;
  }
}

// Random bits as a function of their position, after Steele, Lea and Flood's SplitMix64.
EAGERVM_HOST_DEVICE inline uint64_t Scramble(uint64_t x) {
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
  x = (x ^ x >> 27) * 0x94d049bb133111eb;
  return x ^ x >> 31;
}
EAGERVM_HOST_DEVICE inline uint64_t RandomBits(uint64_t seed, uint64_t position) {
  return Scramble(Scramble(seed) + (position + 1) * 0x9e3779b97f4a7c15);
}

template <class T>
EAGERVM_HOST_DEVICE T Uniform(uint64_t bits) {
  constexpr int kDigits = std::numeric_limits<T>::digits;
  return static_cast<T>(static_cast<int64_t>(bits >> (64 - kDigits))) /
         static_cast<T>(int64_t{1} << kDigits);
}

template <class T>
EAGERVM_HOST_DEVICE T Normal(uint64_t bits) {  // Box and Muller's transform.
  const double radius = std::sqrt(-2 * std::log(1 - Uniform<double>(bits)));
  return static_cast<T>(radius * std::cos(2 * std::numbers::pi * Uniform<double>(Scramble(bits))));
}

}  // namespace eagervm::formulas
