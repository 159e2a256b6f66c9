#include "replay/load.h"

#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <map>
#include <utility>

#include "replay/console.h"
#include "status_macros.h"
#include "trace/analysis/native_profile.h"
#include "trace/analysis/selection.h"
#include "trace/read/file_kind.h"
#include "trace/read/read_trace.h"
#include "trace/text.h"

namespace eagervm::replay {
namespace {

bool SameFile(const std::string& first, const std::string& second) {
  struct stat a = {};
  struct stat b = {};
  return stat(first.c_str(), &a) == 0 && stat(second.c_str(), &b) == 0 && a.st_dev == b.st_dev &&
         a.st_ino == b.st_ino;
}

// `>> trace.jsonl` would add the report to the trace. A terminal or a socket can be both.
absl::Status CheckStandardOutput(const Inputs& inputs) {
  struct stat info = {};
  if (fstat(STDOUT_FILENO, &info) != 0 || !S_ISREG(info.st_mode)) return absl::OkStatus();
  return CheckOutput("/dev/stdout", inputs);
}

absl::Status KeepStep(uint32_t step, trace::RankProfile& profile) {
  std::vector<uint32_t> steps;
  for (const std::string& name : profile.names) {
    if (const std::optional<uint32_t> number = trace::ProfilerStepNumber(name))
      steps.push_back(*number);
  }
  std::ranges::sort(steps);
  EAGERVM_TRY(trace::CheckStep(step, steps));
  profile.steps = {step, step};
  return absl::OkStatus();
}

absl::Status KeepStep(uint32_t step, trace::RankFiles& files) {
  if (!files.trace) return KeepStep(step, *files.profile);
  EAGERVM_TRY(trace::SelectStep(step, *files.trace));
  if (files.profile && !KeepStep(step, *files.profile).ok()) {
    files.trace->warnings.emplace_back(
        "the profile does not mark that step, so only its durations are used");
    files.profile.reset();
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<trace::RankFiles>> LoadFiles(const Inputs& inputs, bool supplements,
                                                        bool needs_traces) {
  EAGERVM_TRY(CheckStandardOutput(inputs));
  Progress progress;
  std::vector<trace::RankFiles> ranks;
  for (const std::string& path : inputs.traces) {
    trace::ReadOptions options;
    if (!inputs.profiles.empty()) options.profile = inputs.profiles[ranks.size()];
    options.byte_ranges = inputs.byte_ranges;
    options.supplements = supplements;
    const std::string place = inputs.traces.size() > 1
                                  ? fmt::format(" {} of {}", ranks.size() + 1, inputs.traces.size())
                                  : "";
    options.progress = [&](uint64_t done, uint64_t total) {
      progress.Show(total > 0 ? fmt::format("reading{}: {}%", place, 100 * done / total)
                              : fmt::format("reading{}: {} MiB", place, done >> 20));
    };
    trace::RankFiles& files = ranks.emplace_back();
    if (needs_traces) {
      EAGERVM_ASSIGN(files.trace, trace::ReadTrace(path, options));
    } else {
      EAGERVM_ASSIGN(files, trace::ReadRank(path, options));
    }
    if (inputs.step) {
      const absl::Status status = KeepStep(*inputs.step, files);
      if (!status.ok()) return absl::NotFoundError(path + ": " + std::string(status.message()));
    }
    if (!files.trace) continue;
    if (inputs.host_waits) trace::AddHostWaits(*files.trace);
    if (files.trace->dropped > 0) {
      files.trace->warnings.push_back(
          fmt::format("{}: the profiler dropped {} records, so the run is incomplete",
                      trace::Printable(path), files.trace->dropped));
    }
  }
  return ranks;
}

absl::StatusOr<std::vector<std::string>> RanksInFolder(const std::string& folder) {
  std::map<trace::FileKind, std::vector<std::string>> by_kind;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(folder, error)) {
    std::filesystem::path name = entry.path().filename();
    if (name.extension() == ".gz") name = name.stem();
    if (name.extension() != ".json" && name.extension() != ".jsonl") continue;
    if (name.string().starts_with('.') || entry.is_directory()) continue;
    const trace::ReadOptions options;
    trace::Input input(entry.path(), options);
    const absl::StatusOr<trace::FileKind> kind = OpenAndIdentify(input, "a profile or a trace");
    // Other JSON, such as PyTorch's memory timeline, is often kept beside the profiles.
    if (!kind.ok() && input.window().starts_with('[')) continue;
    EAGERVM_TRY(kind.status());
    by_kind[*kind].push_back(entry.path());
  }
  if (error) return absl::UnavailableError(folder + ": cannot open: " + error.message());
  using enum trace::FileKind;
  for (const trace::FileKind kind : {kKinetoProfile, kNativeTrace, kPyTorchTrace}) {
    std::vector<std::string>& paths = by_kind[kind];
    std::ranges::sort(paths, [](const std::string& a, const std::string& b) {
      return strverscmp(a.c_str(), b.c_str()) < 0;
    });
    if (!paths.empty()) return paths;
  }
  return absl::NotFoundError(
      folder +
      ": the folder has no profile or trace that ends in .json, .jsonl or either with .gz");
}

}  // namespace

absl::StatusOr<std::vector<trace::Trace>> LoadTraces(const Inputs& inputs, bool supplements) {
  EAGERVM_ASSIGN(auto ranks, LoadFiles(inputs, supplements, /*needs_traces=*/true));
  std::vector<trace::Trace> traces;
  traces.reserve(ranks.size());
  for (trace::RankFiles& files : ranks) traces.push_back(*std::move(files.trace));
  return traces;
}

absl::Status ExpandFolders(Inputs& inputs) {
  if (!inputs.profiles.empty()) return absl::OkStatus();  // Each goes with one named file.
  std::vector<std::string> paths;
  for (const std::string& path : inputs.traces) {
    if (std::error_code ignored; !std::filesystem::is_directory(path, ignored)) {
      paths.push_back(path);
      continue;
    }
    EAGERVM_ASSIGN(const std::vector<std::string> ranks, RanksInFolder(path));
    paths.insert(paths.end(), ranks.begin(), ranks.end());
  }
  inputs.traces = std::move(paths);
  return absl::OkStatus();
}

absl::StatusOr<LoadedRun> LoadRun(const Inputs& inputs, bool supplements) {
  EAGERVM_ASSIGN(auto ranks, LoadFiles(inputs, supplements, /*needs_traces=*/false));
  LoadedRun run;
  std::vector<trace::RankProfile> profiles;
  for (trace::RankFiles& files : ranks) {
    if (files.profile) run.has_profiles = true;
    if (!files.profile) files.profile = ProfileOf(*files.trace);
    if (files.profile && !files.profile->events.empty())
      profiles.push_back(*std::move(files.profile));
    if (!files.trace) continue;
    run.warnings.insert(run.warnings.end(), files.trace->warnings.begin(),
                        files.trace->warnings.end());
    run.traces.push_back(*std::move(files.trace));
  }
  if (!run.traces.empty() && run.traces.size() != ranks.size()) {
    return absl::InvalidArgumentError(
        "some of the files are profiles and some are traces; give a trace's profile with "
        "--profile");
  }
  if (profiles.size() != ranks.size()) return run;
  if (inputs.step && !run.has_profiles) {
    // Only that step's instructions are left, whether or not a range marks it.
    for (trace::RankProfile& profile : profiles) KeepStep(*inputs.step, profile).IgnoreError();
  }
  run.job = ObserveJob(std::move(profiles));
  run.warnings.insert(run.warnings.end(), run.job->warnings.begin(), run.job->warnings.end());
  return run;
}

absl::Status NeedsObservedTimes(std::string_view what) {
  return absl::FailedPreconditionError(
      fmt::format("{} needs observed times: give a profile, a PyTorch trace with its --profile, or "
                  "a recorded run",
                  what));
}

absl::Status CheckChanges(const trace::Changes& changes, const LoadedRun& run) {
  trace::Changes others = changes;
  others.scales.clear();
  if (!run.job) return others.any() ? NeedsObservedTimes("that change") : absl::OkStatus();
  const std::vector<trace::ObservedRank>& ranks = run.job->ranks;
  for (const trace::Scale& scale : changes.scales) {
    const auto has_name = [&](const trace::ObservedRank& rank) {
      return scale.MatchesAny(rank.profile.names);
    };
    const auto has_operator = [&](const trace::Trace& trace) {
      return scale.MatchesAny(trace.names);
    };
    if (std::ranges::any_of(ranks, has_name) || std::ranges::any_of(run.traces, has_operator))
      continue;
    return absl::NotFoundError("cannot scale " + trace::Excerpt(scale.name) +
                               ": no instruction, kernel or label has that name");
  }
  if (changes.punctual_rank &&
      std::ranges::count(ranks, *changes.punctual_rank, &trace::ObservedRank::number) == 0) {
    return absl::NotFoundError(fmt::format("there is no rank {}", *changes.punctual_rank));
  }
  return absl::OkStatus();
}

std::string TitleOf(const Inputs& inputs) {
  const std::string& first = inputs.traces[0];
  const std::string name = first.substr(first.rfind('/') + 1);
  const size_t others = inputs.traces.size() - 1;
  return others > 0 ? fmt::format("{} and {}", name, CountText(others, "more rank")) : name;
}

absl::Status CheckOutput(const std::string& output, const Inputs& inputs) {
  for (const std::vector<std::string>* paths : {&inputs.traces, &inputs.profiles}) {
    for (const std::string& path : *paths) {
      if (!SameFile(output, path)) continue;
      return absl::InvalidArgumentError(output + ": the output would overwrite an input");
    }
  }
  return absl::OkStatus();
}

bool IsStandardOutput(const std::string& path) { return SameFile(path, "/dev/stdout"); }

}  // namespace eagervm::replay
