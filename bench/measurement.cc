#include "measurement.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <stdexcept>

namespace eagervm::bench {

double TimeNs(absl::FunctionRef<void()> work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start).count();
}

void CheckAgainstSerial(const char* what, uint64_t actual, uint64_t serial) {
  if (actual == serial) return;
  throw std::runtime_error(
      fmt::format("{} is {:#x}, but the serial run gives {:#x}", what, actual, serial));
}

double Quantile(Samples samples, double fraction) {
  std::sort(samples.begin(), samples.end());
  const double place = fraction * static_cast<double>(samples.size() - 1);
  const auto below = static_cast<size_t>(place);
  const size_t above = std::min(below + 1, samples.size() - 1);
  return std::lerp(samples[below], samples[above], place - static_cast<double>(below));
}

}  // namespace eagervm::bench
