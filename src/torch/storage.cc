#include "storage.h"

#include <ATen/EmptyTensor.h>
#include <c10/core/CachingDeviceAllocator.h>

#include <map>

#include "../mutex.h"
#include "device.h"
#include "runtime.h"

namespace eagervm::pytorch {
namespace {

// Addresses are taken in turn from a range that no process can map.
constexpr uintptr_t kFirstAddress = uintptr_t{1} << 62;
constexpr uintptr_t kAlignment = 64;

class Allocator final : public c10::DeviceAllocator {
 public:
  static Allocator& Get() {
    static auto* const allocator = new Allocator;  // Tensors may be freed until the process ends.
    return *allocator;
  }

  c10::DataPtr Wrap(c10::Storage memory) {
    Vm& vm = GetVm();
    if (vm.InForkedChild()) Check(vm.Synchronize());  // It fails, and says why.
    const size_t bytes = memory.nbytes();
    auto* const buffer = new Buffer{vm.NewObject(), std::move(memory)};
    const internal::Lock lock(mutex_);
    buffer->address = kFirstAddress + next_offset_;
    next_offset_ = (next_offset_ + (bytes / kAlignment + 1) * kAlignment) % kFirstAddress;
    buffers_.emplace_hint(buffers_.end(), buffer->address, std::pair(buffer, bytes));
    bytes_.increase(bytes);
    return {bytes != 0 ? reinterpret_cast<void*>(buffer->address) : nullptr, buffer, Free,
            TheDevice()};
  }

  static void Free(void* context) {
    if (InForkedChild()) return;  // A thread of the parent may have held the mutex.
    const std::unique_ptr<Buffer> buffer(static_cast<Buffer*>(context));
    Allocator& self = Get();
    const internal::Lock lock(self.mutex_);
    self.bytes_.decrease(self.buffers_.extract(buffer->address).mapped().second);
  }

  // Pickling wraps a storage's bare address in a tensor of its own.
  Buffer& Find(const c10::Storage& storage) {
    if (InForkedChild()) Check(GetVm().Synchronize());
    if (storage.nbytes() == 0) {  // It has no address.
      static const auto* const empty = new c10::Storage(NewStorage(UnallocatedMemory(0)));
      return BufferOf(*empty);
    }
    const internal::Lock lock(mutex_);
    const auto found = buffers_.find(reinterpret_cast<uintptr_t>(storage.data()));
    TORCH_CHECK(found != buffers_.end() && storage.nbytes() <= found->second.second,
                "This tensor's memory was not allocated by evm.");
    return *found->second.first;
  }

  void MarkLost(Judge judge) {
    std::vector<std::tuple<uintptr_t, Object, uint64_t>> candidates;
    internal::UniqueLock lock(mutex_);
    for (const auto& [address, entry] : buffers_) {
      const Buffer& buffer = *entry.first;
      if (buffer.lost_to == nullptr)
        candidates.emplace_back(address, buffer.object, buffer.made_after);
    }
    lock.unlock();
    for (const auto& [address, object, made_after] : candidates) {
      const char* const failed_operator = judge(object, made_after);
      if (failed_operator == nullptr) continue;
      const internal::Lock again(mutex_);
      if (buffers_.contains(address)) buffers_[address].first->lost_to = failed_operator;
    }
  }

  c10::DataPtr allocate(size_t bytes) override {
    return Wrap({c10::Storage::use_byte_size_t(), static_cast<int64_t>(bytes), KernelAllocator(),
                 /*resizable=*/true});
  }
  void copy_data(void* /*to*/, const void* /*from*/, size_t /*bytes*/) const override {
    TORCH_CHECK_NOT_IMPLEMENTED(false, "evm has no copy-on-write storages.");
  }
  bool initialized() override { return Started() && !InForkedChild(); }
  void emptyCache(c10::MempoolId_t /*pool*/) override {}
  void recordStream(const c10::DataPtr& /*data*/, c10::Stream /*stream*/) override {}
  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex /*index*/) override {
    const internal::Lock lock(mutex_);
    c10::CachingDeviceAllocator::DeviceStats stats;
    stats.allocated_bytes[0] = stats.reserved_bytes[0] = bytes_;
    return stats;
  }
  void resetAccumulatedStats(c10::DeviceIndex /*index*/) override {
    const internal::Lock lock(mutex_);
    bytes_.reset_accumulated();
  }
  void resetPeakStats(c10::DeviceIndex /*index*/) override {
    const internal::Lock lock(mutex_);
    bytes_.reset_peak();
  }

 private:
  internal::Mutex mutex_;
  uintptr_t next_offset_ ABSL_GUARDED_BY(mutex_) = 0;
  // With their sizes, by address.
  std::map<uintptr_t, std::pair<Buffer*, size_t>> buffers_ ABSL_GUARDED_BY(mutex_);
  c10::CachingAllocator::Stat bytes_ ABSL_GUARDED_BY(mutex_);
};

at::Tensor WithLayout(at::Tensor tensor, const at::Tensor& layout) {
  CopyLayout(layout, tensor);
  if (layout.unsafeGetTensorImpl()->is_wrapped_number())
    tensor.unsafeGetTensorImpl()->set_wrapped_number(true);
  return tensor;
}

}  // namespace

