// Checks a property of random programs in a simulation, and shrinks a program that lacks it.
#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace eagervm::testing {

// How often each feature has occurred. One that has not is listed too.
using Counts = std::map<std::string_view, uint64_t>;

template <class Step>
struct Property {
  using Steps = std::vector<Step>;

  // Nothing, or a report with the seed, a small program and the command that repeats it.
  std::string Check(uint64_t seed, Counts& counts) const {
    Failure failure = {generate(seed), seed};
    failure.what = run(failure.steps, seed, failure.order, counts);
    if (failure.what.empty()) return "";
    const size_t length = failure.steps.size();
    while (Shrink(seed, failure)) continue;
    std::string report =
        fmt::format("seed {} fails. Shrunk from {} operations to {}, with simulation_seed {}:\n",
                    seed, length, failure.steps.size(), failure.order);
    for (size_t i = 0; i < failure.steps.size(); ++i) {
      report += fmt::format("  {}: {}\n", i, describe(failure.steps[i]));
    }
    return report + fmt::format("{}\nTo repeat: {}\n", failure.what, Command(seed));
  }

  std::string Command(uint64_t seed) const {
    return fmt::format("EAGERVM_SEED={} build/tests/simulation/simulation_test '[{}]'", seed, tag);
  }

  std::string_view tag;  // Of its test case.
  std::function<Steps(uint64_t seed)> generate;
  // What is wrong, or nothing. `seed` picks the limits, and `order` is the simulation's seed.
  std::function<std::string(const Steps&, uint64_t seed, uint64_t order, Counts&)> run;
  std::function<Steps(const Step&)> simpler;  // Variants, each with less than the step has.
  std::function<std::string(const Step&)> describe;

 private:
  // A changed program meets the seed's choices at other places, so each gets several orders.
  static constexpr uint64_t kOrders = 40;

  struct Failure {
    Steps steps;
    uint64_t order;
    std::string what = {};
  };

  bool Try(uint64_t seed, Steps steps, Failure& failure) const {
    Counts ignored;
    for (uint64_t order = failure.order; order < failure.order + kOrders; ++order) {
      if (std::string what = run(steps, seed, order, ignored); !what.empty()) {
        failure = {std::move(steps), order, std::move(what)};
        return true;
      }
    }
    return false;
  }

  // One pass. Returns whether it has gained anything.
  bool Shrink(uint64_t seed, Failure& failure) const {
    bool gained = false;
    for (size_t chunk = failure.steps.size(); chunk > 0; chunk /= 2) {
      for (size_t at = 0; at + chunk <= failure.steps.size();) {
        Steps fewer = failure.steps;
        fewer.erase(fewer.begin() + at, fewer.begin() + at + chunk);
        if (Try(seed, std::move(fewer), failure)) {
          gained = true;
        } else {
          at += chunk;
        }
      }
    }
    for (size_t at = 0; at < failure.steps.size(); ++at) {
      gained |= std::ranges::any_of(simpler(failure.steps[at]), [&](const Step& variant) {
        Steps changed = failure.steps;
        changed[at] = variant;
        return Try(seed, std::move(changed), failure);
      });
    }
    return gained;
  }
};

}  // namespace eagervm::testing
