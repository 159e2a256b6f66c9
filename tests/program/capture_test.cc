// What a capture records, and what it refuses.
#include <eagervm/comm.h>
#include <eagervm/tensor/dlpack.h>

#include <functional>
#include <stdexcept>
#include <thread>

#include "program/studio.h"

namespace eagervm::testing {
namespace {

Results Double(Inputs in) { return Tensors{Get(ops::Add(in[0], in[0]))}; }

void ExpectUsable(const Studio& lab) {
  const Tensor x = lab.Iota({2});
  Expect(ops::Add(x, x), "f32[2]", {0, 2});
  Expect(Studio::Run(lab.Capture({x}, Double), {x})[0], "f32[2]", {0, 2});
  lab.Sync();
}

TEST_CASE("a capture runs nothing, and each run updates the parameters", "[capture]") {
  const Studio lab;
  const Tensor x = lab.Iota({1, 2}), weights = lab.Iota({2, 2});
  lab.Sync();
  const uint64_t instructions = lab.vm.counters().instructions, live = lab.stats().live;
  int calls = 0;
  const Program program = lab.Capture({x}, [&](Inputs in) {
    ++calls;
    const Tensor y = Get(ops::MatMul(in[0], weights));
    CHECK(y.shape() == Dims{1, 2});
    ThrowIfError(ops::AddInPlace(weights, y));
    return Tensors{Get(y.Transpose()), weights};
  });
  lab.Sync();
  CHECK(lab.vm.counters().instructions == instructions);
  CHECK(lab.stats().live == live);
  CHECK((program.num_inputs() == 1 && program.num_outputs() == 2));
  REQUIRE(program.parameters().size() == 1);
  CHECK(program.parameters()[0].object() == weights.object());

  Expect(Studio::Run(program, {x})[0], "f32[2, 1]", {2, 3});
  const Tensors second = Studio::Run(program, {x});
  Expect(second[0], "f32[2, 1]", {4, 6});
  Expect(weights, "f32[2, 2]", {6, 10, 8, 12});
  CHECK(second[1].object() == weights.object());
  CHECK(calls == 1);
}

TEST_CASE("a program need have no inputs, operators or outputs", "[capture]") {
  const Studio lab;
  CHECK(Studio::Run(lab.Capture({}, [](Inputs) { return Tensors(); }), {}).empty());
  const Tensor x = Get(lab.Iota({5}).Slice(0, 2, 5));
  const Program views =
      lab.Capture({x}, [](Inputs in) { return Tensors{in[0], Get(in[0].Slice(0, 1, 3))}; });
  const Tensors same = Studio::Run(views, {x});
  const Program fill = lab.Capture({}, [&](Inputs) {
    ThrowIfError(ops::FillInPlace(Get(x.Slice(0, 2, 3)), 9));
    return Tensors();
  });
  CHECK(Studio::Run(fill, {}).empty());
  Expect(same[0], "f32[3]", {2, 3, 9});
  Expect(same[1], "f32[2]", {3, 9});
}

TEST_CASE("a program prints its calls", "[capture]") {
  const Studio lab;
  const Tensor bias = lab.Iota({3});
  Generator generator(7);
  const auto function = [&](Inputs in) {
    const Tensor noise = Get(ops::Uniform(*lab.context, generator, {3}));
    const Tensor row = Get(in[0].Slice(0, 0, 1));
    ThrowIfError(ops::AxpyInPlace(row, 0.5, noise));
    const Tensor sum = lab.In(lab.a, "add", {row, bias});
    ThrowIfError(Keep(sum));
    return Tensors{Get(ops::To(sum, Device::Cpu(1))), row};
  };
  ExpectText(lab.Capture({lab.Iota({2, 3})}, function, {.name = "step"}).ToString(),
             "step:\n"
             "  input %0: f32[2, 3] on cpu:0\n"
             "  parameter %4: f32[3] on cpu:0\n"
             "  %1 = uniform(shape=[3], dtype=f32, seed=7) on cpu:0\n"
             "  %2 = view(%0, slice 0:1:1 of axis 0)\n"
             "  %3 = axpy_(%2, %1, alpha=0.5)\n"
             "  %5 = add(%2, %4) in stream " +
                 std::to_string(lab.a.id()) +
                 "\n"
                 "  %6 = clone(%5) on cpu:1\n"
                 "  keep %5\n"
                 "  return %6, %2\n");
  CHECK(generator.Take(0) == 0);
}

TEST_CASE("what cannot be captured fails the capture, even if ignored", "[capture]") {
  const Studio lab;
  Vm& vm = lab.vm;
  const Tensor real = lab.Iota({1});
  const Log log;
  const auto refused = [&](std::string_view name, absl::FunctionRef<absl::Status(Tensor)> call) {
    for (const bool of_input : {true, false}) {
      CAPTURE(name, of_input);
      const auto program = Program::Capture(*lab.context, {real}, [&](Inputs in) {
        ExpectCode(call(of_input ? in[0] : real), Code::kFailedPrecondition);
        return Double(in);
      });
      ExpectCode(program.status(), Code::kFailedPrecondition);
      ExpectContains(Why(program.status()), std::string(name) + " cannot be captured");
    }
  };
  using T = const Tensor&;
  refused("Read", [](T x) { return x.Read<float>().status(); });
  refused("Read", [](T x) { return x.Item<float>().status(); });
  refused("ReadAsync", [](T x) { return x.ReadAsync([](const absl::StatusOr<TensorView>&) {}); });
  refused("ToDLPack", [](T x) { return ToDLPack(x).status(); });
  refused("nonzero", [](T x) { return ops::Nonzero(x).status(); });
  refused("mine", [&](T x) { return vm.Submit(lab.a, {"mine", {x.object()}}, log("step")); });
  refused("Submit", [&](T) { return vm.Submit(vm.control_stream(), {}, log("source")); });
  refused("infer callback", [&](T) { return vm.SubmitInferCallback(0, log("infer")); });
  refused("compute callback", [&](T) { return vm.SubmitComputeCallback(0, log("compute")); });
  refused("compute callback", [&](T) { return vm.SubmitComputeCallback(1, log("other")); });
  refused("barrier", [&](T) { return vm.SubmitBarrier(); });
  refused("OnReady", [&](T x) { return vm.OnReady({x.object()}, log("ready")); });
  refused("ClearError", [&](T x) { return vm.ClearError(x.object()); });
  refused("Wait", [&](T x) { return vm.Wait(x.object()); });
  refused("WaitValue", [&](T x) { return vm.WaitValue(x.object()); });
  refused("Acquire", [&](T x) { return vm.Acquire(x.object(), Access::kRead).status(); });
  refused("Synchronize", [&](T) { return vm.Synchronize(); });
  refused("Synchronize", [&](T) { return vm.Synchronize(lab.a); });
  ExpectUsable(lab);
  ExpectText(log.text(), "");
}

TEST_CASE("a function that fails or throws leaves no capture behind", "[capture]") {
  const Studio lab;
  const Tensor x = lab.Iota({2});
  const auto capture = [&](Inputs examples, Program::Function function) {
    return Program::Capture(*lab.context, examples, function, {.name = "f"}).status();
  };
  CHECK_THROWS_AS(capture({x}, [](Inputs) -> Results { throw std::range_error("no"); }),
                  std::range_error);
  ExpectWhy(capture({x}, [](Inputs) { return absl::DataLossError("no"); }), "f: no");
  ExpectRefused(capture({x}, [](Inputs in) { return ops::MatMul(in[0], in[0]).status(); }),
                "f: matmul");
  ExpectRefused(capture({x, Tensor()}, Double), "example 1 names no tensor");
  ExpectRefused(capture({Lab().Iota({2})}, Double), "example 0 belongs to another Context");
  ExpectRefused(capture({x}, [](Inputs in) { return Tensors{in[0], Tensor()}; }), "output 1");
  ExpectRefused(Program::Capture(*lab.context, {x}, Double, {.max_plans = 0}).status(),
                "max_plans");
  ExpectUsable(lab);
}

TEST_CASE("other threads and other Contexts stay eager during a capture", "[capture]") {
  const Studio lab;
  const Lab other;
  const Tensor x = lab.Iota({2});
  Values seen;
  const Program program = lab.Capture({x}, [&](Inputs in) {
    std::thread([&] { seen = ValuesOf(Get(ops::Add(x, x))); }).join();
    Expect(other.Iota({2}), "f32[2]", {0, 1});
    return Double(in);
  });
  CHECK(seen == Values{0, 2});
  CHECK(program.parameters().empty());
}

TEST_CASE("a placeholder has no use outside its capture", "[capture]") {
  const Studio lab;
  const Tensor x = lab.Iota({2});
  Tensor stray;
  const Program program = lab.Capture({x}, [&](Inputs in) {
    stray = Get(ops::Relu(in[0]));
    return Double(in);
  });
  const Group group = Group::Create(*lab.context, {{0, Device::Cpu()}}).value();
  CHECK(stray.shape() == Dims{2});
  ExpectRefused(ops::Add(x, stray), "input `b` is a placeholder");
  ExpectRefused(ops::Relu(Get(stray.Slice(0, 0, 1))), "placeholder");
  ExpectRefused(ops::FillInPlace(stray, 1), "placeholder");
  ExpectRefused(ops::AllReduce({stray}, group).status(), "placeholder");
  ExpectRefused(stray.Read<float>().status(), "placeholder");
  ExpectRefused(ToDLPack(stray).status(), "placeholder");
  ExpectRefused(lab.Await(stray), "names no object");
  ExpectRefused(ops::RunProgram(program, {stray}).status(), "input 0 is a placeholder");
  ExpectRefused(
      Program::Capture(*lab.context, {x}, [&](Inputs) { return ops::Relu(stray).status(); })
          .status(),
      "not among the examples");
  ExpectUsable(lab);
}

TEST_CASE("a run is refused if it differs in anything that the function read", "[capture]") {
  const Studio lab;
  const Tensor x = lab.Iota({2, 2});
  const Tensors inputs = {lab.Iota({2, 2}),
                          lab.Iota({2, 2}, DType::kF64),
                          lab.Iota({1, 4}),
                          lab.Iota({3, 2}),
                          lab.Iota({4}),
                          Get(x.Transpose()),
                          Get(lab.Iota({3, 2}).Slice(0, 1, 3)),
                          Get(ops::To(x, Device::Cpu(1)))};
  // For each input, `+` if it runs and `-` if it is refused, by itself and inside another program.
  const auto expect = [&](std::string_view expected,
                          const std::function<void(const Tensor&)>& read) {
    const Program program = lab.Capture({x}, [&](Inputs in) {
      read(in[0]);
      return Double(in);
    });
    const Program outer = lab.Capture({x}, [&](Inputs in) { return ops::RunProgram(program, in); });
    for (const Program& tested : {program, outer}) {
      std::string outcomes;
      for (const Tensor& input : inputs)
        outcomes += ops::RunProgram(tested, {input}).ok() ? '+' : '-';
      ExpectText(outcomes, std::string(expected));
    }
  };
  using T = const Tensor&;
  expect("++++++++", [](T in) { Get(ops::Sum(Get(in.Slice(0, 0, 1)))); });
  expect("+-++++++", [](T in) { in.dtype(); });
  expect("++---+++", [](T in) { in.shape(); });
  expect("++++-+++", [](T in) { in.rank(); });
  expect("+++-++++", [](T in) { in.numel(); });
  expect("++-+--++", [](T in) { in.strides(); });
  expect("+++++-++", [](T in) { in.is_contiguous(); });
  expect("+------+", [](T in) { Get(in.Slice(0, -1, 2)).offset(); });
  expect("+++++++-", [](T in) { in.device(); });
  expect("++-+-+++", [](T in) { Get(ops::Sum(in, {0})).shape(); });
  expect("++---+++", [](T in) { std::thread([&] { in.shape(); }).join(); });
}

TEST_CASE("a refusal names what the function read, also from a tape", "[capture]") {
  const Studio lab;
  Tensor saved;
  const Program forward = lab.Capture({lab.Iota({4})}, [&](Inputs in) {
    ThrowIfError(Keep(saved = Get(ops::Relu(in[0]))));
    return Tensors();
  });
  const auto mean = [&](Inputs) {
    return Tensors{
        Get(ops::Div(Get(ops::Sum(saved)), Get(ops::Full(*lab.context, {}, saved.numel()))))};
  };
  const Program backward = lab.Capture(forward.kept(), mean, {.name = "mean"});
  Expect(Studio::Run(backward, {lab.Iota({2, 2})})[0], "f32[]", {1.5});
  ExpectWhy(ops::RunProgram(backward, {lab.Iota({3})}).status(),
            "mean: the function depended on the number of elements of input 0 when it was "
            "captured, so that must be 4, and it is 3");
}

TEST_CASE("a capture within a capture is a program of its own", "[capture]") {
  const Studio lab;
  const Tensor x = lab.Iota({2});
  Program inner;
  const Program outer = lab.Capture({x}, [&](Inputs in) {
    inner = lab.Capture(in, Double);
    ExpectOk(inner.PlanFor({x}).status());
    ExpectRefused(ops::RunProgram(inner, {}).status(), "it takes 1 inputs, not 0");
    return ops::RunProgram(inner, Studio::Run(inner, in));
  });
  Expect(Studio::Run(outer, {x})[0], "f32[2]", {0, 4});
  Expect(Studio::Run(inner, {x})[0], "f32[2]", {0, 2});
}

TEST_CASE("a function that has seen a refusal runs only on inputs like its examples", "[capture]") {
  const Studio lab;
  const bool by_view = GENERATE(false, true);
  const Tensor four = lab.Iota({4});
  const Program program = lab.Capture({lab.Iota({3})}, [&](Inputs in) {
    const ops::Result attempt = by_view ? in[0].Reshape({-1, 2}) : ops::Add(in[0], four);
    return attempt.ok() ? Results(Tensors{*attempt}) : Double(in);
  });
  Expect(Studio::Run(program, {lab.Iota({3})})[0], "f32[3]", {0, 2, 4});
  ExpectRefused(ops::RunProgram(program, {four}).status(), "depended on the shape");
}

TEST_CASE("a program's name is not interned", "[capture]") {
  const Studio lab;
  const CaptureOptions options = {.name = "request " + std::to_string(7)};
  CHECK(options.name.owns_text());
  const Program program = lab.Capture({lab.Iota({2})}, Double, options);
  ExpectRefused(ops::RunProgram(program, {}).status(), "request 7: it takes 1 inputs");
}

}  // namespace
}  // namespace eagervm::testing
