// What a benchmark is. A family of them is one file in families/ and one line in its meson.build.
#pragma once

#include <absl/functional/function_ref.h>
#include <eagervm/stream.h>

#include <cstddef>
#include <functional>
#include <string>
#include <vector>

#include "measurement.h"

namespace eagervm::bench {

// How much work a benchmark should do, and where.
struct Effort {
  size_t tasks;  // In one sample. A benchmark whose tasks each block the caller takes a share.
  int samples;
  Device device = {};
};
inline constexpr Effort kFullEffort = {.tasks = 200'000, .samples = 9};
inline constexpr Effort kQuickEffort = {.tasks = 10'000, .samples = 3};

struct Benchmark {
  std::string name;  // "family/case"
  std::string unit;
  // Sets up only when called, so that listing is free. Throws if a result is wrong.
  std::function<Samples(const Effort&)> measure;
};
using Benchmarks = std::vector<Benchmark>;

// Calls `sample` once to warm up, and then for each of the effort's samples.
Samples Repeat(const Effort& effort, absl::FunctionRef<double()> sample);

// Each sample is `over` divided by `under`, measured in turn, so that a drift in speed cancels.
Samples Ratios(const Effort& effort, absl::FunctionRef<double()> over,
               absl::FunctionRef<double()> under);

}  // namespace eagervm::bench
