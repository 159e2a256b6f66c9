// Streams that run later instructions while their first must wait.
#include <atomic>
#include <string>

#include "support/rig.h"

namespace eagervm::testing {
namespace {

// The head of `ahead` waits for `x`, which a held step on another stream is writing.
struct BlockedHead : Rig {
  explicit BlockedHead(int window = 8) : ahead(NewStream(Device::Cpu(), {.look_ahead = window})) {
    Run(ahead, {.name = "head", .reads = {x}, .writes = {y}}, log("head"));
  }
  void ExpectAtEnd(std::string_view expected, Site site = Site::Current()) const {
    gate.Open();
    Sync(site);
    ExpectLog(expected, site);
  }

  Stream ahead;
  Gate gate = Hold(a, {.writes = {x}});
};

TEST_CASE_METHOD(BlockedHead, "a ready instruction overtakes a blocked head", "[look-ahead]") {
  CHECK(ahead.looks_ahead());
  CHECK_FALSE(a.looks_ahead());
  Run(ahead, {.name = "free", .writes = {z}}, log("free"));
  log.Await("free");
  AwaitTrue([&] { return vm->Explain().find("has run ahead") != std::string::npos; });
  ExpectTimeout(vm->Synchronize(ahead, OnceIdle()));
  ExpectAtEnd("free head");
}

TEST_CASE_METHOD(BlockedHead, "operands still order a stream that looks ahead", "[look-ahead]") {
  const Object unrelated = vm->NewObject();
  const int kind = GENERATE(0, 1, 2, 3);
  switch (kind) {
    case 0:
      Run(ahead, {.reads = {y}}, log("second"));
      break;
    case 1:
      Run(ahead, {.reads = {y}, .overwrites = {y}}, log("second"));
      break;
    case 2:  // The head has the same wait, which must not stand in for this one.
      Run(ahead, {.reads = {x}}, log("second"));
      break;
    default:
      Run(ahead, {.after = {y}}, log("second"));
  }
  Run(ahead, {.writes = {unrelated}}, log("free"));
  log.Await("free");
  ExpectLog("free");
  gate.Open();
  Sync();
  // With the same wait, either may be found ready first.
  if (kind != 2) ExpectLog("free head second");
}

TEST_CASE_METHOD(BlockedHead, "a write does not overtake its own stream's read", "[look-ahead]") {
  Run(ahead, {.reads = {y, z}}, log("read"));
  Run(ahead, {.overwrites = {z}}, log("write"));
  Run(ahead, {}, log("free"));
  log.Await("free");
  ExpectAtEnd("free head read write");
}

TEST_CASE_METHOD(BlockedHead, "an instruction overtakes as soon as it is ready", "[look-ahead]") {
  const Gate other = Hold(b, {.writes = {z}});
  Run(ahead, {.reads = {z}}, log("second"));
  ExpectTimeout(vm->Wait(z, OnceIdle()));
  other.Open();
  log.Await("second");
  ExpectAtEnd("second head");
}

TEST_CASE("nothing overtakes from beyond the window", "[look-ahead]") {
  const int window = GENERATE(1, 63);
  BlockedHead rig(window);
  for (int i = 1; i < window; ++i) rig.Run(rig.ahead, {}, kNothing);
  rig.Run(rig.ahead, {}, rig.log("inside"));
  rig.Run(rig.ahead, {}, rig.log("beyond"));
  rig.log.Await("inside");
  ExpectTimeout(rig.vm->Synchronize(OnceIdle()));
  rig.ExpectAtEnd("inside head beyond");
}

TEST_CASE_METHOD(BlockedHead, "a step with bytes can wait for what the head frees",
                 "[look-ahead]") {
  std::atomic<bool> freed = false;
  Run(ahead, {.reads = {y, vm->NewObject({.on_release = [&] { freed = true; }})}}, kNothing);
  Run(ahead, {.bytes = 1}, [&] { return vm->WaitForRelease([&] { return freed.load(); }); });
  Run(ahead, {}, log("free"));
  log.Await("free");
  ExpectAtEnd("free head");
}

TEST_CASE_METHOD(BlockedHead, "nothing overtakes a barrier", "[look-ahead]") {
  ExpectOk(vm->SubmitBarrier());
  Run(ahead, {}, log("later"));
  Run(ahead, {}, log("later"));
  ExpectTimeout(vm->Synchronize(OnceIdle()));
  ExpectAtEnd("head later later");
}

TEST_CASE_METHOD(BlockedHead, "an overtaking step fails in its own place", "[look-ahead]") {
  Run(ahead, {.writes = {y}}, Fail{"earlier"});
  Run(ahead, {.writes = {z}}, Fail{"later"});
  AwaitTrue([&] { return vm->counters().failed == 1; });
  gate.Open();
  ExpectWhy(vm->Synchronize(), "earlier");
  ExpectWhy(vm->Wait(z), "later");
}

TEST_CASE_METHOD(BlockedHead, "a schedule keeps its order on such a stream", "[look-ahead]") {
  const Schedule schedule =
      vm->NewSchedule(2, {{"one", ahead, {{0, Access::kRead}, {1, Access::kWrite}}},
                          {"two", ahead, {{1, Access::kRead}}}})
          .value();
  ExpectOk(vm->SubmitSchedule(schedule, {x, z}, [log = log](int index, const StepContext&) {
    log.Add(index == 0 ? "one" : "two");
    return absl::OkStatus();
  }));
  Run(ahead, {}, log("free"));
  log.Await("free");
  ExpectAtEnd("free head one two");
}

TEST_CASE("look-ahead is refused where it cannot work", "[look-ahead]") {
  Rig rig;
  for (const int window : {-1, 64}) {
    ExpectCode(rig.vm->NewStream(Device::Cpu(), {.look_ahead = window}).status(),
               Code::kInvalidArgument);
  }
  ExpectCode(rig.vm->NewStream(Device::Cuda(), {.look_ahead = 1}).status(), Code::kInvalidArgument);
  CollectiveLane lane(*rig.vm, rig.NewStream(Device::Cpu(), {.look_ahead = 1}));
  ExpectCode(lane.Submit({}, kNothing), Code::kInvalidArgument);
}

}  // namespace
}  // namespace eagervm::testing
