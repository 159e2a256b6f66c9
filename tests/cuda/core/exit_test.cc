// A static Vm that is older than the first CUDA call is destroyed after CUDA has been unloaded. The
// work that main leaves queued must finish before that. Later work must fail without calling CUDA,
// which the simulated runtime would report.
#include <eagervm/cuda/backend.h>
#include <eagervm/eagervm.h>

#include <cstdlib>

#include "cuda/sim/sim.h"

int main() {
  using namespace eagervm;
  constexpr int kSteps = 1000;
  static int steps_run = 0;
  static absl::Status queued = absl::UnknownError("not reported"), late;
  // The stream is left to the end of the process, so this comes before the check for leaks.
  std::atexit([] {
    std::_Exit(queued.ok() && steps_run == kSteps && absl::IsFailedPrecondition(late) ? 0 : 1);
  });
  static const auto kVm = Vm::Create({.backends = {cuda::NewBackend()}}).value();
  static Stream gpu;
  std::atexit([] {  // This runs once CUDA has been unloaded.
    const Object y = kVm->NewObject();
    ThrowIfError(kVm->Submit(gpu, {.writes = {y}}, [] {}));
    late = kVm->Wait(y);
  });

  const Stream host = kVm->NewStream(Device::Cpu()).value();
  gpu = kVm->NewStream(Device::Cuda()).value();
  const Object x = kVm->NewObject();
  // The lease holds all the work back until main returns.
  const Lease lease = kVm->Acquire(x, Access::kWrite).value();
  for (int i = 0; i < kSteps; ++i) {
    ThrowIfError(kVm->Submit(host, {.writes = {x}}, [] {}));
    ThrowIfError(kVm->Submit(gpu, {.writes = {x}}, [](const StepContext& context) {
      sim::Enqueue("Count", cuda::StreamOf(context), [] { ++steps_run; });
    }));
  }
  ThrowIfError(kVm->OnReady({x}, [](absl::Status status) { queued = std::move(status); }));
}
