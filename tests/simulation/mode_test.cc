// VmOptions::simulation_seed itself.
#include <spdlog/logger.h>
#include <spdlog/sinks/ostream_sink.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>
#include <set>
#include <sstream>
#include <thread>

#include "simulation/lazy_backend.h"
#include "support/rig.h"

namespace eagervm::testing {
namespace {

using Orders = std::set<std::string>;

// The logs that `program` leaves under the first seeds, without their spaces.
Orders OrdersOf(const std::function<void(Rig&)>& program, VmOptions options = {}, int seeds = 100) {
  Orders orders;
  for (int seed = 0; seed < seeds; ++seed) {
    CAPTURE(seed);
    options.simulation_seed = seed;
    Rig rig(options);
    program(rig);
    ExpectOk(rig.vm->Shutdown());
    std::string order = rig.log.text();
    std::erase(order, ' ');
    orders.insert(order);
  }
  return orders;
}

// Those of `letters` that keep each of the pairs in order.
Orders Permutations(std::string letters, const std::vector<std::string>& pairs) {
  Orders orders;
  do {
    const auto kept = [&](const std::string& pair) {
      return letters.find(pair[0]) < letters.find(pair[1]);
    };
    if (std::ranges::all_of(pairs, kept)) orders.insert(letters);
  } while (std::ranges::next_permutation(letters).found);
  return orders;
}

auto NumThreads() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
}

TEST_CASE("a simulation starts no thread", "[mode]") {
  const auto before = NumThreads();
  const Rig rig({.backends = {std::make_shared<LazyBackend>()},
                 .on_thread_start = [](const std::string&) { std::abort(); },
                 .watchdog = std::chrono::milliseconds(1),
                 .simulation_seed = 1});
  std::vector<std::thread::id> threads;
  const auto note = [&] { threads.push_back(std::this_thread::get_id()); };
  for (const Stream& stream : {rig.a, rig.control, rig.NewStream({"lazy", 0}),
                               rig.NewStream(Device::Cpu(), {.dedicated_thread = true})}) {
    rig.Run(stream, {.writes = {rig.x}}, note);
  }
  ExpectOk(rig.vm->SubmitComputeCallback(0, [&](const absl::Status&) { note(); }));
  rig.vm->NewObject({.on_release = note});
  rig.Sync();
  CHECK(NumThreads() <= before);  // An earlier case's watchdog may still have been listed.
  CHECK(threads == std::vector(6, std::this_thread::get_id()));
}

TEST_CASE("a seed gives one order", "[mode]") {
  const auto program = [](Rig& rig) {
    for (int i = 0; i < 30; ++i) {
      rig.Run(std::array{rig.a, rig.b, rig.c}[i % 3], {.brief = i % 2 == 0},
              rig.log(std::string(1, static_cast<char>('A' + i))));
    }
  };
  const Orders orders = OrdersOf(program, {}, 20);
  CHECK(orders.size() > 15);
  CHECK(OrdersOf(program, {}, 20) == orders);
}

TEST_CASE("seeds reach every legal order, and no other", "[mode]") {
  const bool brief = GENERATE(false, true);
  CAPTURE(brief);
  const auto program = [brief](Rig& rig) {
    rig.Run(rig.a, {.writes = {rig.x}, .brief = brief}, rig.log("a"));
    rig.Run(rig.a, {.brief = brief}, rig.log("b"));
    ExpectOk(rig.vm->SubmitComputeCallback(0, rig.log("c")));
    rig.Run(rig.b, {.reads = {rig.x}, .brief = brief}, rig.log("d"));
    rig.Run(rig.c, {.brief = brief}, rig.log("e"));
  };
  CHECK(OrdersOf(program, {}, 1500) == Permutations("abcde", {"ab", "bc", "ad"}));
}

TEST_CASE("seeds place infer steps, releases and the caller too", "[mode]") {
  const auto program = [](Rig& rig) {
    Object dropped = rig.vm->NewObject({.on_release = rig.log("r")});
    rig.Run(rig.a, {.writes = {dropped}}, rig.log("i"), rig.log("s"));
    dropped.Reset();
    rig.Run(rig.b, {}, rig.log("t"));
    rig.log.Add("u");
  };
  CHECK(OrdersOf(program, {}, 1500) == Permutations("irstu", {"is", "sr", "it"}));
}

TEST_CASE("only a look-ahead stream is simulated out of order", "[mode]") {
  const int window = GENERATE(0, 4);
  const auto program = [window](Rig& rig) {
    const Stream stream = rig.NewStream(Device::Cpu(), {.look_ahead = window});
    rig.Run(rig.a, {.writes = {rig.x}}, rig.log("a"));
    rig.Run(stream, {.reads = {rig.x}}, rig.log("b"));
    rig.Run(stream, {}, rig.log("c"));
  };
  const Orders orders = OrdersOf(program, {}, 200);
  CHECK(orders.contains("abc"));
  CHECK(orders.contains("cab") == (window != 0));
  CHECK(std::ranges::includes(Permutations("abc", {"ab"}), orders));
}

TEST_CASE("serial mode leaves a simulation one order", "[mode]") {
  const auto program = [](Rig& rig) {
    rig.Run(rig.a, {}, rig.log("a"));
    rig.Run(rig.b, {}, rig.log("b"));
    rig.log.Add("c");
  };
  CHECK(OrdersOf(program, {.serial = true}) == Orders{"abc"});
}

TEST_CASE("a simulated producer is held to the limits", "[mode]") {
  const bool by_bytes = GENERATE(false, true);
  int most = 0;
  const auto program = [&most](Rig& rig) {
    int unfinished = 0;
    for (int i = 0; i < 20; ++i) {
      ++unfinished;
      rig.Run(i % 2 == 0 ? rig.a : rig.b, {.bytes = 10}, [&] { --unfinished; });
      most = std::max(most, unfinished);
    }
    rig.Sync();
  };
  OrdersOf(program,
           by_bytes ? VmOptions{.max_bytes_in_flight = 35} : VmOptions{.max_in_flight = 3});
  CHECK(most == 3);
}

TEST_CASE("the holder of a lease passes the limits in a simulation too", "[mode]") {
  const bool by_bytes = GENERATE(false, true);
  const auto program = [](Rig& rig) {
    Lease lease = rig.vm->Acquire(rig.x, Access::kWrite).value();
    rig.Run(rig.a, {.reads = {rig.x}, .bytes = 10}, rig.log("a"));
    rig.Run(rig.a, {.bytes = 10}, rig.log("b"));
    lease.Release();
    rig.Run(rig.a, {.bytes = 10}, rig.log("c"));
  };
  CHECK(OrdersOf(program, by_bytes ? VmOptions{.max_bytes_in_flight = 15}
                                   : VmOptions{.max_in_flight = 1}) == Orders{"abc"});
}

TEST_CASE("simulated steps overflow the limit, and may not wait", "[mode]") {
  const auto program = [](Rig& rig) {
    rig.Run(rig.a, {}, [&rig] {
      for (const char* word : {"a", "b", "c"}) rig.Run(rig.b, {}, rig.log(word));
      CHECK(rig.vm->InStep());
      ExpectCode(rig.vm->Synchronize(), Code::kFailedPrecondition);
      ExpectCode(rig.vm->RunUntilIdle(), Code::kFailedPrecondition);
    });
    CHECK(!rig.vm->InStepOrCallback());
  };
  CHECK(OrdersOf(program, {.max_in_flight = 1}) == Orders{"abc"});
}

TEST_CASE("a simulated step is unfinished until its Completion is used", "[mode]") {
  const auto program = [](Rig& rig) {
    Completion completion;
    rig.Run(rig.a, {.writes = {rig.x}}, [&](Completion own) { completion = std::move(own); });
    rig.Run(rig.b, {.reads = {rig.x}}, rig.log("c"));
    rig.Run(rig.c, {}, rig.log("a"));
    ExpectOk(rig.vm->RunUntilIdle());
    CHECK(!rig.vm->IsReady(rig.x).value());
    rig.log.Add("b");
    std::thread([&] { completion.Finish(); }).join();
    ExpectOk(rig.vm->Wait(rig.x));
  };
  CHECK(OrdersOf(program) == Orders{"abc"});
}

TEST_CASE("a simulated device finishes later than it launches", "[mode]") {
  const auto program = [](Rig& rig) {
    const auto launch = [&rig](const char* now, const char* later) {
      return [&rig, now, later](const StepContext& context) {
        rig.log.Add(now);
        LazyBackend::Enqueue(context, rig.log(later));
      };
    };
    rig.Run(rig.NewStream({"lazy", 0}), {.writes = {rig.x}}, launch("a", "A"));
    rig.Run(rig.NewStream({"lazy", 0}), {.writes = {rig.x}}, launch("b", "B"));
    rig.Run(rig.a, {.reads = {rig.x}}, rig.log("c"));
  };
  CHECK(OrdersOf(program, {.backends = {std::make_shared<LazyBackend>()}}) ==
        Orders{"aAbBc", "abABc"});
}

TEST_CASE("earlier work goes on beneath a step that waits for a release", "[mode]") {
  int waits = 0;
  const auto program = [&waits](Rig& rig) {
    const auto released = std::make_shared<bool>();
    Object block = rig.vm->NewObject({.on_release = [released] { *released = true; }});
    rig.Run(rig.a, {.writes = {block}}, rig.log("a"));
    block.Reset();
    for (const Stream& stream : {rig.b, rig.c}) {
      rig.Run(stream, {}, [&rig, &waits, released] {
        waits += !*released;
        ExpectOk(rig.vm->WaitForRelease([&] { return *released; }));
        ExpectCode(rig.vm->WaitForRelease([] { return false; }), Code::kResourceExhausted);
        rig.log.Add("b");
      });
    }
  };
  CHECK(OrdersOf(program) == Orders{"abb"});
  CHECK(waits > 10);
}

TEST_CASE("a wait that nothing can end says why, and can be made again", "[mode]") {
  const auto program = [](Rig& rig) {
    Lease lease = rig.vm->Acquire(rig.x, Access::kWrite).value();
    rig.Run(rig.a, {.name = "reader", .reads = {rig.x}}, rig.log("a"));
    for (const absl::Status& stuck : {rig.vm->Wait(rig.x), rig.vm->Synchronize()}) {
      ExpectTimeout(stuck);
      for (const char* part : {"can go no further", "reader", "a lease"}) {
        ExpectContains(std::string(stuck.message()), part);
      }
    }
    ExpectWhy(rig.vm->Wait(rig.x, std::chrono::hours(1)), "the wait ran out of time");
    ExpectContains(rig.vm->Explain(), "reader");
    ExpectTimeout(rig.vm->Shutdown());
    rig.ExpectLog("");
    lease.Release();
  };
  CHECK(OrdersOf(program, {}, 20) == Orders{"a"});
}

TEST_CASE("a simulated wait takes no time", "[mode]") {
  const auto program = [](Rig& rig) {
    rig.Run(rig.a, {.writes = {rig.x}}, rig.log("a"));
    ExpectOk(rig.vm->Wait(rig.x, std::chrono::seconds(0)));
    rig.log.Add("b");
  };
  CHECK(OrdersOf(program) == Orders{"ab"});
}

TEST_CASE("a cancelling shutdown ends a simulation at any point", "[mode]") {
  const auto program = [](Rig& rig) {
    for (const char* word : {"a", "b"}) rig.Run(rig.a, {}, rig.log(word));
    ExpectOk(rig.vm->SubmitComputeCallback(0, [&rig](const absl::Status& status) {
      rig.log.Add(absl::IsCancelled(status) ? "!" : ".");
    }));
    ExpectOk(rig.vm->Shutdown(ShutdownMode::kCancel));
    ExpectCode(rig.vm->Submit(rig.a, {}, kNothing), Code::kFailedPrecondition);
    ExpectCode(rig.vm->RunUntilIdle(), Code::kFailedPrecondition);
  };
  CHECK(OrdersOf(program) == Orders{"!", "a!", "ab."});
}

TEST_CASE("destroying a simulated Vm finishes its work, or says that it cannot", "[mode]") {
  const bool leased = GENERATE(false, true);
  static std::ostringstream warnings;  // An abandoned Vm keeps its logger.
  warnings.str("");
  Rig rig({.logger = std::make_shared<spdlog::logger>(
               "test", std::make_shared<spdlog::sinks::ostream_sink_st>(warnings)),
           .simulation_seed = 3});
  Lease lease;
  if (leased) lease = rig.vm->Acquire(rig.x, Access::kWrite).value();
  rig.Run(rig.a, {.reads = {rig.x}}, rig.log("a"));
  rig.vm.reset();
  rig.ExpectLog(leased ? "" : "a");
  CHECK((warnings.str().find("abandoned") != std::string::npos) == leased);
}

TEST_CASE("what is sent while the VM thread rests is taken in, by it or by the sender", "[mode]") {
  const auto program = [](Rig& rig) {
    Object dropped = rig.vm->NewObject({.on_release = [&] { rig.log.Add("r"); }});
    rig.Run(rig.a, {.writes = {rig.x}},
            [&] { rig.Run(rig.b, {.writes = {rig.x, dropped}}, [&] { rig.log.Add("s"); }); });
    ExpectOk(rig.vm->RunUntilIdle());
    rig.log.Add("1");
    rig.Run(rig.a, {.reads = {dropped}}, [&] { rig.log.Add("t"); });
    dropped.Reset();
    ExpectOk(rig.vm->RunUntilIdle());
    rig.log.Add("2");
  };
  CHECK(OrdersOf(program) == Orders{"s1tr2"});
}

TEST_CASE("a brief step or release that asks a question never holds up its own answer", "[mode]") {
  int refused = 0;
  const auto program = [&](Rig& rig) {
    const Stream pool = rig.vm->NewPool(Device::Cpu(), {.workers = 2}).value();
    const auto ask = [&] {
      const absl::StatusOr<bool> ready = rig.vm->IsReady(rig.y);
      if (ready.ok()) return;
      ExpectCode(ready.status(), Code::kFailedPrecondition);
      ++refused;
    };
    for (int i = 0; i < 60; ++i) {
      rig.Run(pool, {.writes = {rig.x}}, [] {});
      rig.Run(pool, {.writes = {rig.x}, .brief = true}, ask);
      rig.vm->NewObject({.on_release = ask, .brief = true});
      if (i % 2 == 0) ExpectOk(rig.vm->Wait(rig.x));
    }
    rig.Sync();
  };
  OrdersOf(program, {}, /*seeds=*/40);
  CHECK(refused > 0);
}

TEST_CASE("RunUntilIdle needs a simulation", "[mode]") {
  ExpectCode(Rig().vm->RunUntilIdle(), Code::kFailedPrecondition);
}

}  // namespace
}  // namespace eagervm::testing
