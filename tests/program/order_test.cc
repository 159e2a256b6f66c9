// A run among eager instructions, callbacks, barriers and errors.
#include "program/studio.h"

namespace eagervm::testing {
namespace {

// Two branches: `op` and an addition on one stream, and two additions on another.
Program Fork(const Studio& lab, std::string_view op) {
  const Tensor example = lab.Iota({2});
  return lab.Capture({example, example}, [&](Inputs in) {
    const Tensor first = lab.In(lab.a, op, {in[0]});
    const Tensor left = lab.In(lab.a, "add", {first, first});
    return Tensors{left, lab.In(lab.b, "add", {lab.In(lab.b, "add", {in[1], in[1]}), in[1]})};
  });
}

TEST_CASE("independent branches run side by side", "[order]") {
  const Studio lab;
  const Tensor x = lab.Iota({2});
  const Program program = lab.Capture({x}, [&](Inputs in) {
    const Tensor left = lab.In(lab.a, "stall", {in[0]}), right = lab.In(lab.b, "stall", {in[0]});
    return Tensors{Get(ops::Add(left, right))};
  });
  const Tensor y = Studio::Run(program, {x})[0];
  lab.gate.AwaitArrivals(2);
  lab.gate.Open();
  Expect(y, "f32[2]", {0, 2});
}

TEST_CASE("later work waits only for the part of a run that it needs", "[order]") {
  const Studio lab;
  const Tensor x = lab.Iota({2}), y = lab.Iota({2});
  const Tensors out = Studio::Run(Fork(lab, "stall"), {x, y});
  ExpectOk(ops::FillInPlace(y, 1));
  Expect(ops::Add(out[1], y), "f32[2]", {1, 4});
  Expect(x, "f32[2]", {0, 1});
  ExpectOk(ops::FillInPlace(x, 7));
  ExpectTimeout(lab.Await(x, OnceIdle()));
  ExpectTimeout(lab.Await(out[0], OnceIdle()));
  lab.gate.Open();
  Expect(out[0], "f32[2]", {0, 2});
}

TEST_CASE("only the part of a run that needs an input waits for it", "[order]") {
  const Studio lab;
  const Tensor x = lab.Iota({2}), y = lab.Iota({2});
  Lease lease = lab.vm.Acquire(x.object(), Access::kWrite).value();
  const Tensors out = Studio::Run(Fork(lab, "relu"), {x, y});
  Expect(out[1], "f32[2]", {0, 3});
  ExpectTimeout(lab.Await(out[0], OnceIdle()));
  lease = {};
  Expect(out[0], "f32[2]", {0, 2});
}

TEST_CASE("callbacks, barriers and Explain see a run's instructions", "[order]") {
  const Studio lab;
  const Log log;
  const Tensor x = lab.Iota({2});
  const Program quick = Fork(lab, "relu");
  const Tensors out = Studio::Run(Fork(lab, "stall"), {x, x});
  ExpectOk(lab.vm.SubmitInferCallback(0, log("inferred")));
  ExpectOk(lab.vm.SubmitComputeCallback(0, log("computed")));
  log.Await("inferred");
  ExpectOk(lab.vm.OnReady({out[1].object()}, log("ready")));
  ExpectOk(lab.vm.SubmitBarrier());
  const Tensors later = Studio::Run(quick, {x, x});
  log.Await("ready");
  lab.gate.AwaitArrivals();
  ExpectTimeout(lab.Await(later[1], OnceIdle()));
  const std::string text = lab.vm.Explain();
  for (const char* part : {" stall (", "order_test.cc", "stall ahead of it", "the barriers"})
    ExpectContains(text, part);
  ExpectText(log.text(), "inferred ready");
  lab.gate.Open();
  lab.Sync();
  ExpectText(log.text(), "inferred ready computed");
}

TEST_CASE("a run's length counts against the in-flight limit", "[order]") {
  const Studio lab;
  const Tensor x = lab.Iota({2});
  const Program program = lab.Capture({x}, [&](Inputs in) {
    Tensor value = in[0];
    for (int i = 0; i < 10; ++i) value = lab.In(lab.a, "stall", {value});
    return Tensors{value};
  });
  lab.Sync();
  Studio::Run(program, {x});
  CHECK(lab.vm.counters().in_flight == 10);
}

TEST_CASE("an error names the inner operator, and spares an independent output", "[errors]") {
  // Small calls fail at intake, and large ones on a worker.
  for (const int64_t count : {2, 5000}) {
    const Studio lab;
    const Log log;
    const Tensor x = lab.Iota({count});
    const Program program = Fork(lab, "flaky");
    lab.Sync();
    const Tensors out = Studio::Run(program, {x, x});
    ExpectOk(lab.vm.SubmitComputeCallback(0, log("computed")));
    const absl::Status error = lab.vm.Synchronize();
    ExpectWhy(error, "it broke");
    ExpectText(log.text(), "computed:it broke");
    ExpectText(GetErrorInfo(error)->name.view(), "flaky");
    ExpectContains(GetErrorInfo(error)->site.file, "order_test.cc");
    const auto skip = GetErrorInfo(lab.Await(out[0]));
    REQUIRE(skip != nullptr);
    CHECK((skip->skipped && skip->name.view() == "add" && skip->cause->name.view() == "flaky"));
    CHECK(ValuesOf(out[1])[1] == 3);
    CHECK((lab.vm.counters().failed == 1 && lab.vm.counters().skipped == 1));

    *lab.failing = false;  // The next run has the same scratch memory.
    CHECK(ValuesOf(Studio::Run(program, {x, x})[0])[1] == 2);
    lab.Sync();
  }
}

TEST_CASE("poison does not pass between values that share space", "[errors]") {
  for (const int64_t count : {0, 2}) {
    const Studio lab;
    const Tensor x = lab.Iota({count}), total = lab.Iota({1});
    const Program program = lab.Capture({x}, [&](Inputs in) {
      const Tensor bad = Get(ops::Relu(lab.In(lab.main, "flaky", {in[0]})));
      ThrowIfError(ops::AddInPlace(total, Get(ops::Sum(bad))));
      return Tensors{Get(ops::Relu(Get(ops::Relu(Get(ops::Relu(in[0]))))))};
    });
    CHECK(ValuesOf(Studio::Run(program, {x})[0]) == ValuesOf(x));
    ExpectWhy(lab.Await(total), "it broke");
    CHECK(GetErrorInfo(lab.Await(total))->skipped);
    ExpectWhy(lab.vm.Synchronize(), "it broke");
  }
}

TEST_CASE("ClearError does not expose an output that was never computed", "[errors]") {
  const Studio lab;
  const Tensor x = lab.Iota({2});
  const Tensors out = Studio::Run(Fork(lab, "flaky"), {x, x});
  ExpectWhy(lab.vm.Synchronize(), "it broke");
  ExpectOk(lab.vm.ClearError(out[0].object()));
  ExpectWhy(out[0].Read<float>().status(), "it broke");
  Expect(out[1], "f32[2]", {0, 3});
  ExpectOk(ops::FillInPlace(out[0], 1));
  Expect(out[0], "f32[2]", {1, 1});
}

TEST_CASE("a poisoned input spoils what reads it, until it is cleared or replaced", "[errors]") {
  const Studio lab;
  const Tensor x = lab.Iota({2}), y = lab.Iota({2});
  const auto spoil = [&] { ExpectOk(lab.vm.Submit(lab.a, {.writes = {x.object()}}, Fail{"bad"})); };
  const Program program = Fork(lab, "relu");
  spoil();
  const Tensors out = Studio::Run(program, {x, y});
  ExpectOk(lab.vm.ClearError(x.object()));
  Expect(Studio::Run(program, {x, y})[0], "f32[2]", {0, 2});
  ExpectWhy(lab.Await(out[0]), "bad");
  Expect(out[1], "f32[2]", {0, 3});

  spoil();
  const Program fill = lab.Capture({x}, [](Inputs in) {
    ThrowIfError(ops::FillInPlace(in[0], 4));
    return Tensors();
  });
  Studio::Run(fill, {Get(x.Slice(0, 0, 1))});
  Expect(x.Slice(0, 0, 1), "f32[1]", {4});
  ExpectWhy(lab.Await(x), "bad");
  Studio::Run(fill, {x});
  Expect(x, "f32[2]", {4, 4});
}

TEST_CASE("on a pool, sharing memory does not make one branch wait for another", "[order]") {
  const Studio lab;
  const Tensor x = lab.Iota({2});
  const Program program = lab.Capture({x}, [&](Inputs in) {
    const auto times_four = [](const Tensor& value) {
      const Tensor twice = Get(ops::Add(value, value));
      return Get(ops::Add(twice, twice));
    };
    const Tensor left = times_four(Get(ops::Apply("stall", {{in[0]}})));
    return Tensors{left, times_four(in[0])};
  });
  const StreamGuard guard(
      *lab.context, lab.vm.NewPool(Device::Cpu(), {.workers = 2, .callers_help = false}).value());
  const Tensors results = Studio::Run(program, {x});
  lab.gate.AwaitArrivals();
  ExpectOk(lab.Await(results[1]));
  lab.gate.Open();
  for (const Tensor& result : results) Expect(result, "f32[2]", {0, 4});
}

}  // namespace
}  // namespace eagervm::testing
