#include "backend/cuda/memory.h"

#include <algorithm>
#include <map>
#include <utility>

#include "backend/cuda/device.h"
#include "backend/cuda/watch.h"
#include "mutex.h"

namespace eagervm::cuda {
namespace {

// The cache would otherwise take all of a GPU, and leave none for cuBLAS and NCCL, or for kernels
// that have yet to be loaded. A small GPU keeps a sixteenth.
constexpr size_t kHeadroom = size_t{256} << 20;

class CudaMemory : public MemoryResource {
 public:
  absl::Status Fault(Device device) final {
    const internal::Lock lock(mutex_);
    return faults_[device.index()];
  }

 protected:
  void* Conclude(Device device, const absl::Status& status, void* memory) {
    const internal::Lock lock(mutex_);
    faults_[device.index()] = absl::IsResourceExhausted(status) ? absl::OkStatus() : status;
    return status.ok() ? memory : nullptr;
  }

 private:
  internal::Mutex mutex_;
  std::map<int, absl::Status> faults_ ABSL_GUARDED_BY(mutex_);  // Of each device's last allocation.
};

// cudaFree waits for the whole device, which may be waiting for a peer that waits for this thread.
// So memory comes from a pool, on a stream that nothing else uses. The pool keeps nothing back.
class DeviceMemory final : public CudaMemory {
 public:
  ~DeviceMemory() override {
    for (const auto& [index, pool] : pools_) {
      if (const DeviceScope scope(index); scope.status().ok()) Destroy(pool);
    }
  }

  void* Allocate(Device device, size_t bytes) override {
    const DeviceScope scope(device.index());
    const absl::StatusOr<Pool> pool = scope.status().ok() ? PoolOf(device.index()) : scope.status();
    absl::Status status = pool.ok() ? CheckHeadroom(device.index(), bytes) : pool.status();
    void* memory = nullptr;
    if (status.ok()) {
      status = Check(cudaMallocFromPoolAsync(&memory, bytes, pool->memory, pool->stream),
                     "cudaMallocFromPoolAsync");
    }
    if (status.ok()) {  // From then on any stream may use it.
      status = Await(pool->stream);
      if (!status.ok()) Check(cudaFreeAsync(memory, pool->stream), "cudaFreeAsync").IgnoreError();
    }
    return Conclude(device, status, memory);
  }

  void Free(Device device, void* memory, size_t /*bytes*/) override {
    const DeviceScope scope(device.index());
    if (!scope.status().ok()) return;
    cudaStream_t stream = PoolOf(device.index())->stream;
    Check(cudaFreeAsync(memory, stream), "cudaFreeAsync").IgnoreError();
    Await(stream).IgnoreError();
  }

 private:
  struct Pool {
    cudaMemPool_t memory = nullptr;
    cudaStream_t stream = nullptr;
  };

  static void Destroy(const Pool& pool) {
    if (pool.stream) Check(cudaStreamDestroy(pool.stream), "cudaStreamDestroy").IgnoreError();
    if (pool.memory) Check(cudaMemPoolDestroy(pool.memory), "cudaMemPoolDestroy").IgnoreError();
  }

  // Without this, cudaMemcpyPeerAsync goes through the host.
  static void OfferToPeer(int owner, const Pool& pool, int peer) {
    int can = 0;
    Check(cudaDeviceCanAccessPeer(&can, peer, owner), "cudaDeviceCanAccessPeer").IgnoreError();
    if (can == 0) return;
    cudaMemAccessDesc access = {};
    access.location.type = cudaMemLocationTypeDevice;
    access.location.id = peer;
    access.flags = cudaMemAccessFlagsProtReadWrite;
    Check(cudaMemPoolSetAccess(pool.memory, &access, 1), "cudaMemPoolSetAccess").IgnoreError();
  }

  // Asking the driver is slow, so one answer serves for several blocks. Whatever others take
  // meanwhile, those blocks use at most half of the headroom. The device must be current.
  absl::Status CheckHeadroom(int index, size_t bytes) {
    if (const internal::Lock lock(mutex_); bytes <= allowances_[index]) {
      allowances_[index] -= bytes;
      return absl::OkStatus();
    }
    size_t free = 0, total = 0;
    absl::Status status = Check(cudaMemGetInfo(&free, &total), "cudaMemGetInfo");
    if (!status.ok()) return status;
    const size_t headroom = std::min(kHeadroom, total / 16);
    const bool fits = headroom <= free && bytes <= free - headroom;
    const internal::Lock lock(mutex_);
    allowances_[index] = fits ? std::min(free - headroom - bytes, headroom / 2) : 0;
    return fits ? absl::OkStatus() : absl::ResourceExhaustedError("");
  }

