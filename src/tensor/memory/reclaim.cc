// How an Allocator's dropped blocks reach other streams, and the system.
#include <algorithm>
#include <functional>
#include <new>
#include <utility>

#include "keep.h"
#include "tensor/memory/allocator.h"

namespace eagervm::internal {

void Allocator::Retire(Block* block) {
  if (!block->object) return Return(block);  // The Vm had none to give, so nothing has used it.
  *block->returns = block;
  const Object last = std::move(block->object);  // The block may be reused as soon as this goes.
}

void Allocator::RetireCached() {
  Block* list = nullptr;
  {
    const Lock lock(mutex_);
    list = cache_.TakeAllOfStreams();
    if (list == nullptr) return;
    ++retiring_;
    for (Block* block = list; block != nullptr; block = block->next) {
      stats_.cached -= block->size;
      NotePending(*block);
    }
  }
  // A block that may have been cut or merged has no object, or one that is newer than its uses.
  Block* cut = nullptr;
  while (list != nullptr) {
    Block* block = std::exchange(list, list->next);
    const bool last_of_stream = list == nullptr || list->stream.id() != block->stream.id();
    if (!block->object || (options_.capacity == 0 && !block->small)) {
      block->next = std::exchange(cut, block);
    } else {
      Retire(block);
    }
    if (last_of_stream && cut != nullptr) RetireAfterStream(std::exchange(cut, nullptr));
  }
  --retiring_;
}

// The blocks are pending, and return when all that their one stream has been given is finished.
void Allocator::RetireAfterStream(Block* list) {
  const Stream stream = list->stream;
  try {
    vm_.ReleaseAfter(stream, [this, list]() mutable {
      while (list != nullptr) Return(std::exchange(list, list->next));
    });
  } catch (const std::bad_alloc&) {
    const Lock lock(mutex_);
    while (list != nullptr) {
      NoteNotPending(*list);
      stats_.cached += list->size;
      cache_.Put(std::exchange(list, list->next), stream);
    }
  }
}

// Lets any stream have the blocks that are cached now, once their own streams have finished with
// them. Those may go on reusing them meanwhile. So a stream that is idle or released pins nothing.
void Allocator::ShareCached(const Stream& except) {
  std::vector<Stream> streams;
  const uint64_t epoch = [&] {
    const Lock lock(mutex_);
    return cache_.EndEpoch(except, streams);
  }();
  for (const Stream& stream : streams) {
    vm_.ReleaseAfter(stream, [this, stream, epoch] {
      const Lock inner(mutex_);
      cache_.Share(stream, epoch);
    });
  }
}

void Allocator::Return(Block* block) {
  const size_t size = block->size;
  {
    const Lock lock(mutex_);
    NoteNotPending(*block);
    const auto holds = [block](const void* address) {
      return !std::less()(address, static_cast<const void*>(block->data)) &&
             std::less()(address, static_cast<const void*>(block->data + block->size));
    };
    if (std::ranges::any_of(abandoned_, holds)) {
      NoteLive(size);
      return KeepForever(block);
    }
    stats_.cached += size;
    cache_.Put(block, {});
  }
  budget_queue_.NoteReturned(size);
  room_queue_.NoteReturned(size);
  if (closed_) FreeUnused();
}

void Allocator::FreeUnused() {
  const Lock system_lock(system_mutex_);
  Block* list = nullptr;
  {
    const Lock lock(mutex_);
    list = cache_.TakeUnusedAllocations();
    for (const Block* block = list; block != nullptr; block = block->next) {
      stats_.cached -= block->size;
    }
  }
  while (list != nullptr) {
    const std::unique_ptr<Block> block(std::exchange(list, list->next));
    if (block->small) {
      --small_allocations_;
      small_bytes_ -= block->size;
    }
    options_.resource->Free(device_, block->data, block->size);
  }
}

bool Allocator::IsOverfull() const {
  const Lock lock(mutex_);
  return stats_.cached > std::max(options_.budget, stats_.peak_live);
}

void Allocator::Abandon(const void* address) {
  const Lock lock(mutex_);
  abandoned_.push_back(address);
}

absl::Status Allocator::Trim() {
  RetireCached();
  const auto awaited = [this] {
    const uint64_t pending = stats().pending;
    return pending - std::min(pending, awaiting_peers_.load());
  };
  const uint64_t enough = room_queue_.bytes_returned() + awaited();
  // Other threads may go on dropping blocks, so it is enough that as much has returned.
  const auto retry = [&] { return awaited() == 0 || room_queue_.bytes_returned() >= enough; };
  // No allocation waits behind this.
  WaitQueue alone(vm_, "memory to trim", simulated_, /*strict=*/false);
  absl::Status status = alone.Wait({0, retry, [] { return false; }, kPatienceToDefer}).status();
  FreeUnused();
  return status;
}

void Allocator::Close() {
  if (vm_.InForkedChild()) return;
  closed_ = true;
  RetireCached();
  FreeUnused();
}

}  // namespace eagervm::internal
