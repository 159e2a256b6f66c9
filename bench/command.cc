#include "command.h"

#include <fmt/format.h>

#include <algorithm>
#include <exception>
#include <ostream>
#include <stdexcept>

#include "trace/json_writer.h"
#include "trace/text.h"

namespace eagervm::bench {
namespace {

struct Summary {
  double median = 0;
  double spread = 0;  // The interquartile range, which one disturbed sample does not move.
  size_t samples = 0;
  std::string skipped = {};  // Why there are no samples.
};

Summary Measure(const Benchmark& benchmark, const Options& options) {
  try {
    Effort effort = options.quick ? kQuickEffort : kFullEffort;
    effort.device = options.device;
    const Samples samples = benchmark.measure(effort);
    if (samples.empty()) throw std::runtime_error("it took no samples");
    return {.median = Quantile(samples, 0.5),
            .spread = Quantile(samples, 0.75) - Quantile(samples, 0.25),
            .samples = samples.size()};
  } catch (const Unavailable& reason) {
    return {.skipped = reason.what()};
  } catch (const std::exception& error) {
    throw std::runtime_error(fmt::format("{}: {}", benchmark.name, error.what()));
  }
}

void PrintNames(const Benchmarks& benchmarks, std::ostream& out) {
  for (const Benchmark& benchmark : benchmarks) out << benchmark.name << '\n';
}

void PrintTable(const Benchmarks& benchmarks, const Options& options, std::ostream& out) {
  size_t width = 0;
  for (const Benchmark& benchmark : benchmarks) width = std::max(width, benchmark.name.size());
  out << fmt::format("{:{}} {:>10} {:>10}  unit\n", "name", width, "median", "spread");
  for (const Benchmark& benchmark : benchmarks) {
    if (!out.flush()) return;  // Rows appear as they finish, for as long as they can be written.
    const Summary summary = Measure(benchmark, options);
    if (summary.samples == 0) {
      out << fmt::format("{:{}} skipped: {}\n", benchmark.name, width, summary.skipped);
      continue;
    }
    const int decimals = summary.median < 10 ? 2 : 1;
    out << fmt::format("{:{}} {:10.{}f} {:10.{}f}  {}\n", benchmark.name, width, summary.median,
                       decimals, summary.spread, decimals, benchmark.unit);
  }
}

void PrintJson(const Benchmarks& benchmarks, const Options& options, std::ostream& out) {
  trace::JsonWriter json(trace::JsonWriter::Numbers::kThreeDecimals);
  const auto add_row = [&](const Benchmark& benchmark) {
    json.Add("name", benchmark.name).Add("unit", benchmark.unit);
    if (options.list) return;
    const Summary summary = Measure(benchmark, options);
    if (summary.samples == 0) {
      json.Add("skipped", summary.skipped);
    } else {
      json.Add("median", summary.median)
          .Add("spread", summary.spread)
          .Add("samples", summary.samples);
    }
  };
  json.Add("quick", options.quick).AddList("benchmarks", [&] {
    for (const Benchmark& benchmark : benchmarks) json.Value([&] { add_row(benchmark); });
  });
  out << json.Finish() << '\n';
}

}  // namespace

int RunCommand(Benchmarks benchmarks, const Options& options, std::ostream& out,
               std::ostream& err) {
  std::erase_if(benchmarks, [&](const Benchmark& benchmark) {
    return benchmark.name.find(options.filter) == std::string::npos;
  });
  if (benchmarks.empty()) {
    return Fail(err, fmt::format("no benchmark's name contains '{}' (see --list)", options.filter));
  }
  try {
    if (options.json) {
      PrintJson(benchmarks, options, out);
    } else if (options.list) {
      PrintNames(benchmarks, out);
    } else {
      PrintTable(benchmarks, options, out);
    }
  } catch (const std::exception& error) {
    return Fail(err, error.what());
  }
  return out.flush() ? 0 : Fail(err, "cannot write the results");
}

int Fail(std::ostream& err, const std::string& cause, int status) {
  err << "eagervm-bench: " << trace::Printable(cause) << '\n';
  return status;
}

}  // namespace eagervm::bench
