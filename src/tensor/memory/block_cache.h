// Free blocks of one device, filed by who may use them. Not thread-safe. Only Take allocates, so
// memory can be given back while the heap is full.
#pragma once

#include <absl/functional/function_ref.h>
#include <eagervm/object.h>
#include <eagervm/stream.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <set>
#include <tuple>
#include <vector>

namespace eagervm::internal {

// Blocks from this size up are cut from and merged into their neighbours. Smaller ones are reused
// at the same size class, which takes a few instructions. They are cut only from segments, which
// are allocations made for small blocks, so that none keeps a large allocation from being freed.
inline constexpr size_t kLargeBlock = 1 << 20;

// Rounds up to a size class: a multiple of 64 bytes, eight to each doubling below kLargeBlock.
size_t RoundSize(size_t bytes);

struct Block {
  using Index = std::set<std::tuple<size_t, char*, Block*>>;  // By size, then by address.

  Block();

  char* data = nullptr;
  size_t size = 0;
  bool small = false;       // It is a small block, a segment, or a part of a segment.
  Block* before = nullptr;  // Its neighbours in the same system allocation.
  Block* after = nullptr;

  // What instructions name. It stays with a block that its stream reuses as it is. When it is
  // released, the block in `returns`, if any, goes back to the cache.
  Object object;
  std::shared_ptr<Block*> returns;

  // While cached: the stream that may still be using it, and so the only one that may have it next.
  // Unset if nothing uses it, and then it has no object.
  Stream stream;
  uint64_t epoch = 0;      // The cache's or the Backlog's, when the block was put there.
  Block* next = nullptr;   // In its bin, or in a list that the cache has handed out.
  Index::node_type entry;  // Its place for an Index. Empty while it is in one.
};

class BlockCache {
 public:
  // Without `splits` a large block serves only its own size, so nothing is lost to fragments.
  explicit BlockCache(bool splits) : splits_(splits) {}

  // A block that `stream` may use, of exactly `size`, or null.
  Block* Take(size_t size, const Stream& stream);
  // `stream` must be unset, or have been given to Take before.
  void Put(Block* block, const Stream& stream);
  void PutSegment(Block* segment) { Insert(spare_, segment); }

  // These return lists linked by Block::next.
  Block* TakeAllOfStreams();       // Those of one stream are together.
  Block* TakeUnusedAllocations();  // Those that are free as a whole.

  // Ends the epoch, and returns its number. `streams` receives those, other than `except`, that
  // have cached a block since they were last named here.
  uint64_t EndEpoch(const Stream& except, std::vector<Stream>& streams);
  // Lets any stream have what `stream` cached up to that epoch. Its work until then must be over.
  void Share(const Stream& stream, uint64_t epoch);

 private:
  static constexpr size_t kNumClasses = 96;
  // A released stream's id passes to a new stream that follows its work, so they share a shelf.
  struct Shelf {
    std::array<Block*, kNumClasses> bins = {};  // Of small blocks, by size class.
    Block::Index large;
    Stream stream;
    bool stocked = false;  // It is in `stocked_`.
    bool changed = false;  // It is in `changed_`.
  };

  static void Insert(Block::Index& index, Block* block);
  static void Erase(Block::Index& index, Block* block);
  static Block* BestFit(const Block::Index& index, size_t size);
  static Block* Cut(Block::Index& index, Block* block, size_t size);
  static void Absorb(Block* block, Block* neighbour);
  static Block* TakeIf(Shelf& shelf, Block* list, absl::FunctionRef<bool(const Block&)> wanted);
  Shelf& ShelfOf(const Stream& stream) { return stream ? *by_stream_[stream.id()] : unused_; }
  void AddShelf(const Stream& stream);
  void MergeAndInsert(Block* block);

  const bool splits_;
  Shelf unused_;
  Block::Index spare_;  // The parts of segments that are in no size class.
  std::vector<std::unique_ptr<Shelf>> by_stream_;
  // Each of these has room for every shelf.
  std::vector<Shelf*> stocked_;  // Those that may hold a block.
  std::vector<Shelf*> changed_;  // Those that EndEpoch has yet to name.
  uint64_t epoch_ = 0;
};

}  // namespace eagervm::internal
