#include "tensor/ops/foreign_memory.h"

#include <absl/cleanup/cleanup.h>
#include <absl/container/inlined_vector.h>

#include <atomic>
#include <new>
#include <utility>

#include "status_macros.h"
#include "tensor/ops/runtime.h"
#include "tensor/ops/storage.h"

namespace eagervm::internal {

// It outlives its Storage, and deletes itself.
struct Import {
  void Release() {
    if (--holds != 0) return;
    const std::unique_ptr<Import> self(this);
    const absl::Cleanup uncount = [this] {
      if (const auto alive = runtime.lock()) allocator.RemovePendingImport(pending, epoch);
    };
    deleter();
  }

  Interval addresses;
  std::weak_ptr<Runtime> runtime;  // It owns the allocator.
  Allocator& allocator;
  absl::AnyInvocable<void()> deleter;
  // One for the storage's object, and one for the work on the addresses.
  std::atomic<int> holds = 2;
  // What counts against the budget, from the drop until the deleter has run.
  uint64_t pending = 0;
  uint64_t epoch = 0;
};

Interval AddressesOf(const Import& import) { return import.addresses; }

absl::Status ForeignMemory::AddImport(Storage& storage, char* data, Interval addresses,
                                      bool read_only, absl::AnyInvocable<void()> deleter) {
  EAGERVM_TRY(storage.allocator().AwaitBudget());
  if (!has_metadata_.load()) {
    // Otherwise the first writer of an import would set the metadata of them all, and could fail
    // it. Nothing is imported at address 0, so no import is poisoned if this is cancelled.
    EAGERVM_TRY(vm_.Submit(vm_.control_stream(),
                           {.name = "imports", .overwrites = {OperandFor({0, 1})}}, [] {}));
    has_metadata_.store(true);
  }
  std::unique_ptr<Import> import(new Import{addresses, storage.runtime().weak_from_this(),
                                            storage.allocator(), std::move(deleter)});
  // Set last, so that an import that fails is not deleted.
  const auto accepted = std::make_shared<Import*>();
  Object object = vm_.NewObject({.on_release = [accepted] {
    if (*accepted != nullptr) (*accepted)->Release();
  }});
  if (!object) return absl::ResourceExhaustedError("the Vm could not make an object");
  const Lock lock(mutex_);
  imported_.Insert(addresses);
  *accepted = import.release();
  storage.Init<Storage::Imported>(data) = {*accepted, std::move(object), read_only};
  return absl::OkStatus();
}

void ForeignMemory::DropImport(Import& import) noexcept {
  if (vm_.InForkedChild()) return;
  // Held until the Vm has been told, so that a new import of these addresses comes after that.
  const Lock lock(mutex_);
  imported_.Erase(import.addresses);
  try {
    // Poison lies on addresses, and goes with the last import that covers them.
    absl::InlinedVector<ObjectRef, 2> vacated;
    imported_.ForEachGap(import.addresses,
                         [&](Interval gap) { vacated.push_back(OperandFor(gap)); });
    uint64_t bytes = 0;
    for (const ObjectRef& gap : vacated) bytes += gap.range_end() - gap.range_begin();
    import.epoch = import.allocator.AddPendingImport(bytes);
    import.pending = bytes;
    // After shutdown this runs here. The storage's object still keeps the deleter from running.
    vm_.ReleaseAfter(OperandFor(import.addresses), [&import] { import.Release(); }, vacated);
  } catch (const std::bad_alloc&) {
    // Work may still be using the memory, so its deleter must never run.
    import.allocator.RemovePendingImport(import.pending, import.epoch);
  }
}

ForeignMemory::Exports::iterator ForeignMemory::AddExport(const std::shared_ptr<Storage>& storage) {
  const Lock lock(mutex_);
  return exported_.emplace(reinterpret_cast<uintptr_t>(storage->base()), storage);
}

void ForeignMemory::DropExport(Exports::iterator entry) {
  if (vm_.InForkedChild()) return;
  Exports::node_type dropped;  // Its storage may not be destroyed under the lock.
  const Lock lock(mutex_);
  dropped = exported_.extract(entry);
}

std::shared_ptr<Storage> ForeignMemory::FindExport(Interval addresses) {
  const Lock lock(mutex_);
  auto found = exported_.upper_bound(addresses.begin);
  if (found == exported_.begin()) return nullptr;
  Storage& storage = *(--found)->second;
  const uint64_t size = storage.As<Storage::Allocated>()
                            ? storage.bytes()
                            : storage.deferred_state().grant.block->size;
  return addresses.end <= found->first + size ? found->second : nullptr;
}

}  // namespace eagervm::internal
