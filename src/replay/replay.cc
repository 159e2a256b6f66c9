#include "replay/replay.h"

#include <eagervm/eagervm.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "replay/checksum.h"
#include "replay/gpu.h"
#include "replay/submissions.h"
#include "status_macros.h"

namespace eagervm::replay {
namespace {

using PassTime = std::chrono::duration<double, std::micro>;

// One pass over a short trace would mostly time the threads' start. A long one needs no repeating.
constexpr int kMaxPasses = 5;
constexpr std::chrono::seconds kLongPass(2);

class Passes {
 public:
  Passes(Vm& vm, const trace::Trace& trace, const ReplayOptions& options)
      : vm_(vm), options_(options), submissions_(vm, trace) {
    kinds_.reserve(trace.instructions.size());
    for (const trace::Instruction& each : trace.instructions) kinds_.push_back(each.kind);
  }

  absl::Status MakeStreams(const trace::Trace& trace) {
    // The control stream can neither launch a kernel nor block.
    const bool has_sources = options_.device.is_cpu() && !options_.work;
    std::map<int, Stream> made;
    for (size_t i = 0; i < trace.instructions.size(); ++i) {
      if (has_sources && trace.instructions[i].accesses.empty()) {
        streams_.push_back(vm_.control_stream());
        continue;
      }
      Stream& stream = made[options_.pool > 0 ? 0 : options_.plan[i]];
      if (!stream) {
        EAGERVM_ASSIGN(stream, options_.pool > 0
                                   ? vm_.NewPool(options_.device, {.workers = options_.pool})
                                   : vm_.NewStream(options_.device));
      }
      streams_.push_back(stream);
    }
    return absl::OkStatus();
  }

  // Each returns the total.
  absl::StatusOr<uint64_t> RunOnHost(const ChecksumLayout& layout) {
    Checksum checksum(layout);
    if (options_.work) {
      EAGERVM_TRY(Run([&](size_t i) {
        return [this, &checksum, i] {
          checksum.Execute(i);
          return options_.work(i);
        };
      }));
    } else {
      EAGERVM_TRY(Run([&](size_t i) { return [&checksum, i] { checksum.Execute(i); }; }));
    }
    return checksum.Total();
  }
  absl::StatusOr<uint64_t> RunOnGpu(GpuChecksum& checksum) {
    EAGERVM_TRY(Run([&](size_t i) {
      return [&checksum, i](StepContext& context) { return checksum.Launch(i, context); };
    }));
    return checksum.TotalAndReset();
  }

  const std::vector<PassTime>& times() const { return times_; }
  bool ran_every_callback() const { return callbacks_owed_ == 0; }

 private:
  // Instruction i has the step `step_of(i)`. No step is left when this returns, even with an error.
  template <class StepOf>
  absl::Status Run(StepOf step_of) {
    const bool brief = !options_.work;
    const auto start = std::chrono::steady_clock::now();
    absl::Status status;
    for (size_t i = 0; i < kinds_.size() && status.ok(); ++i) {
      if (kinds_[i] != trace::Kind::kInstruction) {
        status = SubmitSequential(i);
        continue;
      }
      Instruction instruction = submissions_[i];
      instruction.brief = brief;
      status = vm_.Submit(streams_[i], instruction, step_of(i));
    }
    status.Update(vm_.Synchronize());
    times_.emplace_back(std::chrono::steady_clock::now() - start);
    return status;
  }

  absl::Status SubmitSequential(size_t index) {
    if (kinds_[index] == trace::Kind::kBarrier) return vm_.SubmitBarrier();
    ++callbacks_owed_;
    const auto callback = [this, index](const absl::Status&) {
      --callbacks_owed_;
      return options_.work ? options_.work(index) : absl::OkStatus();
    };
    return kinds_[index] == trace::Kind::kInferCallback
               ? vm_.SubmitInferCallback(vm_.rank(), callback)
               : vm_.SubmitComputeCallback(vm_.rank(), callback);
  }

  Vm& vm_;
  const ReplayOptions& options_;
  const Submissions submissions_;
  std::vector<trace::Kind> kinds_;  // These two for each instruction.
  std::vector<Stream> streams_;
  std::atomic<int64_t> callbacks_owed_ = 0;
  std::vector<PassTime> times_;
};

}  // namespace

absl::StatusOr<ReplayResult> Replay(const trace::Trace& trace, const ReplayOptions& options) {
  const bool on_host = options.device.is_cpu();
  const ChecksumLayout layout(trace);
  VmOptions vm_options;
  std::unique_ptr<GpuChecksum> gpu;
  if (!on_host) {
    EAGERVM_ASSIGN(vm_options, UseGpu(options.device.index()));
    EAGERVM_ASSIGN(gpu, GpuChecksum::Create(layout));
  }
  EAGERVM_ASSIGN(const std::unique_ptr<Vm> vm, Vm::Create(std::move(vm_options)));
  Passes passes(*vm, trace, options);
  EAGERVM_TRY(passes.MakeStreams(trace));

  const uint64_t expected = SerialChecksum(trace, layout);
  ReplayResult result = {.verified = true};
  do {
    ++result.passes;
    if (options.before_pass) options.before_pass(result.passes);
    EAGERVM_ASSIGN(const uint64_t total,
                   on_host ? passes.RunOnHost(layout) : passes.RunOnGpu(*gpu));
    if (total != expected || !passes.ran_every_callback()) result.verified = false;
  } while (result.passes < kMaxPasses && passes.times()[0] < kLongPass);
  std::vector<PassTime> times = passes.times();
  std::ranges::sort(times);
  result.median_us = times[times.size() / 2].count();
  return result;
}

}  // namespace eagervm::replay
