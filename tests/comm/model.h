// What collectives should give, in plain arithmetic.
#pragma once

#include <eagervm/tensor/distributed.h>

#include <random>

#include "comm/check.h"

namespace eagervm::testing {

using Arrays = std::vector<Array>;

inline constexpr DType kAllTypes[] = {DType::kF32, DType::kF64, DType::kF16, DType::kBF16,
                                      DType::kI32, DType::kI64, DType::kU8,  DType::kBool};
inline constexpr ReduceType kAllReductions[] = {
    ReduceType::kSum,     ReduceType::kMax, ReduceType::kMin, ReduceType::kProduct,
    ReduceType::kAverage, ReduceType::kAny, ReduceType::kAll};

bool IsSupported(ReduceType reduction, DType type);

// Every rank draws the same numbers.
class Dice {
 public:
  explicit Dice(uint32_t seed) : engine_(seed) {}

  int Below(size_t limit) { return static_cast<int>(engine_() % limit); }
  Dims Shape(int rank);  // Now and then with an empty axis.
  // Small integers, whose reduction over four members is exact in `type` in any order.
  Array Draw(const Dims& shape, DType type = DType::kF32);
  Arrays DrawEach(size_t count, const Dims& shape, DType type = DType::kF32,
                  ReduceType reduction = ReduceType::kSum);

 private:
  std::minstd_rand engine_;
};

Array Filled(const Dims& shape, double value);
Array Reduced(const Arrays& arrays, ReduceType reduction = ReduceType::kSum);
Array Slice(const Array& array, int axis, int64_t begin, int64_t end);
Arrays Split(const Array& array, int axis, size_t parts);
Array Joined(const Arrays& arrays);  // Along axis 0.

}  // namespace eagervm::testing
