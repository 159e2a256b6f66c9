// Steps that run inside Submit.
#include <atomic>
#include <thread>

#include "vm/pool_rig.h"

namespace eagervm::testing {
namespace {

TEST_CASE("a step runs on its caller if it has nothing to wait for", "[on-caller]") {
  const PoolRig rig(2, GENERATE(false, true) ? WithBlockHook() : VmOptions());
  const Gate gate = rig.Hold(rig.pool, {.reads = {rig.z}, .writes = {rig.x}});
  for (int i = 0; i < 1000; ++i)
    rig.Run(rig.pool, {.writes = {rig.x}, .brief = i % 2 == 0}, kNothing);
  rig.Run(rig.a, {.reads = {rig.x}}, kNothing, kNothing);
  CHECK(rig.RunsAtOnce(rig.pool, {.reads = {rig.z}, .overwrites = {rig.y}}));
  CHECK(rig.RunsAtOnce(
      rig.b,
      {.name = std::string("a name"), .writes = {ObjectRef(rig.y).Range(0, 4)}, .bytes = 8}));
  CHECK(!rig.RunsAtOnce(rig.a, {}));  // A stream's order is a dependency too.
  CHECK(!rig.RunsAtOnce(rig.control, {}));
  CHECK(!rig.RunsAtOnce(rig.pool, {.reads = {rig.x}}));
  CHECK(!rig.RunsAtOnce(rig.pool, {.writes = {rig.z}}));
  ExpectOk(rig.vm->SubmitBarrier());
  CHECK(!rig.RunsAtOnce(rig.pool, {}));
  gate.Open();
  rig.Sync();
  CHECK(rig.vm->counters().in_flight + rig.vm->counters().bytes_in_flight == 0);
  const Lease lease = rig.vm->Acquire(rig.y, Access::kRead).value();
  CHECK(rig.RunsAtOnce(rig.pool, {.reads = {rig.y}}));
  CHECK(!rig.RunsAtOnce(rig.pool, {.writes = {rig.y}}));
}

TEST_CASE_METHOD(PoolRig, "a step on the caller fails and is skipped like any other",
                 "[on-caller]") {
  absl::Status waited;
  Run(pool, {.writes = {x}, .tag = 7, .on_caller = true}, [&, owned = std::make_unique<int>()] {
    waited = vm->Wait(y);
    return Fail{"boom"}();
  });
  ExpectCode(waited, Code::kFailedPrecondition);
  Run(pool, {.reads = {x}, .writes = {y}, .on_caller = true}, log("skipped"));
  CHECK(std::any_cast<int>(GetErrorInfo(vm->Wait(y))->cause->tag) == 7);
  ExpectWhy(vm->Synchronize(pool), "boom");
  ExpectWhy(vm->Synchronize(), "boom");
  ExpectOk(vm->Shutdown());
  ExpectCode(vm->Submit(pool, {.on_caller = true}, log("refused")), Code::kFailedPrecondition);
  ExpectLog("");
}

TEST_CASE("Submit and a drop run none of the embedder's code on their thread", "[on-caller]") {
  const PoolRig rig;
  const std::thread::id caller = std::this_thread::get_id();
  bool waiting = false;
  std::atomic<int> misplaced = 0;
  const auto look = [&] { misplaced += std::this_thread::get_id() == caller && !waiting; };
  for (int i = 0; i < 600; ++i) {
    if (i % 100 == 0) OnceIdle();
    rig.Run(
        i % 2 == 0 ? rig.a : rig.pool,
        {.writes = {rig.vm->NewObject({.on_release = look, .brief = true})}, .brief = i % 3 == 0},
        look);
    waiting = true;
    if (i % 2 == 0) rig.Sync();
    waiting = false;
  }
  waiting = true;
  rig.Sync();
  CHECK(misplaced == 0);
}

}  // namespace
}  // namespace eagervm::testing
