// EAGERVM_TRACE: a thread writes a Vm's recording to a file as it goes.
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <map>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "fork_check.h"
#include "keep.h"
#include "mutex.h"
#include "profile/decoder.h"
#include "profile/profiler.h"
#include "trace/native_writer.h"

namespace eagervm::internal {
namespace {

// A crash loses about this much.
constexpr std::chrono::milliseconds kFlushPeriod{50};

const ForkCheck kSinceLoading;

class TraceFile {
 public:
  TraceFile(Engine& engine, std::string path)
      : engine_(engine), output_(std::move(path), trace::Output::Mode::kStreaming) {}

  absl::Status Start() {
    WriteNativeHeader(trace::Decode(recorder_, engine_.options().rank, false), output_);
    if (absl::Status status = output_.Flush(); !status.ok()) return status;
    writer_ = std::thread(&TraceFile::Write, this);
    return absl::OkStatus();
  }

  // Thread-safe, and does nothing the second time.
  void Close() {
    const Lock lock(mutex_);
    if (!writer_.joinable()) return;
    stop_.Unpark();
    writer_.join();
  }

  Recorder& recorder() { return recorder_; }

 private:
  void Write() {
    absl::Status status;
    uint64_t dropped = 0;
    for (bool last = false; !last && status.ok();) {
      last = stop_.Park(kFlushPeriod);
      const trace::Trace part = trace::Decode(recorder_, engine_.options().rank, last);
      dropped += part.dropped;
      WriteNativeRecords(part, output_);
      status = last ? output_.Close() : output_.Flush();
    }
    if (dropped != 0) {
      status.Update(absl::ResourceExhaustedError(
          fmt::format("{} records came faster than they could be written", dropped)));
    }
    if (status.ok()) return;
    // The logger is the only code of the embedder's that this thread calls.
    RunBetweenHooks(engine_.options(), "evm-trace",
                    [&] { WarnIfError(engine_.options(), "EAGERVM_TRACE is incomplete", status); });
  }

  Engine& engine_;
  Recorder recorder_{ProfilerOptions().max_bytes};
  trace::Output output_;
  Parker stop_;
  Mutex mutex_;  // For Close.
  std::thread writer_;
};

// A process's files, so that none is written twice and all are finished at exit.
struct TraceFiles {
  static inline std::atomic<TraceFiles*> current = nullptr;

  // A forked child gets its own, since the parent's lock may be held.
  static TraceFiles& OfProcess() {
    for (TraceFiles* known = current.load();;) {
      if (known != nullptr && !known->process.forked()) return *known;
      auto own = std::make_shared<TraceFiles>();
      if (!current.compare_exchange_strong(known, own.get())) continue;
      KeepForever(own);
      return *own;
    }
  }

  void CloseAll() {
    const Lock lock(mutex);
    for (const auto& weak : open) {
      if (const std::shared_ptr<TraceFile> file = weak.lock()) file->Close();
    }
  }

  // What would share a file with another Vm gets a tag before its extensions.
  std::string PathFor(std::string path, int rank) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    std::string tag =
        rank != 0 && path.find("%r") == std::string::npos ? fmt::format(".rank{}", rank) : "";
    for (size_t at = 0; (at = path.find("%r", at)) != std::string::npos;) {
      path.replace(at, 2, std::to_string(rank));
    }
    if (trace::Output::IsSpecial(path)) return path;
    if (is_child) tag += fmt::format(".pid{}", getpid());
    if (const int count = ++uses[path + tag]; count > 1) tag += fmt::format(".{}", count);
    const size_t name = path.rfind('/') + 1;  // 0 if there is no folder.
    return path.insert(std::min(path.find('.', name + 1), path.size()), tag);
  }

  const ForkCheck process;
  Mutex mutex;
  bool is_child ABSL_GUARDED_BY(mutex) = kSinceLoading.forked();
  std::map<std::string, int> uses ABSL_GUARDED_BY(mutex);
  std::vector<std::weak_ptr<TraceFile>> open ABSL_GUARDED_BY(mutex);
};

// Later than an exit handler would be, so that a static Vm has finished its work by now.
[[gnu::destructor]] void CloseTraceFiles() {
  TraceFiles* const files = TraceFiles::current.load();
  if (files != nullptr && !files->process.forked()) files->CloseAll();
}

}  // namespace

absl::Status RecordIfAsked(Engine& engine) {
  const char* const pattern = secure_getenv("EAGERVM_TRACE");
  if (pattern == nullptr || *pattern == '\0') return absl::OkStatus();
  TraceFiles& files = TraceFiles::OfProcess();
  const Lock lock(files.mutex);
  std::shared_ptr<TraceFile> file;
  const auto start = [&]() ABSL_NO_THREAD_SAFETY_ANALYSIS {  // It cannot see through Guarded.
    file = std::make_shared<TraceFile>(engine, files.PathFor(pattern, engine.options().rank));
    return file->Start();
  };
  absl::Status status = Guarded(start);
  if (absl::IsAlreadyExists(status)) {  // A program that this one's parent ran, most likely.
    files.is_child = true;
    status = Guarded(start);
  }
  if (!status.ok()) return {status.code(), "EAGERVM_TRACE: " + std::string(status.message())};
  std::erase_if(files.open, [](const auto& weak) { return weak.expired(); });
  files.open.push_back(file);
  return Profiler::Of(engine).Start(engine, Profiler::kEnvironments, {file, &file->recorder()},
                                    [file] { file->Close(); });
}

}  // namespace eagervm::internal
