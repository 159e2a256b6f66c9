#include "backend/cuda/last_error.h"

#include <algorithm>
#include <utility>

namespace eagervm::cuda {
namespace {

thread_local StepRuntimes* current = nullptr;

}  // namespace

StepRuntimes::StepRuntimes() : outer_(std::exchange(current, this)) {}
StepRuntimes::~StepRuntimes() { current = outer_; }

void StepRuntimes::Add(LastErrorGetter runtime) {
  if (std::ranges::count(runtimes_, runtime) != 0) return;
  runtime();  // What it holds from before is not of a launch on this step's stream.
  runtimes_.push_back(runtime);
}

cudaError_t StepRuntimes::TakeLastError() const {
  cudaError_t result = cudaSuccess;
  for (const LastErrorGetter runtime : runtimes_) {
    if (const cudaError_t error = runtime(); error != cudaSuccess) result = error;
  }
  return result;
}

void NoteRuntime(LastErrorGetter runtime) {
  if (runtime != &cudaGetLastError && current != nullptr) current->Add(runtime);
}

cudaError_t TakeLastError() {
  const cudaError_t ours = cudaGetLastError();
  const cudaError_t theirs = current != nullptr ? current->TakeLastError() : cudaSuccess;
  return ours != cudaSuccess ? ours : theirs;
}

}  // namespace eagervm::cuda
