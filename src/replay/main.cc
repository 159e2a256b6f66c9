// The command line of eagervm-replay. CLI11 is slow to compile, so only this file includes it.
#include <CLI/CLI.hpp>
#include <charconv>
#include <climits>
#include <cstdint>
#include <cstdlib>
#include <exception>
#include <functional>
#include <map>
#include <new>
#include <string>
#include <utility>
#include <vector>

#include "replay/commands.h"
#include "replay/console.h"
#include "trace/analysis/plan.h"

namespace eagervm::replay {
namespace {

constexpr int kExitFailure = 1;
constexpr int kExitUsage = 2;

template <class T>
bool ParseAll(std::string_view text, T& value) {
  const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && stop == text.data() + text.size();
}

Device KnownDevice(const std::string& text) {
  const absl::StatusOr<Device> device = Device::Parse(text);
  if (device.ok() && (device->is_cpu() || device->type() == Device::Cuda().type())) return *device;
  throw CLI::ValidationError("--device", "expected cpu, cpu:N or cuda:N, not '" + text + "'");
}

bool ParseFactor(std::string_view text, double& factor) {
  return ParseAll(text, factor) && factor >= 0 && factor <= 1e6;
}

trace::Scale ParseScale(const std::string& text) {
  const size_t equals = text.rfind('=');
  double factor = 0;
  if (equals != text.npos && ParseFactor(std::string_view(text).substr(equals + 1), factor)) {
    return {text.substr(0, equals), factor};
  }
  throw CLI::ValidationError(
      "--scale", "expected NAME=FACTOR with a factor from 0 to 1000000, not '" + text + "'");
}

// Declares a subcommand's options, which all go to one Options.
class Subcommand {
 public:
  using Parse = std::function<void(const std::string&)>;

  Subcommand(CLI::App& app, Options& options) : app_(app), options_(options) {
    Flag("--json", options.json, "Print one JSON object instead of a summary");
  }

  Subcommand& Flag(const std::string& name, bool& flag, const std::string& help) {
    app_.add_flag(name, flag, help);
    return *this;
  }

  Subcommand& Value(const std::string& name, const std::string& type, const std::string& help,
                    const Parse& parse) {
    Add(name, type, help, parse);
    return *this;
  }

  Subcommand& Repeated(const std::string& name, const std::string& type, const std::string& help,
                       const Parse& parse) {
    Add(name, type, help, parse)->take_all();
    return *this;
  }

  // CLI11's own range check calls "2.5" out of range, and its conversion reads "010" as octal.
  Subcommand& Number(const std::string& name, int64_t least, int64_t most, const std::string& help,
                     const std::function<void(int64_t)>& set) {
    return Value(name, "N", help, [=](const std::string& text) {
      int64_t value = 0;
      if (ParseAll(text, value) && value >= least && value <= most) return set(value);
      throw CLI::ValidationError(name, "expected a whole number from " + std::to_string(least) +
                                           " to " + std::to_string(most) + ", not '" + text + "'");
    });
  }

  Subcommand& OneTrace() {
    Add("TRACE", "FILE", "A native or PyTorch execution trace, plain or gzip",
        [&inputs = options_.inputs](const std::string& path) { inputs.traces.push_back(path); })
        ->required();
    return *this;
  }

  Subcommand& Ranks() {
    app_.add_option(
            "TRACE", options_.inputs.traces,
            "For each rank a PyTorch profile or a trace, plain or gzip; or a folder of them")
        ->type_name("FILE")
        ->required();
    return *this;
  }

  Subcommand& ImportOptions() {
    Inputs& inputs = options_.inputs;
    return Repeated("--profile", "KINETO",
                    "The profile that has a PyTorch trace's durations; one for each trace",
                    [&inputs](const std::string& path) { inputs.profiles.push_back(path); })
        .Number("--step", 0, trace::kNone - 1, "Keep only this training step",
                [&inputs](int64_t step) { inputs.step = step; })
        .Flag("--byte-ranges", inputs.byte_ranges,
              "Order a PyTorch trace's tensors by the bytes that they touch, not by whole storages")
        .Flag("--host-waits", inputs.host_waits, "Make all that follows .item() wait for it");
  }

  Subcommand& Factor(const std::string& name, double& factor, const std::string& help) {
    return Value(name, "F", help, [name, &factor](const std::string& text) {
      if (ParseFactor(text, factor)) return;
      throw CLI::ValidationError(name, "expected a factor from 0 to 1000000, not '" + text + "'");
    });
  }

  Subcommand& ChangeOptions() {
    trace::Changes& changes = options_.changes;
    return Factor("--host-scale", changes.host,
                  "Multiply the host's time, but for loading and waiting")
        .Factor("--input-scale", changes.input, "Multiply the time in data loaders")
        .Factor("--device-scale", changes.device, "Multiply device work other than communication")
        .Factor("--communication-scale", changes.communication, "Multiply the time of collectives")
        .Repeated(
            "--scale", "NAME=FACTOR",
            "Multiply the time of an operator, a kernel or a label; may be repeated",
            [&changes](const std::string& text) { changes.scales.push_back(ParseScale(text)); })
        .Flag("--without-syncs", changes.without_syncs, "The host never waits for the device")
        .Number("--punctual-rank", 0, INT_MAX, "No other rank waits for this one",
                [&changes](int64_t rank) { changes.punctual_rank = rank; });
  }

  Subcommand& Streams(const std::string& help) {
    return Number("--streams", 1, trace::kMaxPlannedStreams, help,
                  [&options = options_](int64_t streams) { options.streams = streams; });
  }

