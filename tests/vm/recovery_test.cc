// Going on after an error: Recover, and steps that receive their inputs' errors.
#include <eagervm/collective_lane.h>

#include <string>

#include "support/late_backend.h"
#include "support/rig.h"

namespace eagervm::testing {
namespace {

// Threads, and then several simulations.
VmOptions EitherDriver(uint64_t seed) {
  return seed == 0 ? VmOptions{} : VmOptions{.simulation_seed = seed};
}

// A step that notes the error that it receives.
struct Receiver {
  void operator()(const absl::Status& error) const { log.Add(Why(error)); }
  Log log;
};

TEST_CASE("Recover heals what was only skipped, and nothing else", "[errors]") {
  const Rig rig(EitherDriver(GENERATE(range(0, 20))));
  const Stream pool = rig.vm->NewPool(Device::Cpu(), {.workers = 2}).value();
  const Object fresh = rig.vm->NewObject();
  const ObjectRef rows = rig.z;
  rig.Run(rig.a, {.writes = {rig.x, rows.Range(2, 4)}}, Fail{"boom"});
  rig.Run(pool, {.reads = {rig.x}, .writes = {rig.y, rows.Range(0, 8)}}, rig.log("skipped"));
  rig.Run(pool, {.reads = {rig.x}, .overwrites = {fresh}, .initializes = true}, rig.log("skipped"));
  ExpectWhy(rig.vm->Wait(rig.y), "boom");

  ExpectOk(rig.vm->Recover());
  rig.Run(pool, {.reads = {rows.Range(0, 2), rows.Range(4, 9)}, .writes = {rig.y}}, rig.log("ran"));
  ExpectOk(rig.vm->SubmitComputeCallback(0, rig.log("callback")));
  ExpectOk(rig.vm->Synchronize(rig.a));
  rig.Sync();
  rig.ExpectLog("ran callback");
  for (const ObjectRef lost : {ObjectRef(rig.x), ObjectRef(fresh), rows.Range(3, 4)})
    ExpectWhy(rig.vm->Wait(lost), "boom");

  rig.Run(rig.a, {}, Fail{"later"});
  ExpectWhy(rig.vm->Synchronize(rig.a), "later");
  ExpectWhy(rig.vm->Synchronize(), "later");
}

TEST_CASE_METHOD(Rig, "Recover heals what a failed infer step has skipped", "[errors]") {
  Run(a, {.overwrites = {x}, .initializes = true}, Fail{"no shape"}, kNothing);
  Run(a, {.reads = {x}, .writes = {y}}, kNothing, kNothing);
  ExpectWhy(vm->WaitMetadata(y), "no shape");
  ExpectOk(vm->Recover());
  ExpectOk(vm->WaitMetadata(y));
  ExpectOk(vm->Wait(y));
  ExpectWhy(vm->WaitMetadata(x), "no shape");
}

TEST_CASE_METHOD(Rig, "Recover does not close the gap in a lane of collectives", "[errors]") {
  CollectiveLane lane(*vm, a);
  Run(a, {.writes = {x}}, Fail{"boom"});
  ExpectOk(lane.Submit({.writes = {x}}, log("first")));
  ExpectOk(vm->Recover());
  ExpectOk(lane.Submit({.writes = {y}}, log("second")));
  ExpectWhy(vm->Wait(lane.object()), "boom");
  ExpectOk(vm->ClearError(lane.object()));
  ExpectOk(lane.Submit({.writes = {z}}, log("third")));
  Sync();
  ExpectLog("third");
}

TEST_CASE_METHOD(Rig, "a Recover that runs out of time changes nothing", "[errors]") {
  Run(a, {.writes = {x}}, Fail{"boom"});
  Run(a, {.reads = {x}, .writes = {y}}, kNothing);
  const Gate gate = Hold(b);
  ExpectTimeout(vm->Recover(OnceIdle()));
  gate.Open();
  ExpectWhy(vm->Wait(y), "boom");
  ExpectWhy(vm->Synchronize(), "boom");
}

TEST_CASE("a step that takes a status receives its input's error", "[errors]") {
  const Rig rig(EitherDriver(GENERATE(range(0, 6))));
  const Stream pool = rig.vm->NewPool(Device::Cpu(), {.workers = 2}).value();
  const Stream stream = GENERATE(false, true) ? pool : rig.b;
  const int how = GENERATE(0, 1, 2);
  const auto receive = [&] {
    rig.Run(stream,
            {.reads = {rig.x}, .overwrites = {rig.y}, .brief = how == 1, .on_caller = how == 2},
            Receiver{rig.log});
  };
  rig.Run(rig.a, {.overwrites = {rig.x}}, Fail{"no shape"}, kNothing);
  receive();
  rig.Run(rig.a, {.overwrites = {rig.x}}, Fail{"boom"});
  ExpectWhy(rig.vm->Wait(rig.x), "boom");
  receive();
  ExpectOk(rig.vm->WaitMetadata(rig.y));
  ExpectOk(rig.vm->Wait(rig.y));
  rig.Run(rig.a, {.overwrites = {rig.x}}, kNothing);
  receive();
  ExpectWhy(rig.vm->Synchronize(), "no shape");
  rig.ExpectLog("no shape boom ok");
}

TEST_CASE_METHOD(Rig, "a step that takes a status heals no update, and can be cancelled",
                 "[errors]") {
  Run(a, {.writes = {x}}, Fail{"boom"});
  Run(a, {.writes = {x}}, Receiver{log});
  ExpectWhy(vm->Wait(x), "boom");
  Run(a, {.overwrites = {z}}, Fail{"no shape"}, kNothing);
  Run(a, {.writes = {z}}, Receiver{log});
  ExpectWhy(vm->WaitMetadata(z), "no shape");
  const Gate gate = Hold(a);
  Run(a, {.overwrites = {y}}, Receiver{log});
  ExpectOk(vm->CancelPending());
  gate.Open();
  ExpectCode(vm->Wait(y), Code::kCancelled);
  ExpectLog("boom");
}

TEST_CASE("a step on a device cannot take a status", "[errors]") {
  const Rig rig({.backends = {std::make_shared<LateBackend>()}});
  ExpectCode(rig.vm->Submit(rig.NewStream(LateBackend::At()), {}, Receiver{rig.log}),
             Code::kInvalidArgument);
}

TEST_CASE("a collective that fails after its launch leaves no value, and a lane that clears",
          "[errors]") {
  const Rig rig({.backends = {std::make_shared<LateBackend>()}});
  const Stream stream = rig.NewStream(LateBackend::At());
  CollectiveLane lane(*rig.vm, stream);
  const bool input_fails = GENERATE(false, true);
  const Gate launched;
  rig.Run(stream, {.overwrites = {rig.x}}, [&](const StepContext& context) {
    LateBackend::Enqueue(
        context, [&] { return launched(), input_fails ? Fail{"boom"}() : absl::OkStatus(); });
  });
  ExpectOk(lane.Submit({.writes = {rig.x}}, [&] {
    absl::Status status = CollectiveLane::ConfirmLaunch([](auto) { return Fail{"boom"}(); });
    launched.Open();
    return status;
  }));
  ExpectWhy(rig.vm->Synchronize(), "boom");
  ExpectOk(rig.vm->ClearError(rig.x));
  ExpectOk(rig.vm->ClearError(lane.object()));
  ExpectWhy(rig.vm->Wait(rig.x), "boom");
  ExpectOk(rig.vm->Wait(lane.object()));
}

}  // namespace
}  // namespace eagervm::testing
