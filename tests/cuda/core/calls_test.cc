// Which CUDA calls the back end makes, and what it does when they fail. Only the simulated runtime
// can show these.
#include <eagervm/profiler.h>

#include <thread>

#include "backend/cuda/process.h"
#include "cuda/core/cuda_rig.h"
#include "cuda/core/timing.h"
#include "cuda/sim/sim.h"

namespace eagervm::testing {
namespace {

absl::Status AskForFlag() { return cuda::FailureFlag(absl::DataLossError("unused")).status(); }

TEST_CASE_METHOD(CudaRig, "a batch has one event, and one more where something waits", "[calls]") {
  const bool waited_for = GENERATE(false, true);
  const Gate gate = Hold(a, {.writes = {z}});
  Run(p, {.reads = {z}}, kNothing);
  for (int i = 0; i < 8; ++i) {
    Run(p, {.writes = {x}}, OnDevice(kNothing));
    if (i != 3) continue;
    Run(p, {.writes = {y}}, OnDevice(kNothing));
    if (waited_for) Run(q, {.reads = {y}}, kNothing);
  }
  AwaitIntake();
  const int before = sim::Calls("cudaEventRecord");
  gate.Open();
  Sync();
  CHECK(sim::Calls("cudaEventRecord") - before == (waited_for ? 3 : 1));  // One is q's own.
}

TEST_CASE_METHOD(CudaRig, "events are pooled", "[calls]") {
  for (int i = 0; i < 300; ++i) {
    Run(p, {.writes = {x}}, OnDevice(kNothing));
    Run(far, {.writes = {x}}, OnDevice(kNothing));
    Sync();
  }
  CHECK(sim::Calls("cudaEventRecord") == 600);
  CHECK(sim::Calls("cudaEventCreateWithFlags") <= 6);
  CHECK(sim::Calls("cudaEventDestroy") == 0);
}

TEST_CASE_METHOD(CudaRig, "timing events are pooled, and used only while profiling", "[calls]") {
  const auto run = [&] {
    for (int i = 0; i < 100; ++i) {
      Run(p, {}, OnDevice(kNothing));
      Sync();
    }
  };
  const auto expect_no_timing = [&] {
    const int records = sim::Calls("cudaEventRecord"), reads = sim::Calls("cudaEventElapsedTime");
    run();
    CHECK(sim::Calls("cudaEventRecord") - records == 100);
    CHECK(sim::Calls("cudaEventElapsedTime") == reads);
  };
  expect_no_timing();
  CHECK(sim::Count().streams == 3);
  ExpectOk(vm->StartProfiler(kSmallProfile));
  run();
  ExpectOk(vm->StopProfiler().status());
  CHECK(sim::Calls("cudaEventElapsedTime") == 200);
  CHECK(sim::Calls("cudaEventCreateWithFlags") <= 3 * 3 + 2);  // Three batches and the anchors.
  CHECK(sim::Calls("cudaStreamSynchronize") + sim::Calls("cudaDeviceSynchronize") == 0);
  expect_no_timing();
}

TEST_CASE("a failed call of the timing fails no instruction", "[calls]") {
  for (const auto& [function, nth] :
       {std::pair("cudaEventCreateWithFlags", 1), std::pair("cudaEventCreateWithFlags", 2),
        std::pair("cudaEventCreateWithFlags", 4), std::pair("cudaEventRecord", 1),
        std::pair("cudaEventRecord", 2), std::pair("cudaEventRecord", 4),
        std::pair("cudaEventElapsedTime", 1), std::pair("cudaEventElapsedTime", 2),
        std::pair("cudaStreamCreateWithFlags", 1), std::pair("cudaEventQuery", 1)}) {
    CAPTURE(function, nth);
    const CudaRig rig;
    ExpectOk(rig.vm->StartProfiler(kSmallProfile));
    const int before = sim::Calls(function);
    sim::FailCall(function, cudaErrorUnknown, nth);
    rig.Run(rig.p, {}, OnDevice(rig.log("ran")));
    rig.Sync();
    rig.ExpectLog("ran");
    CHECK(sim::Calls(function) - before >= nth);
    CHECK(rig.vm->StopProfiler().value().operators().at(0).total_us >= 0);
  }
}

TEST_CASE("device times follow a clock that has drifted", "[calls]") {
  TimedStream stream;
  stream.ExpectTrueTimes();
  sim::SkewClock(0, std::chrono::hours(GENERATE(1, -2)));
  std::this_thread::sleep_for(std::chrono::milliseconds(150));  // The anchor grows old.
  stream.ExpectTrueTimes();
}

TEST_CASE("an anchor that does not come is not waited for", "[calls]") {
  constexpr int kPolls = 100'000;  // Far more than fit in the clock's patience.
  TimedStream timed;
  for (int i = 1; i <= kPolls; ++i) sim::FailCall("cudaEventQuery", cudaErrorNotReady, i);
  const auto before = TimedStream::Clock::now();
  const uint32_t launch = timed.Launch(kNothing);
  const auto event = timed.stream->Record().value();
  ExpectOk(event->Synchronize());
  const LaunchTimes times = event->TimesOf(launch).value();
  CHECK(sim::Calls("cudaEventQuery") > 0);
  CHECK(sim::Calls("cudaEventQuery") < kPolls);
  CHECK((before <= times.start && times.end <= TimedStream::Clock::now()));
}

TEST_CASE_METHOD(CudaRig, "no launching thread waits for the device", "[calls]") {
  const Gate gate = Stall(p, {.writes = {x}});
  std::atomic<int> host_waits = 0;
  const std::array streams = {q, far, p};
  for (int i = 0; i < 30; ++i) {
    Run(streams[i % 3], {.writes = {x}}, [&] { host_waits += sim::HostWaitsOfThisThread(); });
  }
  AwaitLaunch(p);
  CHECK(host_waits == 0);
  CHECK(sim::Calls("cudaStreamWaitEvent") == 30);
  CHECK(sim::Calls("cudaStreamSynchronize") + sim::Calls("cudaDeviceSynchronize") == 0);
  gate.Open();
  Sync();
}

TEST_CASE("work on one GPU makes no context on another", "[calls]") {
  {
    const Rig rig(WithCuda());
    const Stream one = rig.NewStream(Device::Cuda(1)), other = rig.NewStream(Device::Cuda(1));
    ExpectOk(rig.vm->StartProfiler(kSmallProfile));
    rig.Run(one, {.writes = {rig.x}}, AskForFlag);
    rig.Run(other, {.reads = {rig.x}, .writes = {rig.y}}, OnDevice(kNothing));
    rig.Run(rig.a, {.reads = {rig.y}}, kNothing);
    rig.Sync();
    ExpectOk(rig.vm->StopProfiler().status());
  }
  CHECK(sim::HasContext(1));
  CHECK_FALSE(sim::HasContext(0));
}

TEST_CASE_METHOD(CudaRig, "a released stream finishes its work and leaves nothing", "[calls]") {
  const auto serve = [&] {
    const Stream stream = NewStream(Device::Cuda(0));
    Run(stream, {.writes = {x}}, OnDevice(log("ran")));
    Run(stream, {}, AskForFlag);
    ExpectOk(vm->ReleaseStream(stream));
  };
  for (int i = 0; i < 3; ++i) serve();
  Sync();
  ExpectLog("ran ran ran");
  AwaitTrue([] { return sim::Count().streams == 3 && sim::Count().events == 0; });
}

TEST_CASE_METHOD(CudaRig, "ending one Vm does not wait for another's work", "[calls]") {
  const Gate gate = Stall(p);
  for (int i = 0; i < 3; ++i) {
    const CudaRig other;
    other.Run(other.p, {}, AskForFlag);
    other.Sync();
  }
  CHECK(sim::Calls("cudaHostAlloc") == 1);
  gate.Open();
  vm.reset();
  CHECK(sim::Count().pinned_bytes == 0);
}

TEST_CASE_METHOD(CudaRig, "a failed call fails its instruction alone", "[calls]") {
  for (const char* function : {"cudaEventCreateWithFlags", "cudaEventRecord",
                               "cudaEventSynchronize", "cudaSetDevice", "RunOnDevice"}) {
    CAPTURE(function);
    bool ran = false;
    sim::FailCall(function, cudaErrorUnknown);
    Run(p, {.name = "unlucky", .overwrites = {x}}, OnDevice([&] { ran = true; }));
    const std::string message(vm->Synchronize().message());
    ExpectContains(message, "cudaErrorUnknown");
    ExpectContains(message, "unlucky");
    // What was launched has finished by the time that it is reported.
    CHECK(ran == std::string_view(function).starts_with("cudaEvent"));
    Run(p, {.overwrites = {x}}, OnDevice(kNothing));
    Sync();
  }
}

TEST_CASE_METHOD(CudaRig, "after a failed event wait the host keeps the order", "[calls]") {
  const Gate gate = Stall(p, {.writes = {x}});
  sim::FailCall("cudaStreamWaitEvent", cudaErrorUnknown);
  Run(far, {.reads = {x}}, OnDevice(log("read")));
  AwaitTrue([] { return sim::Calls("cudaStreamWaitEvent") == 1; });
  sim::Settle();
  gate.Open();
  Sync();
  ExpectLog("stalled read");
}

TEST_CASE_METHOD(CudaRig, "a failure to make a stream or a flag is returned", "[calls]") {
  for (int nth = 1; nth <= 8; ++nth) {  // The Vm tries again after its pending releases.
    sim::FailCall("cudaStreamCreateWithFlags", cudaErrorMemoryAllocation, nth);
  }
  ExpectCode(vm->NewStream(Device::Cuda(1)).status(), Code::kResourceExhausted);
  CHECK(cudaGetLastError() == cudaSuccess);
  sim::FailCall("cudaHostAlloc", cudaErrorMemoryAllocation);
  Run(p, {.writes = {x}}, AskForFlag);
  Run(p, {.writes = {y}}, AskForFlag);
  ExpectOk(vm->Wait(y));
  ExpectCode(vm->Synchronize(), Code::kResourceExhausted);
}

TEST_CASE_METHOD(CudaRig, "a sticky error ends a wait for stalled work", "[calls]") {
  const Gate gate = Stall(p, {.writes = {x}});
  Run(far, {.reads = {x}, .writes = {y}}, OnDevice(kNothing));
  AwaitLaunch(far);
  sim::Fault(0, cudaErrorAssert);
  ExpectContains(std::string(vm->Wait(y).message()), "cudaErrorAssert");
  Run(far, {.writes = {z}}, OnDevice(kNothing));
  ExpectOk(vm->Wait(z));  // The other GPU goes on for as long as CUDA lets it.
  ExpectCode(vm->Synchronize(), Code::kInternal);
  gate.Open();
}

TEST_CASE("a missing driver or GPU is explained in one line", "[calls]") {
  const Rig rig(WithCuda());
  CHECK(sim::Calls("cudaGetDeviceCount") == 0);
  const auto why = [&](int index) { return rig.vm->NewStream(Device::Cuda(index)).status(); };
  const std::string no_driver =
      "cuda:0 cannot be used: there is no NVIDIA driver, or none for CUDA " +
      std::to_string(CUDART_VERSION / 1000);
  ExpectWhy(why(4), "cuda:4 cannot be used: there are 4 GPUs");
  sim::FailCall("cudaGetDeviceCount", cudaErrorNoDevice);
  ExpectWhy(why(0), "cuda:0 cannot be used: there are 0 GPUs");
  sim::FailCall("cudaGetDeviceCount", cudaErrorStubLibrary);
  ExpectWhy(why(0), no_driver);
  sim::SetDeviceCount(1);
  ExpectWhy(why(1), "cuda:1 cannot be used: there is only cuda:0");
  sim::SetDeviceCount(0);
  ExpectWhy(why(0), no_driver);
  ExpectCode(why(0), Code::kUnavailable);
  rig.Run(rig.a, {}, kNothing);
  rig.Sync();
}

TEST_CASE_METHOD(CudaRig, "the drain at exit ends only when work stops finishing", "[calls]") {
  constexpr int kSteps = 300;  // Together they take longer than the drain's patience.
  std::atomic<int> finished = 0;
  for (int i = 0; i < kSteps; ++i) {
    Run(a, {.writes = {x}}, [] { std::this_thread::sleep_for(std::chrono::milliseconds(5)); });
    Run(p, {.writes = {x}}, OnDevice([&] { ++finished; }));
  }
  const Gate never = Hold(b, {.writes = {y}});
  Run(p, {.reads = {y}}, kNothing);
  cuda::DrainStreams(std::chrono::seconds(1));
  CHECK(finished == kSteps);
  never.Open();
  Sync();
}

}  // namespace
}  // namespace eagervm::testing
