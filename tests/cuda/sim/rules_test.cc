// Each breach that the simulated runtime knows, committed on purpose.
#include <cuda_runtime.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "cuda/sim/scene.h"

namespace eagervm::testing {
namespace {

__global__ void Touch(char* /*memory*/) {}

struct Offender : Scene {
  void ExpectBreach(std::string_view part, Site site = Site::Current()) {
    ExpectContains(catcher.Take(), part, site);
  }

  sim::BreachCatcher catcher;
};

TEST_CASE_METHOD(Offender, "an event must be recorded first, and on its own device", "[rules]") {
  cudaStreamWaitEvent(p, event);
  ExpectBreach("cudaStreamWaitEvent: the event was never recorded");
  cudaEventQuery(event);
  ExpectBreach("cudaEventQuery: the event was never recorded");
  cudaEventSynchronize(event);
  ExpectBreach("cudaEventSynchronize: the event was never recorded");
  cudaEventRecord(event, far);
  ExpectBreach("on different devices");
}

TEST_CASE_METHOD(Offender, "time lies between two finished timing events of one GPU", "[rules]") {
  float ms = 0;
  cudaEvent_t untimed = nullptr;
  cudaEventCreateWithFlags(&untimed, cudaEventDisableTiming);
  cudaEventRecord(untimed, p);
  cudaEventRecord(event, p);
  cudaEventElapsedTime(&ms, event, event);
  ExpectBreach("has not seen the event complete");
  cudaEventSynchronize(event);
  CHECK(cudaEventElapsedTime(&ms, event, event) == cudaSuccess);
  cudaEventElapsedTime(&ms, untimed, event);
  ExpectBreach("keeps no time");
  cudaSetDevice(1);
  cudaEvent_t other = NewEvent();
  cudaSetDevice(0);
  cudaEventRecord(other, far);
  cudaEventElapsedTime(&ms, event, other);
  ExpectBreach("on different devices");
  cudaEventDestroy(untimed);
  cudaEventDestroy(other);
}

TEST_CASE_METHOD(Offender, "an event that is being synchronised is left alone", "[rules]") {
  const Gate gate = Stall(p);
  cudaEventRecord(event, p);
  const std::jthread waiter([&] { cudaEventSynchronize(event); });
  AwaitTrue([] { return sim::Calls("cudaEventSynchronize") == 1; });
  cudaEventRecord(event, q);
  ExpectBreach("cudaEventRecord: another thread is synchronising");
  cudaEventDestroy(event);
  ExpectBreach("cudaEventDestroy: another thread is synchronising");
  gate.Open();
}

TEST_CASE_METHOD(Offender, "no wait may spin, and no handle be stale", "[rules]") {
  cudaEvent_t spinning = nullptr;
  cudaEventCreateWithFlags(&spinning, cudaEventDisableTiming);
  cudaEventRecord(spinning, p);
  cudaEventSynchronize(spinning);
  ExpectBreach("this spins");
  cudaEventDestroy(spinning);
  cudaEventQuery(spinning);
  ExpectBreach("no such event");
  cudaStream_t gone = NewStream(0);
  cudaStreamDestroy(gone);
  cudaStreamQuery(gone);
  ExpectBreach("no such stream");
  cudaMemPoolDestroy(nullptr);
  ExpectBreach("no such pool");
}

TEST_CASE_METHOD(Offender, "default and blocking streams are refused", "[rules]") {
  for (cudaStream_t stream : {cudaStream_t{}, cudaStreamPerThread}) {
    cudaMemsetAsync(device, 0, kBytes, stream);
    ExpectBreach("a default stream");
  }
  cudaStream_t blocking = nullptr;
  cudaStreamCreateWithFlags(&blocking, cudaStreamDefault);
  ExpectBreach("a blocking stream");
}

TEST_CASE_METHOD(Offender, "a kernel needs its device current and its memory in reach", "[rules]") {
  cudaLaunchConfig_t config = {1, 1, 0, far, nullptr, 0};
  cudaLaunchKernelEx(&config, Touch, pinned);
  ExpectBreach("the stream is on device 1, but device 0 is current");
  cudaSetDevice(1);
  for (char* memory : {device, pageable.data()}) {
    cudaLaunchKernelEx(&config, Touch, memory);
    ExpectBreach("cannot reach");
  }
  cudaSetDevice(0);
}

TEST_CASE("a call on a thread with no device makes a context on GPU 0", "[rules]") {
  const bool chosen = GENERATE(true, false);
  sim::Reset();
  std::thread([&] {
    int device = -1;
    cudaGetDevice(&device);
    if (chosen) cudaSetDevice(2);
    cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
    cudaThreadExchangeStreamCaptureMode(&mode);
  }).join();
  CHECK(sim::HasContext(0) == !chosen);
  CHECK(sim::HasContext(2) == chosen);
}

TEST_CASE_METHOD(Scene, "loading a kernel waits for the GPU, as do calls behind it", "[rules]") {
  sim::LoadLazily();
  const Gate gate = Stall(p);
  Note(p, "drained");
  const cudaLaunchConfig_t config = {1, 1, 0, q, nullptr, 0};
  {
    const std::jthread launcher([&] {
      cudaLaunchKernelEx(&config, Touch, device);
      log.Add("returned");
    });
    AwaitTrue([] { return sim::Calls("cudaLaunchKernelEx") == 1; });
    const std::jthread poller([&] {
      cudaStreamQuery(q);
      log.Add("returned");
    });
    AwaitTrue([] { return sim::Calls("cudaStreamQuery") == 1; });
    gate.Open();
  }
  ExpectText(log.text(), "drained returned returned");
  const Gate second = Stall(p);
  CHECK(cudaLaunchKernelEx(&config, Touch, device) == cudaSuccess);  // It is loaded now.
  second.Open();
}

TEST_CASE_METHOD(Scene, "work that cannot start holds up its whole connection", "[rules]") {
  sim::SetConnections(1);
  const Gate gate = Stall(p);
  Note(p, "first");
  Note(q, "second");
  Note(far, "far");
  sim::Settle();
  ExpectText(log.text(), "far");
  gate.Open();
  cudaStreamSynchronize(q);
  ExpectText(log.text(), "far first second");
}

TEST_CASE_METHOD(Offender, "a host function may not call CUDA", "[rules]") {
  cudaLaunchHostFunc(p, [](void*) { cudaGetLastError(); }, nullptr);
  cudaStreamSynchronize(p);
  ExpectBreach("called from a host function");
}

TEST_CASE_METHOD(Scene, "a breach that nothing catches aborts, as in a forked child", "[rules]") {
  const pid_t child = fork();
  if (child == 0) {
    std::signal(SIGABRT, [](int) { _exit(42); });
    cudaStreamQuery(p);
    _exit(0);
  }
  int status = 0;
  waitpid(child, &status, 0);
  CHECK(WEXITSTATUS(status) == 42);
}

TEST_CASE_METHOD(Offender, "stream-ordered memory needs ordering on another stream", "[rules]") {
  void* memory = nullptr;
  cudaMallocAsync(&memory, kBytes, p);
  sim::Settle();  // That it has happened to run is not enough.
  cudaMemsetAsync(memory, 0, kBytes, q);
  ExpectBreach("nothing orders this after the allocation");
  Order(p, q);
  CHECK(cudaMemsetAsync(memory, 0, kBytes, q) == cudaSuccess);
  cudaFreeAsync(memory, p);
  ExpectBreach("cudaFreeAsync: queued work may still use the memory");
  Order(q, far);
  Order(far, p);
  CHECK(cudaFreeAsync(memory, p) == cudaSuccess);
  cudaMemsetAsync(memory, 0, kBytes, p);
  ExpectBreach("has been freed");
  cudaFreeAsync(memory, p);
  ExpectBreach("not a live allocation");
}

TEST_CASE_METHOD(Offender, "memory that a queued copy uses may not be freed", "[rules]") {
  cudaMemcpyAsync(device, pinned, kBytes, cudaMemcpyHostToDevice, p);
  cudaFree(device);
  ExpectBreach("cudaFree: queued work may still use");
  cudaFreeHost(pinned);
  ExpectBreach("cudaFreeHost: queued work may still use");
  cudaFree(pinned);
  ExpectBreach("not a live allocation of that kind");
}

TEST_CASE_METHOD(Offender, "a copy's ranges and direction are checked", "[rules]") {
  cudaMemcpyAsync(device + 1, pinned, kBytes, cudaMemcpyDefault, p);
  ExpectBreach("past the end");
  cudaMemcpy(device, pinned, kBytes, cudaMemcpyDeviceToHost);
  ExpectBreach("the direction");
  cudaMemcpyAsync(device + 1, device, 2, cudaMemcpyDefault, p);
  ExpectBreach("overlap");
  cudaMemcpy(nullptr, device, 1, cudaMemcpyDefault);
  ExpectBreach("null");
}

TEST_CASE_METHOD(Offender, "a copy of pageable memory must be synchronised", "[rules]") {
  cudaMemcpyAsync(pageable.data(), device, kBytes, cudaMemcpyDefault, p);
  CHECK(sim::Count().pageable_copies == 1);
  cudaEventRecord(event, p);
  ExpectBreach("pageable");
  cudaStreamSynchronize(p);
  CHECK(cudaEventRecord(event, p) == cudaSuccess);
}

TEST_CASE_METHOD(Offender, "stray writes and leaks are found", "[rules]") {
  char* memory = nullptr;
  cudaMalloc(&memory, 10);
  memory[10] = 0;
  cudaFree(memory);
  ExpectBreach("wrote past the end");
  memory[0] = 0;
  cudaMalloc(&memory, 64 << 20);  // It pushes all else out of quarantine.
  cudaFree(memory);
  ExpectBreach("wrote to freed memory");
  sim::CheckForLeaks();
  ExpectBreach("leaked 3 streams, 1 events, 0 pools, 64 device and 64 pinned bytes");
}

}  // namespace
}  // namespace eagervm::testing
