// A device whose work completes later than its launch, and the ways in which it fails.
#include "support/late_backend.h"
#include "support/rig.h"
#include "support/stream_conformance.h"

namespace eagervm::testing {
namespace {

// A step that has the device run `work`.
auto OnDevice(std::function<void()> work) {
  return [work = std::move(work)](const StepContext& context) {
    LateBackend::Enqueue(context, [work] {
      work();
      return absl::OkStatus();
    });
  };
}

auto FailOnDevice(const Gate& gate) {
  return [gate](const StepContext& context) { LateBackend::Enqueue(context, Fail{"late", gate}); };
}

struct LateRig : Rig {
  explicit LateRig(const std::shared_ptr<LateBackend>& late = std::make_shared<LateBackend>())
      : Rig({.backends = {late}}), backend(*late) {}

  // Submits work that fails on the device once the gate opens, and that no later work shares an
  // event with.
  Gate FailLater(const Instruction& instruction) {
    Gate gate;
    Run(p, instruction, FailOnDevice(gate));
    AwaitTrue([&] { return backend.live_events > 0; });
    return gate;
  }

  LateBackend& backend;
  Stream p = NewStream(LateBackend::At(0)), q = NewStream(LateBackend::At(1));
};

TEST_CASE_METHOD(LateRig, "launches run ahead, and the device orders them", "[device]") {
  const Gate gate;
  Run(p, {.writes = {x}}, OnDevice(gate));
  Run(q, {.reads = {x}}, OnDevice(log("read")));
  Run(q, {}, log("launched"));
  log.Await("launched");
  ExpectTimeout(vm->Synchronize(q, OnceIdle()));
  ExpectContains(vm->Explain(), "waits for the device");
  CHECK(backend.device_waits == 1);
  gate.Open();
  Sync();
  ExpectLog("launched read");
}

TEST_CASE_METHOD(LateRig, "a failed launch or record fails its instruction alone", "[device]") {
  const std::pair<std::atomic<bool>*, const char*> faults[] = {
      {&backend.fail_begin_launch, "begin_launch"},
      {&backend.fail_end_launch, "end_launch"},
      {&backend.fail_record, "record"}};
  for (const auto& [fault, why] : faults) {
    *fault = true;
    Run(p, {.overwrites = {x}}, OnDevice(log(why)));
    ExpectWhy(vm->Wait(x), why);
    Run(q, {.reads = {x}}, log("skipped"));
    Run(p, {.writes = {y}}, OnDevice(kNothing));
    ExpectOk(vm->Wait(y));
    ExpectWhy(vm->Synchronize(), why);
  }
  ExpectLog("end_launch record");
  CHECK(backend.open_launches == 0);
}

TEST_CASE_METHOD(LateRig, "when the device cannot wait, the host does", "[device]") {
  const Gate gate;
  backend.fail_wait = true;
  Run(p, {.writes = {x}}, OnDevice(gate));
  Run(q, {.reads = {x}}, OnDevice(log("read")));
  AwaitTrue([&] { return !backend.fail_wait; });
  ExpectTimeout(vm->Synchronize(q, OnceIdle()));
  ExpectLog("");
  gate.Open();
  Sync();
  ExpectLog("read");
}

TEST_CASE_METHOD(LateRig, "a late failure poisons what has already been launched on it",
                 "[device]") {
  const Stream reader = GENERATE(true, false) ? p : q;
  const Gate gate = FailLater({.writes = {x}});
  Run(reader, {.reads = {x}, .overwrites = {y}}, log("launched"));
  Run(a, {.reads = {y}, .overwrites = {z}}, log("skipped"));
  ExpectOk(vm->SubmitComputeCallback(0, log("callback")));
  log.Await("launched");
  gate.Open();
  for (const ObjectRef object : {x, y, z}) ExpectWhy(vm->Wait(object), "late");
  const auto info = GetErrorInfo(vm->Wait(y));
  CHECK((info && !info->skipped && info->cause));
  ExpectOk(vm->ClearError(y));  // It was computed from a value that never came.
  ExpectWhy(vm->Wait(y), "late");
  ExpectWhy(vm->Synchronize(), "late");
  ExpectLog("launched callback:late");
}

TEST_CASE_METHOD(LateRig, "a late failure does not skip the reader of a later overwrite",
                 "[device]") {
  const Stream reader = GENERATE(true, false) ? p : q;
  const Gate failure = FailLater({.writes = {x, z}}), overwrite;
  Run(p, {.overwrites = {x}}, OnDevice(overwrite));
  Run(p, {}, log("launched"));
  log.Await("launched");
  failure.Open();
  ExpectWhy(vm->Wait(z), "late");
  Run(reader, {.reads = {x}, .overwrites = {y}}, OnDevice(log("read")));
  ExpectTimeout(vm->Wait(y, OnceIdle()));
  overwrite.Open();
  ExpectOk(vm->Wait(y));
  ExpectLog("launched read");
  ExpectWhy(vm->Synchronize(), "late");
}

TEST_CASE_METHOD(LateRig, "a later overwrite does not hide a late failure from its reader",
                 "[device]") {
  const bool overwrite_fails = GENERATE(false, true);
  const Gate failure = FailLater({.writes = {x, z}}), read;
  Run(p, {.reads = {x}, .overwrites = {y}}, OnDevice(read));
  Run(p, {}, log("launched"));
  log.Await("launched");
  failure.Open();
  ExpectWhy(vm->Wait(z), "late");
  Run(p, {.overwrites = {x}}, [=] { return overwrite_fails ? Fail{"own"}() : absl::OkStatus(); });
  ExpectTimeout(vm->Wait(x, OnceIdle()));
  read.Open();
  ExpectWhy(vm->Wait(y), "late");
  ExpectWhy(vm->Wait(x), overwrite_fails ? "own" : "ok");
  ExpectWhy(vm->Synchronize(), "late");
}

TEST_CASE_METHOD(LateRig, "a late failure does not replace the error of a later overwrite",
                 "[device]") {
  const Gate failure = FailLater({.writes = {x}}), launch;
  Run(p, {.overwrites = {x}}, Fail{"own", launch});
  launch.AwaitArrivals();
  launch.Open();
  ExpectTimeout(vm->Wait(x, OnceIdle()));
  failure.Open();
  ExpectWhy(vm->Wait(x), "own");
  ExpectWhy(vm->Synchronize(), "late");
}

TEST_CASE_METHOD(LateRig, "a launch may wait for the release of an earlier launch's memory",
                 "[device]") {
  const Gate gate = Hold(a, {.writes = {x}});
  Run(p, {.reads = {x, vm->NewObject({.on_release = log("freed")})}}, OnDevice(kNothing));
  Run(p, {}, [&] { return vm->WaitForRelease([&] { return log.text() == "freed"; }); });
  AwaitIntake();
  gate.Open();
  Sync();
}

TEST_CASE_METHOD(LateRig, "a back end's streams are made on request and gone after shutdown",
                 "[device]") {
  backend.fail_new_stream = true;
  ExpectWhy(vm->NewStream(LateBackend::At()).status(), "new_stream");
  const Stream adopted = NewStream(LateBackend::At(), {.native_stream = this});
  CHECK(backend.last_adopted == this);
  ExpectCode(vm->Submit(p, {}, [](Completion&&) {}), Code::kInvalidArgument);
  for (const Stream& stream : {p, q, adopted}) Run(stream, {.writes = {x}}, OnDevice(kNothing));
  CHECK(backend.live_streams == 3);
  ExpectOk(vm->Shutdown());
  CHECK(backend.live_streams == 0);
  CHECK(backend.live_events == 0);
}

}  // namespace

std::vector<StreamFixture> StreamFixtures() {
  const auto host = [] { return VmOptions(); };
  const auto late = [] { return VmOptions{.backends = {std::make_shared<LateBackend>()}}; };
  const auto call = [](const StepContext&, const std::function<void()>& work) { work(); };
  const auto enqueue = [](const StepContext& context, std::function<void()> work) {
    OnDevice(std::move(work))(context);
  };
  return {{"host", host, Device::Cpu(), {}, call},
          {"dedicated thread", host, Device::Cpu(1), {.dedicated_thread = true}, call},
          {"late device", late, LateBackend::At(), {}, enqueue},
          {"late device, dedicated", late, LateBackend::At(), {.dedicated_thread = true}, enqueue},
          {"pool", host, Device::Cpu(), {}, call, 3},
          {"pool on a late device", late, LateBackend::At(), {}, enqueue, 2}};
}

}  // namespace eagervm::testing
