// A chain of empty kernels through the Vm, and the same launches from a bare loop. Each sample does
// both in turn, so that a ratio compares like moments.
#include <memory>

#include "cuda/kernels.h"
#include "cuda/rows.h"

namespace eagervm::bench {
namespace {

// Fewer than VmOptions::max_in_flight, and than the driver queues before a launch blocks.
constexpr size_t kBurst = 500;

class Bare {
 public:
  void Launch() { RequireCuda(LaunchEmpty(stream_.get()), "cudaLaunchKernelEx"); }
  void Finish() { stream_.Synchronize(); }

 private:
  BareStream stream_;
};

class Scheduled {
 public:
  explicit Scheduled(Device device)
      : vm_(Require(Vm::Create(GpuOptions()))),
        stream_(Require(vm_->NewStream(device))),
        object_(vm_->NewObject()) {}

  void Launch() {
    Require(vm_->Submit(stream_, {.name = "empty", .writes = {object_}}, [this](StepContext& step) {
      ++launched_;
      return cuda::Check(LaunchEmpty(cuda::StreamOf(step)), "cudaLaunchKernelEx");
    }));
  }
  void Finish() { Require(vm_->Synchronize()); }
  uint64_t launched() const { return launched_; }

 private:
  alignas(64) uint64_t launched_ = 0;  // The worker writes it, so it has a line to itself.
  alignas(64) const std::unique_ptr<Vm> vm_;
  const Stream stream_;
  const Object object_;
};

enum class Span {
  kToCompletion,  // One long chain, until its last kernel has finished.
  kCallerOnly,    // The calls alone, in bursts that nothing holds back.
};

template <class Launcher>
double NsPerKernel(Launcher& launcher, size_t bursts, Span span) {
  const auto launch = [&](size_t count) {
    for (size_t i = 0; i < count; ++i) launcher.Launch();
  };
  double ns = 0;
  if (span == Span::kToCompletion) {
    ns = TimeNs([&] {
      launch(bursts * kBurst);
      launcher.Finish();
    });
  } else {
    for (size_t i = 0; i < bursts; ++i) {
      ns += TimeNs([&] { launch(kBurst); });
      launcher.Finish();
    }
  }
  return ns / static_cast<double>(bursts * kBurst);
}

struct Round {
  double bare;
  double scheduled;
  double ratio;
};

Samples Measure(const Effort& effort, Span span, double Round::* figure) {
  const size_t bursts = effort.tasks / 10 / kBurst;
  Bare bare;
  Scheduled scheduled(effort.device);
  uint64_t submitted = 0;
  return Repeat(effort, [&] {
    const double bare_ns = NsPerKernel(bare, bursts, span);
    const double scheduled_ns = NsPerKernel(scheduled, bursts, span);
    submitted += bursts * kBurst;
    CheckAgainstSerial("the count of launches", scheduled.launched(), submitted);
    return Round{bare_ns, scheduled_ns, scheduled_ns / bare_ns}.*figure;
  });
}

}  // namespace

void AddLaunchRows(Benchmarks& all) {
  const auto add = [&all](const char* name, const char* unit, Span span, double Round::* figure) {
    all.push_back(
        {name, unit, [=](const Effort& effort) { return Measure(effort, span, figure); }});
  };
  add("cuda/launch/bare", "ns/kernel", Span::kToCompletion, &Round::bare);
  add("cuda/launch/eagervm", "ns/kernel", Span::kToCompletion, &Round::scheduled);
  add("cuda/launch/over_bare", "ratio", Span::kToCompletion, &Round::ratio);
  add("cuda/submit/eagervm", "ns/kernel", Span::kCallerOnly, &Round::scheduled);
  add("cuda/submit/over_bare", "ratio", Span::kCallerOnly, &Round::ratio);
}

}  // namespace eagervm::bench
