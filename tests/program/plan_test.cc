// The cache of plans, and what a plan does about waits and memory.
#include <dlpack/dlpack.h>
#include <eagervm/tensor/dlpack.h>

#include "program/studio.h"
#include "support/sanitizers.h"

namespace eagervm::testing {
namespace {

constexpr int64_t kCount = 1 << 14;
constexpr uint64_t kBytes = kCount * sizeof(float);

Tensor Chain(Tensor x, int length) {
  for (int i = 0; i < length; ++i) x = Get(ops::Relu(x));
  return x;
}

bool Misses(const Program& program, Inputs inputs, const RunOptions& options = {}) {
  const PlanStats before = program.plan_stats();
  Studio::Run(program, inputs, options);
  const PlanStats after = program.plan_stats();
  CHECK(after.hits + after.misses == before.hits + before.misses + 1);
  return after.misses != before.misses;
}

TEST_CASE("each kind of input is planned once", "[plans]") {
  float data[4] = {};
  int64_t shape[] = {2, 2};
  DLManagedTensor foreign = {{data, {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape, nullptr, 0}, {}, {}};
  const Studio lab;
  const Tensor x = lab.Iota({2, 2}), y = lab.Iota({2, 2}), tall = lab.Iota({8, 2});
  const auto rows = [&](int64_t first) { return Get(tall.Slice(0, first, first + 2)); };
  const Program program =
      lab.Capture({x, y}, [](Inputs in) { return Tensors{Chain(in[0], 1), Chain(in[1], 1)}; });
  const std::vector<Tensors> kinds = {{x, y},
                                      {x, tall},
                                      {x, lab.Iota({4})},
                                      {x, Get(y.Transpose())},
                                      {x, lab.Iota({2, 2}, DType::kF64)},
                                      {x, Get(ops::To(y, Device::Cpu(1)))},
                                      {x, Get(FromDLPack(*lab.context, &foreign))},
                                      {x, x},
                                      {rows(0), rows(1)},
                                      {rows(1), rows(0)}};
  for (const bool first : {true, false}) {
    for (const Tensors& inputs : kinds) CHECK(Misses(program, inputs) == first);
    CHECK(Misses(program, {x, y}, {.keep = true}) == first);
    const StreamGuard guard(*lab.context, lab.a);
    CHECK(Misses(program, {x, y}) == first);
  }
  CHECK(program.plan_stats().plans == kinds.size() + 2);
  // Where they are does not matter.
  CHECK_FALSE(Misses(Program(program), {y, x}));
  CHECK_FALSE(Misses(program, {rows(2), rows(0)}));
  CHECK_FALSE(Misses(program, {rows(4), rows(5)}));
}

TEST_CASE("the cache drops the plan that was used longest ago", "[plans]") {
  const Studio lab;
  const Program program = lab.Capture(
      {lab.Iota({1})}, [](Inputs in) { return Tensors{Chain(in[0], 1)}; }, {.max_plans = 2});
  std::string outcomes;
  for (const int64_t size : {1, 2, 1, 3, 1, 2, 3})
    outcomes += Misses(program, {lab.Iota({size})}) ? 'm' : 'h';
  ExpectText(outcomes, "mmhmhmm");
  CHECK(program.plan_stats().plans == 2);
}

TEST_CASE("a plan has only the waits that its values call for", "[plans]") {
  const Studio lab;
  const Tensor x = lab.Iota({kCount});
  const Program diamond = lab.Capture({x}, [&](Inputs in) {
    const Tensor first = lab.In(lab.a, "relu", {in[0]});
    const Tensor second = lab.In(lab.b, "add", {first, first});
    return Tensors{lab.In(lab.b, "mul", {Get(ops::Sub(first, second)), first})};
  });
  const auto in = [](const Stream& stream) {
    return " in stream " + std::to_string(stream.id()) + " (cpu:0)";
  };
  const PlanSummary summary = diamond.PlanFor({x}).value();
  CHECK((summary.instructions == 4 && summary.waits == 3));
  ExpectText(summary.text, "0: relu" + in(lab.a) + "\n1: add" + in(lab.b) + " after 0\n2: sub" +
                               in(lab.main) + " after 1\n3: mul" + in(lab.b) + " after 2\n");

  const Program apart = lab.Capture({x}, [&](Inputs inputs) {
    Tensors ends;
    for (const Stream& stream : {lab.a, lab.b, lab.main}) {
      const StreamGuard guard(*lab.context, stream);
      ends.push_back(Get(ops::Sum(Chain(inputs[0], 5))));
    }
    return ends;
  });
  CHECK(apart.PlanFor({x}).value().waits == 0);
}

TEST_CASE("intermediates share space, also with the output", "[plans]") {
  const Studio lab;
  const Tensor x = lab.Iota({kCount});
  const Program chain = lab.Capture({x}, [](Inputs in) { return Tensors{Chain(in[0], 50)}; });
  CHECK(chain.PlanFor({x}).value().scratch_bytes == kBytes);
  const Program relay = lab.Capture({x}, [&](Inputs in) {
    Tensor value = in[0];
    for (int i = 0; i < 50; ++i) value = lab.In(i % 2 == 0 ? lab.a : lab.b, "relu", {value});
    return Tensors{value};
  });
  CHECK(relay.PlanFor({x}).value().waits == 49);
  CHECK(relay.PlanFor({x}).value().scratch_bytes <= 2 * kBytes);

  const uint64_t live = lab.stats().live;
  const Tensor y = Studio::Run(chain, {x})[0];
  CHECK(lab.stats().live == live + kBytes);
  const uint64_t allocations = lab.stats().system_allocations;
  for (int run = 0; run < 20; ++run) Studio::Run(chain, {x});
  CHECK(lab.stats().system_allocations <= allocations + 1);
}

// The streams take turns at making a temporary, which the main stream adds up.
Program Pipeline(const Studio& lab, const Tensor& example, absl::Span<const Stream> streams,
                 int length) {
  return lab.Capture({example}, [&](Inputs in) {
    const Tensor total = Get(ops::Clone(in[0]));
    for (int i = 0; i < length; ++i) {
      ThrowIfError(ops::AddInPlace(total, lab.In(streams[i % streams.size()], "relu", {in[0]})));
    }
    return Tensors{Get(ops::Max(total))};
  });
}

TEST_CASE("a plan adds waits where that saves much memory", "[plans]") {
  const Studio lab;
  constexpr uint64_t kLarge = 64 << 20;
  const Tensor large = Get(lab.Iota({}).Expand({kLarge / sizeof(float)}));
  const auto scratch = [&](const Program& program) {
    return program.PlanFor({large}).value().scratch_bytes;
  };
  CHECK(scratch(Pipeline(lab, large, {lab.a}, 200)) <= 3 * kLarge);
  CHECK(scratch(Pipeline(lab, large, {lab.a, lab.b}, 200)) <= 4 * kLarge);

  std::vector<Stream> streams(40);
  for (Stream& stream : streams) stream = lab.vm.NewStream(Device::Cpu()).value();
  const auto branches = [&](size_t count) {
    return lab.Capture({large}, [&](Inputs in) {
      Tensors ends;
      for (const Stream& stream : absl::MakeSpan(streams).first(count)) {
        const StreamGuard guard(*lab.context, stream);
        ends.push_back(Get(ops::Sum(Chain(in[0], 1))));
      }
      return ends;
    });
  };
  CHECK(branches(4).PlanFor({large}).value().waits == 0);
  CHECK(scratch(branches(40)) <= 9 * kLarge);
}

TEST_CASE("a run that fits only if its streams take turns is planned again", "[plans]") {
  const Studio lab({.memory = {.capacity = 3 * kBytes + 4096}});
  const Tensor x = Get(ops::Full(*lab.context, {kCount}, 1));
  const Program program = Pipeline(lab, x, {lab.a, lab.b}, 30);
  for (int run = 0; run < 3; ++run) Expect(Studio::Run(program, {x})[0], "f32[]", {31});
  CHECK(program.PlanFor({x}).value().scratch_bytes == 2 * kBytes);
  CHECK(program.plan_stats().plans == 1);
}

TEST_CASE("a program may have thousands of parameters, generators and results", "[plans]") {
  const Studio lab;
  const int count = Scaled(2000);
  const Tensor flat = lab.Iota({count});
  const Program program = lab.Capture({}, [&](Inputs) {
    Tensors outputs;
    for (int i = 0; i < count; ++i) {
      Generator generator(i);
      const Tensor weight = Get(flat.Slice(0, i, i + 1));
      outputs.push_back(Get(ops::Add(weight, Get(ops::Uniform(*lab.context, generator, {1})))));
      ThrowIfError(Keep(Get(flat.Slice(0, i, i + 1))));
    }
    return outputs;
  });
  CHECK(std::ssize(program.parameters()) == count);
  const Tensors results = Studio::Run(program, {}, {.keep = true});
  REQUIRE(std::ssize(results) == 2 * count);
  for (int i = 0; i < count; i += 97) {
    Generator generator(i);
    const Tensor noise = Get(ops::Uniform(*lab.context, generator, {1}));
    Expect(results[i], "f32[1]", ValuesOf(Get(ops::Add(results[count + i], noise))));
    Expect(results[count + i], "f32[1]", {static_cast<double>(i)});
  }
}

TEST_CASE("a stream that takes a released one's id gets a plan of its own", "[plans]") {
  const Studio lab;
  const Tensor x = lab.Iota({2});
  const Program program =
      lab.Capture({x}, [](Inputs in) { return Tensors{Get(ops::Add(in[0], in[0]))}; });
  for (int round = 0; round < 4; ++round) {
    const Stream stream = lab.vm.NewStream(Device::Cpu()).value();
    {
      const StreamGuard guard(*lab.context, stream);
      Expect(Studio::Run(program, {x})[0], "f32[2]", {0, 2});
    }
    ExpectOk(lab.vm.ReleaseStream(stream));
    ExpectOk(lab.vm.Synchronize());
  }
  CHECK(program.plan_stats().misses == 4);
}

// One step of training a perceptron of two layers, whose weights are inputs.
Tensors Train(Inputs in) {
  const Tensor &x = in[0], &labels = in[1], &w1 = in[2], &w2 = in[3];
  Tensor hidden = Get(ops::Relu(Get(ops::MatMul(x, w1))));
  auto [loss, gradient] = ops::SoftmaxCrossEntropy(Get(ops::MatMul(hidden, w2)), labels).value();
  Tensor back = Get(ops::MatMul(gradient, Get(w2.Transpose())));
  ThrowIfError(ops::AxpyInPlace(w2, -0.1, Get(ops::MatMul(Get(hidden.Transpose()), gradient))));
  gradient = {};
  back = Get(ops::Mul(back, hidden));
  hidden = {};
  ThrowIfError(ops::AxpyInPlace(w1, -0.1, Get(ops::MatMul(Get(x.Transpose()), back))));
  return {loss};
}

// Of three calls in a Context of their own. The second input holds labels.
uint64_t Peak(Program::Function function, const std::vector<Dims>& shapes, bool captured,
              uint64_t capacity = 0) {
  const Studio lab({.memory = {.capacity = capacity}});
  Tensors inputs;
  for (const Dims& shape : shapes) {
    const DType type = inputs.size() == 1 ? DType::kI64 : DType::kF32;
    inputs.push_back(Get(ops::Full(*lab.context, shape, 0, {type})));
  }
  const Program program = lab.Capture(inputs, function);
  for (int run = 0; run < 3; ++run)
    ExpectOk((captured ? ops::RunProgram(program, inputs) : function(inputs)).status());
  lab.Sync();
  return lab.stats().peak;
}

void ExpectNoHigherPeak(Program::Function function, const std::vector<Dims>& shapes) {
  const uint64_t eager = Peak(function, shapes, /*captured=*/false);
  CHECK(Peak(function, shapes, /*captured=*/true) <= eager);
  CHECK(Peak(function, shapes, /*captured=*/true, /*capacity=*/eager) <= eager);
}

TEST_CASE("chains and a training step peak no higher than their eager calls", "[plans]") {
  for (const int64_t count : {int64_t{4}, int64_t{1100}, kCount}) {
    CAPTURE(count);
    ExpectNoHigherPeak([](Inputs in) { return Tensors{Chain(in[0], 20)}; }, {{count}});
    ExpectNoHigherPeak([](Inputs in) { return Tensors{Get(ops::Sum(Chain(in[0], 20)))}; },
                       {{count}});
  }
  ExpectNoHigherPeak(Train, {{64, 32}, {64}, {32, 128}, {128, 10}});
  ExpectNoHigherPeak(Train, {{50, 70}, {50}, {70, 33}, {33, 7}});
}

TEST_CASE("a run that does not fit in memory is refused, and changes nothing", "[plans]") {
  const Studio lab({.memory = {.capacity = 2 * kBytes + 4096}});
  const Tensor x = Get(ops::Full(*lab.context, {kCount}, 1)), count = lab.Make({1}, {1});
  const Program program = lab.Capture({x}, [&](Inputs in) {
    ThrowIfError(ops::AddInPlace(count, count));
    return Tensors{Chain(in[0], 3)};
  });
  ExpectCode(ops::RunProgram(program, {x}).status(), Code::kResourceExhausted);
  for (int run = 0; run < 4; ++run) Studio::Run(program, {Get(x.Slice(0, 0, kCount / 2))});
  Expect(count, "f32[1]", {16});
  lab.Sync();
}

}  // namespace
}  // namespace eagervm::testing
