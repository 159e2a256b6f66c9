// Pools: which task starts when, and on which thread.
#include <sched.h>

#include <array>
#include <atomic>
#include <future>
#include <mutex>
#include <set>
#include <stdexcept>
#include <thread>
#include <vector>

#include "support/late_backend.h"
#include "vm/pool_rig.h"

namespace eagervm::testing {
namespace {

TEST_CASE("RunOnWorkers reaches every worker, whether it sleeps or works", "[pools]") {
  static thread_local int setting = 0;
  const PoolRig rig(3);
  std::atomic<bool> stop = false;
  std::thread producer([&] {
    while (!stop) rig.vm->Submit(rig.pool, {.writes = {rig.x}}, kNothing).IgnoreError();
  });
  for (int round = 1; round <= 20; ++round) {
    if (round == 10) stop = true, producer.join();
    std::atomic<int> calls = 0;
    ExpectOk(rig.vm->RunOnWorkers([&] { setting = round, ++calls; }));
    CHECK(calls == 7);  // With the rig's three streams, and the VM thread.
  }
  const Gate gate;
  for (int i = 0; i < 3; ++i)
    rig.Run(rig.pool, {}, [&] { rig.log.Add(std::to_string(setting)), gate(); });
  gate.AwaitArrivals(3);
  std::atomic<int> calls = 0;
  ExpectTimeout(rig.vm->RunOnWorkers([&] { ++calls; }, OnceIdle()));
  const int calls_in_time = calls;
  gate.Open();
  rig.ExpectLog("20 20 20");
  ExpectOk(rig.vm->RunOnWorkers(kNothing));
  CHECK(calls == calls_in_time);
  int missed = 0;
  for (int i = 0; i < 300; ++i) {
    rig.Run(rig.pool, {.writes = {rig.x}, .brief = i % 2 == 0}, [&] { missed += setting != 20; });
    ExpectOk(rig.vm->Wait(rig.x));
  }
  CHECK(missed == 0);
  ExpectWhy(rig.vm->RunOnWorkers([] { throw std::runtime_error("thrown"); }), "thrown");
  ExpectCode(rig.vm->RunOnWorkers(nullptr), Code::kInvalidArgument);
}

TEST_CASE("tasks that one task makes ready all get a worker", "[pools]") {
  const PoolRig rig(4);
  const Gate first = rig.Hold(rig.pool, {.writes = {rig.x}});
  const Gate together;
  for (int i = 0; i < 4; ++i) rig.Run(rig.pool, {.reads = {rig.x}}, together);
  ExpectTimeout(rig.vm->Synchronize(OnceIdle()));  // The other workers have gone back to sleep.
  first.Open();
  together.AwaitArrivals(4);
  together.Open();
  rig.Sync();
}

TEST_CASE("a step that a leading caller runs counts as running, and takes a seat", "[pools]") {
  const PoolRig rig(1);
  for (int round = 0; round < 10; ++round) {
    rig.Lead();
    const Gate gate;
    std::atomic<int> started = 0;
    int at_once = 0;
    bool running = false;
    std::thread observer([&] {
      gate.AwaitArrivals();
      OnceIdle();
      at_once = started;
      running = rig.vm->holdups().running;
      gate.Open();
    });
    for (int i = 0; i < 2; ++i) rig.Run(rig.pool, {}, [&] { ++started, gate(); });
    rig.Sync();
    observer.join();
    CHECK(at_once == 1);
    CHECK(running);
  }
}

TEST_CASE("a caller runs no task that is submitted during its wait", "[pools]") {
  const std::thread::id caller = std::this_thread::get_id();
  for (int round = 0; round < 10; ++round) {
    const PoolRig rig(1);
    rig.Lead();
    Lease lease = rig.vm->Acquire(rig.z, Access::kWrite).value();
    std::atomic<bool> on_caller = false;
    rig.Run(rig.pool, {.writes = {rig.x}}, kNothing, kNothing);
    for (int i = 0; i < 40; ++i) rig.Run(rig.pool, {.writes = {rig.x}}, kNothing);
    rig.Run(rig.pool, {.writes = {rig.x}}, [&] {
      // These take the places of the tasks that the wait has needed so far.
      for (int i = 0; i < 20; ++i)
        rig.vm->Submit(rig.pool, {.reads = {rig.z}}, kNothing).IgnoreError();
      const auto note = [&] { on_caller = std::this_thread::get_id() == caller; };
      rig.vm->Submit(rig.pool, {.writes = {rig.y}}, note).IgnoreError();
      rig.vm->IsReady(rig.y).IgnoreError();  // So that they have been taken in.
    });
    ExpectOk(rig.vm->Wait(rig.x));
    CHECK(!on_caller);
    lease.Release();
    rig.Sync();
  }
}

TEST_CASE("a pool runs whatever is ready, on as many threads as it has workers", "[pools]") {
  const int workers = GENERATE(1, 2, 7);
  const PoolRig rig(workers);
  CHECK(rig.pool.workers() == workers);
  for (int round = 0; round < 5; ++round) {
    for (int i = 0; i < 500 * round; ++i) rig.Run(rig.pool, {.writes = {rig.y}}, kNothing);
    Lease lease = rig.vm->Acquire(rig.x, Access::kWrite).value();
    const Gate gate;
    std::atomic<int> started = 0;
    rig.Run(rig.pool, {.reads = {rig.x}}, kNothing);
    for (int i = 0; i < workers + 3; ++i) rig.Run(rig.pool, {}, [&] { ++started, gate(); });
    gate.AwaitArrivals(workers);
    ExpectTimeout(rig.vm->Synchronize(rig.pool, OnceIdle()));
    CHECK(started == workers);
    gate.Open();
    lease.Release();
    ExpectOk(rig.vm->Synchronize(rig.pool));
    CHECK(started == workers + 3);
  }
}

TEST_CASE_METHOD(PoolRig, "others see a task finish, although an earlier one has not", "[pools]") {
  const Gate gate = Hold(pool, {.name = "slow", .writes = {x}});
  Object dropped = vm->NewObject({.on_release = log("released")});
  Run(pool, {.name = "waiter", .reads = {x}}, kNothing);
  Run(pool, {.writes = {y, dropped}}, kNothing);
  dropped.Reset();
  log.Await("released");
  Run(a, {.reads = {y}}, log("stream"));
  log.Await("stream");
  const std::string text = vm->Explain();
  ExpectContains(text, ") is running\n");
  ExpectContains(text, "slow on pool 4 (cpu:0)\n");
  CHECK(vm->counters().in_flight <= 3);
  gate.Open();
}

TEST_CASE_METHOD(PoolRig, "a stalled task does not use up the window", "[pools]") {
  const Gate gate = Hold(pool);
  int ran = 0;
  const int count = 3 * VmOptions().max_in_flight;
  for (int i = 0; i < count; ++i) vm->Submit(pool, {.writes = {x}}, [&] { ++ran; }).IgnoreError();
  ExpectOk(vm->Wait(x));
  CHECK(ran == count);
  gate.Open();
}

TEST_CASE("a worker takes waiting tasks in turn, unless one has a higher priority", "[pools]") {
  const PoolRig rig(1);
  const Gate gate = rig.Hold(rig.pool, {.writes = {rig.x}});
  rig.Run(rig.pool, {.priority = -1}, rig.log("idle"));
  rig.Run(rig.pool, {.reads = {rig.x}}, rig.log("older"));
  rig.Run(rig.pool, {}, rig.log("newer"));
  rig.Run(rig.pool, {.priority = 1}, rig.log("urgent"));
  rig.Run(rig.pool, {.reads = {rig.x}, .priority = 2}, rig.log("most-urgent"));
  rig.AwaitIntake();
  gate.Open();
  rig.Sync();
  rig.ExpectLog("most-urgent urgent older newer idle");
}

TEST_CASE("tasks that one task makes ready start in turn, unless one is urgent", "[pools]") {
  const PoolRig rig(1);
  std::future<Completion> first = rig.Defer({.overwrites = {rig.x}});
  for (const std::string name : {"a", "b", "c", "d"})
    rig.Run(rig.pool, {.reads = {rig.x}, .priority = name == "c" ? 1 : 0}, rig.log(name));
  rig.Run(rig.pool, {}, rig.log("all-wait"));
  rig.log.Await("all-wait");
  first.get().Finish();
  rig.Sync();
  rig.ExpectLog("all-wait c a b d");
}

TEST_CASE("a low priority counts, however long its task has waited", "[pools]") {
  const PoolRig rig(1, {.max_in_flight = 64});
  std::future<Completion> first = rig.Defer({.overwrites = {rig.x}});
  rig.Run(rig.pool, {.reads = {rig.x}}, rig.log("normal"));
  rig.Run(rig.pool, {.reads = {rig.x}, .priority = -1}, rig.log("low"));
  for (int i = 0; i < 100; ++i) rig.Run(rig.pool, {.writes = {rig.y}}, kNothing);
  ExpectOk(rig.vm->Wait(rig.y));
  first.get().Finish();
  rig.Sync();
  rig.ExpectLog("normal low");
}

TEST_CASE("a worker follows a chain for a few tasks, if there is much else to do", "[pools]") {
  const int others = GENERATE(3, 100), priority = GENERATE(0, 1);
  const PoolRig rig(1);
  std::future<Completion> first = rig.Defer({.overwrites = {rig.x}});
  Lease lease = rig.vm->Acquire(rig.y, Access::kWrite).value();
  rig.Run(rig.pool, {.reads = {rig.y}, .priority = priority}, rig.log("other"));
  for (int i = 1; i < others; ++i) rig.Run(rig.pool, {.reads = {rig.y}}, kNothing);
  for (int i = 1; i <= 10; ++i) rig.Run(rig.pool, {.writes = {rig.x}}, rig.log(std::to_string(i)));
  const Gate gate = rig.Hold(rig.pool);  // The worker has by now found that all of those wait.
  lease.Release();
  first.get().Finish();
  rig.AwaitIntake();
  gate.Open();
  rig.Sync();
  rig.ExpectLog(others == 100 && priority == 0 ? "1 2 3 4 5 6 7 8 other 9 10"
                                               : "other 1 2 3 4 5 6 7 8 9 10");
}

TEST_CASE("a worker does not follow a chain to a task that had other inputs to wait for",
          "[pools]") {
  const PoolRig rig(1);
  std::future<Completion> first = rig.Defer({.overwrites = {rig.x}});
  Lease lease = rig.vm->Acquire(rig.y, Access::kWrite).value();
  rig.Run(rig.pool, {.reads = {rig.y}}, rig.log("other"));
  for (int i = 0; i < 100; ++i) rig.Run(rig.pool, {.reads = {rig.y}}, kNothing);
  rig.Run(rig.pool, {.reads = {rig.y}, .writes = {rig.x}}, rig.log("successor"));
  const Gate gate = rig.Hold(rig.pool);
  lease.Release();
  first.get().Finish();
  rig.AwaitIntake();
  gate.Open();
  rig.Sync();
  rig.ExpectLog("other successor");
}

TEST_CASE("a task that has had to wait goes behind many new ones, or a few if it is a join",
          "[pools]") {
  const PoolRig rig(1);
  std::future<Completion> first = rig.Defer({.overwrites = {rig.x}});
  std::future<Completion> second = rig.Defer({.overwrites = {rig.y}});
  int ran = 0;
  const auto note = [&](const char* name) {
    return [&, name] { rig.log.Add(name + std::to_string(ran)); };
  };
  rig.Run(rig.pool, {.reads = {rig.x}}, note("follower:"));
  rig.Run(rig.pool, {.reads = {rig.x}}, note("link:"));
  rig.Run(rig.pool, {.reads = {rig.x, rig.y}}, note("join:"));
  const Gate gate = rig.Hold(rig.pool);
  for (int i = 0; i < 400; ++i) rig.Run(rig.pool, {}, [&] { ++ran; });
  first.get().Finish();
  second.get().Finish();
  rig.AwaitIntake();
  gate.Open();
  rig.Sync();
  rig.ExpectLog("follower:0 join:7 link:256");
}

TEST_CASE("with little left to do, a chain goes first if it would otherwise end last", "[pools]") {
  const int priority = GENERATE(0, 1);
  const PoolRig rig(2);
  const Gate other_worker = rig.Hold(rig.pool), gate = rig.Hold(rig.pool);
  rig.Run(rig.pool, {}, rig.log("lone"));
  rig.Run(rig.pool, {.priority = priority}, rig.log("second"));
  for (const char* name : {"y1", "y2"}) rig.Run(rig.pool, {.writes = {rig.y}}, rig.log(name));
  for (const char* name : {"x1", "x2", "x3", "x4"})
    rig.Run(rig.pool, {.writes = {rig.x}}, rig.log(name));
  ExpectTimeout(rig.vm->Synchronize(OnceIdle()));
  gate.Open();
  rig.log.Await("x4");
  other_worker.Open();
  rig.Sync();
  rig.ExpectLog(priority == 0 ? "x1 lone second x2 y1 y2 x3 x4" : "second x1 lone x2 y1 y2 x3 x4");
}

TEST_CASE("the last task that fits in the window overtakes a chain, if it is urgent", "[pools]") {
  const PoolRig rig(2, {.max_in_flight = 64});
  const Gate other_worker = rig.Hold(rig.pool), gate = rig.Hold(rig.pool), head;
  rig.Run(rig.pool, {.writes = {rig.x}}, head);
  for (int i = 0; i < 12; ++i) rig.Run(rig.pool, {.writes = {rig.x}}, rig.log("chain"));
  ExpectTimeout(rig.vm->Synchronize(OnceIdle()));
  gate.Open();
  head.AwaitArrivals();  // The chain has been ranked.
  for (int i = 0; i < 47; ++i) rig.Run(rig.pool, {}, kNothing);
  rig.Run(rig.pool, {.priority = 1}, rig.log("urgent"));
  ExpectTimeout(rig.vm->Synchronize(OnceIdle()));
  head.Open();
  rig.log.Await("chain");
  other_worker.Open();
  rig.Sync();
  CHECK(rig.log.text().starts_with("urgent"));
}

// Each link adds another to the end of its chain, until 5,000 have run.
struct Link {
  absl::Status operator()() const {
    return ++*ran > 5000 ? absl::OkStatus()
                         : rig->vm->Submit(rig->pool, {.writes = {rig->y}}, *this);
  }
  const PoolRig* rig;
  std::atomic<int>* ran;
};

TEST_CASE("a chain that keeps growing puts a lone task off only for a while", "[pools]") {
  std::atomic<int> ran = 0, before_lone = 0;
  const PoolRig rig(2);
  const Gate other_worker = rig.Hold(rig.pool), gate = rig.Hold(rig.pool);
  rig.Run(rig.pool, {}, [&] { before_lone = ran.load(), other_worker.Open(); });
  for (int i = 0; i < 32; ++i) rig.Run(rig.pool, {.writes = {rig.y}}, Link{&rig, &ran});
  ExpectTimeout(rig.vm->Synchronize(OnceIdle()));
  gate.Open();
  AwaitTrue([&] { return ran == 5000 + 32; });
  rig.Sync();
  CHECK(before_lone >= 21);  // From there on, the chain would no longer end last.
  CHECK(before_lone <= 128);
}

// By then one worker is most likely running them straight from the intake.
TEST_CASE_METHOD(PoolRig, "a step that blocks after many tiny ones holds up only what follows it",
                 "[pools]") {
  const Stream stream = GENERATE(false, true) ? pool : a;
  int ran = 0, seen = 0;
  for (int round = 1; round <= 8; ++round) {
    for (int i = 0; i < 3000; ++i)
      vm->Submit(stream, {.writes = {x}}, [&] { ++ran; }).IgnoreError();
    const Gate gate;
    Run(stream, {.name = std::string("blocker"), .reads = {x}, .overwrites = {y}},
        Fail{"boom", gate});
    Run(b, {.writes = {x}}, [&] { seen = ran; });
    Run(stream.is_pool() ? stream : c, {.writes = {z}}, kNothing);
    gate.AwaitArrivals();
    ExpectOk(vm->Wait(z));
    ExpectTimeout(vm->Synchronize(stream, OnceIdle()));
    CHECK(seen == 3000 * (round - 1));
    ExpectContains(vm->Explain(), "blocker");
    gate.Open();
    ExpectWhy(vm->Wait(y), "boom");
    ExpectWhy(vm->Synchronize(), "boom");
    CHECK(seen == 3000 * round);
    CHECK(vm->counters().in_flight == 0);
    CHECK(vm->counters().instructions == 3003U * round);
    ExpectOk(vm->ClearError(y));
  }
}

// It submits itself again, urgently, until `done`.
struct Flood {
  absl::Status operator()() const {
    return *done ? absl::OkStatus() : rig->vm->Submit(rig->pool, {.priority = 3}, *this);
  }
  const PoolRig* rig;
  std::atomic<bool>* done;
};

TEST_CASE("urgent work that never ends starves nothing", "[pools]") {
  std::atomic<bool> done = false;
  const PoolRig rig(1, {.max_in_flight = 64});
  for (int i = 0; i < 32; ++i) rig.Run(rig.pool, {.priority = 3}, Flood{&rig, &done});
  rig.Run(rig.pool, {.writes = {rig.x}}, [&] { done = true; });
  ExpectOk(rig.vm->Wait(rig.x));
  CHECK(done);
}

TEST_CASE("a pool has many Completions open at once", "[pools]") {
  const PoolRig rig(1);
  std::array<std::future<Completion>, 50> handed_over;
  std::vector<Object> outputs;
  for (auto& future : handed_over)
    future = rig.Defer({.overwrites = {outputs.emplace_back(rig.vm->NewObject())}});
  std::vector<Completion> open;
  open.reserve(handed_over.size());
  for (auto& future : handed_over) open.push_back(future.get());
  ExpectTimeout(rig.vm->Wait(outputs[7], OnceIdle()));
  ExpectContains(rig.vm->Explain(), "waits for its Completion");
  open[30].Finish(absl::DataLossError("boom"));
  ExpectWhy(rig.vm->Wait(outputs[30]), "boom");
  open[7].Finish();
  ExpectOk(rig.vm->Wait(outputs[7]));
  open.clear();
  ExpectCode(rig.vm->Synchronize(rig.pool), Code::kAborted);
  ExpectCode(rig.vm->Synchronize(), Code::kAborted);
}

TEST_CASE("a step that waits for memory runs the earlier task that frees it", "[pools]") {
  const PoolRig rig(1);
  std::atomic<bool> freed = false;
  Lease lease = rig.vm->Acquire(rig.x, Access::kWrite).value();
  rig.Run(rig.pool, {.reads = {rig.x, rig.vm->NewObject({.on_release = [&] { freed = true; }})}},
          kNothing);
  rig.Run(rig.pool, {}, [&] {
    rig.log.Add("overtook");
    return rig.vm->WaitForRelease([&] { return freed.load(); });
  });
  rig.log.Await("overtook");
  lease.Release();
  rig.Sync();
}

TEST_CASE("a simulated step that waits for memory frees it for another that waits", "[pools]") {
  for (uint64_t seed = 0; seed < 300; ++seed) {
    const auto vm = Vm::Create({.simulation_seed = seed}).value();
    const Stream pool = vm->NewPool(Device::Cpu(), {.workers = 1}).value();
    const Stream other = vm->NewStream(Device::Cpu()).value();
    bool freed = false;
    const auto allocate = [&] { return vm->WaitForRelease([&] { return freed; }); };
    ExpectOk(vm->Submit(pool, {.reads = {vm->NewObject({.on_release = [&] { freed = true; }})}},
                        kNothing));
    ExpectOk(vm->Submit(other, {}, allocate));
    ExpectOk(vm->Submit(pool, {.priority = 1}, allocate));
    ExpectOk(vm->Synchronize());
  }
}

TEST_CASE("a blocked caller runs the tasks that it waits for, where it may", "[pools]") {
  const std::thread::id caller = std::this_thread::get_id();
  int helped = 0;
  const auto trip = [&](const Rig& rig, const Stream& pool, Deadline deadline = {}) {
    rig.Run(pool, {.writes = {rig.x}},
            [&] { helped += std::this_thread::get_id() == caller && rig.vm->InStep(); });
    ExpectOk(rig.vm->Wait(rig.x, deadline));
  };
  const PoolRig plain, hooked(2, WithBlockHook());
  const Stream closed = plain.vm->NewPool(Device::Cpu(), {.callers_help = false}).value();
  for (int i = 0; i < 300; ++i) {
    trip(plain, plain.pool, std::chrono::minutes(1));
    trip(plain, closed);
    trip(hooked, hooked.pool);
  }
  CHECK(helped == 0);

  for (int round = 0; round < 20; ++round) {
    helped = 0;
    while (helped < 20) trip(plain, plain.pool);
    // If the caller took this one, nobody would open the gate.
    const Gate gate;
    plain.Run(plain.pool, {}, gate);
    trip(plain, plain.pool);
    gate.AwaitArrivals();
    gate.Open();
    plain.Run(plain.pool, {}, plain.log(std::to_string(round)));
    plain.log.Await(std::to_string(round));
  }
}

TEST_CASE("a pool on a device spreads what is independent, and keeps a chain together", "[pools]") {
  const auto backend = std::make_shared<LateBackend>();
  const Rig rig({.backends = {backend}});
  const Stream pool = rig.vm->NewPool(LateBackend::At(), {.workers = 3}).value();
  std::mutex mutex;
  std::array<std::set<void*>, 3> used;
  const Gate gate;
  const std::array chains = {rig.x, rig.y, rig.z};
  for (int i = 0; i < 30; ++i) {
    rig.Run(pool, {.writes = {chains[i % 3]}}, [&, i](const StepContext& context) {
      LateBackend::Enqueue(context, [gate] { return gate(), absl::OkStatus(); });
      const std::lock_guard lock(mutex);
      used[i % 3].insert(context.native_stream);
    });
  }
  gate.AwaitArrivals(3);
  rig.AwaitIntake();
  gate.Open();
  ExpectOk(rig.vm->ReleaseStream(pool));
  rig.Sync();
  for (const std::set<void*>& streams : used) CHECK(streams.size() == 1);
  CHECK(backend->device_waits == 0);
  CHECK(backend->live_streams == 0);
}

TEST_CASE_METHOD(Rig, "a pool takes the process's cores, and refuses bad options", "[pools]") {
  cpu_set_t allowed;
  REQUIRE(sched_getaffinity(0, sizeof allowed, &allowed) == 0);
  const Stream pool = vm->NewPool(Device::Cpu()).value();
  CHECK((pool.is_pool() && pool.workers() <= CPU_COUNT(&allowed)));
  CHECK(!a.is_pool());
  ExpectWhy(vm->NewPool(Device::Cpu(), {.workers = -1}).status(),
            "workers is -1, and must be from 1 to 1024, or 0 for the default");
  ExpectCode(vm->NewPool(Device::Cpu(), {.workers = 1025}).status(), Code::kInvalidArgument);
  ExpectCode(vm->NewPool(Device::Cpu(-1)).status(), Code::kInvalidArgument);
  ExpectCode(vm->NewPool(Device("tpu", 0)).status(), Code::kNotFound);
  ExpectCode(CollectiveLane(*vm, pool).Submit({}, kNothing), Code::kInvalidArgument);
  ExpectOk(vm->ReleaseStream(pool));
  Sync();
  CHECK(vm->NewPool(Device::Cpu()).value().id() == pool.id());
}

}  // namespace
}  // namespace eagervm::testing
