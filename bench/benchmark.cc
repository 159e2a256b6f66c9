#include "benchmark.h"

namespace eagervm::bench {

Samples Repeat(const Effort& effort, absl::FunctionRef<double()> sample) {
  sample();
  Samples samples(effort.samples);
  for (double& value : samples) value = sample();
  return samples;
}

Samples Ratios(const Effort& effort, absl::FunctionRef<double()> over,
               absl::FunctionRef<double()> under) {
  return Repeat(effort, [&] {
    const double divisor = under();
    return over() / divisor;
  });
}

}  // namespace eagervm::bench
