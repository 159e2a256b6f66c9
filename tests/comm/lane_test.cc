// CollectiveLane on plain objects.
#include <eagervm/collective_lane.h>

#include "support/rig.h"

namespace eagervm::testing {
namespace {

TEST_CASE("a lane starts its calls in submission order", "[lane]") {
  const Rig rig;
  CollectiveLane lane(*rig.vm, rig.a);
  const Gate gate = rig.Hold(rig.b, {.writes = {rig.x}});
  ExpectOk(lane.Submit({.reads = {rig.x}}, rig.log("first")));
  ExpectOk(lane.Submit({.writes = {rig.y}}, rig.log("second")));
  ExpectTimeout(rig.vm->Wait(rig.y, OnceIdle()));
  gate.Open();
  ExpectOk(rig.vm->Wait(lane.object()));
  rig.ExpectLog("first second");
}

TEST_CASE("a lane skips every call after a failed one, until it is cleared", "[lane]") {
  const Rig rig;
  CollectiveLane lane(*rig.vm, rig.a), other(*rig.vm, rig.a);
  rig.Run(rig.b, {.writes = {rig.x}}, Fail{"bad input"});
  ExpectOk(lane.Submit({.reads = {rig.x}}, rig.log("poisoned")));
  ExpectOk(lane.Submit({.writes = {rig.y}}, rig.log("later")));
  ExpectOk(other.Submit({}, rig.log("other")));
  ExpectWhy(rig.vm->Wait(rig.y), "bad input");
  ExpectOk(rig.vm->ClearError(lane.object()));
  ExpectOk(lane.Submit({}, rig.log("cleared")));
  ExpectWhy(rig.vm->Synchronize(), "bad input");
  rig.ExpectLog("other cleared");
}

TEST_CASE("a lane skips every call after a refused one", "[lane]") {
  const Rig rig;
  CollectiveLane lane(*rig.vm, rig.a);
  ExpectCode(lane.Submit({.reads = {ObjectRef()}}, rig.log("refused")), Code::kInvalidArgument);
  ExpectOk(lane.Submit({.writes = {rig.y}}, rig.log("later")));
  ExpectCode(rig.vm->Wait(rig.y), Code::kAborted);
  ExpectCode(rig.vm->Synchronize(), Code::kAborted);
  rig.ExpectLog("");
}

}  // namespace
}  // namespace eagervm::testing
