#include "backend/cuda/pools.h"

#include <utility>

#include "backend/cuda/device.h"

namespace eagervm::cuda {
namespace {

// One page serves a default Vm's whole window of unfinished instructions.
constexpr size_t kFlagsInPage = 4096;

}  // namespace

absl::StatusOr<cudaEvent_t> EventPool::Take() {
  cudaEvent_t event = nullptr;
  if (const internal::Lock lock(mutex_); !free_.empty()) {
    event = free_.back();
    free_.pop_back();
    return event;
  }
  absl::Status status = Check(cudaEventCreateWithFlags(&event, flags_), "cudaEventCreateWithFlags");
  if (!status.ok()) return status;
  return event;
}

void EventPool::Put(cudaEvent_t event) {
  const internal::Lock lock(mutex_);
  free_.push_back(event);
}

void EventPool::Clear() {
  const internal::Lock lock(mutex_);
  for (cudaEvent_t event : std::exchange(free_, {})) {
    Check(cudaEventDestroy(event), "cudaEventDestroy").IgnoreError();
  }
}

FlagPool& FlagPool::Get() {
  static auto* const kPool = new FlagPool;  // Never destroyed: a stream may outlive main.
  return *kPool;
}

absl::StatusOr<int*> FlagPool::Take(int device) {
  internal::UniqueLock lock(mutex_);
  if (free_.empty()) {
    lock.unlock();  // The allocation may block, and other streams must be able to retire.
    void* page = nullptr;
    absl::Status status = Check(cudaHostAlloc(&page, kFlagsInPage * sizeof(int),
                                              cudaHostAllocPortable | cudaHostAllocMapped),
                                "cudaHostAlloc");
    if (!status.ok()) return status;
    lock.lock();
    pages_.push_back({device, page});
    for (size_t i = 0; i < kFlagsInPage; ++i) free_.push_back(static_cast<int*>(page) + i);
  }
  // The caller's stream exists, so this does not free anything now.
  if (IsUnused()) AfterLastStream([] { Get().FreeIfUnused(); });
  int* flag = free_.back();
  free_.pop_back();
  *flag = 0;
  return flag;
}

void FlagPool::Put(int* flag) {
  const internal::Lock lock(mutex_);
  free_.push_back(flag);
}

bool FlagPool::IsUnused() const { return free_.size() == pages_.size() * kFlagsInPage; }

void FlagPool::FreeIfUnused() {
  internal::UniqueLock lock(mutex_);
  if (!IsUnused()) return;  // A new stream has come meanwhile, and has asked for this again.
  free_ = std::vector<int*>();
  const std::vector<Page> pages = std::exchange(pages_, {});
  lock.unlock();
  for (const Page& page : pages) {
    const DeviceScope scope(page.device);
    if (scope.status().ok()) Check(cudaFreeHost(page.memory), "cudaFreeHost").IgnoreError();
  }
}

}  // namespace eagervm::cuda
