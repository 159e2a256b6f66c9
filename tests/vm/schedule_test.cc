// Vm::NewSchedule, SubmitSchedule and CaptureScope. Random schedules are in
// schedule_random_test.cc.
#include <atomic>
#include <stdexcept>
#include <thread>

#include "support/rig.h"

namespace eagervm::testing {
namespace {

using enum Access;

// Instructions that write one object, on two streams in turn.
Schedule Chain(const Rig& rig, int length, bool brief = false) {
  std::vector<ScheduledInstruction> instructions(length);
  for (int i = 0; i < length; ++i)
    instructions[i] = {"link", i % 2 == 0 ? rig.a : rig.b, {{0, kWrite}}, brief};
  return rig.vm->NewSchedule(1, instructions).value();
}

// Each notes its index, the first once `first` has returned.
ScheduledSteps Noting(const Rig& rig, std::function<void()> first = kNothing) {
  return [log = rig.log, first = std::move(first)](int index, const StepContext&) {
    if (index == 0) first();
    log.Add(std::to_string(index));
    return absl::OkStatus();
  };
}

std::string WaitsOf(const Rig& rig, const std::vector<ScheduledInstruction>& instructions) {
  const Schedule schedule = rig.vm->NewSchedule(3, instructions).value();
  std::string text;
  for (int i = 0; i < schedule.size(); ++i) {
    for (const int wait : schedule.waits(i))
      text += std::to_string(wait) + "<" + std::to_string(i) + " ";
  }
  return text;
}

TEST_CASE("a plan drops the waits that others imply", "[schedules]") {
  const Rig rig;
  ExpectText(WaitsOf(rig, {{"", rig.a, {{0, kWrite}}},
                           {"", rig.b, {{0, kRead}, {1, kWrite}}},
                           {"", rig.b, {{0, kRead}}},
                           {"", rig.c, {{0, kRead}, {1, kRead}}},
                           {"", rig.a, {{0, kOverwrite}}}}),
             "0<1 1<3 3<4 2<4 ");
  ExpectText(WaitsOf(rig, {{"", rig.a, {{0, kWrite, 0, 4}, {1, kRead}}},
                           {"", rig.b, {{0, kWrite, 4, 8}, {1, kRead}}},
                           {"", rig.c, {{0, kWrite, 2, 2}}},
                           {"", rig.c, {{0, kRead, 7, 9}}}}),
             "1<3 ");
}

TEST_CASE("a run counts as its length, and an oversized one is admitted alone", "[schedules]") {
  const Rig rig({.max_in_flight = 4});
  const Gate before, within;
  const auto await_block = [&](uint64_t known) {
    AwaitTrue([&] { return rig.vm->counters().producer_blocks > known; });
    return rig.vm->counters().in_flight;
  };
  rig.Run(rig.c, {}, before);
  ExpectOk(rig.vm->SubmitSchedule(Chain(rig, 3), {rig.x}, Noting(rig, before)));
  CHECK(rig.vm->counters().in_flight == 4);
  CHECK(rig.vm->counters().producer_blocks == 0);
  before.Open();
  rig.Sync();

  const Gate one = rig.Hold(rig.c);
  absl::Status status;
  std::thread big(
      [&] { status = rig.vm->SubmitSchedule(Chain(rig, 6), {rig.x}, Noting(rig, within)); });
  CHECK(await_block(0) == 1);
  one.Open();
  big.join();
  ExpectOk(status);
  const uint64_t blocks = rig.vm->counters().producer_blocks;
  std::thread small([&] { status = rig.vm->Submit(rig.c, {.reads = {rig.x}}, rig.log("small")); });
  CHECK(await_block(blocks) == 6);
  within.Open();
  small.join();
  ExpectOk(status);
  rig.Sync();
  rig.ExpectLog("0 1 2 0 1 2 3 4 5 small");
  CHECK(rig.vm->counters().in_flight == 0);
}

TEST_CASE("a run from a step overflows", "[schedules]") {
  const Rig rig({.max_in_flight = 2});
  const Schedule chain = Chain(rig, 3);
  rig.Run(rig.c, {.writes = {rig.x}}, [&] {
    absl::Status status = rig.vm->SubmitSchedule(chain, {rig.x}, Noting(rig));
    status.Update(rig.vm->SubmitSchedule(chain, {rig.x}, Noting(rig)));
    rig.log.Add("submitted");
    return status;
  });
  rig.log.Await("submitted");
  rig.Sync();
  rig.ExpectLog("submitted 0 1 2 0 1 2");
}

TEST_CASE("in serial mode a run has finished when it returns", "[schedules]") {
  const Rig rig({.serial = true});
  ExpectOk(rig.vm->SubmitSchedule(Chain(rig, 0), {rig.x}, Noting(rig)));
  ExpectOk(rig.vm->SubmitSchedule(Chain(rig, 3), {rig.x}, Noting(rig)));
  rig.ExpectLog("0 1 2");
}

TEST_CASE("a cancellation skips the part of a run that has not started", "[schedules]") {
  const bool brief = GENERATE(false, true);
  const Rig rig;
  const Gate gate;
  ExpectOk(rig.vm->SubmitSchedule(Chain(rig, 3, brief), {rig.x}, Noting(rig, gate)));
  gate.AwaitArrivals();
  ExpectOk(rig.vm->CancelPending());
  gate.Open();
  ExpectCode(rig.vm->Synchronize(), Code::kCancelled);
  ExpectCode(rig.vm->Wait(rig.x), Code::kCancelled);
  ExpectOk(rig.vm->SubmitSchedule(Chain(rig, 2, brief), {rig.y}, Noting(rig)));
  rig.Sync();
  rig.ExpectLog("0 0 1");
}

TEST_CASE("shutdown finishes a run, and refuses the next", "[schedules]") {
  const Rig rig({.max_in_flight = 2});
  const Schedule chain = Chain(rig, 4);
  const Gate gate;
  ExpectOk(rig.vm->SubmitSchedule(chain, {rig.x}, Noting(rig, gate)));
  absl::Status blocked;
  std::thread producer([&] {
    blocked = rig.vm->SubmitSchedule(chain, {rig.x}, Noting(rig));
    gate.Open();
  });
  AwaitTrue([&] { return rig.vm->counters().producer_blocks > 0; });
  ExpectOk(rig.vm->Shutdown());
  producer.join();
  ExpectCode(blocked, Code::kFailedPrecondition);
  ExpectCode(rig.vm->SubmitSchedule(chain, {rig.x}, Noting(rig)), Code::kFailedPrecondition);
  rig.ExpectLog("0 1 2 3");
}

TEST_CASE("a run's captures and objects go once, after its last step", "[schedules]") {
  const bool brief = GENERATE(false, true);
  const Rig rig;
  std::shared_ptr<void> captured(nullptr, [&](void*) { rig.log.Add("destroyed"); });
  ExpectOk(rig.vm->SubmitSchedule(
      Chain(rig, 3, brief), {rig.vm->NewObject({.on_release = rig.log("released")})},
      [captured = std::move(captured), steps = Noting(rig)](int index, const StepContext& context) {
        return steps(index, context);
      }));
  rig.Sync();
  rig.ExpectLog("0 1 2 destroyed released");
}

TEST_CASE("a step that throws is named, and the rest of its chain is skipped", "[schedules]") {
  const bool brief = GENERATE(false, true);
  const Rig rig;
  const Schedule schedule =
      rig.vm
          ->NewSchedule(2, {{"first", rig.a, {{0, kOverwrite}}, brief, {"f.cc", 7}},
                            {"second", rig.b, {{0, kWrite}}, brief},
                            {"third", rig.b, {{1, kWrite}}, brief}})
          .value();
  ExpectOk(rig.vm->SubmitSchedule(schedule, {rig.x, rig.y},
                                  Noting(rig, [] { throw std::range_error("thrown"); })));
  const absl::Status error = rig.vm->Synchronize(rig.a);
  ExpectCode(error, Code::kInternal);
  for (const char* part : {"thrown", "first", "f.cc:7"}) ExpectContains(error.ToString(), part);
  ExpectCode(rig.vm->Wait(rig.x), Code::kInternal);
  ExpectOk(rig.vm->Wait(rig.y));
  rig.ExpectLog("2");
}

TEST_CASE("a run waits for its objects' metadata, and takes its error", "[schedules]") {
  const Rig rig;
  const Gate gate;
  rig.Run(rig.c, {.resolves = {rig.x}}, Fail{"no shape", gate});
  ExpectOk(rig.vm->SubmitSchedule(Chain(rig, 2, /*brief=*/true), {rig.x}, Noting(rig)));
  ExpectOk(rig.vm->SubmitInferCallback(0, rig.log("inferred")));
  ExpectTimeout(rig.vm->WaitMetadata(rig.x, OnceIdle()));
  gate.Open();
  ExpectWhy(rig.vm->Synchronize(), "no shape");
  ExpectWhy(rig.vm->WaitMetadata(rig.x), "no shape");
  rig.ExpectLog("inferred");
}

TEST_CASE("bad schedules and bad objects are refused", "[schedules]") {
  const Rig rig, other;
  const auto refused = [](const absl::Status& status, std::string_view part) {
    ExpectCode(status, Code::kInvalidArgument);
    ExpectContains(status.ToString(), part);
  };
  const auto plan = [&](const Stream& stream, ScheduledOperand operand) {
    return rig.vm->NewSchedule(1, {{"good", rig.a}, {"bad", stream, {operand}}}).status();
  };
  refused(rig.vm->NewSchedule(-1, {}).status(), "objects");
  for (const Stream& stream : {Stream(), other.a, rig.control})
    refused(plan(stream, {0, kRead}), "instruction 1, bad: its stream");
  for (const ScheduledOperand operand : {ScheduledOperand{1, kRead}, {-1, kRead}, {0, kRead, 2, 1}})
    refused(plan(rig.a, operand), "out of range");

  const Schedule schedule =
      rig.vm->NewSchedule(3, {{"", rig.a, {{0, kWrite, 1, 4}, {1, kRead}, {2, kRead}}}}).value();
  const auto run = [&](Operands objects) {
    return rig.vm->SubmitSchedule(schedule, objects, Noting(rig));
  };
  const ObjectRef x = rig.x, y = rig.y, dropped = rig.vm->NewObject();
  refused(rig.vm->SubmitSchedule(Schedule(), {}, Noting(rig)), "unset");
  refused(rig.vm->SubmitSchedule(Chain(other, 1), {x}, Noting(rig)), "another Vm's");
  refused(rig.vm->SubmitSchedule(schedule, {x, y, y}, nullptr), "no steps");
  refused(run({x, y}), "takes 3 objects, not 2");
  for (const ObjectRef bad : {ObjectRef(), dropped, ObjectRef(other.x), y.Range(2, 1)})
    refused(run({x, bad, y}), "objects[1]");
  refused(run({x.Range(5, 8), y, y}), "objects[0] is too short");
  refused(run({x, y, x}), "overlaps");
  refused(run({x.Range(4, 8), x.Range(0, 5), x.Range(1, 2)}), "overlaps");
  ExpectOk(run({x.Range(4, 8), x.Range(0, 4), x.Range(5, 5)}));
  ExpectOk(run({x, y, y}));
  rig.Sync();
  rig.ExpectLog("0 0");
}

TEST_CASE("a CaptureScope refuses only this thread's calls to one Vm", "[schedules]") {
  const Rig rig, other;
  {
    CaptureScope scope(*rig.vm);
    std::thread([&] { rig.vm->Submit(rig.a, {}, rig.log("thread")).IgnoreError(); }).join();
    other.Sync();
    ExpectOk(scope.first_refusal());
    const CaptureScope unrelated(*other.vm);
    for (const absl::Status& status :
         {rig.vm->Submit(rig.a, {.name = "mine"}, rig.log("refused")),
          rig.vm->SubmitSchedule(Chain(rig, 1), {rig.x}, Noting(rig)), rig.vm->SubmitBarrier(),
          rig.vm->Wait(rig.x), rig.vm->Wait(ObjectRef())}) {
      ExpectCode(status, Code::kFailedPrecondition);
    }
    ExpectContains(Why(scope.first_refusal()), "mine cannot be captured");
    ExpectOk(unrelated.first_refusal());
    scope.set_paused(true);
    rig.Run(rig.a, {}, rig.log("paused"));
  }
  rig.Run(rig.a, {}, rig.log("after"));
  rig.Sync();
  rig.ExpectLog("thread paused after");
}

}  // namespace
}  // namespace eagervm::testing
