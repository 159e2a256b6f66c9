// Making a Vm, starting and stopping its profiler, and the embedder's own records.
#include <eagervm/profiler.h>
#include <fmt/format.h>
#include <unistd.h>

#include <utility>

#include "profile/decoder.h"
#include "profile/profiler.h"

namespace eagervm {

using internal::Engine;
using internal::Profiler;

// This is here because the core does not know the profiler, which every Vm has as its sink.
absl::StatusOr<std::unique_ptr<Vm>> Vm::CreateFor(absl::StatusCode /*abseil*/, VmOptions options) {
  return internal::ReportOutOfMemory([&]() -> absl::StatusOr<std::unique_ptr<Vm>> {
    EAGERVM_ASSIGN(auto engine, Engine::Start(std::move(options), std::make_unique<Profiler>()));
    std::unique_ptr<Vm> vm(internal::RetryAllocation([&] { return new Vm(engine); }));
    EAGERVM_TRY(RecordIfAsked(*engine));
    return vm;
  });
}

absl::Status Vm::StartProfiler(const ProfilerOptions& options) {
  EAGERVM_TRY(engine_->CheckCall("StartProfiler", Engine::kNothing));
  constexpr uint64_t kLeast = 4096;
  const uint64_t most = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) / 2;
  if (options.max_bytes < kLeast || options.max_bytes > most) {
    return absl::InvalidArgumentError(
        fmt::format("StartProfiler: max_bytes is {}, and must be from {} to half the memory, {}",
                    options.max_bytes, kLeast, most));
  }
  return internal::ReportOutOfMemory([&] {
    return Profiler::Of(*engine_).Start(*engine_, Profiler::kCallers,
                                        std::make_shared<internal::Recorder>(options.max_bytes));
  });
}

absl::StatusOr<Profile> Vm::StopProfiler() {
  EAGERVM_TRY(engine_->CheckCall("StopProfiler", Engine::kNotCaptured | Engine::kOutside));
  EAGERVM_ASSIGN(const auto recorder, Profiler::Of(*engine_).Stop(*engine_));
  return Profile(std::make_shared<const trace::Trace>(trace::Decode(*recorder, rank(), true)));
}

void Vm::RecordCounter(const Label& name, int64_t value) {
  if (!profiling() || engine_->forked()) return;
  Profiler::Of(*engine_).Annotate({name.c_str(), internal::NowInTicks(), 0, value});
}

void RecordEvent::Begin(Vm& vm, const Label& name, std::string_view detail) {
  vm_ = &vm;
  name_ = name;
  detail_ = detail;
  start_ = internal::NowInTicks();
}

void RecordEvent::Finish() {
  Engine& engine = *std::exchange(vm_, nullptr)->engine_;
  if (engine.forked()) return;
  Profiler::Of(engine).Annotate({name_.c_str(), start_, internal::NowInTicks(),
                                 internal::ThreadNumber(), std::move(detail_)});
}

}  // namespace eagervm
