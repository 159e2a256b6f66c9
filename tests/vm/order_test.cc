// What waits for what: operands, infer steps, and the instructions that have no operands.
#include <algorithm>
#include <atomic>
#include <thread>
#include <vector>

#include "support/rig.h"

namespace eagervm::testing {
namespace {

TEST_CASE_METHOD(Rig, "two accesses keep their order unless both only read", "[order]") {
  Operands Instruction::* const lists[] = {&Instruction::reads, &Instruction::writes,
                                           &Instruction::overwrites, &Instruction::resolves};
  const ObjectRef operand[] = {x};
  const auto access = [&](int list) {
    Instruction instruction;
    instruction.*lists[list] = operand;
    return instruction;
  };
  for (int pair = 0; pair < 32; ++pair) {
    const int first = pair % 4, second = pair / 4 % 4;
    Instruction later = access(second);
    later.brief = pair >= 16;
    CAPTURE(first, second, later.brief);
    const Gate gate = Hold(a, access(first));
    Run(b, later, kNothing);
    if (first == 0 && second == 0) {
      ExpectOk(vm->Synchronize(b));
    } else {
      ExpectTimeout(vm->Synchronize(b, OnceIdle()));
    }
    gate.Open();
    Sync();
  }
}

TEST_CASE_METHOD(Rig, "a write follows every read since the last write", "[order]") {
  const Stream writer = NewStream(Device::Cpu(1));
  const Gate readers[] = {Hold(a, {.reads = {x}}), Hold(b, {.reads = {x}}),
                          Hold(c, {.reads = {x}})};
  Run(writer, {.writes = {x}}, log("write"));
  for (const Gate& reader : readers) {
    ExpectTimeout(vm->Synchronize(writer, OnceIdle()));
    reader.Open();
  }
  Sync();
  ExpectLog("write");
}

TEST_CASE_METHOD(Rig, "x = x + x, or one output listed twice, does not wait for itself",
                 "[order]") {
  int value = 1;
  const auto twice = [&] { value += value; };
  for (const Stream& stream : {a, b, control}) {
    Run(stream, {.reads = {x, x}, .writes = {x}}, twice);
    Run(stream, {.writes = {x, x}}, twice);
    Run(stream, {.reads = {x}, .overwrites = {x, x}, .resolves = {x, x}, .after = {x}}, kNothing,
        twice);
  }
  ExpectOk(vm->Wait(x));
  CHECK(value == 512);
}

TEST_CASE_METHOD(Rig, "a Submit that has returned comes first, on any thread", "[order]") {
  constexpr int kCount = 3000;
  std::atomic<int> turn = 0;
  int next = 0, misplaced = 0;
  std::vector<std::jthread> producers;
  for (const Stream& stream : {a, b, c}) {
    producers.emplace_back([&, stream, first = static_cast<int>(producers.size())] {
      for (int i = first; i < kCount; i += 3) {
        for (int now = turn; now != i; now = turn) turn.wait(now);
        vm->Submit(stream, {.writes = {x}}, [&, i] { misplaced += next++ != i; }).IgnoreError();
        ++turn;
        turn.notify_all();
      }
    });
  }
  producers.clear();
  Sync();
  CHECK(next == kCount);
  CHECK(misplaced == 0);
}

TEST_CASE_METHOD(Rig, "a brief or control step waits for its stream's turn", "[order]") {
  const Gate gate = Hold(a, {.writes = {x}});
  Run(a, {.writes = {y}, .brief = true}, log("brief"));
  Run(control, {.reads = {y}}, log("control"));
  Run(control, {.writes = {z}}, log("behind"));
  ExpectTimeout(vm->Wait(z, OnceIdle()));
  ExpectLog("");
  gate.Open();
  Sync();
  ExpectLog("brief control behind");
}

TEST_CASE_METHOD(Rig, "infer steps run in order, far ahead of compute", "[order]") {
  const Gate gate = Hold(a, {.overwrites = {x}});
  Run(a, {.reads = {x}, .overwrites = {y}}, log("infer1"), log("compute1"));
  Run(b, {.reads = {y}, .overwrites = {z}}, log("infer2"), log("compute2"));
  ExpectOk(vm->WaitMetadata(z));
  ExpectLog("infer1 infer2");
  gate.Open();
  Sync();
  ExpectLog("infer1 infer2 compute1 compute2");
}

TEST_CASE_METHOD(Rig, "an unresolved operand delays only the infer steps that need it", "[order]") {
  const Gate gate = Hold(a, {.resolves = {x}});
  Run(b, {.reads = {x}, .overwrites = {y}}, log("direct"), kNothing);
  Run(b, {.reads = {y}}, log("indirect"), log("compute"));
  Run(c, {.overwrites = {z}}, log("unrelated"), kNothing);
  ExpectOk(vm->Wait(z));
  ExpectTimeout(vm->WaitMetadata(y, OnceIdle()));
  ExpectLog("unrelated");
  gate.Open();
  Sync();
  ExpectLog("unrelated direct indirect compute");
}

TEST_CASE_METHOD(Rig, "a source instruction runs at intake and overtakes its stream",
                 "[sequential]") {
  const Gate gate = Hold(a, {.writes = {x}});
  Run(control, {.reads = {x}}, log("queued"));
  Run(control, {}, log("infer"), log("source"));
  AwaitIntake();
  ExpectLog("infer source");
  gate.Open();
  Sync();
  ExpectLog("infer source queued");
}

TEST_CASE_METHOD(Rig, "a callback that took the fast path would fire too early", "[sequential]") {
  const Gate gate = Hold(a, {.resolves = {x}});
  // All three have no operands and stand behind the same unfinished work.
  ExpectOk(vm->SubmitInferCallback(0, log("infer")));
  ExpectOk(vm->SubmitComputeCallback(0, log("compute")));
  Run(control, {}, log("source"));
  ExpectTimeout(vm->Synchronize(OnceIdle()));
  log.Await("source");
  log.Add("opened");
  gate.Open();
  Sync();
  ExpectLog("source opened infer compute");
  CHECK(vm->counters().fast_path_instructions == 1);
}

TEST_CASE_METHOD(Rig, "counters tell the kinds of instruction apart", "[sequential]") {
  Run(control, {}, kNothing);
  Run(control, {}, kNothing);
  Run(control, {.reads = {x}}, kNothing);
  Run(a, {.brief = true}, kNothing);
  Run(a, {.writes = {x}}, Fail{"boom"});
  Run(b, {.reads = {x}}, kNothing);
  ExpectOk(vm->SubmitInferCallback(0, log("infer")));
  ExpectOk(vm->SubmitComputeCallback(0, log("compute")));
  ExpectOk(vm->SubmitBarrier());
  ExpectWhy(vm->Synchronize(), "boom");
  const Counters n = vm->counters();
  CHECK(n.instructions == 6);
  CHECK(n.fast_path_instructions == 2);
  CHECK(n.inline_instructions == 2);
  CHECK(n.failed == 1);
  CHECK(n.skipped == 1);
  CHECK(n.callbacks == 2);
  CHECK(n.barriers == 1);
  CHECK(n.in_flight == 0);
  CHECK(n.live_objects == 3);
}

TEST_CASE_METHOD(Rig, "an infer callback waits for no compute step or compute callback",
                 "[sequential]") {
  const Gate gate = Hold(a, {.writes = {x}});
  ExpectOk(vm->SubmitComputeCallback(0, log("compute")));
  ExpectOk(vm->SubmitBarrier());
  Run(b, {.reads = {x}}, log("step"), kNothing);
  ExpectOk(vm->SubmitInferCallback(0, log("infer")));
  log.Await("infer");
  gate.Open();
  log.Await("compute");  // With nobody waiting on the Vm.
  ExpectLog("step infer compute");
}

TEST_CASE_METHOD(Rig, "a slow callback delays later callbacks and nothing else", "[sequential]") {
  const bool infer = GENERATE(true, false);
  const Gate gate;
  ExpectOk(infer ? vm->SubmitInferCallback(0, gate) : vm->SubmitComputeCallback(0, gate));
  gate.AwaitArrivals();
  if (infer) ExpectOk(vm->SubmitInferCallback(0, log("infer")));
  ExpectOk(vm->SubmitComputeCallback(0, log("compute")));
  ExpectOk(vm->SubmitBarrier());
  Run(a, {.writes = {x}}, log("step"));
  ExpectOk(vm->Wait(x));
  ExpectTimeout(vm->Synchronize(OnceIdle()));
  gate.Open();
  Sync();
  ExpectLog(infer ? "step infer compute" : "step compute");
}

TEST_CASE_METHOD(Rig, "a compute callback waits for every stream, and for nothing later",
                 "[sequential]") {
  const Gate first = Hold(a), second = Hold(NewStream(Device::Cpu(1)));
  ExpectOk(vm->SubmitComputeCallback(0, log("callback")));
  const Gate later = Hold(b);
  first.Open();
  ExpectOk(vm->Synchronize(a));
  ExpectTimeout(vm->Synchronize(OnceIdle()));
  ExpectLog("");
  second.Open();
  log.Await("callback");
  later.Open();
}

TEST_CASE("a callback runs only on its rank, and elsewhere is dropped", "[sequential]") {
  const Rig rig({.rank = 70000});
  CHECK(rig.vm->rank() == 70000);
  const auto token = std::make_shared<int>();
  ExpectOk(rig.vm->SubmitComputeCallback(1, [token](const absl::Status&) { ++*token; }));
  CHECK(token.use_count() == 1);
  rig.Run(rig.a, {}, Fail{"boom"});
  for (const int rank : {0, 70000}) {
    ExpectOk(rig.vm->SubmitInferCallback(rank, rig.log("infer" + std::to_string(rank))));
    ExpectOk(rig.vm->SubmitComputeCallback(rank, rig.log("compute" + std::to_string(rank))));
  }
  ExpectWhy(rig.vm->Synchronize(), "boom");
  rig.ExpectLog("infer70000 compute70000:boom");
  CHECK(*token == 0);
}

TEST_CASE_METHOD(Rig, "a barrier holds back every later compute step, but no infer step",
                 "[sequential]") {
  const Gate gate = Hold(a);
  ExpectOk(vm->SubmitBarrier());
  Run(b, {}, log("infer"), log("step"));
  Run(c, {.brief = true}, log("step"));
  Run(control, {.writes = {x}}, log("step"));
  Run(control, {}, log("step"));
  Run(NewStream(Device::Cpu(1)), {}, log("step"));
  AwaitIntake();
  ExpectTimeout(vm->Synchronize(control, OnceIdle()));
  ExpectLog("infer");
  gate.Open();
  Sync();
  ExpectLog("infer step step step step step");

  const uint64_t before = vm->counters().fast_path_instructions;
  AwaitTrue([&] {
    Run(control, {}, kNothing);
    Sync();
    return vm->counters().fast_path_instructions > before;
  });
}

TEST_CASE("serial mode finishes each submission inside the call", "[order]") {
  const Rig rig({.serial = true});
  rig.Run(rig.a, {.writes = {rig.x}}, rig.log("infer"), rig.log("step"));
  rig.ExpectLog("infer step");
  rig.Run(rig.control, {}, rig.log("source"));
  rig.ExpectLog("infer step source");
  rig.Run(rig.b, {.writes = {rig.y}}, Fail{"boom"});
  CHECK(rig.vm->counters().failed == 1);
  ExpectOk(rig.vm->SubmitComputeCallback(0, rig.log("callback")));
  rig.ExpectLog("infer step source callback:boom");
  // A step cannot wait for what it submits to its own stream.
  rig.Run(rig.a, {}, [&] { return rig.vm->Submit(rig.a, {}, rig.log("nested")); });
  rig.log.Await("nested");
  ExpectWhy(rig.vm->Synchronize(), "boom");
}

TEST_CASE_METHOD(Rig, "Explain says what each unfinished instruction waits for", "[order]") {
  ExpectText(vm->Explain(), "nothing is unfinished\n");
  Lease lease = vm->Acquire(z, Access::kWrite).value();
  const Gate gate = Hold(a, {.name = "head", .resolves = {x}});
  Run(a, {.name = "second"}, kNothing, Site{"model.py", 2});
  Run(b, {.name = "reader", .reads = {x}}, kNothing, kNothing, Site{"model.py", 3});
  Run(c, {.name = "leased", .reads = {z}}, kNothing, Site{"model.py", 4});
  ExpectOk(vm->SubmitBarrier());
  ExpectOk(vm->SubmitComputeCallback(0, log("callback")));
  const std::string text = vm->Explain();
  const auto line = [&](const char* start) {
    const size_t begin = std::min(text.find(start), text.size());
    return text.substr(begin, text.find('\n', begin) - begin);
  };
  ExpectContains(line("head ("), "is running");
  ExpectContains(line("second (model.py:2) waits for"), "head ahead of it");
  ExpectContains(line("reader (model.py:3) waits for"), "head on stream 1 (cpu:0)");
  ExpectContains(line("reader ("), "metadata");
  ExpectContains(line("leased (model.py:4) waits for"), "a lease");
  ExpectContains(line("barrier ("), "second on stream 1");
  ExpectContains(line("compute callback ("), "reader on stream 2");
  gate.Open();
  lease.Release();
  Sync();
  ExpectText(vm->Explain(), "nothing is unfinished\n");
}

}  // namespace
}  // namespace eagervm::testing
