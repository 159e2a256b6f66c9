#include "support/stream_conformance.h"

#include <numeric>
#include <stdexcept>
#include <utility>

#include "support/rig.h"

namespace eagervm::testing {
namespace {

// Two streams under test, `p` and `q`, beside the host streams.
struct Subject : Rig {
  explicit Subject(const StreamFixture& tested)
      : Rig(tested.vm_options()), fixture(tested), p(Open()), q(Open()) {}

  Stream Open() const {
    if (fixture.pool_workers == 0) return NewStream(fixture.device, fixture.stream_options);
    return vm->NewPool(fixture.device, {.workers = fixture.pool_workers}).value();
  }
  // What keeps a series of instructions in order, where their stream does not.
  Operands Chained() const { return {&chain, p.is_pool() ? 1U : 0U}; }

  void Launch(const Stream& stream, const Instruction& instruction, std::function<void()> work,
              Site site = Site::Current()) {
    const auto step = [this, work = std::move(work)](StepContext& context) {
      fixture.enqueue(context, work);
    };
    Run(stream, instruction, step, site);
  }

  // Returns once the device is in the work.
  Gate Stall(const Stream& stream, const Instruction& instruction = {}) {
    Gate gate;
    Launch(stream, instruction, [gate, noter = log("stalled")] {
      gate();
      noter();
    });
    gate.AwaitArrivals();
    return gate;
  }

