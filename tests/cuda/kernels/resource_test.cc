// What only the simulated runtime can show: injected errors, and which calls are made.
#include <tuple>

#include "cuda/sim/sim.h"
#include "twins.h"

namespace eagervm::testing {
namespace {

TEST_CASE("a kernel that cannot get what it needs fails, leaks nothing and works later",
          "[kernels]") {
  struct Case {
    const char* function;
    Code code;
    const char* message;
  };
  for (const Case& fault : {Case{"cudaMalloc", Code::kResourceExhausted, "cublasCreate"},
                            Case{"cublasGemm", Code::kInternal, "cublasSgemm"}}) {
    INFO(fault.function);
    Twins twins;
    const Operand x = twins.Dense(kF32, {4, 4});
    Get(ops::Clone(x.view.gpu));  // Leaves a block for the product in the allocator.
    ExpectOk(twins.context->vm().Synchronize());
    sim::FailCall(fault.function, cudaErrorMemoryAllocation);
    const Tensor product = Get(ops::MatMul(x.view.gpu, x.view.gpu));
    const absl::Status status = twins.context->vm().Synchronize();
    ExpectCode(status, fault.code);
    ExpectFailure(product, fault.code, fault.message);
    twins.Compare("matmul", {x, x});
  }
}

TEST_CASE("cuBLAS takes transposed views as they are, on each device with one handle",
          "[kernels]") {
  Twins twins;
  const Tensor host = twins.Dense(kF32, {5, 3}).view.cpu;
  for (const int device : {0, 1, 0, 1}) {
    const Tensor x = Get(ops::To(host, Device::Cuda(device)));
    const Tensor product = Get(ops::MatMul(Get(x.Transpose()), x));
    CHECK((product.Read<float>().value() ==
           Get(ops::MatMul(Get(host.Transpose()), host)).Read<float>().value()));
  }
  CHECK(sim::Calls("cublasGemm") == 4);
  CHECK(sim::Calls("cudaLaunchKernelEx") == 0);
  CHECK(sim::Calls("cudaMalloc") == 2);
}

TEST_CASE("a large product gets the workspace that Hopper wants, from the allocator", "[kernels]") {
  for (const auto& [depth, least, most] :
       {std::tuple<int64_t, uint64_t, uint64_t>(4, 128 << 10, 1 << 20),
        {1 << 19, 32 << 20, 40 << 20}}) {
    const Twins twins;
    const Tensor x = Get(ops::Full(*twins.context, {1, depth}, 1, {kF32, Device::Cuda()}));
    const uint64_t before = twins.context->memory_stats(Device::Cuda()).live;
    const Tensor product = Get(ops::MatMul(x, Get(x.Transpose())));
    CHECK(product.Item<float>().value() == static_cast<float>(depth));
    const MemoryStats stats = twins.context->memory_stats(Device::Cuda());
    CHECK(stats.peak_live - before >= least);
    CHECK(stats.peak_live - before <= most);
    CHECK(sim::Count().device_bytes == stats.live + stats.pending + stats.cached + 1);  // A handle.
  }
}

}  // namespace
}  // namespace eagervm::testing
