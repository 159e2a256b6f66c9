#include "trace/analysis/periods.h"

#include <algorithm>

namespace eagervm::trace {

void Periods::Add(Nanoseconds start, Nanoseconds end) {
  if (end <= start) return;
  if (parts_.empty() || parts_.back().end < start) return parts_.push_back({start, end});
  parts_.back().end = std::max(parts_.back().end, end);
}

Periods Periods::With(const Periods& other) const {
  Periods both;
  auto theirs = other.parts_.begin();
  for (const Period& own : parts_) {
    for (; theirs != other.parts_.end() && theirs->start < own.start; ++theirs) {
      both.Add(theirs->start, theirs->end);
    }
    both.Add(own.start, own.end);
  }
  for (; theirs != other.parts_.end(); ++theirs) both.Add(theirs->start, theirs->end);
  return both;
}

Periods Periods::Without(const Periods& other) const {
  Periods left;
  for (Period own : parts_) {
    for (auto hole = std::ranges::upper_bound(other.parts_, own.start, {}, &Period::end);
         hole != other.parts_.end() && hole->start < own.end; ++hole) {
      left.Add(own.start, hole->start);
      own.start = hole->end;
    }
    left.Add(own.start, own.end);
  }
  return left;
}

Nanoseconds Periods::LengthWithin(Period period) const {
  Nanoseconds length = 0;
  for (auto part = std::ranges::upper_bound(parts_, period.start, {}, &Period::end);
       part != parts_.end() && part->start < period.end; ++part) {
    length += std::min(part->end, period.end) - std::max(part->start, period.start);
  }
  return length;
}

}  // namespace eagervm::trace
