// Back-pressure, and the threads that run steps.
#include <pthread.h>

#include <array>
#include <atomic>
#include <map>
#include <mutex>
#include <numeric>
#include <set>
#include <thread>
#include <vector>

#include "support/rig.h"

namespace eagervm::testing {
namespace {

// Makes every block of the main thread an error while `refuse` is set.
struct Impatient : Rig {
  explicit Impatient(VmOptions options) : Rig(WithHook(std::move(options), this)) {}
  ~Impatient() { vm.reset(); }

  static VmOptions WithHook(VmOptions options, Impatient* self) {
    options.around_block = [self](BlockFn block) {
      if (self->refuse) return absl::UnavailableError("would block");
      block({});
      return absl::OkStatus();
    };
    return options;
  }

  bool refuse = false;
};

std::vector<int> UpTo(int count) {
  std::vector<int> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

TEST_CASE("a producer blocks at exactly the limit, callbacks included", "[bounds]") {
  CHECK(VmOptions().max_in_flight >= 1024);
  Impatient rig({.max_in_flight = 4});
  const Gate gate = rig.Hold(rig.a, {.writes = {rig.x}});
  rig.refuse = true;
  rig.Run(rig.b, {.reads = {rig.x}}, kNothing);
  ExpectOk(rig.vm->SubmitComputeCallback(0, rig.log("callback")));
  ExpectOk(rig.vm->SubmitBarrier());
  for (const absl::Status& status :
       {rig.vm->Submit(rig.c, {}, rig.log("refused")), rig.vm->SubmitBarrier(),
        rig.vm->SubmitInferCallback(0, rig.log("refused")),
        rig.vm->OnReady({rig.y}, rig.log("refused"))}) {
    ExpectWhy(status, "would block");
  }
  CHECK(rig.vm->counters().in_flight == 4);
  CHECK(rig.vm->counters().producer_blocks >= 4);
  rig.refuse = false;
  gate.Open();
  rig.Run(rig.c, {}, kNothing);
  rig.Sync();
  rig.ExpectLog("callback");
}

TEST_CASE("a blocked producer goes on when one place comes free", "[bounds]") {
  const Rig rig({.max_in_flight = 64});
  const Gate stuck = rig.Hold(rig.a), brief = rig.Hold(rig.b);
  for (int i = 0; i < 62; ++i) rig.Run(rig.a, {}, kNothing);
  std::jthread producer([&] { rig.vm->Submit(rig.c, {}, rig.log("admitted")).IgnoreError(); });
  AwaitTrue([&] { return rig.vm->Explain().find("blocked producers") != std::string::npos; });
  CHECK(rig.vm->counters().in_flight == 64);
  rig.ExpectLog("");
  brief.Open();
  rig.log.Await("admitted");
  stuck.Open();
}

TEST_CASE("a blocked producer takes one place even if every worker stays busy", "[bounds]") {
  const Rig rig({.max_in_flight = 64});
  const Gate stuck = rig.Hold(rig.a), brief = rig.Hold(rig.b), also_stuck = rig.Hold(rig.c);
  rig.Run(rig.b, {}, stuck);
  for (int i = 0; i < 60; ++i) rig.Run(rig.a, {}, kNothing);
  OnceIdle();
  std::jthread producer([&] {
    if (rig.vm->Submit(rig.c, {}, kNothing).ok()) rig.log.Add("admitted");
  });
  AwaitTrue([&] { return rig.vm->Explain().find("blocked producers") != std::string::npos; });
  CHECK(rig.vm->counters().in_flight == 64);
  rig.ExpectLog("");
  brief.Open();
  rig.log.Await("admitted");
  stuck.Open();
  also_stuck.Open();
}

TEST_CASE("releases and waits need no room", "[bounds]") {
  const Rig rig({.max_in_flight = 1});
  const Gate gate = rig.Hold(rig.a);
  rig.vm->NewObject({.on_release = rig.log("released")});
  rig.log.Await("released");
  ExpectOk(rig.vm->Wait(rig.x));
  ExpectOk(rig.vm->Synchronize(rig.b));
  ExpectOk(rig.vm->Acquire(rig.x, Access::kWrite).status());
  gate.Open();
}

TEST_CASE_METHOD(Rig, "dropping never blocks, even while the VM thread does", "[bounds]") {
  const Gate gate = Hold(control);
  int released = 0;
  for (int i = 0; i < 20000; ++i) vm->NewObject({.on_release = [&] { ++released; }});
  gate.Open();
  Sync();
  CHECK(released == 20000);
}

TEST_CASE("a long queue on one stream does not stop the VM thread", "[bounds]") {
  const Rig rig({.max_in_flight = 1 << 20});
  const Gate gate = rig.Hold(rig.a);
  int done = 0;
  for (int i = 0; i < 30000; ++i) rig.Run(rig.a, {}, [&] { ++done; });
  rig.Run(rig.b, {}, kNothing);
  ExpectOk(rig.vm->Synchronize(rig.b));
  gate.Open();
  rig.Sync();
  CHECK(done == 30000);
}

TEST_CASE("submissions from steps and callbacks overflow, in order", "[bounds]") {
  constexpr int kCount = 12000;  // More than the intake's ring holds.
  const int from = GENERATE(0, 1, 2, 3);
  CAPTURE(from);
  const Rig rig({.max_in_flight = 2, .max_bytes_in_flight = 1});
  std::vector<int> seen;
  const std::vector<ObjectRef> few(1, rig.x), many(1000, rig.x);
  const auto flood = [&](const absl::Status& = {}) {
    absl::Status status;
    for (int i = 0; i < kCount; ++i) {
      status.Update(rig.vm->Submit(i % 2 == 0 ? rig.a : rig.b,
                                   {.writes = i % 500 == 0 ? many : few, .bytes = i % 3U},
                                   [&seen, i] { seen.push_back(i); }));
    }
    rig.log.Add("flooded");
    return status;
  };
  if (from == 0) rig.Run(rig.a, {}, flood);
  if (from == 1) rig.Run(rig.control, {}, flood);
  if (from == 2) rig.Run(rig.a, {}, flood, kNothing);
  if (from == 3) ExpectOk(rig.vm->SubmitComputeCallback(0, flood));
  rig.log.Await("flooded");
  rig.Run(rig.c, {.writes = {rig.x}}, [&] { seen.push_back(kCount); });
  rig.Sync();
  CHECK((seen == UpTo(kCount + 1)));
}

TEST_CASE("messages of every length keep each producer's order", "[bounds]") {
  const Rig rig({.max_in_flight = GENERATE(1, 7, 4096)});
  const int count = Scaled(3000);
  std::array<std::vector<int>, 3> seen;
  std::vector<std::jthread> producers;
  producers.reserve(seen.size());
  for (std::vector<int>& own : seen) {
    producers.emplace_back([&] {
      const Object object = rig.vm->NewObject();
      const std::vector<ObjectRef> operands(6000, object);
      for (int i = 0; i < count; ++i) {
        // The longest exceed a message of the ring, and even a chunk of a stream's queue.
        const size_t length = i % 100 == 0 ? operands.size() : 1 + i * 37 % 700;
        rig.vm
            ->Submit(i % 2 == 0 ? rig.a : rig.b, {.writes = {operands.data(), length}},
                     [&own, i] { own.push_back(i); })
            .IgnoreError();
      }
    });
  }
  producers.clear();
  rig.Sync();
  for (const std::vector<int>& own : seen) CHECK((own == UpTo(count)));
}

TEST_CASE("bytes count against their limit until the instruction has finished", "[bounds]") {
  Impatient rig({.max_bytes_in_flight = 100});
  const Gate gate = rig.Hold(rig.a, {.bytes = 60});
  rig.refuse = true;
  ExpectWhy(rig.vm->Submit(rig.b, {.bytes = 41}, rig.log("refused")), "would block");
  rig.Run(rig.a, {.bytes = 40}, Fail{"boom"});
  rig.Run(rig.b, {}, kNothing);
  CHECK(rig.vm->counters().bytes_in_flight == 100);
  rig.refuse = false;
  gate.Open();

  const Gate huge = rig.Hold(rig.a, {.bytes = 1000});
  CHECK(rig.vm->counters().bytes_in_flight == 1000);
  rig.refuse = true;
  ExpectWhy(rig.vm->Submit(rig.b, {.bytes = 1}, rig.log("refused")), "would block");
  rig.refuse = false;
  huge.Open();
  ExpectWhy(rig.vm->Synchronize(), "boom");
  CHECK(rig.vm->counters().bytes_in_flight == 0);
  rig.ExpectLog("");
}

TEST_CASE_METHOD(Rig, "however many steps block, a ready stream gets a thread", "[threads]") {
  const int tiny_steps = GENERATE(0, 5000);
  std::vector<Stream> streams = {a, b, c};
  while (streams.size() < 24) streams.push_back(NewStream());
  for (int round = 0; round < Scaled(20); ++round) {
    for (int i = 0; i < tiny_steps; ++i) {
      vm->Submit(streams[i % 3], {.writes = {x}}, kNothing).IgnoreError();
    }
    const Gate gate;
    for (const Stream& stream : streams) Run(stream, {.reads = {x}}, gate);
    gate.AwaitArrivals(24);
    gate.Open();
    Sync();
  }
}

TEST_CASE_METHOD(Rig, "no wake-up is lost around the moment a thread parks", "[threads]") {
  const auto spin = [](std::chrono::nanoseconds time) {
    for (const Deadline end = time; !end.expired();) continue;
  };
  const int rounds = Scaled(4000);
  int done = 0, seen = 0;
  for (int i = 0; i < rounds; ++i) {
    // Threads spin and yield for some tens of microseconds before they park.
    const std::chrono::nanoseconds delay(i * 7919 % 100000);
    if (i % 2 == 0) spin(delay);
    Run(i % 3 == 0 ? a : b, {.writes = {x}}, [&, i, delay] {
      if (i % 2 != 0) spin(delay);
      ++done;
    });
    if (i % 5 == 0) Run(control, {.reads = {x}}, kNothing);
    if (i % 7 == 0) ExpectOk(vm->SubmitComputeCallback(0, [](const absl::Status&) {}));
    ExpectOk(i % 4 < 2 ? vm->Wait(x) : vm->Synchronize());
    seen += done == i + 1;
  }
  CHECK(seen == rounds);
}

TEST_CASE_METHOD(Rig, "each kind of step runs on the thread that it should", "[threads]") {
  std::array<std::thread::id, 7> ids;
  const auto note = [&](int i) {
    return [&ids, i](const absl::Status& = {}) { ids[i] = std::this_thread::get_id(); };
  };
  Run(control, {}, note(0));
  Run(a, {}, note(1), note(2));
  Run(NewStream(Device::Cpu(1)), {}, note(3));
  ExpectOk(vm->SubmitComputeCallback(0, note(4)));
  vm->NewObject({.on_release = note(5)});
  Run(control, {.writes = {x}}, note(6));
  Sync();
  CHECK((ids[0] == ids[1] && ids[0] == ids[6]));
  CHECK(ids[2] != ids[3]);
  for (int i = 2; i < 6; ++i) CHECK(ids[i] != ids[0]);
  for (const std::thread::id id : ids) CHECK(id != std::this_thread::get_id());
}

TEST_CASE_METHOD(Rig, "a dedicated thread runs all of its stream and nothing else", "[threads]") {
  const Stream dedicated = NewStream(Device::Cpu(), {.dedicated_thread = true});
  std::set<std::thread::id> own, others;
  for (int i = 0; i < 2000; ++i) {
    auto& ids = i % 2 == 0 ? own : others;
    Run(i % 2 == 0 ? dedicated : a, {.writes = {x}, .brief = i % 3 != 0},
        [&ids] { ids.insert(std::this_thread::get_id()); });
    if (i % 50 == 0) Sync();
  }
  Sync();
  REQUIRE(own.size() == 1);
  CHECK(!others.contains(*own.begin()));
}

TEST_CASE("hooks run first and last on every thread, which has a name", "[threads]") {
  static thread_local bool started = false;
  std::mutex mutex;
  std::map<std::string, std::string> events;
  const auto hook = [&](bool start) {
    return [&, start](const std::string& name) {
      char kernel_name[16] = {};
      pthread_getname_np(pthread_self(), kernel_name, sizeof kernel_name);
      const std::lock_guard lock(mutex);
      if (name.empty() || name.substr(0, 15) != kernel_name) events[name] += "misnamed ";
      events[name] += std::exchange(started, start) ? "stop" : "start ";
    };
  };
  Rig rig({.on_thread_start = hook(true), .on_thread_stop = hook(false)});
  std::atomic<int> between = 0;
  const auto step = [&](const absl::Status& = {}) { between += started; };
  rig.Run(rig.a, {}, step, step);
  rig.Run(rig.NewStream(Device::Cpu(), {.dedicated_thread = true}), {}, step);
  ExpectOk(rig.vm->SubmitComputeCallback(0, step));
  ExpectOk(rig.vm->OnReady({rig.x}, step));
  rig.vm->NewObject({.on_release = step});
  rig.vm.reset();
  CHECK(between == 6);
  CHECK(events.size() >= 5);
  for (const auto& [name, seen] : events) ExpectText(seen, "start stop");
}

TEST_CASE_METHOD(Rig, "InStep holds in the steps of its own Vm only", "[threads]") {
  const Rig other;
  const auto note = [&](const absl::Status& = {}) {
    log.Add(other.vm->InStep() ? "other" : vm->InStep() ? "in" : "out");
  };
  note();
  Run(a, {.writes = {x}}, note, note);
  Run(b, {.writes = {x}, .brief = true}, note);
  ExpectOk(vm->SubmitComputeCallback(0, note));
  Sync();
  ExpectLog("out in in in out");
}

}  // namespace
}  // namespace eagervm::testing
