// Capture and graphs: what they do, and each of their rules, broken on purpose.
#include <set>
#include <thread>
#include <utility>

#include "cuda/sim/scene.h"

namespace eagervm::testing {
namespace {

__global__ void Store(char* memory, char value) { *memory = value; }

struct Studio : Scene {
  ~Studio() {
    for (cudaGraph_t graph : graphs) cudaGraphDestroy(graph);
    for (cudaGraphExec_t executable : executables) cudaGraphExecDestroy(executable);
  }

  static cudaError_t Begin(cudaStream_t stream) {
    return cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed);
  }
  cudaError_t End(cudaStream_t stream) {
    cudaGraph_t graph = nullptr;
    const cudaError_t error = cudaStreamEndCapture(stream, &graph);
    if (graph != nullptr) graphs.push_back(graph);
    return error;
  }
  cudaGraphExec_t Finish() {  // The capture that began on p.
    REQUIRE(End(p) == cudaSuccess);
    REQUIRE(cudaGraphInstantiate(&executables.emplace_back(), graphs.back()) == cudaSuccess);
    return executables.back();
  }
  void Set(char* memory, char value) const {
    const cudaLaunchConfig_t config = {1, 1, 0, p, nullptr, 0};
    cudaLaunchKernelEx(&config, Store, memory, value);
  }
  void ExpectBreach(std::string_view part, Site site = Site::Current()) {
    ExpectContains(catcher.Take(), part, site);
  }

