// Times work, and checks and summarises the results. The peers share this, and they do not link
// with eagervm, so it includes none of that library's headers.
#pragma once

#include <absl/functional/function_ref.h>

#include <cstdint>
#include <stdexcept>
#include <vector>

namespace eagervm::bench {

using Samples = std::vector<double>;

// Thrown when this machine cannot give a figure. The row says why, and the run goes on.
struct Unavailable : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// The wall time that `work` takes, in nanoseconds.
double TimeNs(absl::FunctionRef<void()> work);

// Throws unless `actual`, which `what` names, equals the result of the serial run.
void CheckAgainstSerial(const char* what, uint64_t actual, uint64_t serial);

// Interpolates between the nearest two of `samples`, which must not be empty.
double Quantile(Samples samples, double fraction);

}  // namespace eagervm::bench
