// From submission to completion, for each pattern of dependencies, with a kernel for each task.
#include <fmt/format.h>

#include <cstring>
#include <memory>
#include <span>

#include "cuda/kernels.h"
#include "cuda/rows.h"

namespace eagervm::bench {
namespace {

// A workload's variables in device memory. They start as zeros.
class DeviceVariables {
 public:
  DeviceVariables() {
    void* memory = nullptr;
    RequireCuda(cudaMalloc(&memory, kBytes), "cudaMalloc");
    device_.reset(memory);
    RequireCuda(cudaHostAlloc(&memory, kBytes, cudaHostAllocDefault), "cudaHostAlloc");
    pinned_.reset(memory);
    Clear();
  }

  Variable* get() const { return static_cast<Variable*>(device_.get()); }

  // Leaves zeros behind. No kernel may be using them.
  void MoveTo(std::span<Variable> host) {
    RequireCuda(
        cudaMemcpyAsync(pinned_.get(), get(), kBytes, cudaMemcpyDeviceToHost, stream_.get()),
        "cudaMemcpyAsync");
    Clear();
    std::memcpy(host.data(), pinned_.get(), kBytes);
  }

 private:
  static constexpr size_t kBytes = kVariables * sizeof(Variable);
  using Memory = std::unique_ptr<void, cudaError_t (*)(void*)>;

  void Clear() {
    RequireCuda(cudaMemsetAsync(get(), 0, kBytes, stream_.get()), "cudaMemsetAsync");
    stream_.Synchronize();
  }

  BareStream stream_;
  Memory device_{nullptr, cudaFree};
  Memory pinned_{nullptr, cudaFreeHost};
};

Samples Measure(const Effort& effort, const Pattern& pattern) {
  Workload workload(pattern, effort.tasks / 20);
  DeviceVariables variables;
  Rig rig(workload, effort.device, GpuOptions());
  return Repeat(effort, [&] {
    const double ns = rig.UnverifiedNsPerTask([&](const Task& task) {
      rig.Submit(task, kWorkers, [&task, memory = variables.get()](StepContext& step) {
        return cuda::Check(LaunchTask(cuda::StreamOf(step), task, memory), "cudaLaunchKernelEx");
      });
    });
    variables.MoveTo(workload.variables());
    workload.VerifyAndReset();
    return ns;
  });
}

}  // namespace

void AddThroughputRows(Benchmarks& all) {
  for (const Pattern& pattern :
       {kChain, kIndependent, kFan, kStencil, kRandom, kPingPong, kTraining}) {
    all.push_back({fmt::format("cuda/throughput/{}", pattern.name), "ns/task",
                   [=](const Effort& effort) { return Measure(effort, pattern); }});
  }
}

}  // namespace eagervm::bench
