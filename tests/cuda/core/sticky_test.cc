// On a real GPU this needs a process to itself, which its tag gives it.
#include "cuda/core/cuda_rig.h"

namespace eagervm::testing {
namespace {

void ExpectFault(const absl::Status& status, Site site = Site::Current()) {
  ExpectContains(std::string(status.message()), "cudaErrorIllegalAddress", site);
}

TEST_CASE_METHOD(CudaRig, "a sticky device error reaches every waiter", "[sticky]") {
  const Object on_host = vm->NewObject(), later = vm->NewObject();
  Object dropped = vm->NewObject({.on_release = log("released")});
  const Gate gate = Stall(p);
  Run(p, {.reads = {dropped}, .writes = {x}},
      [](const StepContext& context) { FaultOnDevice(cuda::StreamOf(context)); });
  dropped.Reset();
  Run(q, {.reads = {x}, .writes = {y}}, kNothing);
  Run(far, {.reads = {y}, .writes = {z}}, kNothing);
  Run(a, {.reads = {x}, .writes = {on_host}}, log("skipped"));
  absl::Status ready, computed;
  ExpectOk(vm->OnReady({y}, [&](absl::Status status) { ready = std::move(status); }));
  ExpectOk(vm->SubmitComputeCallback(0, [&](const absl::Status& status) { computed = status; }));
  AwaitLaunch(far);
  gate.Open();
  for (const Object& object : {x, y, z, on_host}) ExpectFault(vm->Wait(object));
  ExpectFault(vm->Acquire(x, Access::kRead).status());
  ExpectFault(vm->Synchronize(p));
  ExpectFault(vm->Synchronize());
  ExpectFault(ready);
  ExpectFault(computed);

  Run(q, {.overwrites = {later}}, kNothing);
  ExpectFault(vm->Wait(later));
  Run(a, {.overwrites = {x}}, log("host"));
  ExpectOk(vm->Wait(x));
  ExpectOk(vm->Shutdown());
  ExpectLog("stalled released host");
}

}  // namespace
}  // namespace eagervm::testing