  Subcommand& Output(const std::string& help) {
    Add("-o,--output", "FILE", help, [&options = options_](const std::string& path) {
      if (path.empty()) throw CLI::ValidationError("--output", "expected a file's name");
      options.output = path;
    })->required();
    return *this;
  }

 private:
  CLI::Option* Add(const std::string& name, const std::string& type, const std::string& help,
                   const Parse& parse) {
    const auto parse_each = [parse](const std::vector<std::string>& values) {
      for (const std::string& value : values) parse(value);
      return true;
    };
    return app_.add_option(name, CLI::callback_t(parse_each), help)->type_name(type);
  }

  CLI::App& app_;
  Options& options_;
};

using Commands = std::map<const CLI::App*, absl::Status (*)(const Options&)>;

Commands Declare(CLI::App& app, Options& options) {
  Commands commands;
  const auto add = [&](const char* name, Commands::mapped_type command, const char* help) {
    CLI::App* const subcommand = app.add_subcommand(name, help);
    commands[subcommand] = command;
    return Subcommand(*subcommand, options);
  };
  add("analyze", AnalyzeCommand, "Say why a run takes as long as it does, and what would help")
      .Ranks()
      .ImportOptions()
      .Number("--why", 1, trace::kNone, "Say what instruction N, from 1, waits for",
              [&options](int64_t number) { options.why = number; });
  add("whatif", WhatIfCommand,
      "Predict the time with a faster host, device or operator, or on more streams")
      .Ranks()
      .ImportOptions()
      .ChangeOptions();
  add("timeline", TimelineCommand, "Draw the threads and streams, for Perfetto or as a picture")
      .Ranks()
      .Output("A picture if it ends in .svg, and otherwise Chrome trace JSON")
      .ImportOptions()
      .ChangeOptions()
      .Streams("Predict for this many streams (default: the observed times, or else 4)");
  add("report", ReportCommand, "Write the analysis and a timeline as one web page")
      .Ranks()
      .Output("The HTML file")
      .ImportOptions();
  add("run", RunCommand, "Run a trace on the VM and verify it against a serial run")
      .OneTrace()
      .ImportOptions()
      .Streams("The number of streams (default 4)")
      .Value("--device", "DEVICE", "Where the streams are: cpu (the default), cpu:N or cuda:N",
             [&options](const std::string& text) { options.device = KnownDevice(text); })
      .Flag("--pool", options.pool,
            "Use one pool with a worker for each stream, and let it place them")
      .Flag("--timed", options.timed, "Each instruction takes its duration")
      .Flag("--kernels", options.kernels, "Built-in operators run their kernels on seeded inputs");
  add("check", CheckCommand, "Verify the order of a recorded run").OneTrace();
  add("convert", ConvertCommand, "Write a trace in the native format")
      .OneTrace()
      .Output("Compressed if it ends in .gz")
      .ImportOptions();
  return commands;
}

// What is wrong with the options together, or null.
const char* Contradiction(const Options& options) {
  const Inputs& inputs = options.inputs;
  if (!inputs.profiles.empty() && inputs.profiles.size() != inputs.traces.size()) {
    return "give --profile once for each trace, in the same order";
  }
  for (const std::string& profile : inputs.profiles) {
    if (profile.empty()) return "--profile: expected a file's name";
  }
  if (options.streams && options.changes.any())
    return "--streams cannot go with a change to the observed run";
  if (options.timed && options.kernels) return "--timed and --kernels exclude each other";
  if ((options.timed || options.kernels) && !options.device.is_cpu()) {
    return "--timed and --kernels need a CPU for --device";
  }
  return nullptr;
}

int UsageError(const CLI::App& app, const std::string& cause) {
  const std::vector<CLI::App*> chosen = app.get_subcommands();
  PrintError(
      cause +
      (chosen.empty()
           ? " (usage: eagervm-replay analyze|whatif|timeline|report|run|check|convert TRACE)"
           : " (for usage: eagervm-replay " + chosen[0]->get_name() + " --help)"));
  return kExitUsage;
}

int Main(int argc, char** argv) {
  CLI::App app("Analyses and replays recorded programs on the eagervm scheduler.",
               "eagervm-replay");
  app.set_version_flag("--version", "eagervm-replay " EAGERVM_REPLAY_VERSION);
  // Not required here, so that a misspelt subcommand is named in the error.
  app.require_subcommand(0, 1);
  Options options;
  const Commands commands = Declare(app, options);
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& help_or_version) {
    return app.exit(help_or_version);
  } catch (const CLI::ParseError& error) {
    return UsageError(app, error.what());
  }
  if (app.get_subcommands().empty()) return UsageError(app, "A subcommand is required");
  if (const char* const cause = Contradiction(options)) return UsageError(app, cause);
  const CLI::App* const command = app.get_subcommands()[0];
  const bool takes_ranks = command->get_option("TRACE")->get_items_expected_max() > 1;
  absl::Status status = takes_ranks ? ExpandFolders(options.inputs) : absl::OkStatus();
  if (status.ok()) status = commands.at(command)(options);
  if (status.ok()) return 0;
  PrintError(std::string(status.message()));
  return kExitFailure;
}

}  // namespace
}  // namespace eagervm::replay

int main(int argc, char** argv) {
  // The variable is meant for the user's program. The Vms of this tool would write over that
  // program's recording, which is most likely the input.
  unsetenv("EAGERVM_TRACE");
  try {
    return eagervm::replay::Main(argc, argv);
  } catch (const std::bad_alloc&) {
    eagervm::replay::PrintError("out of memory");
  } catch (const std::exception& error) {
    eagervm::replay::PrintError(error.what());
  }
  return eagervm::replay::kExitFailure;
}
