// Orders of events that a fault in tests/faults needs, and that other tests meet only by chance.
#include <vector>

#include "support/rig.h"

namespace eagervm::testing {
namespace {

TEST_CASE_METHOD(Rig, "a message too long for the ring wakes the VM thread", "[wake]") {
  const std::vector<ObjectRef> many(2000, x);
  for (int round = 0; round < 5; ++round) {
    const Gate idle = Hold(a), step;
    OnceIdle();  // The VM thread is asleep.
    Run(b, {.reads = many}, step);
    step.AwaitArrivals();
    step.Open();
    idle.Open();
  }
  Sync();
}

TEST_CASE_METHOD(Rig, "a write waits for whichever of three readers finishes last", "[wake]") {
  const int last = GENERATE(0, 1, 2);
  const Stream writer = NewStream();
  const Gate readers[] = {Hold(a, {.reads = {x}}), Hold(b, {.reads = {x}}),
                          Hold(c, {.reads = {x}})};
  Run(writer, {.writes = {x}}, log("write"));
  readers[(last + 1) % 3].Open();
  readers[(last + 2) % 3].Open();
  ExpectTimeout(vm->Synchronize(writer, OnceIdle()));
  readers[last].Open();
  Sync();
  ExpectLog("write");
}

TEST_CASE("a drain takes work from the release of an object that a step drops", "[wake]") {
  bool interrupt = false;
  Rig rig({.around_block = [&](BlockFn block) {
    if (interrupt) return absl::CancelledError("interrupt");
    block({});
    return absl::OkStatus();
  }});
  const Gate step, release;
  absl::Status submitted;
  Object object = rig.vm->NewObject({.on_release = [&] {
    release();
    submitted = rig.vm->Submit(rig.b, {}, rig.log("late"));
  }});
  rig.Run(rig.a, {}, [&] {
    step();
    object.Reset();
  });
  interrupt = true;
  ExpectWhy(rig.vm->Shutdown(), "interrupt");
  interrupt = false;
  // The shutdown goes as far as it will, twice.
  ExpectTimeout(rig.vm->Synchronize(OnceIdle()));
  step.Open();
  release.AwaitArrivals();
  ExpectTimeout(rig.vm->Synchronize(OnceIdle()));
  release.Open();
  ExpectOk(rig.vm->Shutdown());
  ExpectOk(submitted);
  rig.ExpectLog("late");
}

}  // namespace
}  // namespace eagervm::testing