  const StreamFixture& fixture;
  Stream p, q;
  const ObjectRef chain = z;
};

void ForEachSubject(void (*test)(Subject&)) {
  const std::vector<StreamFixture> fixtures = StreamFixtures();
  REQUIRE(!fixtures.empty());
  for (const StreamFixture& fixture : fixtures) {
    INFO(fixture.name);
    Subject subject(fixture);
    test(subject);
  }
}

TEST_CASE("a stream is first in, first out, and so is a chain on a pool", "[conformance]") {
  ForEachSubject([](Subject& s) {
    std::vector<int> seen, expected(Scaled(2000));
    std::iota(expected.begin(), expected.end(), 0);
    for (const int i : expected) {
      s.Launch(s.p, {.writes = s.Chained(), .brief = i % 3 == 0, .on_caller = i % 5 == 0},
               [&seen, i] { seen.push_back(i); });
    }
    ExpectOk(s.vm->Synchronize(s.p));
    CHECK(seen == expected);
  });
}

TEST_CASE("a step is told its stream's device", "[conformance]") {
  ForEachSubject([](Subject& s) {
    StepContext seen = {Device::Cpu(99), nullptr};
    s.Run(s.p, {}, [&](StepContext& context) { seen = context; });
    s.Sync();
    CHECK(s.p.device() == s.fixture.device);
    CHECK(seen.device == s.fixture.device);
    CHECK((seen.native_stream == nullptr) == s.fixture.device.is_cpu());
  });
}

TEST_CASE("a stalled stream holds up no other", "[conformance]") {
  ForEachSubject([](Subject& s) {
    const Gate gate = s.Stall(s.p, {.reads = {s.x}});
    s.Launch(s.q, {.reads = {s.x}, .writes = {s.y}}, s.log("free"));
    ExpectOk(s.vm->Wait(s.y));
    gate.Open();
    s.Sync();
    s.ExpectLog("free stalled");
  });
}

TEST_CASE("waits are for completion, not launch", "[conformance]") {
  ForEachSubject([](Subject& s) {
    const Gate gate = s.Stall(s.p, {.resolves = {s.x}});
    ExpectTimeout(s.vm->Wait(s.x, OnceIdle()));
    ExpectTimeout(s.vm->WaitValue(s.x, OnceIdle()));
    ExpectTimeout(s.vm->WaitMetadata(s.x, OnceIdle()));
    ExpectTimeout(s.vm->Acquire(s.x, Access::kRead, OnceIdle()).status());
    ExpectTimeout(s.vm->Synchronize(s.p, OnceIdle()));
    ExpectTimeout(s.vm->Synchronize(OnceIdle()));
    CHECK(!s.vm->IsReady(s.x).value());
    gate.Open();
    ExpectOk(s.vm->Wait(s.x));
    s.ExpectLog("stalled");
  });
}

TEST_CASE("what follows slow device work waits for completion, not launch", "[conformance]") {
  ForEachSubject([](Subject& s) {
    Object dropped = s.vm->NewObject({.on_release = s.log("next")});
    const Gate gate = s.Stall(s.p, {.reads = {s.y, dropped}, .writes = {s.x}});
    dropped.Reset();
    s.Launch(s.q, {.reads = {s.x}}, s.log("next"));
    s.Run(s.a, {.writes = {s.y}}, s.log("next"));
    ExpectOk(s.vm->OnReady({s.x}, s.log("next")));
    ExpectOk(s.vm->SubmitComputeCallback(0, s.log("next")));
    ExpectOk(s.vm->SubmitBarrier());
    s.Run(s.b, {}, s.log("next"));
    ExpectTimeout(s.vm->Synchronize(s.b, OnceIdle()));
    gate.Open();
    s.Sync();
    s.ExpectLog("stalled next next next next next next");
  });
}

TEST_CASE("device work waits for host work and for a barrier", "[conformance]") {
  ForEachSubject([](Subject& s) {
    const Gate gate = s.Hold(s.a, {.writes = {s.x}});
    s.Launch(s.p, {.reads = {s.x}}, s.log("next"));
    ExpectOk(s.vm->SubmitBarrier());
    s.Launch(s.q, {}, s.log("next"));
    ExpectTimeout(s.vm->Synchronize(s.q, OnceIdle()));
    s.ExpectLog("");
    gate.Open();
    s.Sync();
    s.ExpectLog("next next");
  });
}

TEST_CASE("a wait is not held up by work submitted after it", "[conformance]") {
  ForEachSubject([](Subject& s) {
    const Gate first = s.Hold(s.a, {.writes = {s.z}});
    const Gate later;
    s.Launch(s.p, {.reads = {s.z}, .writes = {s.x}}, kNothing);
    s.Launch(s.q, {.reads = {s.x}, .writes = {s.y}}, kNothing);
    s.Launch(s.p, {}, later);
    s.AwaitIntake();
    first.Open();
    ExpectOk(s.vm->Wait(s.y));
    later.Open();
    s.Sync();
  });
}

TEST_CASE("a chain across streams equals a serial run", "[conformance]") {
  ForEachSubject([](Subject& s) {
    uint64_t value = 1, expected = 1;
    for (int i = 0; i < Scaled(1000); ++i) {
      const auto step = [&value, i] { value = value * 31 + i; };
      if (i % 7 == 0) {
        s.Run(s.a, {.writes = {s.x}}, step);
      } else {
        s.Launch(i % 2 == 0 ? s.p : s.q, {.writes = {s.x}}, step);
      }
      expected = expected * 31 + i;
    }
    ExpectOk(s.vm->Wait(s.x));
    CHECK(value == expected);
  });
}

TEST_CASE("captures last until the device has finished, and no longer", "[conformance]") {
  ForEachSubject([](Subject& s) {
    const Gate gate;
    const auto token = std::make_shared<int>();
    s.Run(s.p, {.writes = {s.x}},
          [&s, gate, token](StepContext& context) { s.fixture.enqueue(context, gate); });
    gate.AwaitArrivals();
    ExpectTimeout(s.vm->Wait(s.x, OnceIdle()));
    CHECK(token.use_count() == 2);
    gate.Open();
    ExpectOk(s.vm->Wait(s.x));
    CHECK(token.use_count() == 1);
  });
}

TEST_CASE("a failed step poisons its output, and its stream goes on", "[conformance]") {
  ForEachSubject([](Subject& s) {
    s.Run(s.p, {.writes = {s.x}}, [] { throw std::runtime_error("boom"); });
    s.Launch(s.q, {.reads = {s.x}, .writes = {s.y}}, s.log("skipped"));
    s.Launch(s.p, {.overwrites = {s.x}}, s.log("heal"));
    s.Launch(s.q, {.reads = {s.x}, .writes = {s.z}}, s.log("read"));
    ExpectWhy(s.vm->Wait(s.y), "boom");
    ExpectOk(s.vm->Wait(s.z));
    ExpectOk(s.vm->Synchronize(s.q));
    ExpectWhy(s.vm->Synchronize(s.p), "boom");
    ExpectWhy(s.vm->Synchronize(), "boom");
    s.ExpectLog("heal read");
  });
}

TEST_CASE("shutdown waits for the device", "[conformance]") {
  ForEachSubject([](Subject& s) {
    int done = 0;
    for (int i = 0; i < 500; ++i) s.Launch(s.p, {.writes = s.Chained()}, [&done] { ++done; });
    s.vm.reset();
    CHECK(done == 500);
  });
}

}  // namespace
}  // namespace eagervm::testing
