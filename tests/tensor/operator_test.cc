#include <eagervm/profiler.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <set>
#include <string>
#include <thread>

#include "lab.h"
#include "support/late_backend.h"

namespace eagervm::testing {
namespace {

using enum DType;
using Type = Attribute::Type;

thread_local int mode = 0;

absl::Status LikeInput(const OperatorArgs& args, absl::Span<TensorSpec> outputs) {
  outputs[0] = {args.inputs[0].dtype,
                Dims(args.inputs[0].shape.begin(), args.inputs[0].shape.end())};
  return absl::OkStatus();
}

// x * scale + mode + the sum of `extra`
OperatorDef Affine() {
  return {.name = "affine",
          .inputs = {{"x"}},
          .outputs = {{"out", 0}},
          .attributes = {{"scale", Type::kNumber, 2},
                         {"mode", Type::kInt, {}, [] { return Attribute(mode); }},
                         {"extra", Type::kInts, DimSpan()}},
          .infer = LikeInput,
          .kernels = {{"cpu", {kF64}, [](const KernelArgs& args) {
                         int64_t shift = args.attributes[1].AsInt();
                         for (const int64_t extra : args.attributes[2].AsInts()) shift += extra;
                         for (int64_t i = 0; i < args.outputs[0].numel(); ++i) {
                           args.outputs[0].As<double>()[i] =
                               args.inputs[0].As<double>()[i] * args.attributes[0].AsNumber() +
                               static_cast<double>(shift);
                         }
                         return absl::OkStatus();
                       }}}};
}

TEST_CASE("one declaration gives an operator and its in-place twin", "[operators]") {
  const Lab lab;
  ExpectOk(lab.context->Register(Affine()));
  const Tensor x = lab.Iota({3}, kF64);
  Expect(ops::Apply("affine", {{x}}), "f64[3]", {0, 2, 4});
  for (const size_t length : {1, 20, 60, 500}) {  // Every size of step.
    const auto sum = static_cast<double>(length);
    Expect(ops::Apply("affine", {{x}, {{"extra", DimSpan(Dims(length, 1))}}}), "f64[3]",
           {sum, sum + 2, sum + 4});
  }
  ExpectOk(ops::Apply("affine_", {{x}, {{"scale", -1.5}}}).status());
  Expect(x, "f64[3]", {0, -1.5, -3});

  std::string names;
  for (const OperatorDef* def : lab.context->Operators())
    names += std::string(def->name.view()) + " ";
  ExpectContains(names, "add add_ affine affine_ all_gather");
  ExpectCode(lab.context->Register(Affine()), Code::kAlreadyExists);
  OperatorDef bad = Affine();
  bad.name = "bad";
  bad.outputs[0].may_reuse = 1;
  ExpectRefused(lab.context->Register(bad), "'bad': may_reuse names no input");
}

TEST_CASE("a wrong shape, type, device or attribute is an error at the call", "[operators]") {
  const Lab lab;
  const Lab other;
  const Tensor x = lab.Iota({2, 3});
  ExpectRefused(ops::Add(x, lab.Iota({4})), "add(f32[2, 3], f32[4]): the shapes do not broadcast");
  ExpectRefused(ops::MatMul(x, x), "matmul(f32[2, 3], f32[2, 3]): the inner sizes");
  ExpectRefused(ops::Add(x, lab.Iota({3}, kI32)), "add(f32[2, 3], i32[3]): the types differ");
  ExpectRefused(ops::Exp(lab.Iota({1}, kI32)), "no kernel for i32 on cpu:0");
  ExpectRefused(ops::Add(x, Get(ops::To(x, Device::Cpu(1)))), "`b` is on cpu:1, not on cpu:0");
  ExpectRefused(ops::Add(x, other.Iota({3})), "another Context");
  ExpectRefused(ops::Add(x, Tensor()), "`b` names no tensor");
  ExpectRefused(ops::Apply("add", {{x}}), "takes 2 inputs, not 1");
  ExpectRefused(ops::Apply("sum", {{x}, {{"axis", 0}}}), "no attribute `axis`");
  ExpectRefused(ops::Apply("sum", {{x}, {{"axes", 0}}}), "must be a list of integers");
  ExpectRefused(ops::Apply("cast", {{x}}), "`dtype` is required");
  ExpectRefused(ops::Cast(x, static_cast<DType>(9)), "no valid type");
  ExpectRefused(lab.context->FromHost<double>({1.0}, {2}), "do not make the shape [2]");
  ExpectCode(ops::Apply("nothing", {{x}}).status(), Code::kNotFound);
  ExpectCode(ops::To(x, {"npu", 0}).status(), Code::kNotFound);
  lab.Sync();
}

TEST_CASE("an unsigned scalar keeps its value or is refused", "[operators]") {
  const Lab lab;
  const auto full = [&](uint64_t value, DType type) {
    return ops::Full(*lab.context, {}, value, {type});
  };
  Expect(full(UINT64_MAX, kF64), "f64[]", {0x1p64});
  Expect(full(uint64_t{1} << 63, kF32), "f32[]", {0x1p63});
  CHECK(Get(full(INT64_MAX, kI64)).Item<int64_t>().value() == INT64_MAX);
  for (const DType type : {kU8, kI32, kI64}) {
    ExpectCode(full(UINT64_MAX, type).status(), Code::kInvalidArgument);
    ExpectCode(full(uint64_t{1} << 63, type).status(), Code::kInvalidArgument);
    const Tensor x = lab.Iota({2}, type);
    ExpectCode(ops::FillInPlace(x, UINT64_MAX), Code::kInvalidArgument);
    ExpectCode(ops::Axpy(x, UINT64_MAX, x).status(), Code::kInvalidArgument);
  }
  ExpectOk(lab.context->Register(Affine()));
  ExpectRefused(ops::Apply("affine", {{lab.Iota({1}, kF64)}, {{"mode", UINT64_MAX}}}),
                "less than 2^63");
  Generator any_seed(UINT64_MAX);
  ExpectOk(ops::Uniform(*lab.context, any_seed, {2}).status());
}

TEST_CASE("a thread-local mode changes after the call", "[operators]") {
  Lab lab;
  ExpectOk(lab.context->Register(Affine()));
  const Tensor x = lab.Iota({1}, kF64);
  const Gate gate = lab.Hold(lab.main);
  mode = 5;
  const auto result = ops::Apply("affine", {{x}});
  mode = 0;
  gate.Open();
  Expect(result, "f64[1]", {5});
}

TEST_CASE("the current stream belongs to a thread and a device", "[operators]") {
  const Lab lab;
  const auto current = [&](int device) {
    return lab.context->CurrentStream(Device::Cpu(device)).value().id();
  };
  const int second_default = current(1);
  {
    const StreamGuard outer(*lab.context, lab.a);
    {
      const StreamGuard inner(*lab.context, lab.b);
      CHECK(current(0) == lab.b.id());
    }
    CHECK(current(0) == lab.a.id());
    CHECK(current(1) == second_default);
    int elsewhere = 0;
    std::thread([&] { elsewhere = current(0); }).join();
    CHECK(elsewhere == lab.main.id());
  }
  CHECK(current(0) == lab.main.id());
}

TEST_CASE("a callback on its caller's thread has its own current stream", "[operators]") {
  const auto context = Context::Create({.vm = {.simulation_seed = 1}}).value();
  const auto current = [&] { return context->CurrentStream({}).value().id(); };
  const int by_default = current();
  const Stream outer = context->vm().NewStream({}).value();
  const Stream inner = context->vm().NewStream({}).value();
  const StreamGuard guard(*context, outer);
  std::vector<int> seen;
  ExpectOk(context->vm().SubmitComputeCallback(0, [&](const absl::Status&) {
    seen.push_back(current());
    const StreamGuard own(*context, inner);
    seen.push_back(current());
  }));
  ExpectOk(context->vm().Synchronize());
  CHECK(seen == std::vector{by_default, inner.id()});
  CHECK(current() == outer.id());
}

TEST_CASE("random operators on several streams give the numbers of a serial run", "[operators]") {
  Lab lab;
  Generator serial(7), spread(7);
  const Values expected = ValuesOf(Get(ops::Normal(*lab.context, serial, {8})));
  const auto draw = [&](const Stream& stream) {
    const StreamGuard guard(*lab.context, stream);
    return ops::Normal(*lab.context, spread, {4});
  };
  const Gate gate = lab.Hold(lab.a);
  const auto first = draw(lab.a);
  Expect(draw(lab.b), "f32[4]", {expected.begin() + 4, expected.end()});
  gate.Open();
  Expect(first, "f32[4]", {expected.begin(), expected.begin() + 4});
  CHECK(expected[0] != expected[4]);
}

TEST_CASE("small kernels are brief and large ones are not", "[operators]") {
  const Lab lab;
  const auto ran_at_intake = [&](int64_t size) {
    const Tensor x = lab.Bytes(size);
    lab.Sync();
    lab.Sync();  // The VM thread has now seen that the stream is idle.
    const uint64_t before = lab.vm.counters().inline_instructions;
    Get(ops::Add(x, x));
    lab.Sync();
    return lab.vm.counters().inline_instructions - before;
  };
  CHECK(ran_at_intake(16) == 1);
  CHECK(ran_at_intake(1 << 16) == 0);
}

TEST_CASE("calls after a data-dependent shape do not wait, and infer callbacks do", "[operators]") {
  Lab lab;
  const Tensor x = lab.Make({2, 2}, {0, 5, 6, 7});
  const Tensor three = lab.Iota({3}, kI64);
  const Tensor total = lab.Make({2}, {10, 20}, kI64);
  const Gate gate = lab.Hold(lab.main);
  const Tensor found = Get(ops::Nonzero(x));
  const Tensor doubled = Get(ops::Add(found, found));
  const Tensor wrong = Get(ops::Add(found, three));
  const Tensor after_wrong = Get(ops::Relu(wrong));
  ExpectOk(ops::AddInPlace(doubled, found));
  ExpectOk(ops::AddInPlace(total, Get(ops::Sum(doubled, {0}))));
  const Log log;
  ExpectOk(lab.vm.SubmitInferCallback(
      0, [log](const absl::Status& status) { log.Add(std::string(status.message())); }));
  CHECK_FALSE(doubled.has_metadata());
  ExpectTimeout(doubled.WaitMetadata(OnceIdle()));
  ExpectText(log.text(), "");

  gate.Open();
  Expect(found, "i64[3, 2]", {0, 1, 1, 0, 1, 1});
  Expect(doubled.Slice(0, 1, 3), "i64[2, 2]", {3, 0, 3, 3});
  Expect(total, "i64[2]", {16, 26});
  ExpectRefused(after_wrong.WaitMetadata(), "add(i64[3, 2], i64[3])");
  CHECK_THROWS_AS(wrong.shape(), StatusError);
  ExpectRefused(lab.vm.Synchronize(), "do not broadcast");
  ExpectContains(log.text(), "do not broadcast");
  Expect(ops::Nonzero(lab.Make({2}, {0, 0})), "i64[0, 1]", {});
}

TEST_CASE("an asynchronous read sees the value at the call, or its error", "[operators]") {
  Lab lab;
  const Tensor x = lab.Iota({2, 2}, kI32);
  const Tensor failed = Get(ops::Div(x, x));
  const Gate gate = lab.Hold(lab.main);
  std::vector<int32_t> seen;
  absl::Status error;
  ExpectOk(Get(x.Transpose()).ReadAsync([&](const absl::StatusOr<TensorView>& view) {
    seen.assign(view->As<int32_t>(), view->As<int32_t>() + view->numel());
  }));
  ExpectOk(
      failed.ReadAsync([&](const absl::StatusOr<TensorView>& view) { error = view.status(); }));
  ExpectOk(ops::FillInPlace(x, 9));
  gate.Open();
  ExpectRefused(lab.vm.Synchronize(), "by zero");
  CHECK(seen == std::vector<int32_t>{0, 2, 1, 3});
  ExpectRefused(error, "by zero");
}

TEST_CASE("poison follows tensors, not the memory that they reuse", "[operators]") {
  const Lab lab;
  const Tensor x = lab.Iota({2}, kI64);
  const Tensor other = ops::SoftmaxCrossEntropy(lab.Iota({2, 1}), x)->loss;
  Get(ops::Div(x, x));
  ExpectRefused(Get(ops::Relu(other)).Item<float>().status(), "row 1 has label 1");
  Expect(ops::Add(x, x), "i64[2]", {0, 2});

  const Tensor failed = Get(ops::Div(lab.Iota({3}, kI64), Get(x.Slice(0, 0, 1))));
  ExpectOk(ops::FillInPlace(Get(failed.Slice(0, 0, 3, 2)), 1));
  ExpectRefused(failed.Read<int64_t>().status(), "by zero");
  ExpectOk(ops::FillInPlace(failed, 1));
  Expect(failed, "i64[3]", {1, 1, 1});

  const Tensor found = Get(ops::Nonzero(lab.Make({1}, {5})));
  ExpectOk(ops::DivInPlace(found, found));
  ExpectRefused(found.Read<int64_t>().status(), "by zero");
  ExpectOk(ops::FillInPlace(found, 4));
  Expect(found, "i64[1, 1]", {4});
}

TEST_CASE("a trace tells apart the tensors that take turns in one block", "[operators]") {
  const Lab lab;
  const Tensor x = lab.Iota({100});
  ExpectOk(lab.vm.StartProfiler({.max_bytes = 4 << 20}));
  const uint64_t allocations = lab.stats().system_allocations;
  for (int i = 0; i < 8; ++i) Get(ops::Exp(x));
  CHECK(lab.stats().system_allocations <= allocations + 1);
  const auto path = std::filesystem::temp_directory_path() /
                    ("eagervm-reuse-" + std::to_string(getpid()) + ".jsonl");
  ExpectOk(lab.vm.StopProfiler().value().WriteTrace(path.string()));
  std::set<std::string> outputs;
  std::ifstream trace(path);
  for (std::string line; std::getline(trace, line);) {
    const size_t at = line.find("\"overwrites\"");
    if (at != std::string::npos) outputs.insert(line.substr(at, line.find(']', at) - at));
  }
  std::filesystem::remove(path);
  CHECK(outputs.size() == 8);
}

TEST_CASE("tensors live on an embedder's device", "[operators]") {
  struct Memory : MemoryResource {
    void* Allocate(Device, size_t bytes) override {
      return operator new(bytes, std::align_val_t{64});
    }
    void Free(Device, void* memory, size_t) override {
      operator delete(memory, std::align_val_t{64});
    }
  };
  ContextOptions options = {.vm = {.backends = {std::make_shared<LateBackend>()}},
                            .memory = {.resource = std::make_shared<Memory>()}};
  std::ranges::find(options.operators, Name("clone"), &OperatorDef::name)
      ->kernels.push_back({"late", {kF64}, [](const KernelArgs& args) {
                             LateBackend::Enqueue(
                                 args.context,
                                 [to = args.outputs[0].data, from = args.inputs[0].data,
                                  bytes = args.inputs[0].numel() * 8] {
                                   std::memcpy(to, from, bytes);
                                   return absl::OkStatus();
                                 });
                             return absl::OkStatus();
                           }});
  const Lab lab(std::move(options));
  const Tensor x = Get(lab.context->FromHost<double>({1.0, 2.0}, {2}, LateBackend::At()));
  ExpectText(x.device().ToString(), "late:0");
  Expect(ops::Clone(x), "f64[2]", {1, 2});
  ExpectRefused(ops::Relu(x), "no kernel for f64 on late:0");
}

TEST_CASE("a tensor may outlive its Context", "[operators]") {
  Tensor x;
  Tensor found;
  {
    const Lab lab;
    x = lab.Iota({2});
    found = Get(ops::Nonzero(x));
  }
  CHECK(found.numel() == 1);
  ExpectCode(ops::Add(x, x).status(), Code::kFailedPrecondition);
  ExpectCode(x.Read<float>().status(), Code::kFailedPrecondition);
}

}  // namespace
}  // namespace eagervm::testing
