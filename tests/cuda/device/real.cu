// The driver runs all host functions on one thread, so one that blocks would hold up every stream.
// Here a kernel says that its turn has come, and waits while a thread of the host does the work.
#include <cuda_runtime.h>

#include <atomic>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <map>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "backend/cuda/preload.h"
#include "cuda/device/device.h"

namespace eagervm::testing {
namespace {

// In mapped memory. Tickets only grow, so a mailbox may be reused before its kernel has ended.
struct alignas(64) Mailbox {
  uint64_t arrived;   // Written by the device.
  uint64_t released;  // Written by the host.
};

__global__ void AwaitHost(volatile Mailbox* mailbox, uint64_t ticket) {
  mailbox->arrived = ticket;
  __threadfence_system();
  // If the driver makes the host wait for this kernel, giving up fails one test and not all.
  constexpr int64_t kPatience = 20'000'000'000;  // In cycles: ten seconds or more.
  const int64_t start = clock64();
  while (mailbox->released < ticket && clock64() - start < kPatience) __nanosleep(500);
}

[[maybe_unused]] const bool kListed = cuda::ListKernel(reinterpret_cast<const void*>(&AwaitHost));

// A stream has a mailbox and a thread for as long as it has work.
class HostWork {
 public:
  HostWork() {
    constexpr int kMostStreams = 256;
    Mailbox* mailboxes = nullptr;
    if (cudaHostAlloc(&mailboxes, kMostStreams * sizeof(Mailbox),
                      cudaHostAllocPortable | cudaHostAllocMapped) != cudaSuccess) {
      std::fputs("there is no pinned memory for the tests' mailboxes\n", stderr);
      std::abort();
    }
    for (int i = 0; i < kMostStreams; ++i) spare_.push_back(&(mailboxes[i] = {}));
  }

  // One thread at a time adds to a stream.
  void Add(cudaStream_t stream, std::function<void()> work) {
    std::unique_lock lock(mutex_);
    const uint64_t ticket = ++last_ticket_;
    Line& line = lines_[stream];
    if (line.mailbox == nullptr) {
      line.mailbox = spare_.back();
      spare_.pop_back();
    }
    Mailbox* const mailbox = line.mailbox;
    line.launching = true;
    lock.unlock();  // A launch blocks while the stream is full.
    const cudaLaunchConfig_t config = {1, 1, 0, stream, nullptr, 0};
    const cudaError_t error = cudaLaunchKernelEx(&config, AwaitHost, mailbox, ticket);
    lock.lock();
    line.launching = false;
    if (error == cudaSuccess) line.jobs.emplace_back(ticket, std::move(work));
    if (!std::exchange(line.served, true)) std::thread(&HostWork::Serve, this, stream).detach();
  }

 private:
  struct Line {
    Mailbox* mailbox = nullptr;
    std::deque<std::pair<uint64_t, std::function<void()>>> jobs;
    bool launching = false;
    bool served = false;
  };

  void Serve(cudaStream_t stream) {
    std::unique_lock lock(mutex_);
    Line& line = lines_[stream];
    while (!line.jobs.empty()) {
      auto [ticket, work] = std::move(line.jobs.front());
      line.jobs.pop_front();
      lock.unlock();
      while (std::atomic_ref(line.mailbox->arrived).load() < ticket) std::this_thread::yield();
      std::exchange(work, nullptr)();
      std::atomic_ref(line.mailbox->released).store(ticket);
      lock.lock();
    }
    line.served = false;
    if (line.launching) return;
    spare_.push_back(line.mailbox);
    lines_.erase(stream);
  }

  std::mutex mutex_;
  uint64_t last_ticket_ = 0;
  std::vector<Mailbox*> spare_;
  std::map<cudaStream_t, Line> lines_;
};

}  // namespace

void BlockOnDevice(cudaStream_t stream, std::function<void()> work) {
  static HostWork* const kHostWork = new HostWork;  // Its threads may outlive main.
  kHostWork->Add(stream, std::move(work));
}

void RunOnDevice(cudaStream_t stream, std::function<void()> work) {
  BlockOnDevice(stream, std::move(work));
}

void FaultOnDevice(cudaStream_t stream) { StoreOnDevice(stream, nullptr, 1); }

void SettleDevices() {}

}  // namespace eagervm::testing
