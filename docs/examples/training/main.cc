// train-mlp: trains a small classifier on Fashion-MNIST. docs/training.md walks through it.
#include <eagervm/comm/collectives.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <chrono>
#include <cinttypes>
#include <climits>
#include <cmath>
#include <cstdio>
#include <new>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "data.h"
#include "framework/check.h"
#include "framework/launcher.h"
#include "framework/team.h"
#include "framework/train.h"

namespace training {
namespace {

constexpr int kMaxDevices = 64;     // Each has threads of its own.
constexpr int kMaxIndex = 1 << 20;  // So that counting on from it cannot overflow.

struct Flags {
  std::string folder;
  int64_t hidden = kDefaultHidden;
  Schedule schedule;
  Device device;
  int devices = 1;
  bool json = false;
};

Device KnownDevice(const std::string& text) {
  const absl::StatusOr<Device> device = Device::Parse(text);
  if (!device.ok() || !(device->is_cpu() || device->type() == Device::Cuda().type())) {
    throw CLI::ValidationError("--device", "expected cpu, cpu:N or cuda:N, not '" + text + "'");
  }
  if (device->index() > kMaxIndex) throw CLI::ValidationError("--device", "the index is too large");
  return *device;
}

// Returns nothing after --help. Throws CLI::ParseError.
std::optional<Flags> ParseFlags(int argc, char** argv) {
  CLI::App app(
      "Trains a two-layer classifier on Fashion-MNIST.\n"
      "Each batch is split over all the devices, and under mpirun over those of every rank.",
      "train-mlp");
  app.option_defaults()->take_last()->disable_flag_override();
  Flags flags;
  const auto count = [&](const char* name, auto& value, const char* help, int most = INT_MAX) {
    app.add_option(name, value, help)->check(CLI::Range(1, most))->capture_default_str();
  };
  app.add_option("folder", flags.folder, "Where the data's four IDX files are")->required();
  count("--hidden", flags.hidden, "Units in the hidden layer");
  count("--batch", flags.schedule.batch, "Examples in a step");
  app.add_option("--lr", flags.schedule.learning_rate, "Learning rate")
      ->check(CLI::Number)
      ->capture_default_str();
  count("--steps", flags.schedule.steps, "Steps of gradient descent");
  app.add_option_function<std::string>(
      "--device", [&](const std::string& text) { flags.device = KnownDevice(text); },
      "cpu (the default), cpu:N or cuda:N");
  count("--devices", flags.devices, "Devices in each process, from --device on", kMaxDevices);
  app.add_flag("--program", flags.schedule.as_program,
               "Capture the step once, and run it as one operator");
  app.add_flag("--json", flags.json, "Print one JSON object: losses, test_accuracy and step_us");
  try {
    app.parse(argc, argv);
  } catch (const CLI::CallForHelp&) {
    if (IsFirstRank()) std::fputs(app.help().c_str(), stdout);
    return std::nullopt;
  } catch (const CLI::ArgumentMismatch&) {
    // For a switch that is given a value, CLI11 would not show what was typed.
    for (const std::string word : std::span(argv, argc)) {
      if (word.starts_with("--program=") || word.starts_with("--json=")) {
        throw CLI::ValidationError(word, "this option takes no value");
      }
    }
    throw;
  }
  if (const double rate = flags.schedule.learning_rate; !std::isfinite(rate) || rate < 0) {
    throw CLI::ValidationError("--lr", "expected a finite number that is not negative");
  }
  return flags;
}

struct Report {
  std::vector<float> losses;
  double test_accuracy = 0;
  double step_us = 0;
};

// Draws only on a terminal, and erases itself.
class ProgressLine {
 public:
  ~ProgressLine() {
    if (visible_) std::fputs("\r\033[K", stderr);
  }

  Progress Of(int64_t total) const {
    if (!visible_) return nullptr;
    return [total](int64_t steps, float loss) {
      std::fprintf(stderr, "\rstep %" PRId64 "/%" PRId64 "  loss %.4f\033[K", steps, total, loss);
    };
  }

 private:
  const bool visible_ = IsFirstRank() && isatty(STDERR_FILENO) != 0;
};

Report Run(const Flags& flags) {
  const ProgressLine line;  // Outlives the Context, and so the callbacks that draw it.
  const auto [context, group] = JoinTeam(flags.device, flags.devices);
  Mlp model(*context, group, flags.hidden);
  const Examples train = LoadExamples(*context, model.device(), flags.folder, "train");
  const Examples test = LoadExamples(*context, model.device(), flags.folder, "t10k");
  // Or the clock would count the conversion of the data, here and on slower ranks.
  if (group.info().has_remote()) Check(eagervm::ops::Barrier(group));
  Check(context->vm().Synchronize());

  Report report;
  const auto start = std::chrono::steady_clock::now();
  report.losses = Train(*context, model, train, flags.schedule, line.Of(flags.schedule.steps));
  const std::chrono::duration<double, std::micro> time = std::chrono::steady_clock::now() - start;
  report.step_us = time.count() / static_cast<double>(flags.schedule.steps);
  report.test_accuracy = model.Accuracy(test);
  return report;
}

void PrintJson(const Report& report) {
  const char* separator = "";
  std::printf("{\"losses\": [");
  for (const float loss : report.losses) {
    // JSON has no number for the loss of a run that has diverged.
    std::printf("%s%s", separator, std::isfinite(loss) ? std::to_string(loss).c_str() : "null");
    separator = ", ";
  }
  std::printf("], \"test_accuracy\": %.6f, \"step_us\": %.1f}\n", report.test_accuracy,
              report.step_us);
}

void PrintSummary(const Report& report) {
  std::printf("steps          %zu, at %.1f us each\n", report.losses.size(), report.step_us);
  std::printf("loss           %.4f first, %.4f last\n", report.losses.front(),
              report.losses.back());
  std::printf("test accuracy  %.4f\n", report.test_accuracy);
}

int Fail(const std::string& cause, int status = 1) {
  const std::string rank = LauncherRank().empty() ? "" : "rank " + LauncherRank() + ": ";
  std::fprintf(stderr, "train-mlp: %s%s\n", rank.c_str(), cause.c_str());
  return status;
}

int Main(int argc, char** argv) {
  try {
    if (const std::optional<Flags> flags = ParseFlags(argc, argv)) {
      const Report report = Run(*flags);
      if (IsFirstRank()) flags->json ? PrintJson(report) : PrintSummary(report);
    }
  } catch (const CLI::ParseError& error) {
    return Fail(std::string(error.what()) + " (see --help)", 2);
  } catch (const std::bad_alloc&) {
    return Fail("out of memory");
  } catch (const std::exception& error) {
    return Fail(error.what());
  }
  return std::fflush(stdout) == 0 && !std::ferror(stdout) ? 0 : Fail("cannot write the results");
}

}  // namespace
}  // namespace training

int main(int argc, char** argv) { return training::Main(argc, argv); }
