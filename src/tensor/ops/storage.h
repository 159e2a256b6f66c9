// The memory behind tensors, and the library's way into a Tensor.
#pragma once

#include <eagervm/tensor/context.h>

#include <atomic>
#include <cassert>
#include <memory>
#include <utility>
#include <variant>

#include "mutex.h"
#include "tensor/ops/layout.h"
#include "tensor/ops/runtime.h"

namespace eagervm::internal {

// What steps find out about a tensor whose size or memory was not known at the call. They share
// this and not the Storage, so that the tensor is dropped at its own place in the submission order.
struct DeferredState {
  Layout layout;  // It is written before either flag is set.
  // Steps may read the layout. If an input turns out to have failed, the Vm skips them.
  std::atomic<bool> resolved = false;
  // Callers may read it too. On a GPU this comes later, once the inputs have proved to be valid.
  std::atomic<bool> known = false;
  std::atomic<char*> data = nullptr;
  DeferredGrant grant;
};

// Thread-safe once its creator has called Init.
class Storage {
 public:
  // The usual kind: a block that an allocator gave at the call.
  struct Allocated {
    Block* block = nullptr;
    Stream home;                       // The stream that may reuse the block at once, if any.
    std::atomic<bool> shared = false;  // Something other than `home` may have used it.
    // For a tensor from Empty: how many bytes the thread that made it has yet to copy in.
    uint64_t unwritten = 0;
  };
  // The step that first writes it allocates it.
  struct Deferred {
    std::shared_ptr<DeferredState> state;
    Object object;
  };
  // It reads another tensor's memory until it is first written; see borrowed.h.
  struct Borrowed : Deferred {
    std::atomic<bool> borrowing = true;
    Mutex mutex;  // Only one thread ends the loan.
  };
  // Another framework's memory.
  struct Imported {
    Import* import = nullptr;
    Object object;  // Whoever holds or uses this puts off the deleter.
    bool read_only = false;
  };
  // It stands for a value while calls are recorded, and has no memory.
  struct Placeholder {
    uint64_t recording = 0;  // The id of the RecordingSink that made it.
    int region = 0;          // That sink numbers its storages from 0.
    Object object;
  };

  Storage(std::shared_ptr<Runtime> runtime, DeviceState& device, Allocator& allocator)
      : runtime_(std::move(runtime)), device_(device), allocator_(allocator) {}
  Storage(const Storage&) = delete;
  ~Storage();

  // Sets the kind. This follows construction so that nothing is acquired for a Storage that the
  // heap then has no room for.
  template <class Kind>
  Kind& Init(char* data = nullptr, uint64_t bytes = 0) {
    assert(std::holds_alternative<std::monostate>(kind_));
    data_ = data;
    bytes_ = bytes;
    return kind_.emplace<Kind>();
  }
  // Null if it is of another kind.
  template <class Kind>
  Kind* As() {
    return std::get_if<Kind>(&kind_);
  }
  Deferred* AsDeferredOrBorrowed() { return As<Borrowed>() ? As<Borrowed>() : As<Deferred>(); }
  DeferredState& deferred_state() {
    assert(AsDeferredOrBorrowed() != nullptr);
    return *AsDeferredOrBorrowed()->state;
  }

  Runtime& runtime() const { return *runtime_; }
  DeviceState& device() const { return device_; }
  Allocator& allocator() const { return allocator_; }
  bool pinned() const { return &allocator_ != &device_.allocator; }
  uint64_t bytes() const { return bytes_; }  // It is 0 unless Allocated or a Placeholder.
  // Null for a Placeholder, and while it is Deferred and has no memory.
  char* base() {
    return data_ == nullptr && AsDeferredOrBorrowed() ? deferred_state().data.load() : data_;
  }

  // The object that stands for all of it. Imports are parts of one object, so this is not for them.
  ObjectRef object() {
    if (const Allocated* own = As<Allocated>()) return own->block->object;
    assert(As<Imported>() == nullptr);
    return As<Placeholder>() ? As<Placeholder>()->object : AsDeferredOrBorrowed()->object;
  }

  // The rule for reusing blocks is in these two functions. A dropped block can be given out again
  // at once only if all its uses were on one stream that runs in order, and only to that stream.
  // Any other block waits until the Vm releases its object.
  static Stream HomeFor(const Stream& stream) { return stream.looks_ahead() ? Stream() : stream; }
  // An unset `stream` stands for a use that no stream orders: a peer's, or the embedder's.
  void NoteUse(const Stream& stream) {
    Allocated* own = As<Allocated>();
    if (own != nullptr && stream != own->home && !own->shared.load()) own->shared.store(true);
  }

