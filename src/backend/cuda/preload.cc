#include "backend/cuda/preload.h"

#include <eagervm/cuda/backend.h>

#include <mutex>
#include <vector>

namespace eagervm::cuda {
namespace {

struct Kernels {
  static Kernels& Get() {
    static auto* const kKernels = new Kernels;  // Never destroyed: other threads may outlive main.
    return *kKernels;
  }

  std::mutex mutex;
  std::vector<const void*> listed;
};

}  // namespace

bool ListKernel(const void* kernel) noexcept {
  const std::lock_guard lock(Kernels::Get().mutex);
  Kernels::Get().listed.push_back(kernel);
  return true;
}

void LoadListedKernels() {
  std::unique_lock lock(Kernels::Get().mutex);
  const std::vector<const void*> kernels = Kernels::Get().listed;
  lock.unlock();
  for (const void* kernel : kernels) {
    cudaFuncAttributes unused = {};  // Asking for them is how the runtime loads a kernel.
    Check(cudaFuncGetAttributes(&unused, kernel), "cudaFuncGetAttributes").IgnoreError();
  }
}

}  // namespace eagervm::cuda
