// What only the simulated runtime can show: which calls are made, and injected errors. Every test
// also checks that nothing leaks.
#include <utility>

#include "backend/cuda/graph.h"
#include "cuda/sim/sim.h"
#include "program_lab.h"

namespace eagervm::testing {
namespace {

constexpr int kMost = cuda::kMaxExecutableGraphs;

int Captures() { return sim::Calls("cudaStreamBeginCapture"); }

TEST_CASE("a repeated run launches one graph and no kernel", "[calls]") {
  ProgramLab lab;
  const Tensors inputs = {lab.Noise({4, 4}), lab.Noise({4, 4})};
  const Program program = lab.Capture(
      inputs, [&](Inputs in) { return Tensors{Get(ops::MatMul(lab.Branches(in)[1], in[0]))}; });
  const auto run = [&] {
    lab.Run(program, inputs);
    lab.Sync();
  };
  run();
  const int kernels = sim::Calls("cudaLaunchKernelEx");
  for (int i = 0; i < 10; ++i) run();
  CHECK(Captures() == 1);
  CHECK(sim::Calls("cudaGraphLaunch") == 11);
  CHECK(sim::Calls("cudaLaunchKernelEx") == kernels);
  CHECK(sim::Calls("cublasGemm") == 1);
}

TEST_CASE("a graph is launched behind a busy stream, and nothing waits for it", "[calls]") {
  ProgramLab lab;
  const Tensors inputs = {lab.Noise({4, 4}), lab.Noise({4, 4})};
  const Program program =
      lab.Capture(inputs, [&](Inputs in) { return lab.Branches({Get(ops::Relu(in[0])), in[1]}); });
  const Tensors expected = lab.Run(program, inputs, {});
  lab.Sync();
  const Gate gate = lab.Hold(lab.main);
  std::vector<Tensors> outputs(kMost + 2);
  for (Tensors& output : outputs) output = lab.Run(program, inputs);
  AwaitTrue([] { return sim::Calls("cudaGraphLaunch") == kMost + 2; });
  ExpectTimeout(lab.vm.Wait(outputs[0][0].object(), OnceIdle()));
  gate.Open();
  for (const Tensors& output : outputs) ExpectSameBits(output, expected);
}

TEST_CASE("the least recently used graph is updated, or replaced if it has memory", "[calls]") {
  const bool allocates = GENERATE(false, true);
  sim::Reset();
  ProgramLab lab;
  lab.AddCopy("allocating", [](cudaStream_t stream) {
    void* memory = nullptr;
    const absl::Status status = cuda::Check(cudaMallocAsync(&memory, 1, stream), "cudaMallocAsync");
    return status.ok() ? cuda::Check(cudaFreeAsync(memory, stream), "cudaFreeAsync") : status;
  });
  const Tensor rows = lab.Noise({2 * kMost + 2, 2});
  const auto part = [&](int index) { return Get(rows.Slice(0, 2 * index, 2 * index + 2)); };
  Program program = lab.Capture({part(0)}, [&](Inputs in) {
    // A built-in kernel's scratch memory is the program's, and makes no memory node.
    ExpectOk(ops::CopyInPlace(in[0], allocates ? lab.In(lab.main, "allocating", {in[0]})
                                               : Get(ops::MatMul(in[0], in[0]))));
    return Tensors{};
  });
  const auto captures_for = [&](int index) {
    const int before = Captures();
    lab.Run(program, {part(index)});
    lab.Sync();
    return Captures() - before;
  };
  for (int index = 0; index < kMost; ++index) CHECK(captures_for(index) == 1);
  CHECK(captures_for(0) == 0);
  CHECK(captures_for(kMost) == 1);
  CHECK(captures_for(0) == 0);
  CHECK(captures_for(1) == 1);
  CHECK(sim::Calls("cudaGraphInstantiate") == kMost + (allocates ? 2 : 0));
  CHECK(sim::Count().executables == kMost);
  CHECK(sim::Count().graphs == 0);
  program = {};
  AwaitTrue([] { return sim::Count().executables == 0; });
}

TEST_CASE("a graph that CUDA cannot make or launch fails that run alone", "[calls]") {
  const std::pair<const char*, int> calls[] = {
      {"cudaStreamCreateWithFlags", 2}, {"cudaStreamBeginCapture", 1}, {"cudaStreamWaitEvent", 2},
      {"cudaMallocAsync", 1},           {"cudaLaunchKernelEx", 3},     {"cudaGraphInstantiate", 1},
      {"cudaMemsetAsync", 1},           {"cudaGraphLaunch", 1}};
  for (const auto& [call, nth] : calls) {
    INFO(call);
    ProgramLab lab;
    const Tensors inputs = {lab.Noise({2, 2}), lab.Noise({2, 2}), lab.Make({2}, {0, 1}, kI64)};
    const auto function = [&](Inputs in) {
      return Tensors{ops::SoftmaxCrossEntropy(lab.Branches(in)[1], in[2]).value().loss};
    };
    const Program program = lab.Capture(inputs, function);
    lab.Run(lab.Capture(inputs, function), inputs);  // Leaves its blocks in the allocator.
    lab.Sync();
    sim::FailCall(call, cudaErrorMemoryAllocation, nth);
    ExpectFailure(lab.Run(program, inputs)[0], Code::kResourceExhausted, call);
    ExpectCode(lab.vm.Synchronize(), Code::kResourceExhausted);
    ExpectSameBits(lab.Run(program, inputs), function(inputs));
    lab.Sync();
  }
}

TEST_CASE("a fault of the device during a capture fails the run", "[calls]") {
  ProgramLab lab;
  lab.AddCopy("faulty", [](cudaStream_t) {
    sim::Fault(0);
    return absl::OkStatus();
  });
  const Tensor x = lab.Noise({2});
  const Program program = lab.Capture(
      {x}, [&](Inputs in) { return Tensors{lab.In(lab.a, "faulty", {Get(ops::Relu(in[0]))})}; });
  lab.Sync();
  ExpectCode(lab.vm.WaitValue(lab.Run(program, {x})[0].object()), Code::kInternal);
}

TEST_CASE("a program may be dropped before its graph has run, or after its Context", "[calls]") {
  Program survivor;
  {
    ProgramLab lab;
    const Tensor x = lab.Make({1}, {6}, kI32);
    const auto function = [](Inputs in) { return Tensors{Get(ops::Div(in[0], in[0]))}; };
    survivor = lab.Capture({x}, function);
    Expect(lab.Run(survivor, {x})[0], "i32[1]", {1});
    const Gate gate = lab.Hold(lab.main);
    const Tensor one = lab.Run(lab.Capture({x}, function), {x})[0];
    AwaitTrue([] { return sim::Calls("cudaGraphLaunch") == 2; });
    gate.Open();
    Expect(one, "i32[1]", {1});
  }
  survivor = {};
  CHECK(sim::Count().executables == 0);
}

}  // namespace
}  // namespace eagervm::testing
