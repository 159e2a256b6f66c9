#include "cuda/gpu.h"

#include <stdexcept>
#include <string>

#include "cuda/rows.h"

namespace eagervm::bench {

Benchmarks GpuBenchmarks(int index) {
  if (const absl::Status status = cuda::CheckDevice(index); !status.ok()) {
    throw std::runtime_error(std::string(status.message()));
  }
  RequireCuda(cudaSetDevice(index), "cudaSetDevice");
  Benchmarks all;
  AddLaunchRows(all);
  AddThroughputRows(all);
#ifdef EAGERVM_BENCH_TENSOR
  AddTensorRows(all);
#endif
  return all;
}

VmOptions GpuOptions() { return {.backends = {cuda::NewBackend()}}; }

}  // namespace eagervm::bench