  sim::BreachCatcher catcher;
  std::vector<cudaGraph_t> graphs;
  std::vector<cudaGraphExec_t> executables;
};

TEST_CASE_METHOD(Studio, "a launch runs what was captured, as it was then", "[graphs]") {
  pinned[0] = pinned[1] = 0;
  Begin(p);
  Set(pinned, 1);
  cudaGraphExec_t executable = Finish();
  sim::Settle();
  CHECK(pinned[0] == 0);
  const Gate gate = Stall(q);
  cudaGraphLaunch(executable, q);

  Begin(p);
  Set(pinned + 1, 2);
  End(p);
  cudaGraphExecUpdateResultInfo info;
  CHECK(cudaGraphExecUpdate(executable, graphs.back(), &info) == cudaSuccess);
  gate.Open();
  cudaStreamSynchronize(q);
  CHECK((pinned[0] == 1 && pinned[1] == 0));
  cudaGraphLaunch(executable, q);
  cudaStreamSynchronize(q);
  CHECK(pinned[1] == 2);

  Begin(p);
  End(p);
  CHECK(cudaGraphExecUpdate(executable, graphs.back(), &info) == cudaErrorGraphExecUpdateFailure);
  CHECK(info.result == cudaGraphExecUpdateErrorTopologyChanged);
  sim::CheckForLeaks();
  ExpectBreach("4 graphs");
}

TEST_CASE_METHOD(Studio, "a graph's branches run in any order, between fork and join", "[graphs]") {
  std::string text;
  const auto say = [&](cudaStream_t stream, char letter) {
    sim::Enqueue("Say", stream, [&text, letter] { text += letter; });
  };
  Begin(p);
  say(p, '(');
  Order(p, q);
  say(p, 'p');
  say(q, 'q');
  Order(q, p);
  say(p, ')');
  cudaGraphExec_t executable = Finish();
  std::set<std::string> seen;
  for (int i = 0; i < 100; ++i, text.clear()) {
    cudaGraphLaunch(executable, p);
    cudaStreamSynchronize(p);
    seen.insert(text);
  }
  CHECK((seen == std::set<std::string>{"(pq)", "(qp)"}));
}

TEST_CASE_METHOD(Studio, "a capture begins and ends by the rules", "[graphs]") {
  Begin(nullptr);
  ExpectBreach("a default stream");
  cudaStreamBeginCapture(p, cudaStreamCaptureModeGlobal);
  ExpectBreach("global mode");
  CHECK(End(p) == cudaErrorIllegalState);

  Begin(p);
  CHECK(Begin(p) == cudaErrorIllegalState);
  cudaStreamDestroy(p);
  ExpectBreach("still capturing");
  cudaMemcpyAsync(device, pageable.data(), 1, cudaMemcpyDefault, p);
  ExpectBreach("a pointer to pageable memory");
  Order(p, q);
  Note(q, "fork");
  CHECK(End(p) == cudaErrorStreamCaptureUnjoined);

  Begin(p);
  Order(p, q);
  CHECK(End(q) == cudaErrorStreamCaptureUnmatched);
  CHECK(End(p) == cudaErrorStreamCaptureInvalidated);

  cudaError_t elsewhere = cudaSuccess;
  cudaStreamBeginCapture(p, cudaStreamCaptureModeThreadLocal);
  std::thread([&] { elsewhere = End(p); }).join();
  CHECK(elsewhere == cudaErrorStreamCaptureWrongThread);
  End(p);
  Begin(p);
  std::thread([&] { elsewhere = End(p); }).join();
  CHECK(elsewhere == cudaSuccess);
}

TEST_CASE_METHOD(Studio, "what conflicts with a capture invalidates it", "[graphs]") {
  Begin(p);
  cudaGraphExec_t executable = Finish();
  const auto expect = [&](cudaError_t error, const std::function<cudaError_t()>& call) {
    Begin(p);
    cudaEventRecord(event, p);
    CHECK(call() == error);
    cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    cudaStreamIsCapturing(p, &status);
    CHECK(status == cudaStreamCaptureStatusInvalidated);
    CHECK(cudaMemsetAsync(device, 0, 1, p) == cudaErrorStreamCaptureInvalidated);
    CHECK(End(p) == cudaErrorStreamCaptureInvalidated);
  };
  expect(cudaErrorStreamCaptureUnsupported, [&] { return cudaStreamSynchronize(p); });
  expect(cudaErrorStreamCaptureUnsupported, [&] { return cudaStreamQuery(p); });
  expect(cudaErrorStreamCaptureUnsupported, [&] { return cudaGraphLaunch(executable, p); });
  expect(cudaErrorStreamCaptureUnsupported, cudaDeviceSynchronize);
  expect(cudaErrorCapturedEvent, [&] { return cudaEventQuery(event); });
  expect(cudaErrorCapturedEvent, [&] { return cudaEventSynchronize(event); });
  expect(cudaErrorStreamCaptureIsolation, [&] {
    cudaEventRecord(event, q);
    return cudaStreamWaitEvent(p, event);
  });
  Begin(q);
  expect(cudaErrorStreamCaptureMerge, [&] { return cudaStreamWaitEvent(q, event); });
  End(q);
  cudaStreamWaitEvent(q, event);
  ExpectBreach("the event's capture has ended");
}

TEST_CASE_METHOD(Studio, "only a relaxed capture lets its thread allocate", "[graphs]") {
  void* memory = nullptr;
  cudaStreamBeginCapture(p, cudaStreamCaptureModeThreadLocal);
  CHECK(cudaMalloc(&memory, 1) == cudaErrorStreamCaptureUnsupported);
  CHECK(End(p) == cudaErrorStreamCaptureInvalidated);
  Begin(p);
  CHECK(cudaMalloc(&memory, 1) == cudaSuccess);
  cudaMemsetAsync(memory, 0, 1, p);
  cudaGraphExec_t executable = Finish();

  cudaGraphLaunch(executable, far);
  ExpectBreach("of another device");
  cudaFree(memory);
  cudaGraphLaunch(executable, p);
  ExpectBreach("cudaGraphLaunch: the memory has been freed");
  cudaGraphLaunch(nullptr, p);
  ExpectBreach("no such graph");
}

TEST_CASE_METHOD(Studio, "a memory node's allocation lives between it and its free", "[graphs]") {
  char* memory = nullptr;
  Begin(p);
  Order(p, q);
  cudaMallocAsync(&memory, kBytes, p);
  cudaMemsetAsync(memory, 7, kBytes, q);
  ExpectBreach("nothing orders this after the allocation node");
  cudaMemsetAsync(memory, 7, kBytes, far);
  ExpectBreach("belongs to a graph");
  Order(p, q);
  cudaMemsetAsync(memory, 7, kBytes, q);
  cudaMemcpyAsync(pinned, memory, kBytes, cudaMemcpyDefault, q);
  cudaFreeAsync(memory, p);
  ExpectBreach("another branch");
  cudaFreeAsync(device, p);
  ExpectBreach("only its own");
  Order(q, p);
  CHECK(cudaFreeAsync(memory, p) == cudaSuccess);
  Set(memory, 0);
  ExpectBreach("has been freed");
  cudaGraphExec_t executable = Finish();

  cudaGraphExec_t second = nullptr;
  cudaGraphInstantiate(&second, graphs.back());
  ExpectBreach("only one executable");
  cudaGraphExecUpdateResultInfo info;
  CHECK(cudaGraphExecUpdate(executable, graphs.back(), &info) == cudaErrorGraphExecUpdateFailure);

  cudaGraphLaunch(executable, p);
  cudaGraphLaunch(executable, p);
  cudaGraphDestroy(std::exchange(graphs, {})[0]);
  cudaGraphExecDestroy(std::exchange(executables, {})[0]);
  cudaStreamSynchronize(p);
  CHECK(pinned[0] == 7);
  CHECK(sim::Count().device_bytes == kBytes);
}

TEST_CASE_METHOD(Studio, "a graph that does not free its memory launches once", "[graphs]") {
  char* memory = nullptr;
  Begin(p);
  cudaMallocAsync(&memory, kBytes, p);
  cudaGraphExec_t executable = Finish();
  CHECK(cudaGraphLaunch(executable, p) == cudaSuccess);
  cudaGraphLaunch(executable, p);
  ExpectBreach("unfreed");
}

}  // namespace
}  // namespace eagervm::testing
