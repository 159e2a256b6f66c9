// CUDA streams, as a framework with kernels of its own uses them.
#include <sys/wait.h>
#include <unistd.h>

#include "cuda/core/cuda_rig.h"
#include "support/stream_conformance.h"
#include "vm/random_runner.h"

namespace eagervm::testing {

std::vector<StreamFixture> StreamFixtures() {
  const auto options = [] { return WithCuda(); };
  const auto enqueue = [](const StepContext& context, std::function<void()> work) {
    BlockOnDevice(cuda::StreamOf(context), std::move(work));
  };
  return {{"cuda", options, Device::Cuda(0), {}, enqueue},
          {"dedicated", options, Device::Cuda(OtherGpu()), {.dedicated_thread = true}, enqueue},
          {"pool", options, Device::Cuda(0), {}, enqueue, 2}};
}

namespace {

RandomDevices Gpus() {
  return {cuda::NewBackend, OtherGpu() + 1,
          [](const StepContext& context, std::function<void()> work) {
            RunOnDevice(cuda::StreamOf(context), std::move(work));
          }};
}

int CurrentGpu() {
  int device = -1;
  cudaGetDevice(&device);
  return device;
}

// A step whose kernel stores `value` in a FailureFlag.
auto Flag(const char* why, int value) {
  return [=](const StepContext& context) {
    const absl::StatusOr<int*> flag = cuda::FailureFlag(absl::DataLossError(why));
    if (flag.ok()) StoreOnDevice(cuda::StreamOf(context), *flag, value);
    return flag.status();
  };
}

cudaError_t AllocateTooMuch() {
  void* memory = nullptr;
  return cudaMalloc(&memory, size_t{1} << 46);
}

TEST_CASE("random programs equal a serial run", "[streams][random]") {
  RunSeeds(Gpus(), kSanitized ? 30 : 120, 1);
}

TEST_CASE("random programs of several producers equal serial runs", "[streams][random]") {
  RunSeeds(Gpus(), kSanitized ? 8 : 30, 3);
}

TEST_CASE_METHOD(CudaRig, "launches run ahead, and the device orders them", "[order]") {
  const Stream& reader = GENERATE(false, true) ? far : q;
  const Gate gate = Stall(p, {.writes = {x}});
  Run(reader, {.reads = {x}}, OnDevice(log("read")));
  AwaitLaunch(reader);
  SettleDevices();
  ExpectTimeout(vm->Synchronize(reader, OnceIdle()));
  gate.Open();
  Sync();
  ExpectLog("stalled read");
}

TEST_CASE_METHOD(CudaRig, "a step's device is current, and the caller's stays", "[streams]") {
  int first = -1, second = -1;
  Run(far, {}, [&] {
    first = CurrentGpu();
    cudaSetDevice(0);
  });
  Run(far, {}, [&] { second = CurrentGpu(); });
  Sync();
  CHECK(first == OtherGpu());
  CHECK(second == OtherGpu());
  CHECK(CurrentGpu() == 0);
  vm.reset();
  CHECK(CurrentGpu() == 0);
}

TEST_CASE("an adopted stream is ordered with its owner's work, and stays its owner's",
          "[streams]") {
  cudaStream_t own = nullptr;
  REQUIRE(cudaStreamCreateWithFlags(&own, cudaStreamNonBlocking) == cudaSuccess);
  {
    const CudaRig rig;
    const Stream adopted = rig.NewStream(Device::Cuda(0), {.native_stream = own});
    cudaStream_t seen = nullptr;
    RunOnDevice(own, rig.log("owner"));
    rig.Run(adopted, {}, [&](const StepContext& context) { seen = cuda::StreamOf(context); });
    rig.Run(adopted, {.writes = {rig.x}}, OnDevice(rig.log("adopted")));
    rig.Run(rig.far, {.reads = {rig.x}}, OnDevice(rig.log("other")));
    rig.Sync();
    rig.ExpectLog("owner adopted other");
    CHECK(seen == own);
    ExpectCode(rig.vm->NewStream(Device::Cuda(0), {.native_stream = cudaStreamPerThread}).status(),
               Code::kInvalidArgument);
    if (OtherGpu() != 0) {
      ExpectWhy(rig.vm->NewStream(Device::Cuda(1), {.native_stream = own}).status(),
                "the stream to adopt is on cuda:0, not on cuda:1");
    }
  }
  CHECK(cudaStreamDestroy(own) == cudaSuccess);
}

TEST_CASE_METHOD(CudaRig, "a null handle adopts the default stream", "[streams]") {
  cudaStream_t current = nullptr;  // As PyTorch gives it.
  const Stream adopted = NewStream(Device::Cuda(0), {.native_stream = current});
  const Gate gate;
  BlockOnDevice(cudaStreamLegacy, [gate, note = log("owner")] {
    gate();
    note();
  });
  gate.AwaitArrivals();
  Run(adopted, {}, OnDevice(log("adopted")));
  AwaitLaunch(adopted);
  SettleDevices();
  ExpectTimeout(vm->Synchronize(adopted, OnceIdle()));
  gate.Open();
  Sync();
  ExpectLog("owner adopted");
}

TEST_CASE_METHOD(CudaRig, "a FailureFlag fails its instruction alone", "[errors]") {
  const Object dependent = vm->NewObject();
  const Gate gate = Hold(p);  // So that they share a batch.
  Run(p, {.writes = {x}}, Flag("before", 0));
  Run(p, {.name = "culprit", .writes = {y}}, Flag("bad label", 7));
  Run(p, {.writes = {z}}, Flag("after", 0));
  Run(far, {.reads = {y}, .writes = {dependent}}, kNothing);
  AwaitIntake();
  gate.Open();
  ExpectOk(vm->Wait(x));
  ExpectOk(vm->Wait(z));
  ExpectWhy(vm->Wait(y), "bad label");
  ExpectWhy(vm->Wait(dependent), "bad label");
  ExpectContains(std::string(vm->Synchronize().message()), "culprit");
  for (int i = 0; i < 10; ++i) Run(p, {.overwrites = {y}}, Flag("a reused flag", 0));
  Sync();
  ExpectCode(cuda::FailureFlag(absl::DataLossError("")).status(), Code::kFailedPrecondition);
}

TEST_CASE_METHOD(CudaRig, "a launch after recovering from out of memory", "[errors]") {
  absl::Status refusal;
  Run(p, {.writes = {x}}, [&](const StepContext& context) {
    refusal = cuda::Check(AllocateTooMuch(), "cudaMalloc");
    RunOnDevice(cuda::StreamOf(context), log("recovered"));
  });
  Run(p, {.name = "careless", .writes = {y}}, [] { AllocateTooMuch(); });
  Run(p, {.writes = {z}}, OnDevice(log("next")));
  ExpectOk(vm->Wait(x));
  ExpectCode(refusal, Code::kResourceExhausted);
  ExpectCode(vm->Wait(y), Code::kResourceExhausted);
  ExpectOk(vm->Wait(z));
  ExpectContains(std::string(vm->Synchronize().message()), "careless");
  ExpectLog("recovered next");
}

// Stands for a copy of the runtime that is linked into the program, as nvcc does by default.
thread_local cudaError_t other_runtimes_error = cudaSuccess;
cudaError_t OtherRuntime() { return std::exchange(other_runtimes_error, cudaSuccess); }

TEST_CASE_METHOD(CudaRig, "a failed launch is seen in another copy of the runtime", "[errors]") {
  const auto launch_badly = [] {
    cuda::NoteRuntime(OtherRuntime);  // As its StreamOf would.
    return other_runtimes_error = cudaErrorInvalidConfiguration;
  };
  Run(p, {.writes = {x}}, [&] { launch_badly(); });
  Run(p, {.writes = {y}}, [&] { cuda::Check(launch_badly(), "recovered").IgnoreError(); });
  Run(p, {.writes = {z}}, [] {
    other_runtimes_error = cudaErrorMemoryAllocation;  // It is from before the launch.
    cuda::NoteRuntime(OtherRuntime);
  });
  ExpectCode(vm->Wait(x), Code::kInvalidArgument);
  ExpectOk(vm->Wait(y));
  ExpectOk(vm->Wait(z));
  ExpectCode(vm->Synchronize(), Code::kInvalidArgument);
}

TEST_CASE_METHOD(CudaRig, "a GPU that does not exist is refused", "[errors]") {
  const absl::Status status = vm->NewStream(Device::Cuda(99)).status();
  ExpectCode(status, Code::kNotFound);
  ExpectContains(std::string(status.message()), "cuda:99 cannot be used: there ");
  ExpectCode(cuda::CheckDevice(-1), Code::kNotFound);
  CHECK(cudaGetLastError() == cudaSuccess);
}

TEST_CASE_METHOD(CudaRig, "a forked child is refused, and the parent goes on", "[streams]") {
  const std::shared_ptr<Backend> backend = cuda::NewBackend();
  const Gate gate = Stall(p, {.writes = {x}});
  Run(far, {.reads = {x}}, OnDevice(log("read")));
  AwaitLaunch(far);
  ExpectTimeout(vm->Synchronize(OnceIdle()));
  const pid_t child = fork();
  if (child == 0) {
    const bool refused = absl::IsFailedPrecondition(cuda::CheckDevice(0)) &&
                         absl::IsFailedPrecondition(backend->NewStream(0, {}).status());
    vm.reset();
    _exit(refused ? 0 : 1);
  }
  int status = -1;
  CHECK(waitpid(child, &status, 0) == child);
  CHECK(status == 0);
  gate.Open();
  Sync();
  ExpectLog("stalled read");
}

}  // namespace
}  // namespace eagervm::testing
