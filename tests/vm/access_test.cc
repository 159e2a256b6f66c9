// Leases, parts of objects, narrow waits, and steps that complete on another thread.
#include <array>
#include <future>
#include <stdexcept>
#include <thread>

#include "support/rig.h"

namespace eagervm::testing {
namespace {

ObjectRef Slice(ObjectRef object, uint64_t begin, uint64_t end) { return object.Range(begin, end); }

TEST_CASE_METHOD(Rig, "a lease is ordered like an instruction", "[access]") {
  const Gate reader = Hold(a, {.reads = {x}});
  Lease read = vm->Acquire(x, Access::kRead).value();
  ExpectTimeout(vm->Acquire(x, Access::kWrite, OnceIdle()).status());
  ExpectTimeout(vm->Acquire(x, Access::kOverwrite, OnceIdle()).status());
  reader.Open();
  Run(b, {.writes = {x}, .brief = true}, log("write"));
  ExpectTimeout(vm->Synchronize(b, OnceIdle()));
  read.Release();
  read.Release();

  Lease write = vm->Acquire(x, Access::kWrite).value();
  ExpectLog("write");
  Run(b, {.reads = {x}, .brief = true}, log("read"));
  ExpectTimeout(vm->Synchronize(b, OnceIdle()));
  ExpectTimeout(vm->Acquire(x, Access::kRead, OnceIdle()).status());
  std::thread([moved = std::move(write)] {}).join();
  Sync();
  ExpectLog("write read");
}

TEST_CASE_METHOD(Rig, "a lease occupies no stream, and keeps its object", "[access]") {
  Lease lease = vm->Acquire(vm->NewObject({.on_release = log("released")}), Access::kWrite).value();
  ExpectOk(vm->SubmitBarrier());
  for (const Stream& stream : {a, control}) Run(stream, {.writes = {x}}, log("step"));
  Sync();
  lease = vm->Acquire(x, Access::kRead).value();
  Sync();
  ExpectLog("step step released");
  ExpectTimeout(vm->Wait(x, OnceIdle()));
  ExpectOk(vm->WaitValue(x));
}

TEST_CASE_METHOD(Rig, "a lease that ran out of time changes no order", "[access]") {
  const Gate gate = Hold(a, {.writes = {x}});
  ExpectTimeout(vm->Acquire(x, Access::kWrite, OnceIdle()).status());
  Run(b, {.reads = {x}}, log("read"));
  ExpectTimeout(vm->Synchronize(b, OnceIdle()));
  gate.Open();
  Sync();
  ExpectLog("read");
}

TEST_CASE_METHOD(Rig, "a poisoned object is leased only to be overwritten", "[access]") {
  Run(a, {.resolves = {x}}, Fail{"boom"});
  ExpectWhy(vm->Acquire(x, Access::kRead).status(), "boom");
  ExpectWhy(vm->Acquire(x, Access::kWrite).status(), "boom");
  ExpectOk(vm->Acquire(x, Access::kOverwrite).status());
  Run(b, {.reads = {x}}, log("infer"), log("compute"));
  ExpectOk(vm->Wait(x));
  ExpectLog("infer compute");
  ExpectWhy(vm->Synchronize(), "boom");
}

TEST_CASE_METHOD(Rig, "overwriting a part sets failed metadata, by lease as by instruction",
                 "[access]") {
  for (const ObjectRef object : {x, y}) {
    Run(a, {.overwrites = {Slice(object, 0, 1)}}, Fail{"boom"}, kNothing);
  }
  Run(a, {.overwrites = {Slice(x, 1, 2)}}, kNothing);
  ExpectOk(vm->Acquire(Slice(y, 1, 2), Access::kOverwrite).status());
  for (const ObjectRef object : {x, y}) {
    ExpectOk(vm->WaitMetadata(object));
    Run(a, {.reads = {Slice(object, 1, 2)}}, log("read"));
    ExpectWhy(vm->Wait(object), "boom");
  }
  ExpectLog("read read");
}

TEST_CASE_METHOD(Rig, "the host reads no torn value while another thread submits writes",
                 "[access]") {
  std::array<int, 256> buffer = {};
  const int count = Scaled(5000);
  std::jthread writer([&] {
    for (int i = 1; i <= count; ++i) {
      vm->Submit(i % 2 == 0 ? a : b, {.overwrites = {x}, .brief = i % 3 == 0}, [&, i] {
          buffer.fill(i);
        }).IgnoreError();
      std::this_thread::yield();
    }
  });
  int torn = 0;
  for (int first = 0; first != count;) {
    const Lease lease = vm->Acquire(x, Access::kRead).value();
    first = buffer.front();
    std::this_thread::yield();
    for (const int value : buffer) torn += value != first;
  }
  CHECK(torn == 0);
}

TEST_CASE_METHOD(Rig, "disjoint ranges run side by side, and overlapping ones in order",
                 "[access]") {
  const struct {
    ObjectRef second;
    bool waits;
  } cases[] = {{Slice(x, 0, 10), false},  {Slice(x, 20, ObjectRef::kEnd), false},
               {Slice(x, 15, 15), false}, {Slice(x, 0, 11), true},
               {Slice(x, 19, 30), true},  {Slice(x, 12, 13), true},
               {Slice(x, 0, 30), true},   {x, true}};
  for (const auto& [second, waits] : cases) {
    INFO(second.range_begin() << " to " << second.range_end());
    const Gate gate = Hold(a, {.writes = {Slice(x, 10, 20)}});
    Run(b, {.reads = {second}}, kNothing);
    if (waits) {
      ExpectTimeout(vm->Synchronize(b, OnceIdle()));
      ExpectTimeout(vm->Wait(second, OnceIdle()));
    } else {
      ExpectOk(vm->Synchronize(b));
      ExpectOk(vm->Acquire(second, Access::kWrite).status());
    }
    gate.Open();
    Sync();
  }
}

TEST_CASE_METHOD(Rig, "poison and healing cover only their range", "[access]") {
  Run(a, {.writes = {Slice(x, 10, 40)}}, Fail{"boom"});
  Run(b, {.reads = {Slice(x, 0, 10)}}, log("clean"));
  Run(b, {.reads = {Slice(x, 39, 50)}}, log("skipped"));
  Run(b, {.overwrites = {Slice(x, 20, 30)}}, kNothing);
  ExpectOk(vm->Wait(Slice(x, 20, 30)));
  ExpectWhy(vm->Wait(Slice(x, 10, 20)), "boom");
  ExpectOk(vm->ClearError(Slice(x, 0, 20)));
  ExpectOk(vm->Wait(Slice(x, 0, 30)));
  ExpectWhy(vm->Wait(x), "boom");
  ExpectWhy(vm->Synchronize(), "boom");
  ExpectLog("clean");
}

TEST_CASE_METHOD(Rig, "after follows the last write, without reading or taking poison",
                 "[access]") {
  const Gate writer, follower;
  Run(a, {.resolves = {x}}, Fail{"boom", writer});
  Run(b, {.writes = {y}, .after = {x}}, log("inferred"), follower);
  log.Await("inferred");
  Run(c, {.after = {x}}, kNothing);
  ExpectTimeout(vm->Synchronize(c, OnceIdle()));
  writer.Open();
  follower.AwaitArrivals();
  Run(c, {.overwrites = {x}}, kNothing);
  ExpectOk(vm->Wait(x));
  follower.Open();
  ExpectOk(vm->Wait(y));
  ExpectWhy(vm->Synchronize(), "boom");
}

TEST_CASE_METHOD(Rig, "each wait waits for no more and no less than it says", "[waits]") {
  const Gate unrelated = Hold(c, {.writes = {y}}), writer = Hold(a, {.writes = {x}}), reader;
  Run(b, {.reads = {x}}, reader);
  ExpectOk(vm->WaitMetadata(x));
  ExpectTimeout(vm->WaitValue(x, OnceIdle()));
  writer.Open();
  ExpectOk(vm->WaitValue(x));
  ExpectOk(vm->Synchronize(a));
  ExpectTimeout(vm->Wait(x, OnceIdle()));
  CHECK(!vm->IsReady(x).value());
  reader.Open();
  ExpectOk(vm->Wait(x));
  AwaitTrue([&] { return vm->IsReady(x).value(); });
  ExpectTimeout(vm->Synchronize(OnceIdle()));
  unrelated.Open();
}

TEST_CASE_METHOD(Rig, "a wait ends at its deadline, and consumes nothing", "[waits]") {
  Run(a, {.writes = {x}}, Fail{"boom"});
  const Gate gate = Hold(a);
  const Deadline deadline = std::chrono::milliseconds(3);
  ExpectTimeout(vm->Synchronize(deadline));
  CHECK(deadline.expired());
  ExpectTimeout(vm->Synchronize(a, std::chrono::seconds(-1)));
  gate.Open();
  ExpectWhy(vm->Synchronize(a, std::chrono::hours::max()), "boom");
  ExpectWhy(vm->Synchronize(), "boom");
}

TEST_CASE_METHOD(Rig, "a deadline in the past still sees finished work", "[waits]") {
  Run(a, {.writes = {x}}, Fail{"boom"});
  ExpectWhy(vm->Synchronize(), "boom");
  // The VM thread may be slow to answer on a busy machine.
  const Deadline past = std::chrono::seconds(0);
  absl::Status status;
  AwaitTrue([&] { return !absl::IsDeadlineExceeded(status = vm->Wait(x, past)); });
  ExpectWhy(status, "boom");
  AwaitTrue([&] { return vm->IsReady(x).value(); });
}

TEST_CASE_METHOD(Rig, "queries and deadlines return while the VM thread is stuck", "[waits]") {
  const Gate gate = Hold(control, {.writes = {x}});
  CHECK(!vm->IsReady(x).value());
  ExpectTimeout(vm->Wait(x, OnceIdle()));
  gate.Open();
}

TEST_CASE_METHOD(Rig, "a step on a worker may ask IsReady", "[waits]") {
  absl::StatusOr<bool> own, on_vm_thread;
  Run(a, {.writes = {x}}, [&] { own = vm->IsReady(x); });
  Run(control, {}, [&] { on_vm_thread = vm->IsReady(x); });
  Sync();
  CHECK(!own.value());
  ExpectCode(on_vm_thread.status(), Code::kFailedPrecondition);
}

TEST_CASE_METHOD(Rig, "OnReady waits for earlier writers only, and gets their error", "[waits]") {
  const Gate reader = Hold(c, {.reads = {z}}), writer;
  Run(a, {.writes = {x}}, Fail{"boom", writer});
  Run(b, {.writes = {y}}, kNothing);
  ExpectOk(vm->OnReady({y, x, z}, log("all")));
  Run(a, {.overwrites = {x}}, kNothing);
  ExpectOk(vm->OnReady({y, z}, log("some")));
  log.Await("some");
  ExpectOk(vm->OnReady({}, log("none")));
  log.Await("none");
  writer.Open();
  log.Await("all:boom");
  reader.Open();
  ExpectWhy(vm->Synchronize(), "boom");
  ExpectLog("some none all:boom");
}

TEST_CASE_METHOD(Rig, "a step may complete on another thread", "[access]") {
  const Stream stream = GENERATE(true, false) ? a : control;
  const auto token = std::make_shared<int>();
  std::promise<Completion> handed;
  Run(stream, {.writes = {x}}, [&, token](Completion done) { handed.set_value(std::move(done)); });
  Run(stream, {.writes = {y}}, log("next"));
  Completion done = handed.get_future().get();
  Run(control, {}, log("source"));
  log.Await("source");
  ExpectTimeout(vm->Wait(x, OnceIdle()));
  ExpectContains(vm->Explain(), "Completion");
  CHECK(token.use_count() == 2);
  ExpectLog("source");
  done.Finish();
  done.Finish(absl::InternalError("ignored"));
  ExpectOk(vm->Wait(x));
  CHECK(token.use_count() == 1);
  Sync();
  ExpectLog("source next");
}

TEST_CASE_METHOD(Rig, "a Completion that fails or is dropped fails its step", "[access]") {
  Run(a, {.writes = {x}}, [](Completion done) { done.Finish(absl::DataLossError("boom")); });
  Run(a, {.writes = {y}}, [](Completion) {});  // NOLINT(performance-unnecessary-value-param)
  Run(control, {}, [](Completion done) { done.Finish(); });  // It looks like a source instruction.
  Run(a, {.writes = {x}}, [&](Completion&&) { log.Add("skipped"); });
  ExpectWhy(vm->Wait(x), "boom");
  ExpectCode(vm->Wait(y), Code::kAborted);
  ExpectLog("");

  // Whoever holds the Completion of a step that threw may still be using its operands.
  std::promise<Completion> handed;
  Run(a, {.writes = {z}}, [&](Completion done) {
    handed.set_value(std::move(done));
    throw std::runtime_error("thrown");
  });
  Completion done = handed.get_future().get();
  ExpectTimeout(vm->Wait(z, OnceIdle()));
  done = Completion();
  ExpectWhy(vm->Wait(z), "thrown");
}

}  // namespace
}  // namespace eagervm::testing
