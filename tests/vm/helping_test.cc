// A blocked caller that drives the scheduler, and the VM thread's naps meanwhile.
#include <atomic>
#include <chrono>
#include <thread>

#include "support/rig.h"

namespace eagervm::testing {
namespace {

struct Rally : Rig {
  using Rig::Rig;

  // Whether the step ran on this thread.
  bool Trip(Deadline deadline = {}) {
    std::thread::id thread;
    Run(a, {.writes = {x}, .brief = true}, [&] { thread = std::this_thread::get_id(); });
    ExpectOk(vm->Wait(x, deadline));
    return thread == std::this_thread::get_id();
  }
  // After so many in a row the VM thread is nearly always napping.
  void UntilCallerHelps() {
    for (int in_a_row = 0; in_a_row < 40;) in_a_row = Trip() ? in_a_row + 1 : 0;
  }
};

TEST_CASE_METHOD(Rally, "work that nobody waits for runs after a rally", "[helping]") {
  for (int round = 0; round < 30; ++round) {
    UntilCallerHelps();
    const std::string word = std::to_string(1000 + round);
    if (round % 3 == 2) {
      ExpectOk(vm->SubmitComputeCallback(0, log(word)));
    } else {
      Run(a, {.writes = {x}, .brief = round % 3 == 0}, log(word));
    }
    log.Await(word);
  }
}

TEST_CASE_METHOD(Rally, "a release runs during a rally, and after one", "[helping]") {
  for (int round = 0; round < 30; ++round) {
    UntilCallerHelps();
    const auto released = std::make_shared<std::atomic<bool>>();
    const std::string word = std::to_string(1000 + round);
    vm->NewObject({.on_release = [released, note = log(word)] { note(), *released = true; }});
    Trip();
    while (round % 3 != 0 && !*released) round % 3 == 1 ? void(Trip()) : ExpectOk(vm->Wait(x));
    log.Await(word);
  }
}

TEST_CASE_METHOD(Rally, "infer, control and other steps never run on the caller", "[helping]") {
  const std::thread::id caller = std::this_thread::get_id();
  std::atomic<int> elsewhere = 0;
  const auto count = [&] { elsewhere += std::this_thread::get_id() != caller; };
  constexpr int kRounds = 10;
  for (int round = 0; round < kRounds; ++round) {
    for (int kind = 0; kind < 5; ++kind) {
      UntilCallerHelps();
      if (kind == 0) Run(a, {.writes = {x}, .brief = true}, count, kNothing);
      if (kind == 1) Run(control, {.writes = {x}}, count);
      if (kind == 2) Run(control, {}, count);
      if (kind == 3) Run(a, {.writes = {x}}, count);
      if (kind == 4) {  // Its infer step comes back through the intake.
        Run(b, {.resolves = {y}}, kNothing);
        Run(a, {.reads = {y}, .brief = true}, count, kNothing);
      }
      Sync();
    }
  }
  CHECK(elsewhere == 5 * kRounds);
}

TEST_CASE_METHOD(Rally, "on the caller a step is still a step", "[helping]") {
  for (bool on_caller = false; !on_caller;) {
    UntilCallerHelps();
    absl::Status waited;
    bool in_step = false;
    Run(a, {.overwrites = {y}, .brief = true}, [&, caller = std::this_thread::get_id()] {
      on_caller = std::this_thread::get_id() == caller;
      in_step = vm->InStep();
      waited = vm->Wait(x);
      return Fail{"boom"}();
    });
    ExpectWhy(vm->Synchronize(), "boom");
    ExpectCode(waited, Code::kFailedPrecondition);
    CHECK(in_step);
    CHECK_FALSE(vm->InStep());
  }
}

TEST_CASE("a caller with a deadline or a hook runs no step", "[helping]") {
  Rally plain;
  Rally hooked({.around_block = [](BlockFn block) {
    block({});
    return absl::OkStatus();
  }});
  Rally prepared({.on_thread_start = [](const std::string&) {}});
  int on_caller = 0;
  for (int i = 0; i < 300; ++i) {
    on_caller += plain.Trip(std::chrono::minutes(1)) + hooked.Trip() + prepared.Trip();
  }
  CHECK(on_caller == 0);
}

TEST_CASE_METHOD(Rally, "a caller that helps runs nothing from after its wait", "[helping]") {
  const std::thread::id caller = std::this_thread::get_id();
  for (bool helped = false; !helped;) {
    UntilCallerHelps();
    std::atomic<bool> later_on_caller = false;
    Run(a, {.writes = {x}, .brief = true}, [&] {
      helped = std::this_thread::get_id() == caller;
      if (!helped) return absl::OkStatus();
      return vm->Submit(a, {.writes = {y}, .brief = true},
                        [&] { later_on_caller = std::this_thread::get_id() == caller; });
    });
    ExpectOk(vm->Wait(x));
    ExpectOk(vm->Wait(y, std::chrono::minutes(1)));
    CHECK_FALSE(later_on_caller);
  }
}

// It submits itself again for as long as `go_on` holds.
struct Endless {
  absl::Status operator()() const {
    return *go_on ? rig->vm->Submit(rig->a, {.brief = true}, *this) : absl::OkStatus();
  }
  Rig* rig;
  std::atomic<bool>* go_on;
};

TEST_CASE("a caller that helps at the limit takes what room there is", "[helping]") {
  constexpr int kLimit = 1024;
  Rally rig({.max_in_flight = kLimit});
  for (int round = 0; round < 10; ++round) {
    rig.UntilCallerHelps();
    std::atomic<bool> go_on = true;
    std::atomic<int> ran = 0;
    for (int i = 0; i < kLimit * 5 / 8; ++i) rig.Run(rig.a, {.brief = true}, Endless{&rig, &go_on});
    for (int i = 0; i < kLimit; ++i) rig.Run(rig.a, {.brief = true}, [&] { ++ran; });
    go_on = false;
    rig.Sync();
    rig.Sync();  // For the steps that the last ones submitted.
    CHECK(ran == kLimit);
  }
}

}  // namespace
}  // namespace eagervm::testing
