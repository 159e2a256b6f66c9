// Where tensors' memory comes from, and how much of it they may have.
#pragma once

#include <absl/status/status.h>
#include <eagervm/export.h>
#include <eagervm/stream.h>

#include <cstddef>
#include <cstdint>
#include <memory>

namespace eagervm {

// The system allocator beneath the cache. Must be thread-safe.
class EAGERVM_API MemoryResource {
 public:
  virtual ~MemoryResource() = default;
  virtual void* Allocate(Device device, size_t bytes) = 0;  // Aligned to 64 bytes, or null.
  virtual void Free(Device device, void* memory, size_t bytes) = 0;  // May block.
  // Asked when Allocate has returned null: the reason, if that is not a lack of memory.
  virtual absl::Status Fault(Device /*device*/) { return absl::OkStatus(); }
};

// Each device has its own allocator, and these limits to itself.
struct MemoryOptions {
  // Slows the producer: while dropped tensors of more than this many bytes are still in use by
  // queued work, an import or an allocation that needs new memory waits for them.
  uint64_t budget = uint64_t{256} << 20;
  // The most that may be taken from `resource`; 0 is no limit. Sizes count rounded up, to 64 bytes
  // and by less than an eighth.
  uint64_t capacity = 0;
  // Null is the C++ heap for the CPU, and for another device the one in ContextOptions::resources.
  std::shared_ptr<MemoryResource> resource = nullptr;
};

// In bytes, as rounded up. live + pending + cached is what has been taken from the resource.
struct MemoryStats {
  uint64_t live = 0;     // Held by tensors.
  uint64_t pending = 0;  // Dropped, and not reusable until queued work has finished.
  uint64_t cached = 0;
  uint64_t peak = 0;  // Of the three together.
  uint64_t peak_live = 0;
  uint64_t system_allocations = 0;  // A count.
};

}  // namespace eagervm