Buffer& BufferOf(const c10::Storage& storage) {
  Buffer* const own = storage.data_ptr().cast_context<Buffer>(Allocator::Free);
  return own != nullptr ? *own : Allocator::Get().Find(storage);
}

void MarkLostBuffers(Judge judge) { Allocator::Get().MarkLost(judge); }

c10::Allocator* DeviceAllocator() { return &Allocator::Get(); }

c10::Storage NewStorage(c10::Storage memory) {
  const size_t bytes = memory.nbytes();
  return {c10::Storage::use_byte_size_t(), bytes, Allocator::Get().Wrap(std::move(memory)),
          DeviceAllocator(), /*resizable=*/true};
}

c10::Storage UnallocatedMemory(size_t bytes) {
  static const c10::Device device = KernelAllocator()->allocate(0).device();
  return {c10::Storage::use_byte_size_t(), bytes, c10::DataPtr(nullptr, device), KernelAllocator(),
          /*resizable=*/true};
}

void EnsureAllocated(const c10::Storage& memory) {
  if (memory.data() != nullptr) return;
  memory.set_data_ptr_noswap(KernelAllocator()->allocate(memory.nbytes()));
}

void ReplaceMemory(const c10::Storage& storage, c10::Storage memory) {
  const size_t bytes = memory.nbytes();
  storage.set_data_ptr_noswap(Allocator::Get().Wrap(std::move(memory)));
  storage.set_nbytes(bytes);
}

void ResizeStorage(const c10::Storage& storage, size_t bytes) {
  TORCH_CHECK(storage.resizable(), "Trying to resize storage that is not resizable");
  const c10::Storage resized(c10::Storage::use_byte_size_t(), static_cast<int64_t>(bytes),
                             DeviceAllocator());
  const auto kept = static_cast<int64_t>(std::min(bytes, storage.nbytes()));
  if (kept != 0) BytesOf(resized).narrow(0, 0, kept).copy_(BytesOf(storage).narrow(0, 0, kept));
  storage.set_data_ptr_noswap(std::move(resized.mutable_data_ptr()));
  storage.set_nbytes(bytes);
}

at::Tensor BytesOf(const c10::Storage& storage) {
  return DeviceTensor(storage,
                      at::detail::empty_meta({static_cast<int64_t>(storage.nbytes())}, at::kByte));
}

void SetLayout(const at::Tensor& tensor, at::IntArrayRef sizes, at::IntArrayRef strides,
               int64_t offset) {
  at::detail::check_size_nonnegative(sizes);
  TORCH_CHECK(std::ranges::all_of(strides, [](int64_t stride) { return stride >= 0; }),
              "Negative strides are not supported.");
  const size_t item = tensor.itemsize();
  const size_t bytes = strides.empty()
                           ? at::detail::computeStorageNbytesContiguous(sizes, item, offset)
                           : at::detail::computeStorageNbytes(sizes, strides, item, offset);
  if (c10::multiply_integers(sizes) != 0 && bytes > tensor.storage().nbytes()) {
    ResizeStorage(tensor.storage(), bytes);
  }
  c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  strides.empty() ? impl.set_sizes_contiguous(sizes) : impl.set_sizes_and_strides(sizes, strides);
  impl.set_storage_offset(offset);
}

at::Tensor DeviceTensor(c10::Storage storage, const at::Tensor& layout) {
  const c10::DispatchKeySet keys(c10::DispatchKey::PrivateUse1);
  return WithLayout(
      at::detail::make_tensor<c10::TensorImpl>(std::move(storage), keys, layout.dtype()), layout);
}

at::Tensor KernelTensor(c10::Storage memory, const at::Tensor& layout) {
  // This constructor leaves out autograd's keys and version counter.
  return WithLayout(
      at::detail::make_tensor<c10::TensorImpl>(c10::TensorImpl::VIEW, std::move(memory),
                                               c10::DispatchKeySet(kKernelKey), layout.dtype()),
      layout);
}

void CopyLayout(const at::Tensor& from, const at::Tensor& to) {
  to.unsafeGetTensorImpl()->set_sizes_and_strides(from.sizes(), from.strides(),
                                                  from.storage_offset());
  if (from.is_conj() != to.is_conj()) to._set_conj(from.is_conj());
  if (from.is_neg() != to.is_neg()) to._set_neg(from.is_neg());
}

bool SameLayout(const at::Tensor& a, const at::Tensor& b) {
  return a.sizes() == b.sizes() && a.strides() == b.strides() &&
         a.storage_offset() == b.storage_offset() && a.dtype() == b.dtype() &&
         a.is_conj() == b.is_conj() && a.is_neg() == b.is_neg();
}

}  // namespace eagervm::pytorch