  absl::StatusOr<Pool> PoolOf(int index) {  // The device must be current.
    const internal::Lock lock(mutex_);
    if (const auto found = pools_.find(index); found != pools_.end()) return found->second;
    cudaMemPoolProps properties = {};
    properties.allocType = cudaMemAllocationTypePinned;
    properties.location.type = cudaMemLocationTypeDevice;
    properties.location.id = index;
    Pool pool;
    absl::Status status = Check(cudaMemPoolCreate(&pool.memory, &properties), "cudaMemPoolCreate");
    if (status.ok()) {
      status = Check(cudaStreamCreateWithFlags(&pool.stream, cudaStreamNonBlocking),
                     "cudaStreamCreateWithFlags");
    }
    if (!status.ok()) {
      Destroy(pool);
      return status;
    }
    for (const auto& [peer, theirs] : pools_) {
      OfferToPeer(index, pool, peer);
      OfferToPeer(peer, theirs, index);
    }
    return pools_[index] = pool;
  }

  internal::Mutex mutex_;
  std::map<int, Pool> pools_ ABSL_GUARDED_BY(mutex_);
  // What each device may still give without being asked.
  std::map<int, size_t> allowances_ ABSL_GUARDED_BY(mutex_);
};

// cudaFreeHost waits for the whole GPU. So while any Context's work may be waiting for a peer, the
// blocks that are freed are set aside, and serve new allocations until they can go. Thread-safe.
class PinnedBlocks {
 public:
  static PinnedBlocks& Get() {
    static auto* const kBlocks = new PinnedBlocks;  // Never destroyed: a tensor may outlive main.
    return *kBlocks;
  }

  absl::Status Allocate(int device, size_t bytes, void*& memory) {
    const DeviceScope scope(device);
    if (!scope.status().ok()) return scope.status();
    if (memory = Reuse(bytes); memory != nullptr) return absl::OkStatus();
    FreeIfUnwatched();
    absl::Status status =
        Check(cudaHostAlloc(&memory, bytes, cudaHostAllocPortable), "cudaHostAlloc");
    const internal::Lock lock(mutex_);
    if (status.ok()) in_use_[memory] = {device, bytes, memory};
    return status;
  }

  void Free(void* memory) {
    if (!CheckProcess().ok()) return;
    {
      const internal::Lock lock(mutex_);
      const Block block = in_use_.extract(memory).mapped();
      set_aside_.emplace(block.bytes, block);
    }
    if (!FreeIfUnwatched()) AfterLastStream([] { Get().FreeIfUnwatched(); });
  }

 private:
  struct Block {
    int device;
    size_t bytes;
    void* memory;
  };

  void* Reuse(size_t bytes) {
    const internal::Lock lock(mutex_);
    const auto found = set_aside_.lower_bound(bytes);
    if (found == set_aside_.end() || found->first / 2 > bytes) return nullptr;
    const Block block = set_aside_.extract(found).mapped();
    in_use_[block.memory] = block;
    return block.memory;
  }

  // Returns whether nothing is left set aside.
  bool FreeIfUnwatched() {
    if (const internal::Lock lock(mutex_); set_aside_.empty()) return true;
    return IfUnwatched([this] {
      internal::UniqueLock lock(mutex_);
      const auto blocks = std::exchange(set_aside_, {});
      lock.unlock();
      for (const auto& [bytes, block] : blocks) {
        const DeviceScope scope(block.device);
        if (scope.status().ok()) Check(cudaFreeHost(block.memory), "cudaFreeHost").IgnoreError();
      }
    });
  }

  internal::Mutex mutex_;
  std::map<void*, Block> in_use_ ABSL_GUARDED_BY(mutex_);
  std::multimap<size_t, Block> set_aside_ ABSL_GUARDED_BY(mutex_);  // By size.
};

class PinnedMemory final : public CudaMemory {
 public:
  void* Allocate(Device device, size_t bytes) override {
    void* memory = nullptr;
    const absl::Status status = PinnedBlocks::Get().Allocate(device.index(), bytes, memory);
    return Conclude(device, status, memory);
  }

  void Free(Device /*device*/, void* memory, size_t /*bytes*/) override {
    PinnedBlocks::Get().Free(memory);
  }
};

}  // namespace

std::shared_ptr<MemoryResource> NewDeviceMemory() { return std::make_shared<DeviceMemory>(); }
std::shared_ptr<MemoryResource> NewPinnedMemory() { return std::make_shared<PinnedMemory>(); }

}  // namespace eagervm::cuda
