#include "trace/read/read_trace.h"

#include <utility>
#include <vector>

#include "status_macros.h"
#include "trace/read/file_kind.h"
#include "trace/read/input.h"
#include "trace/read/kineto_durations.h"
#include "trace/read/kineto_match.h"
#include "trace/read/kineto_reader.h"
#include "trace/read/native_reader.h"
#include "trace/read/pytorch_reader.h"

namespace eagervm::trace {
namespace {

absl::Status AddProfile(const ReadOptions& options, PyTorchRun& run, RankFiles& files) {
  Input input(options.profile, options);
  const absl::StatusOr<FileKind> kind = OpenAndIdentify(input, "a Kineto profile");
  EAGERVM_TRY(kind.status());
  if (*kind == FileKind::kNativeTrace || *kind == FileKind::kPyTorchTrace) {
    return input.FileError(
        "this is a trace, not a Kineto profile; a profile is the file from export_chrome_trace");
  }
  EAGERVM_ASSIGN(files.profile, ReadKinetoProfile(input));
  Trace& trace = *files.trace;
  KeepCommonSteps(*files.profile, run, trace, input);
  AddDurations(*files.profile, run, trace, input);
  for (std::string& warning : input.Warnings()) trace.warnings.push_back(std::move(warning));
  return absl::OkStatus();
}

absl::StatusOr<RankFiles> ReadProfileAlone(Input& input) {
  EAGERVM_ASSIGN(RankProfile profile, ReadKinetoProfile(input));
  if (profile.events.empty()) {
    return input.FileError(
        "not a PyTorch profile: it is a Chrome trace without operators, launches or device work");
  }
  profile.warnings = input.Warnings();
  return RankFiles{std::nullopt, std::move(profile)};
}

absl::StatusOr<RankFiles> ReadFiles(const std::string& path, const ReadOptions& options,
                                    bool needs_trace) {
  Input input(path, options);
  const absl::StatusOr<FileKind> kind = OpenAndIdentify(input, "a trace");
  EAGERVM_TRY(kind.status());
  if (*kind == FileKind::kKinetoProfile) {
    if (!needs_trace && options.profile.empty()) return ReadProfileAlone(input);
    return input.FileError(
        "this is a Kineto profile (a Chrome trace), not an execution trace; record one with "
        "torch.profiler.ExecutionTraceObserver, and give this file as its profile");
  }
  const bool native = *kind == FileKind::kNativeTrace;
  if (native && !options.profile.empty()) {
    return input.FileError(
        "this is a native trace, which holds its own durations; a profile goes with a PyTorch "
        "execution trace");
  }
  PyTorchRun run;
  RankFiles files;
  EAGERVM_ASSIGN(files.trace,
                 native ? ReadNativeTrace(input) : ReadPyTorchTrace(input, options, run));
  files.trace->warnings = input.Warnings();
  if (!options.profile.empty()) EAGERVM_TRY(AddProfile(options, run, files));
  return files;
}

}  // namespace

absl::StatusOr<Trace> ReadTrace(const std::string& path, const ReadOptions& options) {
  EAGERVM_ASSIGN(RankFiles files, ReadFiles(path, options, /*needs_trace=*/true));
  return *std::move(files.trace);
}

absl::StatusOr<RankFiles> ReadRank(const std::string& path, const ReadOptions& options) {
  return ReadFiles(path, options, /*needs_trace=*/false);
}

}  // namespace eagervm::trace
