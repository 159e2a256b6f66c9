// What a run takes and returns.
#include <dlpack/dlpack.h>
#include <eagervm/comm.h>
#include <eagervm/global/tensor.h>
#include <eagervm/tensor/dlpack.h>

#include <numeric>
#include <thread>

#include "program/studio.h"

namespace eagervm::testing {
namespace {

Results Add(Inputs in) { return Tensors{Get(ops::Add(in[0], in[1]))}; }

TEST_CASE("inputs that do not fit are refused, and nothing changes", "[runs]") {
  const Studio lab;
  const Tensor x = lab.Iota({2, 2}), count = lab.Iota({1});
  Generator generator(1);
  const auto function = [&](Inputs in) {
    ThrowIfError(ops::AddInPlace(count, Get(ops::Uniform(*lab.context, generator, {1}))));
    ThrowIfError(ops::AddInPlace(in[0], in[1]));
    return Tensors{Get(Get(ops::MatMul(in[0], in[0])).Reshape({4}))};
  };
  const Program program = lab.Capture({x, x}, function, {.name = "f"});
  const auto run = [&](Inputs inputs) { return ops::RunProgram(program, inputs).status(); };
  ExpectRefused(run({x}), "f: it takes 2 inputs, not 1");
  ExpectRefused(run({x, Tensor()}), "f: input 1 names no tensor");
  ExpectRefused(run({Lab().Iota({2, 2}), x}), "input 0 belongs to another Context");
  ExpectRefused(run({x, lab.Iota({3})}), "f: add_");
  ExpectRefused(run({x, lab.Iota({2}, DType::kF64)}), "the types differ");
  ExpectRefused(run({x, Get(ops::To(x, Device::Cpu(1)))}), "input `b` is on cpu:1");
  ExpectRefused(run({Get(lab.Iota({2}).Expand({2, 2})), x}), "cannot be written in place");
  ExpectRefused(run({lab.Iota({1, 2}), count}), "f: matmul");
  ExpectRefused(run({lab.Iota({1, 2}), count}), "run_test.cc");
  ExpectRefused(run({lab.Iota({3, 3}), count}), "f: Reshape of f32[3, 3]");
  ExpectRefused(ops::RunProgram(program, {x, x}, {.as_graph = true}).status(), "has no graphs");
  ExpectRefused(ops::RunProgram(Program(), {}).status(), "names no program");
  ExpectRefused(Program().PlanFor({}).status(), "names no program");
  CHECK(program.plan_stats().plans == 0);
  CHECK(generator.Take(0) == 0);
  Expect(count, "f32[1]", {0});
  Expect(Studio::Run(program, {x, x})[0], "f32[4]", {8, 12, 24, 44});
  lab.Sync();
}

TEST_CASE("an input that becomes a global tensor must be of the example's kind", "[runs]") {
  const Studio lab;
  const global::Placement both = {{0, Device::Cpu(0)}, {0, Device::Cpu(1)}};
  const auto split = global::Layout::Split(0);
  const Tensor x = lab.Iota({4, 2}), tall = lab.Iota({8, 2}),
               there = Get(ops::To(x, Device::Cpu(1)));
  const Program whole = lab.Capture(
      {x}, [&](Inputs in) { return GlobalTensor::FromWhole(in[0], both, split).value().shards(); });
  const auto nesting = [&](Inputs in) { return ops::RunProgram(whole, in); };
  for (const Program& program : {whole, lab.Capture({x}, nesting)}) {
    const auto run = [&](const Tensor& input) {
      return ops::RunProgram(program, {input}).status();
    };
    ExpectRefused(run(tall), "must be [4, 2], and it is [8, 2]");
    ExpectRefused(run(lab.Iota({4, 2}, DType::kF64)), "must be f32, and it is f64");
    Expect(Studio::Run(program, {there})[1], "f32[2, 2]", {4, 5, 6, 7});
    Expect(Studio::Run(program, {Get(tall.Slice(0, 0, 8, 2))})[1], "f32[2, 2]", {8, 9, 12, 13});
  }
  ExpectRefused(
      Program::Capture(*lab.context, {}, [&](Inputs) { return nesting({tall}); }).status(),
      "it is [8, 2]");

  const Program shards = lab.Capture({x, there}, [&](Inputs in) {
    const auto joined =
        GlobalTensor::FromShards(*lab.context, in, {DType::kF32, {8, 2}}, both, split).value();
    return joined.ToGlobal(both, global::Layout::Split(1)).value().shards();
  });
  ExpectRefused(ops::RunProgram(shards, {tall, there}).status(), "the shape of input 0");
  ExpectRefused(ops::RunProgram(shards, {x, x}).status(), "the device of input 1");
  Expect(Studio::Run(shards, {x, there})[0], "f32[8, 1]", {0, 2, 4, 6, 0, 2, 4, 6});
}

TEST_CASE("an input may have a data-dependent shape, or borrow a filler", "[runs]") {
  const Studio lab;
  const Tensor x = lab.Iota({3});
  const Program twice = lab.Capture({Get(ops::Nonzero(x))}, [](Inputs in) {
    ThrowIfError(ops::AddInPlace(in[0], in[0]));
    return Tensors{in[0]};
  });
  Expect(Studio::Run(twice, {Get(ops::Nonzero(lab.Iota({4})))})[0], "i64[3, 1]", {2, 4, 6});
  Expect(Studio::Run(twice, {Get(ops::Nonzero(lab.Iota({1})))})[0], "i64[0, 1]", {});

  const auto filler = [&] {
    const global::Placement both = {{0, Device::Cpu(1)}, {0, Device::Cpu(0)}};
    const auto whole = GlobalTensor::FromWhole(x, both, global::Layout::Broadcast()).value();
    return whole.ToGlobal(both, global::Layout::Partial()).value().shards()[1];
  };
  const Tensor zeros = filler();
  const Program add = lab.Capture({x}, [&](Inputs in) {
    ThrowIfError(ops::AddInPlace(in[0], x));
    return Tensors();
  });
  Studio::Run(add, {zeros});
  Expect(zeros, "f32[3]", {0, 1, 2});
  Expect(filler(), "f32[3]", {0, 0, 0});
}

struct ForeignArray {
  ForeignArray(void* data, int64_t length, DLDataType type) : size(length) {
    managed = {{data, {kDLCPU, 0}, 1, type, &size, nullptr, 0}, this, [](DLManagedTensor* self) {
                 ++static_cast<ForeignArray*>(self->manager_ctx)->deleted;
               }};
  }
  Tensor Import(const Lab& lab) { return Get(FromDLPack(*lab.context, &managed)); }

