// How long steps, objects and the Vm last.
#include <array>
#include <atomic>
#include <cstdint>
#include <numeric>
#include <stdexcept>
#include <thread>
#include <vector>

#include "support/rig.h"

namespace eagervm::testing {
namespace {

// A move-only step that fails unless it arrives aligned, whole, and by its move constructor.
template <size_t Size, size_t Alignment>
class alignas(Alignment) Cargo {
 public:
  explicit Cargo(std::atomic<int>& alive) : alive_(alive) {
    std::iota(bytes_.begin(), bytes_.end(), 0);
    ++alive_;
  }
  Cargo(Cargo&& other) noexcept : alive_(other.alive_), bytes_(other.bytes_) { ++alive_; }
  ~Cargo() { --alive_; }

  absl::Status operator()(const absl::Status& /*ignored*/ = {}) const {
    bool good = self_ == this && reinterpret_cast<uintptr_t>(self_) % Alignment == 0;
    for (size_t i = 0; i < Size; ++i) good &= bytes_[i] == static_cast<uint8_t>(i);
    return good ? absl::OkStatus() : absl::DataLossError("damaged");
  }

 private:
  std::atomic<int>& alive_;
  const Cargo* self_ = this;
  std::array<uint8_t, Size> bytes_;
};

template <class Step>
void CheckCarried(const Rig& rig) {
  std::atomic<int> alive = 0;
  const Gate gate = rig.Hold(rig.a);
  for (int i = 0; i < Scaled(700); ++i) {
    rig.Run(i % 2 == 0 ? rig.a : rig.b, {.brief = true}, Step(alive), Step(alive));
  }
  ExpectOk(rig.vm->SubmitComputeCallback(0, Step(alive)));
  CHECK(alive > Scaled(700));
  gate.Open();
  rig.Sync();
  CHECK(alive == 0);
}

TEST_CASE_METHOD(Rig, "a step may be move-only, of any size and any alignment", "[lifetimes]") {
  CheckCarried<Cargo<1, 8>>(*this);
  CheckCarried<Cargo<496, 8>>(*this);
  CheckCarried<Cargo<20000, 8>>(*this);
  CheckCarried<Cargo<8, 256>>(*this);
}

TEST_CASE_METHOD(Rig, "a step that throws when copied is not submitted", "[lifetimes]") {
  struct Awkward {
    Awkward() = default;
    Awkward(const Awkward&) { throw std::runtime_error("copy"); }
    void operator()() const {}
  };
  const Awkward step;
  CHECK_THROWS(vm->Submit(a, {}, step));
  Sync();
  CHECK(vm->counters().instructions == 0);
}

TEST_CASE_METHOD(Rig, "captures are destroyed before the instruction counts as finished",
                 "[lifetimes]") {
  const bool skipped = GENERATE(false, true);
  if (skipped) Run(a, {.writes = {x}}, Fail{"boom"});
  const Gate first = Hold(a), destructor;
  Run(a, {.writes = {x}}, [held = std::shared_ptr<void>(nullptr, [=](void*) { destructor(); })] {});
  Run(b, {.overwrites = {x}}, log("next"));
  first.Open();
  destructor.AwaitArrivals();
  ExpectTimeout(vm->Wait(x, OnceIdle()));
  ExpectLog("");
  destructor.Open();
  ExpectOk(vm->Wait(x));
  ExpectWhy(vm->Synchronize(), skipped ? "boom" : "ok");
}

TEST_CASE_METHOD(Rig, "a new object inherits nothing from a dropped one", "[lifetimes]") {
  const Gate gate;
  Run(a, {.resolves = {x}}, Fail{"boom", gate});
  Run(b, {.resolves = {y}}, Fail{"done"});
  ExpectWhy(vm->Wait(y), "done");
  x.Reset();
  y.Reset();
  std::vector<Object> fresh;
  for (int i = 0; i < 600; ++i) {
    if (i == 300) gate.Open();
    fresh.push_back(vm->NewObject());
    Run(c, {.writes = {fresh.back()}}, kNothing);
    ExpectOk(vm->Wait(fresh.back()));
  }
  ExpectWhy(vm->Synchronize(), "boom");
  for (const Object& object : fresh) ExpectOk(vm->Wait(object));
  CHECK(vm->counters().live_objects == 601);
}

TEST_CASE("a chain of a million finishes, fails or is dropped without recursion", "[lifetimes]") {
  enum End { kFinishes, kFails, kCancelled };
  const End end = GENERATE(kFinishes, kFails, kCancelled);
  CAPTURE(end);
  const int length = kSanitized || end == kCancelled ? 20000 : 1000000;
  const Rig rig({.max_in_flight = length + 1});
  const Gate gate;
  rig.Run(rig.a, {.overwrites = {rig.x}}, [&] {
    gate();
    return end == kFails ? absl::DataLossError("boom") : absl::OkStatus();
  });
  gate.AwaitArrivals();
  int ran = 0;
  Object last = rig.x;
  for (int i = 0; i < length; ++i) {
    // Each step owns its input, so new objects make a chain of drops too.
    Object next = end == kFinishes || i % 16 == 0 ? rig.vm->NewObject() : last;
    rig.vm
        ->Submit(i / 64 % 2 == 0 ? rig.a : rig.b, {.reads = {last}, .overwrites = {next}},
                 [&ran, last] { ++ran; })
        .IgnoreError();
    last = std::move(next);
  }
  if (end == kCancelled) ExpectOk(rig.vm->CancelPending());
  gate.Open();
  const Code code = std::array{Code::kOk, Code::kDataLoss, Code::kCancelled}[end];
  ExpectCode(rig.vm->Wait(last), code);
  CHECK(ran == (end == kFinishes ? length : 0));
  CHECK(rig.vm->counters().live_objects == 4);
}

TEST_CASE("a long chain of delayed infer steps needs no recursion", "[lifetimes]") {
  const int length = Scaled(50000);
  const Rig rig({.max_in_flight = length + 1});
  const Gate gate = rig.Hold(rig.a, {.resolves = {rig.x}});
  int inferred = 0;
  for (int i = 0; i < length; ++i)
    rig.Run(rig.b, {.writes = {rig.x}}, [&] { ++inferred; }, kNothing);
  rig.AwaitIntake();
  gate.Open();
  rig.Sync();
  CHECK(inferred == length);
}

TEST_CASE("destroying the Vm finishes all work, including what that work submits", "[lifetimes]") {
  Rig rig;
  Vm& vm = *rig.vm;
  int depth = 0;
  std::function<void()> next = [&] {
    if (++depth == 400) return;
    const int way = depth % 4;
    const auto call = [&](const absl::Status& = {}) { next(); };
    if (way == 0) vm.Submit(rig.b, {}, call).IgnoreError();
    if (way == 1) vm.SubmitComputeCallback(0, call).IgnoreError();
    if (way == 2) vm.OnReady({rig.x}, call).IgnoreError();
    if (way == 3) vm.NewObject({.on_release = call});
  };
  rig.Run(rig.a, {}, next);
  rig.vm.reset();
  CHECK(depth == 400);
}

TEST_CASE("the Vm may be destroyed right after a wait returns", "[lifetimes]") {
  for (int i = 0; i < Scaled(300); ++i) {
    Rig rig;
    rig.Run(rig.a, {.writes = {rig.x}, .brief = i % 2 == 0}, rig.log("ran"));
    ExpectOk(i % 3 == 0 ? rig.vm->Synchronize() : rig.vm->Wait(rig.x));
    rig.vm.reset();
    rig.ExpectLog("ran");
  }
}

TEST_CASE_METHOD(Rig, "handles may outlive the Vm", "[lifetimes]") {
  Object object = vm->NewObject({.on_release = log("released")});
  Lease lease = vm->Acquire(object, Access::kWrite).value();
  vm.reset();
  Object copy = object;
  object.Reset();
  copy.Reset();
  ExpectLog("");
  lease.Release();
  ExpectLog("released");
}

TEST_CASE("a step may destroy its own Vm", "[lifetimes]") {
  const Log stops;
  Rig rig({.on_thread_stop = [stops](const std::string& name) { stops.Add(name); }});
  const Gate gate = rig.Hold(rig.a);
  rig.Run(rig.a, {}, [&] { rig.vm.reset(); });
  rig.Run(rig.a, {}, rig.log("drained"));
  gate.Open();
  rig.log.Await("drained");
  stops.Await("evm-scheduler");
  CHECK(rig.vm == nullptr);
}

TEST_CASE_METHOD(Rig, "two Vms are independent", "[lifetimes]") {
  Rig other;
  const Gate gate;
  other.Run(other.a, {.writes = {other.x}}, Fail{"theirs", gate});
  ExpectOk(other.vm->SubmitBarrier());
  Run(a, {.writes = {x}}, kNothing);
  Sync();
  Run(a, {.writes = {y}}, [&] { return other.vm->Wait(other.x); });  // It is an outsider there.
  gate.Open();
  ExpectWhy(vm->Synchronize(), "theirs");
  other.vm.reset();
  Run(a, {.writes = {x}}, kNothing);
  ExpectOk(vm->Wait(x));
}

TEST_CASE_METHOD(Rig, "on_release follows the last handle and the last use", "[releases]") {
  Object object = vm->NewObject({.on_release = log("released")});
  Object copy = object;
  object.Reset();
  Sync();
  const Gate whole = Hold(a, {.reads = {copy}});
  const Gate part = Hold(b, {.reads = {ObjectRef(copy).Range(0, 1)}});
  copy.Reset();
  whole.Open();
  ExpectTimeout(vm->Synchronize(OnceIdle()));
  ExpectLog("");
  part.Open();
  Sync();
  ExpectLog("released");
  vm.reset();
  ExpectLog("released");
}

TEST_CASE_METHOD(Rig, "a buffer is freed once although it is poisoned and other work is slow",
                 "[releases]") {
  Object slow = vm->NewObject({.on_release = log("slow")});
  const Gate unrelated = Hold(a, {.writes = {slow}}), same_stream, callback;
  slow.Reset();
  Object object = vm->NewObject({.on_release = log("released")});
  ExpectOk(vm->OnReady({x}, callback));
  Run(b, {.writes = {object}}, Fail{"boom"});
  Run(b, {}, same_stream);
  ExpectOk(vm->SubmitBarrier());
  object.Reset();
  log.Await("released");
  for (const Gate& gate : {unrelated, same_stream, callback}) gate.Open();
  ExpectWhy(vm->Synchronize(), "boom");
  vm.reset();
  ExpectLog("released slow");
}

TEST_CASE("objects dropped while the Vm shuts down are each released once", "[releases]") {
  for (int round = 0; round < Scaled(50); ++round) {
    Rig rig;
    std::atomic<int> released = 0;
    std::vector<Object> objects(500);
    for (Object& object : objects) object = rig.vm->NewObject({.on_release = [&] { ++released; }});
    std::thread dropper([&] { objects.clear(); });
    rig.vm.reset();
    dropper.join();
    CHECK(released == 500);
  }
}

TEST_CASE_METHOD(Rig, "an allocator that is out of memory waits for the next release",
                 "[releases]") {
  const bool in_step = GENERATE(false, true);
  std::atomic<bool> free = false;
  Object object = vm->NewObject({.on_release = [&] { free = true; }});
  const Gate gate = Hold(a, {.reads = {object}});
  object.Reset();
  ExpectTimeout(vm->WaitForRelease([&] { return free.load(); }, OnceIdle()));
  const auto allocate = [&] {
    return vm->WaitForRelease([&] {
      const bool found = free;
      gate.Open();
      return found;
    });
  };
  if (in_step) Run(b, {}, allocate);
  ExpectOk(in_step ? vm->Synchronize() : allocate());
  Sync();
  ExpectCode(vm->WaitForRelease([] { return false; }), Code::kResourceExhausted);
}

TEST_CASE_METHOD(Rig, "a step does not wait for a release that comes after it", "[releases]") {
  Object object = vm->NewObject({.on_release = kNothing});
  const auto allocate = [&] { return vm->WaitForRelease([] { return false; }); };
  const Gate gate = Hold(a);
  Run(a, {.reads = {object}}, allocate);
  object.Reset();
  AwaitIntake();
  gate.Open();
  ExpectCode(vm->Synchronize(), Code::kResourceExhausted);
  Run(control, {}, allocate);
  ExpectCode(vm->Synchronize(), Code::kFailedPrecondition);
}

}  // namespace
}  // namespace eagervm::testing