 private:
  const std::shared_ptr<Runtime> runtime_;
  DeviceState& device_;
  Allocator& allocator_;  // The device's own, unless this is host memory pinned for a GPU.
  char* data_ = nullptr;
  uint64_t bytes_ = 0;
  std::variant<std::monostate, Allocated, Deferred, Borrowed, Imported, Placeholder> kind_;
};

struct TensorAccess {
  static Tensor Make(std::shared_ptr<Storage> storage, Layout layout) {
    Tensor tensor;
    tensor.storage_ = std::move(storage);
    tensor.layout_ = std::move(layout);
    return tensor;
  }
  static std::shared_ptr<Storage>& StorageOf(Tensor& tensor) { return tensor.storage_; }
  static const std::shared_ptr<Storage>& StorageOf(const Tensor& tensor) { return tensor.storage_; }
  static int& ValueOf(Tensor& tensor) { return tensor.value_; }
  static int ValueOf(const Tensor& tensor) { return tensor.value_; }
  static bool& IsReadOnlyView(Tensor& tensor) { return tensor.read_only_; }
  static Layout& OwnLayout(Tensor& tensor) { return tensor.layout_; }
  static bool& HasDeferredLayout(Tensor& tensor) { return tensor.deferred_layout_; }
  static bool HasDeferredLayout(const Tensor& tensor) { return tensor.deferred_layout_; }
  // Null while it is unknown.
  static const Layout* KnownLayout(const Tensor& tensor) {
    if (!tensor.deferred_layout_) return &tensor.layout_;
    const DeferredState& state = tensor.storage_->deferred_state();
    return state.known.load() ? &state.layout : nullptr;
  }
  static Runtime& RuntimeOf(Context& context) { return *context.runtime_; }
};

inline Storage& StorageOf(const Tensor& tensor) { return *TensorAccess::StorageOf(tensor); }

inline bool IsPlaceholder(const Tensor& tensor) {
  return tensor && StorageOf(tensor).As<Storage::Placeholder>() != nullptr;
}

// Whether it can be an input of a call that goes to `sink`.
inline bool IsUsable(const Tensor& tensor, const CallSink& sink) {
  return tensor && &StorageOf(tensor).runtime() == &sink.runtime() &&
         (!IsPlaceholder(tensor) || sink.records());
}

// Whether its layout or its memory has yet to be found by a step.
inline bool IsUnresolved(const Tensor& tensor) {
  const Storage::Deferred* deferred = StorageOf(tensor).As<Storage::Deferred>();
  return deferred != nullptr &&
         (!deferred->state->known.load() || deferred->state->data.load() == nullptr);
}

inline TensorView ViewOf(const Layout& layout, char* base) {
  return {base != nullptr ? base + layout.offset * SizeOf(layout.dtype) : nullptr, layout.dtype,
          layout.shape, layout.strides};
}

// The tensor's bounding range as an operand, or the whole object if that range covers the storage.
inline ObjectRef OperandOf(const Tensor& tensor) {
  Storage& storage = StorageOf(tensor);
  if (TensorAccess::HasDeferredLayout(tensor)) return storage.object();
  const auto [begin, end] = BoundingRange(*TensorAccess::KnownLayout(tensor));
  if (storage.As<Storage::Imported>()) {
    const auto address = reinterpret_cast<uintptr_t>(storage.base());
    return storage.runtime().foreign_memory.OperandFor({address + begin, address + end});
  }
  const bool covers = begin == 0 && static_cast<uint64_t>(end) == storage.bytes() &&
                      !storage.AsDeferredOrBorrowed();
  return covers ? storage.object() : storage.object().Range(begin, end);
}

// For a call that needs the tensor's address now: waits, if that is not known yet.
absl::Status AwaitMemory(const Tensor& tensor);

// A tensor with contiguous strides, which has no storage yet.
Tensor Unallocated(DType type, DimSpan shape);
// Gives `tensor` a storage whose layout and memory a step will supply.
void MakeDeferred(Tensor& tensor, Runtime& runtime, DeviceState& device, Allocator& allocator);

}  // namespace eagervm::internal
