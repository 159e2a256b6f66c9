#include "backend/cuda/preload.h"

#include <eagervm/cuda/backend.h>

#include <vector>

#include "mutex.h"

namespace eagervm::cuda {
namespace {

struct Kernels {
  static Kernels& Get() {
    static auto* const kKernels = new Kernels;  // Never destroyed: other threads may outlive main.
    return *kKernels;
  }

  internal::Mutex mutex;
  std::vector<const void*> listed ABSL_GUARDED_BY(mutex);
};

}  // namespace

bool ListKernel(const void* kernel) noexcept {
  Kernels& all = Kernels::Get();
  const internal::Lock lock(all.mutex);
  all.listed.push_back(kernel);
  return true;
}

void LoadListedKernels() {
  Kernels& all = Kernels::Get();
  internal::UniqueLock lock(all.mutex);
  const std::vector<const void*> kernels = all.listed;
  lock.unlock();
  for (const void* kernel : kernels) {
    cudaFuncAttributes unused = {};  // Asking for them is how the runtime loads a kernel.
    Check(cudaFuncGetAttributes(&unused, kernel), "cudaFuncGetAttributes").IgnoreError();
  }
}

}  // namespace eagervm::cuda