  int64_t size;
  // NOLINTNEXTLINE(bugprone-invalid-enum-default-initialization): the device is set later.
  DLManagedTensor managed = {};
  std::atomic<int> deleted = 0;
};

TEST_CASE("an imported input is deleted after its last use in a run", "[runs]") {
  float data[] = {1, 2};
  ForeignArray foreign(data, 2, {kDLFloat, 32, 1});
  const Studio lab;
  const Program program = lab.Capture(
      {lab.Iota({2})}, [&](Inputs in) { return Tensors{lab.In(lab.a, "stall", {in[0]})}; });
  const Tensor copy = Studio::Run(program, {foreign.Import(lab)})[0];
  ExpectTimeout(lab.Await(copy, OnceIdle()));
  CHECK(foreign.deleted == 0);
  lab.gate.Open();
  lab.Sync();
  CHECK(foreign.deleted == 1);
  Expect(copy, "f32[2]", {1, 2});
}

TEST_CASE("a run neither writes a read-only input nor returns a writable view of it", "[runs]") {
  const Studio lab;
  const Tensor x = lab.Iota({2});
  // An expanded tensor is exported as read-only.
  DLManagedTensorVersioned* exported = ToDLPackVersioned(Get(x.Expand({2, 2}))).value();
  const Tensor frozen = Get(Get(FromDLPack(*lab.context, exported)).Slice(0, 0, 1));
  const Program view =
      lab.Capture({x}, [](Inputs in) { return Tensors{Get(in[0].Slice(0, 0, 1))}; });
  CHECK_FALSE(Studio::Run(view, {x})[0].is_read_only());
  CHECK(Studio::Run(view, {frozen})[0].is_read_only());
  const Program fill = lab.Capture({x}, [](Inputs in) {
    ThrowIfError(ops::FillInPlace(in[0], 7));
    return Tensors();
  });
  ExpectRefused(ops::RunProgram(fill, {frozen}).status(), "read-only");
  Expect(x, "f32[2]", {0, 1});
}

TEST_CASE("inputs of different types may overlap at any offset", "[runs]") {
  int32_t data[] = {0, 5};
  ForeignArray words(data + 1, 1, {kDLInt, 32, 1});
  ForeignArray bytes(reinterpret_cast<char*>(data) + 3, 5, {kDLUInt, 8, 1});
  const Studio lab;
  const Tensors inputs = {words.Import(lab), bytes.Import(lab)};
  const Program program = lab.Capture(inputs, [](Inputs in) {
    ThrowIfError(ops::AddInPlace(in[0], in[0]));
    return Tensors{Get(ops::Sum(in[1])), in[0]};
  });
  const Tensors outputs = Studio::Run(program, inputs);
  Expect(outputs[0], "i64[]", {10});
  Expect(outputs[1], "i32[1]", {10});
}

TEST_CASE("a backward program goes on using the values that were kept", "[runs]") {
  const Studio lab;
  const Tensor x = lab.Make({3}, {-1, 2, 3});
  Tensors tape;
  const Program forward = lab.Capture({x}, [&](Inputs in) {
    tape = {Get(ops::Relu(in[0])), in[0]};
    for (const Tensor& value : {tape[0], tape[1], tape[0]}) ThrowIfError(Keep(value));
    return Tensors{Get(ops::Sum(Get(ops::Mul(tape[0], in[0]))))};
  });
  REQUIRE(forward.kept().size() == 2);
  const Program backward = lab.Capture(forward.kept(), [&](Inputs) {
    return Add({Get(tape[0].Reshape({1, -1})), Get(ops::Relu(tape[1]))});
  });
  CHECK(backward.parameters().empty());
  CHECK(Studio::Run(forward, {x}).size() == 1);

  const Tensors first = Studio::Run(forward, {x}, {.keep = true});
  const Tensors second = Studio::Run(forward, {lab.Iota({2})}, {.keep = true});
  Expect(first[0], "f32[]", {13});
  Expect(Studio::Run(backward, Inputs(second).subspan(1))[0], "f32[1, 2]", {0, 2});
  Expect(Studio::Run(backward, Inputs(first).subspan(1))[0], "f32[1, 3]", {0, 4, 6});

  const Program both = lab.Capture({x}, [&](Inputs in) {
    const Tensors values = Studio::Run(forward, in, {.keep = true});
    return ops::RunProgram(backward, Inputs(values).subspan(1));
  });
  Expect(Studio::Run(both, {x})[0], "f32[1, 3]", {0, 4, 6});
  ExpectOk(Keep(x));
}

TEST_CASE("random operators draw new numbers on each run, as eager calls do", "[runs]") {
  const Studio lab;
  Generator eager(3), captured(3);
  const auto draw = [&](Generator& generator) {
    const Tensor first = Get(ops::Normal(*lab.context, generator, {5}));
    return Add({first, Get(ops::Uniform(*lab.context, generator, {2, 5}))});
  };
  const Program program = lab.Capture({}, [&](Inputs) { return draw(captured); });
  const Values first = ValuesOf(Studio::Run(program, {})[0]);
  const Values second = ValuesOf(Studio::Run(program, {})[0]);
  CHECK(first != second);
  CHECK(first == ValuesOf(draw(eager).value()[0]));
  CHECK(second == ValuesOf(draw(eager).value()[0]));
}

// Gives each element of an i64 vector its place in the generator's sequence.
OperatorDef DeclareTickets() {
  const auto infer = [](const OperatorArgs& args, absl::Span<TensorSpec> outputs) {
    outputs[0] = {DType::kI64, {args.inputs[0].numel()}};
    return args.inputs[0].shape.size() == 1 ? absl::OkStatus()
                                            : absl::InvalidArgumentError("no vector");
  };
  const auto kernel = [](const KernelArgs& args) {
    auto* out = static_cast<int64_t*>(args.outputs[0].data);
    std::iota(out, out + args.outputs[0].numel(), args.attributes[0].AsInt());
    return absl::OkStatus();
  };
  return {"tickets", {{"x"}},           {{"out"}}, {{"position", Attribute::Type::kInt}},
          infer,     {{{}, {}, kernel}}};
}

TEST_CASE("an operator of one's own draws from a generator, eagerly and at each run", "[runs]") {
  const Studio lab;
  ExpectOk(lab.context->Register(DeclareTickets()));
  Generator generator(1);
  const auto draw = [&](const Tensor& x) {
    return ops::Apply("tickets", {{x}, {}, {}, &generator});
  };
  const Tensor x = lab.Iota({2});
  const Program inner = lab.Capture({x}, [&](Inputs in) { return Tensors{Get(draw(in[0]))}; });
  const Program program = lab.Capture({x}, [&](Inputs in) {
    Generator own(1);
    return Tensors{Get(draw(in[0])), Studio::Run(inner, in)[0],
                   Get(ops::Apply("tickets", {{x}, {}, {}, &own}))};
  });
  Expect(Get(draw(x)), "i64[2]", {0, 1});
  Expect(Studio::Run(program, {x})[1], "i64[2]", {4, 5});
  const Tensors second = Studio::Run(program, {lab.Iota({3})});
  Expect(second[0], "i64[3]", {6, 7, 8});
  Expect(second[1], "i64[3]", {9, 10, 11});
  Expect(second[2], "i64[2]", {0, 1});
  CHECK(generator.Take(0) == 12);
}

TEST_CASE("a call that is refused does not advance its generator", "[runs]") {
  const Studio lab;
  ExpectOk(lab.context->Register(DeclareTickets()));
  Generator generator(1);
  const auto call = [&](std::string_view name, const Tensor& x,
                        absl::Span<const NamedAttribute> attributes = {}) {
    return lab.context->Call(name, {{x}, attributes, {}, &generator}).status();
  };
  const Tensor x = lab.Iota({2}), late = Get(ops::Nonzero(lab.In(lab.a, "stall", {x})));
  const Group group = Group::Create(*lab.context, {{0, Device::Cpu()}}).value();
  ExpectRefused(call("tickets", lab.Iota({2, 2})), "no vector");
  ExpectRefused(call("tickets", x, {{"position", 1}}), "`position` is given too");
  ExpectRefused(call("tickets", late), "shape is not known");
  ExpectRefused(call("relu", x), "is not the integer `position`");
  ExpectRefused(call("all_reduce", x, {{"group", group}}), "it is a collective");
  ExpectRefused(ops::Uniform(*lab.context, generator, {2}, {DType::kI32}).status(), "uniform");
  CHECK(generator.Take(0) == 0);
}

TEST_CASE("runs from several threads are in flight together, and share nothing", "[runs]") {
  constexpr int kThreads = 4, kRuns = 25;
  const Studio lab;
  const Tensor total = lab.Iota({1});
  const Program program = lab.Capture({total},
                                      [&](Inputs in) {
                                        const Tensor twice = Get(ops::Add(in[0], in[0]));
                                        const Tensor late = lab.In(lab.a, "stall", {twice});
                                        ThrowIfError(ops::AddInPlace(total, Get(ops::Max(in[0]))));
                                        return Tensors{lab.In(lab.b, "add", {late, twice})};
                                      },
                                      {.max_plans = 2});
  std::vector<Tensor> outputs(size_t{kThreads} * kRuns);
  {
    std::vector<std::jthread> threads(kThreads);
    for (int t = 0; t < kThreads; ++t) {
      threads[t] = std::jthread([&, t] {
        for (int i = t * kRuns; i < (t + 1) * kRuns; ++i)
          outputs[i] = Studio::Run(program, {Get(ops::Full(*lab.context, {1 + i % 3}, i))})[0];
      });
    }
  }
  Expect(total, "f32[1]", {4950});
  lab.gate.Open();
  for (int i = 0; i < kThreads * kRuns; ++i)
    CHECK(ValuesOf(outputs[i]) == Values(1 + i % 3, 4 * i));
  CHECK(program.plan_stats().hits + program.plan_stats().misses == outputs.size());
}

TEST_CASE("run_program is an operator, which a step may call too", "[runs]") {
  const Studio lab;
  const Tensor x = lab.Iota({2});
  const Program program = lab.Capture({x, x}, Add);
  const auto call = [&](Inputs in) {
    return lab.context->Call("run_program", {{in[0], x}, {{"program", program}}});
  };
  Expect(call({x}).value()[0], "f32[2]", {0, 2});
  Expect(Studio::Run(lab.Capture({x}, call), {lab.Iota({1})})[0], "f32[2]", {0, 1});
  ExpectRefused(lab.context->Call("run_program", {{x, x}}).status(), "program");
  ExpectRefused(lab.context->Call("run_program", {{x, x}, {{"program", 1}}}).status(), "program");

  const Tensor column = lab.Iota({2, 1});
  Results from_step;
  ExpectOk(lab.vm.Submit(lab.a, {}, [&] { from_step = call({column}); }));
  lab.Sync();
  Expect(from_step.value()[0], "f32[2, 2]", {0, 1, 1, 2});
}

TEST_CASE("a run outlives its program, and a program its Context", "[runs]") {
  Program program;
  Tensor x;
  {
    const Studio lab;
    x = lab.Iota({2});
    const auto capture = [&] {
      return lab.Capture({x}, [&](Inputs in) {
        return Add({lab.In(lab.a, "stall", {in[0]}), lab.Make({1}, {5})});
      });
    };
    const Tensor y = Studio::Run(capture(), {x})[0];
    lab.gate.Open();
    Expect(y, "f32[2]", {5, 6});
    program = capture();
    Studio::Run(program, {x});
  }
  ExpectCode(ops::RunProgram(program, {x}).status(), Code::kFailedPrecondition);
  ExpectCode(program.PlanFor({x}).status(), Code::kFailedPrecondition);
  ExpectContains(program.ToString(), "stall(%0)");
}

TEST_CASE("a generator starts afresh at each run only if it ended with the function", "[runs]") {
  const Studio lab;
  ExpectOk(lab.context->Register(DeclareTickets()));
  std::optional<Generator> lasting;
  const auto function = [&](Inputs in) {
    if (!lasting) lasting.emplace(1);
    Generator own(1);
    Tensors outputs;
    for (Generator* generator : {&own, &*lasting, &own}) {
      own.Take(10);
      outputs.push_back(Get(ops::Apply("tickets", {{in[0]}, {}, {}, generator})));
    }
    return outputs;
  };
  const Tensor x = lab.Iota({2});
  const Program inner = lab.Capture({x}, function);
  const Program outer = lab.Capture({x}, [&](Inputs in) { return Studio::Run(inner, in); });
  for (const double first : {0, 2, 4, 6}) {
    const Tensors results = Studio::Run(first < 4 ? inner : outer, {x});
    Expect(results[0], "i64[2]", {10, 11});
    Expect(results[1], "i64[2]", {first, first + 1});
    Expect(results[2], "i64[2]", {32, 33});
  }
}

}  // namespace
}  // namespace eagervm::testing
