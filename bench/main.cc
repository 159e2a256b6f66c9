// The command line of eagervm-bench. CLI11 is slow to compile, so only this file includes it.
#include <CLI/CLI.hpp>
#include <cstdlib>
#include <exception>
#include <iostream>
#include <sstream>
#include <string>
#include <utility>

#include "command.h"
#include "cuda/gpu.h"
#include "families.h"
#include "framework/launcher.h"
#include "mpi/ranks.h"
#include "tensor/trace_memory.h"

namespace {

using eagervm::Device;

Device KnownDevice(const std::string& text) {
  const absl::StatusOr<Device> device = Device::Parse(text);
  if (device.ok() && (device->is_cpu() || device->type() == Device::Cuda().type())) return *device;
  throw CLI::ValidationError("--device", "expected cpu, cpu:N or cuda:N, not '" + text + "'");
}

}  // namespace

int main(int argc, char** argv) {
  namespace bench = eagervm::bench;
  // The variable is meant for the user's program. The benchmarks would write over that program's
  // recording, which may be the input, and would measure the profiler.
  unsetenv("EAGERVM_TRACE");
  CLI::App app("Measures the eagervm scheduler, and checks every result against a serial run.",
               "eagervm-bench");
  app.footer(
      "The spread is the interquartile range of the samples, in the same unit.\nUnder mpirun it "
      "has only the rows for MPI.");
  const bool launched = !training::LauncherRank().empty();
  std::ostringstream unseen;
  std::ostream& out = training::IsFirstRank() ? std::cout : unseen;
  app.set_version_flag("--version", "eagervm-bench " EAGERVM_BENCH_VERSION);
  bench::Options options;
  app.add_flag("--list", options.list, "Print the benchmarks' names and run nothing");
  app.add_option("--filter", options.filter, "Only the benchmarks whose name contains TEXT");
  app.add_flag("--json", options.json, "Print one JSON object instead of a table");
  app.add_flag("--quick", options.quick, "Fewer and shorter samples: a check, not a measurement");
  app.add_option_function<std::string>(
         "--device", [&](const std::string& text) { options.device = KnownDevice(text); },
         "cpu (the default), cpu:N, or cuda:N, which has benchmarks of its own")
      ->type_name("DEVICE");
  bench::Benchmarks benchmarks = bench::AllBenchmarks();
#ifdef EAGERVM_BENCH_TENSOR
  app.add_option_function<std::string>(
         "--trace",
         [&](const std::string& path) { benchmarks.push_back(bench::TraceMemory(path)); },
         "Add a row for the allocations of this PyTorch execution trace")
      ->type_name("FILE")
      ->check(CLI::ExistingPath);
  app.callback([&] {
    if (app.count("--trace") != 0 && !options.device.is_cpu()) {
      throw CLI::ValidationError("--trace", "its row does not use a GPU");
    }
    if (app.count("--trace") != 0 && launched) {
      throw CLI::ValidationError("--trace", "its row does not use MPI");
    }
  });
#endif
  try {
    app.parse(argc, argv);
    if (launched && !options.device.is_cpu()) {
      throw CLI::ValidationError("--device", "the rows for MPI do not use a GPU");
    }
  } catch (const CLI::Success& help_or_version) {
    return app.exit(help_or_version, out);
  } catch (const CLI::ParseError& error) {
    return bench::Fail(std::cerr, std::string(error.what()) + " (see --help)", bench::kExitUsage);
  }
  try {
    if (launched) benchmarks = bench::MpiBenchmarks();
    if (!options.device.is_cpu()) benchmarks = bench::GpuBenchmarks(options.device.index());
  } catch (const std::exception& error) {
    return bench::Fail(std::cerr, error.what());
  }
  return bench::RunCommand(std::move(benchmarks), options, out, std::cerr);
}
