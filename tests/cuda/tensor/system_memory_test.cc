// The CUDA calls beneath the allocator. Only the simulated runtime can show these.
#include "backend/cuda/memory.h"
#include "backend/cuda/watch.h"
#include "cuda/sim/sim.h"
#include "tensor/lab.h"

namespace eagervm::testing {
namespace {

constexpr int64_t kKiB = 1 << 10;

TEST_CASE("tensors are in device memory, and go through pinned memory", "[system]") {
  const TestedLab lab;
  const Tensor host = Get(ops::Full(*lab.context, {kKiB}, 1));
  Tensor x = host;
  for (const int gpu : {0, 1, 2, 0}) x = Get(ops::To(x, Device::Cuda(gpu)));  // Not all are peers.
  CHECK(x.Read<float>().value() == host.Read<float>().value());
  CHECK(sim::Calls("cudaMemcpyAsync") == 2);
  CHECK(sim::Calls("cudaMemcpyPeerAsync") == 3);
  CHECK(sim::Calls("cudaMemPoolSetAccess") == 2);
  CHECK(sim::Count().pageable_copies == 0);
  CHECK(sim::Count().device_bytes >= 3 * (4 * kKiB));
}

TEST_CASE("a full GPU makes the cache shrink, and then refuses", "[system]") {
  sim::SetCapacity(0, 64 * kKiB);
  const TestedLab lab;
  lab.Bytes(32 * kKiB);
  const Tensor most = lab.Bytes(48 * kKiB, 1);
  ExpectCode(ops::Clone(most).status(), Code::kResourceExhausted);
  CHECK(cudaGetLastError() == cudaSuccess);
  ExpectOk(ops::AddInPlace(most, most));
  CHECK(most.Read<uint8_t>()->back() == 2);
  lab.Sync();
}

TEST_CASE("device memory is trimmed while another stream is stalled", "[system]") {
  TestedLab lab;
  CHECK(lab.Bytes(4 * kKiB, 1).Read<uint8_t>()->back() == 1);  // So there is pinned memory too.
  lab.Hold(lab.b);
  lab.Bytes(4 * kKiB);
  ExpectOk(lab.context->TrimMemory(lab.device));
  CHECK(sim::Count().device_bytes == 0);
}

TEST_CASE("small blocks share their calls to the driver, and leave it headroom", "[system]") {
  constexpr int64_t kMiB = kKiB * kKiB;
  sim::SetCapacity(0, 32 * kMiB);
  const std::shared_ptr<MemoryResource> memory = cuda::NewDeviceMemory();
  std::vector<void*> blocks;
  while (void* block = memory->Allocate(Device::Cuda(), 64 * kKiB)) blocks.push_back(block);
  CHECK(sim::Count().device_bytes == 30 * kMiB);
  CHECK(sim::Calls("cudaMemGetInfo") < std::ssize(blocks) / 10);
  for (void* block : blocks) memory->Free(Device::Cuda(), block, 64 * kKiB);
}

TEST_CASE("a kernel's first launch does not wait for another stream", "[system]") {
  sim::LoadLazily();
  TestedLab lab;
  const Tensor x = lab.Make({2, 2}, {1, 2, 3, 4}, DType::kI32);
  lab.Hold(lab.b);
  Expect(ops::Sum(Get(ops::Relu(Get(ops::MatMul(x, x))))), "i64[]", {54});
}

// It stands for a collective that waits for a peer.
struct IdleWatch final : cuda::Watch {
  absl::Status Outcome() override { return absl::OkStatus(); }
  void Drain() override {}
};

TEST_CASE("ending one Context does not wait for another's collective", "[system]") {
  {
    TestedLab waiting;
    const IdleWatch watch;
    waiting.Hold(waiting.b);
    size_t pinned_bytes = 0;
    for (int i = 0; i < 4; ++i) {
      {
        const TestedLab lab;
        const Tensor x = lab.Make({1, 1}, {3});
        Expect(ops::MatMul(x, x), "f32[1, 1]", {9});
      }
      if (i == 0) pinned_bytes = sim::Count().pinned_bytes;
    }
    // Later Contexts have used what the first could not free.
    CHECK(sim::Count().pinned_bytes <= 2 * pinned_bytes);
    CHECK(sim::Calls("cudaMalloc") == 1);  // For a cuBLAS handle.
  }
  CHECK(sim::Count().pinned_bytes + sim::Count().device_bytes == 0);
}

TEST_CASE("a data-dependent shape leaves the streams' caches alone", "[system]") {
  TestedLab lab;
  const Tensor ones = lab.Bytes(8, 1);
  const Gate gate = lab.Hold(lab.main);
  lab.Bytes(4 * kKiB);
  const Tensor found = Get(ops::Nonzero(ones));
  CHECK(lab.stats().pending == 0);
  gate.Open();
  lab.Sync();
  CHECK(found.has_metadata());
}

TEST_CASE("a shape that was counted from a failed input is not known", "[system]") {
  TestedLab lab;
  const Tensor x = lab.Make({2}, {1, 0}, DType::kI64);
  const Gate gate = lab.Hold(lab.main);
  const Tensor found = Get(ops::Nonzero(Get(ops::Div(x, x))));
  gate.Open();
  ExpectWhy(lab.vm.Synchronize(), "integer division by zero");
  CHECK_FALSE(found.has_metadata());
  ExpectWhy(found.WaitMetadata(), "integer division by zero");
}

TEST_CASE("work goes on while the embedder captures a graph in global mode", "[system]") {
  const sim::ForeignCapture capture;
  const TestedLab lab;
  const Tensor x = lab.Make({2}, {1, 0});
  Expect(ops::Nonzero(x), "i64[1, 1]", {0});
  ExpectOk(lab.context->TrimMemory(lab.device));
  sim::BreachCatcher catcher;
  void* pinned = nullptr;
  CHECK(cudaHostAlloc(&pinned, 1, 0) != cudaSuccess);  // This thread's mode is as it was.
  ExpectContains(catcher.Take(), "global mode");
  cudaGetLastError();
}

TEST_CASE("an allocation that fails for another reason says why", "[system]") {
  for (const char* function : {"cudaMemPoolCreate", "cudaStreamCreateWithFlags", "cudaHostAlloc",
                               "cudaMallocFromPoolAsync", "cudaStreamSynchronize"}) {
    CAPTURE(function);
    const TestedLab lab;
    const auto upload = [&] { return lab.context->FromHost<double>(Values{1}, {1}, lab.device); };
    // The copy's own stream is made first.
    sim::FailCall(function, cudaErrorUnknown,
                  function == std::string("cudaStreamCreateWithFlags") ? 2 : 1);
    ExpectContains(std::string(upload().status().message()), function);
    Expect(upload(), "f64[1]", {1});
  }
}

TEST_CASE("a tensor that outlives its Context gives its memory back", "[system]") {
  Tensor survivor = TestedLab().Bytes(kKiB);
  CHECK(sim::Count().device_bytes == kKiB);
  survivor = {};
  CHECK(sim::Count().device_bytes == 0);
}

}  // namespace
}  // namespace eagervm::testing
