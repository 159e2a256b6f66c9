// What is recorded, and when.
#include "profiler/recording.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <functional>
#include <limits>
#include <map>
#include <optional>
#include <random>
#include <thread>
#include <vector>

#include "support/late_backend.h"
#include "trace/analysis/native_profile.h"
#include "trace/analysis/observed_job.h"

namespace eagervm::testing {
namespace {

struct Profiled : Rig {
  explicit Profiled(VmOptions options = {}) : Rig(std::move(options)) {
    ExpectOk(vm->StartProfiler(kRoomy));
  }
  Recording Stop() const { return Recording::Stop(*vm); }
};

TEST_CASE_METHOD(Rig, "only what is submitted between start and stop is recorded", "[recording]") {
  const Gate gate = Hold(a, {.name = "before", .writes = {x}});
  for (const Name name : {Name("first"), Name("second")}) {
    CHECK(!vm->profiling());
    ExpectOk(vm->StartProfiler(kRoomy));
    CHECK(vm->profiling());
    Run(b, {.name = name, .writes = {x}}, kNothing);
    gate.Open();
    ExpectText(Recording::Stop(*vm).Ops(), name.view());
    Run(b, {.name = "between", .writes = {x}}, kNothing);
  }
}

TEST_CASE_METHOD(Profiled, "an instruction has five times, a stream and a site", "[recording]") {
  const Gate gate = Hold(a, {.name = "held", .writes = {x}});
  const auto infer = [this] { const RecordEvent range(*vm, "inferring"); };
  const auto compute = [this] { const RecordEvent range(*vm, "computing"); };
  Run(b, {.name = "late", .reads = {x}}, infer, compute, {"model.py", 7});
  AwaitIntake();
  RecordEvent(*vm, "opening").End();
  gate.Open();
  const Recording recording = Stop();
  const trace::Instruction& late = recording["late"];
  const trace::Times& times = late.times;
  CHECK(std::ranges::is_sorted(std::array{
      0.0, *recording["held"].times.start, *times.submit, *times.dispatch,
      recording.Range("inferring").end_us, times.infer.value(), recording.Range("opening").end_us,
      *recording["held"].times.end, *times.start, recording.Range("computing").start_us,
      recording.Range("computing").end_us, *times.end}));
  CHECK(std::abs(*late.duration_us - (*times.end - *times.start)) < 1e-3);
  CHECK(!recording["held"].times.infer);
  ExpectText(recording.Text(late.stream), "cpu:0/2");
  ExpectText(recording.Text(late.site), "model.py:7");
}

TEST_CASE_METHOD(Profiled, "a failure is recorded where it happens", "[recording]") {
  Run(a, {.name = "fails", .writes = {x}}, [] { return absl::DataLossError("bad"); });
  Run(b, {.name = "poisoned", .reads = {x}}, kNothing);
  Run(
      b, {.name = "uninferred", .writes = {y}}, [] { return absl::OutOfRangeError("bad"); },
      kNothing);
  ExpectOk(vm->SubmitComputeCallback(
      vm->rank(), [](const absl::Status&) { return absl::AbortedError("bad"); }));
  CHECK(!vm->Synchronize().ok());
  const Recording recording = Stop();
  ExpectText(recording.Text(recording["fails"].error), "DATA_LOSS");
  ExpectText(recording.Text(recording["poisoned"].error), "");
  ExpectText(recording.Text(recording["uninferred"].error), "OUT_OF_RANGE");
  ExpectText(recording.Text(recording.instructions.back().error), "ABORTED");
}

TEST_CASE_METHOD(Profiled, "waits, leases and steps give a run its verdict", "[recording]") {
  for (const uint32_t number : {4, 5}) {
    const RecordStep step(*vm, number);
    RecordInput(*vm).End();
    Run(a, {.name = "work", .writes = {x}}, kNothing);
    ExpectOk(vm->Wait(x));
    const Lease lease = vm->Acquire(x, Access::kRead).value();
    RecordEvent(*vm, "held").End();
  }
  const Recording recording = Stop();
  REQUIRE(recording.waits.size() == 4);
  ExpectText(recording.waits[0].name + " " + recording.waits[1].name, "Wait Acquire");
  CHECK(*recording["work"].times.start <= recording.waits[0].end_us);
  REQUIRE(recording.leases.size() == 2);
  ExpectText(recording.leases[0].name, "read lease");
  CHECK(Within(recording.Range("held"), recording.leases[0]));
  CHECK(recording.instructions.at(0).step == 4);
  CHECK(recording.instructions.at(1).step == 5);
  const trace::ObservedRank rank = trace::ObserveRank(trace::ProfileOf(recording).value(), 0);
  CHECK(rank.steps.size() == 2);
  CHECK(rank.device.activities == 2);
  CHECK(rank.breakdown[static_cast<size_t>(trace::Resource::kInput)] > 0);
}

TEST_CASE_METHOD(Profiled, "what fails has run, and what is skipped is marked", "[recording]") {
  Run(a, {.name = "fails", .writes = {x}}, Fail{"bad"});
  Run(b, {.name = "poisoned", .reads = {x}}, kNothing);
  Run(b, {.name = "uninferred", .writes = {y}}, Fail{"no shape"}, kNothing);
  ExpectWhy(vm->Wait(y), "no shape");
  const Gate gate = Hold(a, {.name = "running"});
  Run(a, {.name = "cancelled"}, kNothing);
  ExpectOk(vm->CancelPending());
  gate.Open();
  const Profile profile = vm->StopProfiler().value();
  const Recording recording(profile);
  for (const char* op : {"fails", "running"}) CHECK(!recording[op].skipped);
  for (const char* op : {"poisoned", "uninferred", "cancelled"}) {
    CHECK((recording[op].skipped && recording[op].duration_us == 0.0));
  }
  CHECK(profile.operators().size() == 2);
  ExpectWhy(vm->Synchronize(), "bad");  // Stopping consumed nothing.
}

TEST_CASE_METHOD(Profiled, "a deferred step ends with its Completion", "[recording]") {
  Completion kept;
  Run(a, {.name = "deferred"}, [&](Completion completion) {
    kept = std::move(completion);
    log.Add("kept");
  });
  log.Await("kept");
  RecordEvent(*vm, "finishing").End();
  kept.Finish();
  const Recording recording = Stop();
  CHECK(*recording["deferred"].times.start < recording.Range("finishing").start_us);
  CHECK(*recording["deferred"].times.end >= recording.Range("finishing").end_us);
}

TEST_CASE_METHOD(Profiled, "sources, callbacks and barriers are recorded", "[recording]") {
  const auto ignore = [](const absl::Status&) {};
  ExpectOk(vm->SubmitBarrier());
  Run(control, {.name = "source"}, kNothing);
  const Gate gate = Hold(a, {.name = "held"});
  ExpectOk(vm->SubmitInferCallback(0, ignore));
  ExpectOk(vm->SubmitComputeCallback(0, ignore));
  ExpectOk(vm->SubmitComputeCallback(1, ignore));
  ExpectOk(vm->SubmitBarrier());
  Run(control, {.name = "behind"}, kNothing);
  Run(b, {.name = "brief", .brief = true}, kNothing);
  AwaitIntake();
  gate.Open();
  const Recording recording = Stop();
  ExpectText(recording.Ops(),
             "barrier source held infer callback compute callback barrier behind brief");
  CHECK(recording["infer callback"].kind == trace::Kind::kInferCallback);
  CHECK(recording["compute callback"].kind == trace::Kind::kComputeCallback);
  CHECK(recording["barrier"].kind == trace::Kind::kBarrier);
  CHECK((recording["brief"].brief && !recording["held"].brief));
  CHECK(std::ranges::none_of(recording.instructions, &trace::Instruction::skipped));
  ExpectText(recording.Text(recording["behind"].stream), "control");
}

TEST_CASE_METHOD(Profiled, "operands keep their use and their range", "[recording]") {
  using trace::Use;
  const ObjectRef whole = x;
  Run(a,
      {.name = "all",
       .reads = {whole.Range(8, 16), whole.Range(4, 4)},
       .writes = {y},
       .overwrites = {whole.Range(16, 24)},
       .resolves = {z},
       .after = {x}},
      kNothing);
  const Recording recording = Stop();
  CHECK(std::ranges::is_permutation(recording["all"].accesses,
                                    std::vector<trace::Access>{{0, Use::kRead, 8, 16},
                                                               {1, Use::kWrite},
                                                               {0, Use::kOverwrite, 16, 24},
                                                               {2, Use::kResolve},
                                                               {0, Use::kAfter}}));
}

TEST_CASE_METHOD(Profiled, "an object that reuses a slot is another object", "[recording]") {
  for (int i = 0; i < 500; ++i) {
    const Object object = vm->NewObject();
    Run(a, {.overwrites = {object}}, kNothing);
    Run(b, {.reads = {object}}, kNothing);
    Sync();
  }
  const Recording recording = Stop();
  CHECK(recording.num_storages == 500);
  CHECK(std::ranges::any_of(recording.storage_names, [](const std::string& name) {
    return name.find('.') != std::string::npos;
  }));
}

TEST_CASE_METHOD(Rig, "a supplement of one's own comes back, from a schedule too", "[recording]") {
  Supplement supplement;
  supplement.AddInput("q", "f16", {2, 3});
  supplement.AddInput("scalar", "i64", {});
  supplement.AddAttribute("causal", true);
  supplement.AddAttribute("heads", -8);
  supplement.AddAttribute("scale", 0.5);
  supplement.AddAttribute("limit", std::numeric_limits<double>::infinity());
  supplement.AddAttribute("mode", "fast");
  supplement.AddAttribute("window", std::vector<int64_t>{4, 5});
  supplement.MarkCollective("world");
  const Schedule schedule =
      vm->NewSchedule(1, {{"first", a, {{0, Access::kWrite}}, true, {}, supplement},
                          {"second", b, {{0, Access::kRead, 0, 8}}}})
          .value();
  ExpectOk(vm->StartProfiler(kRoomy));
  Run(c, {.name = "eager", .writes = {x}, .supplement = &supplement}, kNothing);
  supplement.Clear();
  for (int run = 0; run < 2; ++run) {
    ExpectOk(vm->SubmitSchedule(schedule, {x},
                                [](int, const StepContext&) { return absl::OkStatus(); }));
    Sync();
  }
  const Recording recording = Recording::Stop(*vm);
  ExpectText(recording.Ops(), "eager first second first second");
  for (const char* op : {"eager", "first"}) {
    ExpectText(recording.SupplementOf(op),
               "q:f16[2,3] scalar:i64[] causal=true heads=-8 scale=0.5 limit=inf mode=fast "
               "window=[4,5]");
    ExpectText(recording.Text(recording[op].group), "world");
  }
  CHECK(recording["second"].accesses == std::vector<trace::Access>{{0, trace::Use::kRead, 0, 8}});
  CHECK(!recording["second"].collective);
}

TEST_CASE("a random run passes the independent check", "[recording]") {
  const int seed = GENERATE(1, 2, 3, 4);
  const Profiled rig({.backends = {std::make_shared<LateBackend>()}});
  const std::array streams = {rig.a,
                              rig.b,
                              rig.control,
                              rig.NewStream(Device::Cpu(1), {.look_ahead = 8}),
                              rig.NewStream(LateBackend::At(0)),
                              rig.NewStream(LateBackend::At(1))};
  std::vector<Object> objects(6);
  for (Object& object : objects) object = rig.vm->NewObject();
  std::mt19937 random(seed);
  const auto any = [&] { return ObjectRef(objects[random() % objects.size()]); };
  const auto ignore = [](const absl::Status&) {};
  constexpr int kCount = Scaled(4000);
  absl::Status status;
  for (int i = 0; i < kCount; ++i) {
    const Stream& stream = streams[random() % (seed == 1 ? 3 : streams.size())];
    const uint32_t choice = random() % 50;
    if (choice == 0) {
      status.Update(rig.vm->SubmitBarrier());
    } else if (choice == 1) {
      status.Update(rig.vm->SubmitInferCallback(0, ignore));
    } else if (choice == 2) {
      status.Update(rig.vm->SubmitComputeCallback(0, ignore));
    } else if (choice < 6) {
      status.Update(rig.vm->Submit(stream, {.resolves = {any()}}, kNothing, kNothing));
    } else {
      status.Update(rig.vm->Submit(
          stream, {.reads = {any()}, .writes = {any()}, .brief = choice % 4 != 0}, kNothing));
    }
    if (choice == 6) objects[random() % objects.size()] = rig.vm->NewObject();
    if (choice > 45) status.Update(rig.vm->Wait(any()));
  }
  ExpectOk(status);
  const Recording recording = rig.Stop();
  CHECK(recording.instructions.size() == kCount);
  CHECK(std::ranges::any_of(recording.instructions, &trace::Instruction::launched) == (seed != 1));
}

TEST_CASE_METHOD(Rig, "threads start and stop while others submit", "[recording]") {
  std::atomic<bool> done = false;
  std::atomic<int> starts = 0, surprises = 0;
  std::array<std::vector<Profile>, 2> profiles;
  const auto submit = [&](const Stream& stream) {
    for (int line = 1; !done; ++line) {
      const RecordEvent range(*vm, "submit");
      const auto step = [this] { vm->RecordCounter("steps", 1); };
      surprises += !vm->Submit(stream, {.writes = {x}}, step, {"loop", line}).ok();
      if (line % 8 == 0) surprises += !vm->Wait(x).ok();
    }
  };
  const auto toggle = [&](std::vector<Profile>& own) {
    for (int i = 0; i < Scaled(100); ++i) {
      const absl::Status started = vm->StartProfiler({.max_bytes = 32 << 10});
      starts += started.ok();
      surprises += !started.ok() && !absl::IsFailedPrecondition(started);
      surprises += !vm->Submit(c, {.writes = {x}}, kNothing).ok();
      surprises += !vm->Wait(x).ok();
      const absl::StatusOr<Profile> stopped = vm->StopProfiler();
      if (stopped.ok()) own.push_back(*stopped);
      surprises += !stopped.ok() && !absl::IsFailedPrecondition(stopped.status());
    }
  };
  {
    const std::jthread first(submit, a), second(submit, b);
    {
      const std::jthread one(toggle, std::ref(profiles[0])), other(toggle, std::ref(profiles[1]));
    }
    done = true;
  }
  Sync();
  CHECK(surprises == 0);
  CHECK(!vm->profiling());
  CHECK(profiles[0].size() + profiles[1].size() == static_cast<size_t>(starts));
  size_t recorded = 0;
  for (const auto& own : profiles) {
    for (const Profile& profile : own) recorded += Recording(profile).instructions.size();
  }
  CHECK(recorded > 0);
}

TEST_CASE_METHOD(Rig, "ranges nest on each thread, and in steps", "[recording]") {
  RecordEvent too_early(*vm, "too early");
  ExpectOk(vm->StartProfiler(kRoomy));
  const auto nest = [this] {
    const RecordEvent outer(*vm, "outer", std::string("a detail that does not outlive its call"));
    RecordEvent inner(*vm, "inner");
    inner.End();
    inner.End();
  };
  {
    const std::jthread one(nest), other(nest);
  }
  Run(a, {}, nest);
  too_early.End();
  RecordEvent too_late(*vm, "too late");
  const Recording recording = Recording::Stop(*vm);
  std::map<int64_t, std::vector<trace::Span>> by_thread;
  for (const trace::Span& span : recording.spans) by_thread[span.thread].push_back(span);
  CHECK(by_thread.size() == 3);
  for (const auto& [thread, spans] : by_thread) {
    REQUIRE(spans.size() == 2);
    CHECK(Within(spans[0], spans[1]));
    ExpectText(spans[1].detail, "a detail that does not outlive its call");
  }
  ExpectOk(vm->StartProfiler(kRoomy));
  too_late.End();
  CHECK(Recording::Stop(*vm).spans.empty());
}

TEST_CASE_METHOD(Rig, "what finds no room is counted exactly", "[recording]") {
  const uint64_t max_bytes = GENERATE(4096, 20'001, 3 << 20);
  const uint64_t count = max_bytes / 100;
  ExpectOk(vm->StartProfiler({.max_bytes = max_bytes}));
  uint64_t ran = 0;
  for (uint64_t i = 0; i < count; ++i) {
    const RecordEvent range(*vm, "range");
    vm->RecordCounter("counter", static_cast<int64_t>(i));
    vm->Submit(a, {.writes = {x}, .brief = true}, [&] { ++ran; }).IgnoreError();
  }
  const Profile profile = vm->StopProfiler().value();
  const Recording recording(profile);
  CHECK(ran == count);
  for (const size_t kept :
       {recording.instructions.size(), recording.spans.size(), recording.counters.size()}) {
    CHECK((kept > 0 && kept < count));
  }
  CHECK(recording.instructions.size() + recording.spans.size() + recording.counters.size() +
            recording.waits.size() + recording.dropped ==
        3 * count + vm->counters().producer_blocks);       // Each of those is a wait.
  CHECK(recording.instructions.size() > max_bytes / 200);  // As the manual says.
  ExpectContains(profile.Table(), std::to_string(profile.dropped()) + " records were dropped");
}

TEST_CASE_METHOD(Rig, "the profiler refuses misuse", "[recording]") {
  ExpectCode(vm->StopProfiler().status(), Code::kFailedPrecondition);
  for (const uint64_t max_bytes : {uint64_t{0}, uint64_t{4095}, ~uint64_t{0}}) {
    ExpectCode(vm->StartProfiler({.max_bytes = max_bytes}), Code::kInvalidArgument);
  }
  CHECK(!vm->profiling());
  Run(control, {}, [this] { return vm->StartProfiler(kRoomy); });
  Sync();
  ExpectCode(vm->StartProfiler(kRoomy), Code::kFailedPrecondition);
  Run(a, {.name = "stopper"}, [this] { return vm->StopProfiler().status(); });
  ExpectWhy(vm->Synchronize(), "StopProfiler was called from a step or callback of the same Vm");
  ExpectText(Recording::Stop(*vm).Ops(), "stopper");
  ExpectCode(vm->StopProfiler().status(), Code::kFailedPrecondition);
}

TEST_CASE("a profile is there after Shutdown, and outlives its Vm", "[recording]") {
  Profiled rig(
      {.simulation_seed = GENERATE(std::optional<uint64_t>(), std::optional<uint64_t>(1))});
  rig.Run(rig.a, {.name = "outer"}, [&] { return rig.vm->Submit(rig.b, {"inner"}, kNothing); });
  ExpectOk(rig.vm->Shutdown());
  const Profile profile = rig.vm->StopProfiler().value();
  ExpectCode(rig.vm->StartProfiler(kRoomy), Code::kFailedPrecondition);
  rig.vm.reset();
  ExpectText(Recording(profile).Ops(), "outer inner");
}

TEST_CASE("a stop that the block hook ends can be repeated", "[recording]") {
  std::atomic<bool> interrupt = true;
  const Profiled rig({.around_block = [&](BlockFn block) {
    if (interrupt) return absl::AbortedError("interrupted");
    block({});
    return absl::OkStatus();
  }});
  const Gate gate = rig.Hold(rig.a, {.name = "held"});
  ExpectCode(rig.vm->StopProfiler().status(), Code::kAborted);
  interrupt = false;
  gate.Open();
  ExpectText(rig.Stop().Ops(), "held");
}

}  // namespace
}  // namespace eagervm::testing
