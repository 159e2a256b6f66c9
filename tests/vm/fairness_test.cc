// Back-pressure with several producers, and with a producer that holds up the work in flight.
#include <algorithm>
#include <atomic>
#include <future>
#include <thread>
#include <vector>

#include "support/rig.h"

namespace eagervm::testing {
namespace {

// Returns once Explain names `producer` among the blocked.
void AwaitBlocked(Vm& vm, const std::string& producer) {
  AwaitTrue([&] { return vm.Explain().find("waits to submit " + producer) != std::string::npos; });
}

TEST_CASE("blocked producers are admitted in the order in which they came", "[bounds]") {
  const Rig rig({.max_in_flight = 1});
  const Gate gate = rig.Hold(rig.a);
  std::vector<std::jthread> producers;
  for (const char* name : {"first", "second", "third", "fourth"}) {
    producers.emplace_back(
        [&, name] { rig.vm->Submit(rig.b, {.name = name}, rig.log(name)).IgnoreError(); });
    AwaitBlocked(*rig.vm, name);
  }
  ExpectContains(rig.vm->Explain(), "for room under max_in_flight");
  gate.Open();
  producers.clear();
  rig.Sync();
  rig.ExpectLog("first second third fourth");
}

TEST_CASE("a producer that needs the whole window gets it while another never stops", "[bounds]") {
  const bool by_bytes = GENERATE(false, true);
  const Rig rig({.max_in_flight = 16, .max_bytes_in_flight = 100});
  std::jthread rival([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      rig.vm->Submit(rig.a, {.bytes = 1}, [] { std::this_thread::yield(); }).IgnoreError();
    }
  });
  AwaitTrue([&] { return rig.vm->counters().producer_blocks > 0; });
  const std::vector<ScheduledInstruction> sixteen(16, {.name = "node", .stream = rig.b});
  const Schedule schedule = rig.vm->NewSchedule(0, sixteen).value();
  for (int i = 0; i < 5; ++i) {
    ExpectOk(by_bytes ? rig.vm->Submit(rig.b, {.bytes = 100}, kNothing)
                      : rig.vm->SubmitSchedule(schedule, {}, [](int, const StepContext&) {
                          return absl::OkStatus();
                        }));
  }
}

TEST_CASE("the holder of a lease may submit past the work that waits for it", "[bounds]") {
  const Rig rig({.max_in_flight = 4, .max_bytes_in_flight = GENERATE(0U, 2U)});
  Lease lease = rig.vm->Acquire(rig.x, Access::kWrite).value();
  int ran = 0;
  for (int i = 0; i < 20; ++i) rig.Run(rig.a, {.reads = {rig.x}, .bytes = 1}, [&] { ++ran; });
  lease.Release();
  rig.Sync();
  CHECK(ran == 20);
}

TEST_CASE("the owner of a Completion gets in behind another thread's backlog", "[bounds]") {
  const Rig rig({.max_in_flight = 8});
  std::promise<Completion> handed_over;
  rig.Run(rig.a, {.writes = {rig.x}},
          [&](Completion done) { handed_over.set_value(std::move(done)); });
  Completion done = handed_over.get_future().get();
  std::jthread backlog([&] {
    for (int i = 0; i < 200; ++i) {
      rig.vm->Submit(rig.b, {.name = "backlog", .reads = {rig.x}}, kNothing).IgnoreError();
    }
  });
  AwaitBlocked(*rig.vm, "backlog");
  rig.Run(rig.c, {.writes = {rig.y}}, rig.log("decoded"));
  ExpectOk(rig.vm->Wait(rig.y));
  CHECK(rig.vm->counters().in_flight < 200);
  done.Finish();
  backlog.join();
  rig.Sync();
  rig.ExpectLog("decoded");
}

TEST_CASE("releases that are due hold producers back", "[bounds]") {
  const Rig rig({.max_in_flight = 16});
  const Gate slow_release;
  rig.vm->NewObject({.on_release = slow_release});
  slow_release.AwaitArrivals();
  std::atomic<int> made = 0;
  std::jthread producer([&] {
    for (; made < 5000; ++made) {
      const Object object = rig.vm->NewObject({.on_release = kNothing});
      rig.vm->Submit(rig.a, {.name = "maker", .overwrites = {object}}, kNothing).IgnoreError();
    }
  });
  AwaitTrue([&] { return made >= 1000; });
  AwaitBlocked(*rig.vm, "maker");
  CHECK(made < 1100);
  slow_release.Open();
}

TEST_CASE("a writer's bytes count until its object has been released", "[bounds]") {
  const Rig rig({.max_bytes_in_flight = 100});
  const Gate slow_release;
  Object object = rig.vm->NewObject({.on_release = slow_release});
  rig.Run(rig.a, {.overwrites = {object}, .bytes = 80}, kNothing);
  ExpectOk(rig.vm->Wait(object));
  object.Reset();
  slow_release.AwaitArrivals();
  CHECK(rig.vm->counters().bytes_in_flight == 80);
  std::jthread producer(
      [&] { rig.vm->Submit(rig.a, {.name = "next", .bytes = 80}, rig.log("next")).IgnoreError(); });
  AwaitBlocked(*rig.vm, "next");
  ExpectContains(rig.vm->Explain(), "for 80 bytes under max_bytes_in_flight");
  slow_release.Open();
  rig.log.Await("next");
}

TEST_CASE_METHOD(Rig, "Explain names a thread that is blocked at a limit of the embedder's",
                 "[bounds]") {
  const Gate gate;
  const std::jthread blocked(
      [&] { vm->Block([&](Deadline) { return gate(), true; }, {}, "a buffer").IgnoreError(); });
  gate.AwaitArrivals();
  ExpectContains(vm->Explain(), "waits for a buffer\n");
  gate.Open();
}

TEST_CASE("Explain stays short however much is stuck", "[bounds]") {
  const Rig rig({.max_in_flight = 2000});
  const Gate gate = rig.Hold(rig.a, {.name = "culprit", .writes = {rig.x}});
  for (int i = 0; i < 40; ++i) {
    const Stream stream = rig.NewStream();
    for (int k = i == 0 ? 1 : 0; k < 50; ++k) rig.Run(stream, {.reads = {rig.x}}, kNothing);
  }
  std::vector<std::jthread> producers;
  producers.reserve(20);
  for (int i = 0; i < 20; ++i) {
    producers.emplace_back([&] { rig.vm->Submit(rig.b, {}, kNothing).IgnoreError(); });
  }
  AwaitTrue([&] { return rig.vm->Explain().ends_with("and 12 more\n"); });
  const std::string text = rig.vm->Explain();
  ExpectContains(text.substr(0, 100), "culprit");
  CHECK(std::ranges::count(text, '\n') < 100);
  gate.Open();
}

}  // namespace
}  // namespace eagervm::testing
