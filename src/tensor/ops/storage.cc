#include "tensor/ops/storage.h"

#include "status_macros.h"

namespace eagervm::internal {

Storage::~Storage() {
  if (const Allocated* own = As<Allocated>()) {
    allocator_.Free(own->block, own->shared.load() ? Stream() : own->home);
  } else if (Deferred* deferred = AsDeferredOrBorrowed(); deferred && deferred->state) {
    allocator_.DropDeferred(deferred->state->grant, std::move(deferred->object));
  } else if (const Imported* imported = As<Imported>()) {
    runtime_->foreign_memory.DropImport(*imported->import);
  }
}

absl::Status AwaitMemory(const Tensor& tensor) {
  EAGERVM_TRY(tensor.WaitMetadata());
  if (!IsUnresolved(tensor)) return absl::OkStatus();
  Storage& storage = StorageOf(tensor);
  EAGERVM_TRY(storage.runtime().vm->WaitValue(storage.object()));
  return storage.base() != nullptr ? absl::OkStatus()
                                   : absl::FailedPreconditionError("the tensor was never computed");
}

Tensor Unallocated(DType type, DimSpan shape) {
  Tensor tensor;
  SetContiguous(TensorAccess::OwnLayout(tensor), type, shape);
  return tensor;
}

void MakeDeferred(Tensor& tensor, Runtime& runtime, DeviceState& device, Allocator& allocator) {
  auto storage = std::make_shared<Storage>(runtime.shared_from_this(), device, allocator);
  auto& [state, object] = storage->Init<Storage::Deferred>();
  state = std::make_shared<DeferredState>();
  state->grant.for_lease_holder = allocator.scarce() && runtime.vm->holdups().by_caller;
  object = runtime.vm->NewObject(
      {.on_release = [&allocator, state = state] { allocator.FreeDeferred(state->grant); }});
  TensorAccess::StorageOf(tensor) = std::move(storage);
  TensorAccess::HasDeferredLayout(tensor) = true;
}

// If the allocator leaves the allocation to the step, the storage is deferred and its layout known.
absl::Status CallSink::Allocate(Tensor& tensor, DeviceState& device, Allocator& allocator,
                                uint64_t bytes, const Stream& stream, Timing timing) {
  auto storage = std::make_shared<Storage>(runtime_.shared_from_this(), device, allocator);
  const Stream home = Storage::HomeFor(stream);
  EAGERVM_ASSIGN(Block* const block, allocator.Allocate(bytes, home, timing));
  if (block == nullptr) [[unlikely]] {
    MakeDeferred(tensor, runtime_, device, allocator);
    DeferredState& state = StorageOf(tensor).deferred_state();
    state.layout = TensorAccess::OwnLayout(tensor);
    state.known = state.resolved = true;
    return absl::OkStatus();
  }
  auto& own = storage->Init<Storage::Allocated>(block->data, bytes);
  own.block = block;
  own.home = home;
  TensorAccess::StorageOf(tensor) = std::move(storage);
  return absl::OkStatus();
}

}  // namespace eagervm::internal
