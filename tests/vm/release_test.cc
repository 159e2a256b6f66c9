// Short-lived objects, and where and when their release functions run.
#include <array>
#include <atomic>
#include <set>
#include <thread>
#include <vector>

#include "vm/pool_rig.h"

namespace eagervm::testing {
namespace {

TEST_CASE("only a brief release runs elsewhere than on the release thread", "[releases]") {
  const PoolRig rig;
  const Gate slow;
  rig.vm->NewObject({.on_release = slow});
  slow.AwaitArrivals();
  for (const bool brief : {false, true}) {
    const Object object =
        rig.vm->NewObject({.on_release = rig.log(brief ? "brief" : "other"), .brief = brief});
    rig.Run(rig.a, {.overwrites = {object}, .brief = true}, kNothing);
    const Gate gate = rig.Hold(rig.control);  // So that the VM thread takes the drop in.
    rig.vm->NewObject({.on_release = rig.log(brief ? "brief" : "other"), .brief = brief});
    gate.Open();
  }
  rig.log.Await("brief");
  CHECK(rig.log.text().find("other") == std::string::npos);
  slow.Open();
}

TEST_CASE_METHOD(PoolRig, "a release that is stuck delays no later one for long", "[releases]") {
  const Gate stuck = Hold(pool, {.writes = {vm->NewObject({.on_release = log("stuck")})}});
  for (int round = 0; round < 10; ++round) {
    const Gate gate =
        Hold(pool, {.writes = {vm->NewObject({.on_release = log(std::to_string(round))})}});
    AwaitIntake();
    gate.Open();
    // A caller that keeps the scheduler busy must not keep the release from it.
    AwaitTrue([&] {
      return (round % 2 == 0 || RunsAtOnce(pool, {})) &&
             log.text().ends_with(std::to_string(round));
    });
  }
  stuck.Open();
  log.Await("stuck");
}

TEST_CASE_METHOD(Rig, "threads that make and drop objects at once get distinct ones",
                 "[releases]") {
  const int count = Scaled(20000);
  std::atomic<int> released = 0;
  std::array<std::vector<uint64_t>, 4> ids;
  std::vector<std::jthread> threads;
  threads.reserve(ids.size());
  for (std::vector<uint64_t>& own : ids) {
    threads.emplace_back([&] {
      std::array<Object, 100> kept;
      for (int i = 0; i < count; ++i) {
        kept[i % 100] = vm->NewObject({.on_release = [&] { ++released; }, .brief = i % 2 == 0});
        own.push_back(ObjectRef(kept[i % 100]).id());
      }
    });
  }
  threads.clear();
  Sync();
  std::set<uint64_t> distinct;
  for (const std::vector<uint64_t>& own : ids) distinct.insert(own.begin(), own.end());
  CHECK(std::ssize(distinct) == 4 * count);
  CHECK(released == 4 * count);
  CHECK(vm->counters().live_objects == 3);
}

}  // namespace
}  // namespace eagervm::testing
