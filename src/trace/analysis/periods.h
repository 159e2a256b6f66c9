// Sets of moments. Plain values.
#pragma once

#include <vector>

#include "trace/rank_profile.h"

namespace eagervm::trace {

// `end` is exclusive.
struct Period {
  Nanoseconds length() const { return end - start; }

  Nanoseconds start = 0;
  Nanoseconds end = 0;
};

class Periods {
 public:
  // `start` must not be before that of an earlier call.
  void Add(Nanoseconds start, Nanoseconds end);

  Periods With(const Periods& other) const;
  Periods Without(const Periods& other) const;

  Nanoseconds Length() const { return LengthWithin({-kLongestProfile, 2 * kLongestProfile}); }
  Nanoseconds LengthWithin(Period period) const;
  bool Contains(Nanoseconds time) const { return LengthWithin({time, time + 1}) > 0; }

  // In order, and apart from one another.
  const std::vector<Period>& parts() const { return parts_; }

 private:
  std::vector<Period> parts_;
};

}  // namespace eagervm::trace
