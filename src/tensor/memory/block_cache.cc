#include "tensor/memory/block_cache.h"

#include <algorithm>
#include <bit>
#include <cassert>
#include <utility>

namespace eagervm::internal {
namespace {

// GPU libraries are fastest on memory of this alignment.
constexpr size_t kPreferredAlignment = 256;

int StepBits(size_t bytes) { return std::max(static_cast<int>(std::bit_width(bytes - 1)) - 4, 6); }

// Of a rounded size below kLargeBlock.
size_t ClassOf(size_t size) {
  const int bits = StepBits(size);
  return (bits - 6) * 8 + (size >> bits) - 1;
}

bool IsIndexed(const Block* block) { return block != nullptr && block->entry.empty(); }
bool IsWhole(const Block& block) { return block.before == nullptr && block.after == nullptr; }

void Push(Block*& list, Block* block) { block->next = std::exchange(list, block); }
Block* Pop(Block*& list) { return list != nullptr ? std::exchange(list, list->next) : nullptr; }

}  // namespace

size_t RoundSize(size_t bytes) {
  bytes = std::max<size_t>(bytes, 1);
  const size_t step = size_t{1} << (bytes < kLargeBlock ? StepBits(bytes) : 12);
  return (bytes + step - 1) & ~(step - 1);
}

Block::Block() {
  Index source;
  entry = source.extract(source.emplace().first);
}

void BlockCache::Insert(Block::Index& index, Block* block) {
  assert(!IsIndexed(block));
  block->entry.value() = {block->size, block->data, block};
  index.insert(std::exchange(block->entry, {}));
}

void BlockCache::Erase(Block::Index& index, Block* block) {
  block->entry = index.extract({block->size, block->data, block});
  assert(!block->entry.empty());
}

Block* BlockCache::BestFit(const Block::Index& index, size_t size) {
  const auto fit = index.lower_bound({size, nullptr, nullptr});
  return fit != index.end() ? std::get<Block*>(*fit) : nullptr;
}

// Takes `size` bytes of `block`, and leaves the rest of it in `index`.
Block* BlockCache::Cut(Block::Index& index, Block* block, size_t size) {
  assert(block->size >= size);
  if (block->size == size) {
    Erase(index, block);
    return block;
  }
  auto* part = new Block;
  Erase(index, block);
  block->object.Reset();
  part->small = block->small;
  part->size = size;
  block->size -= size;
  if (size % kPreferredAlignment == 0) {
    part->data = std::exchange(block->data, block->data + size);
    part->before = std::exchange(block->before, part);
    part->after = block;
    if (part->before != nullptr) part->before->after = part;
  } else {  // From the end, so that the rest stays aligned.
    part->data = block->data + block->size;
    part->after = std::exchange(block->after, part);
    part->before = block;
    if (part->after != nullptr) part->after->before = part;
  }
  Insert(index, block);
  return part;
}

// Neither may be in an index or a bin.
void BlockCache::Absorb(Block* block, Block* neighbour) {
  assert(neighbour == block->before || neighbour == block->after);
  block->object.Reset();
  if (neighbour == block->before) {
    block->data = neighbour->data;
    block->before = neighbour->before;
    if (block->before != nullptr) block->before->after = block;
  } else {
    block->after = neighbour->after;
    if (block->after != nullptr) block->after->before = block;
  }
  block->size += neighbour->size;
  delete neighbour;
}

void BlockCache::AddShelf(const Stream& stream) {
  const size_t id = stream.id();
  if (id >= by_stream_.size()) by_stream_.resize(id + 1);
  stocked_.reserve(by_stream_.capacity());
  changed_.reserve(by_stream_.capacity());
  by_stream_[id] = std::make_unique<Shelf>();
}

Block* BlockCache::Take(size_t size, const Stream& stream) {
  if (stream && (stream.id() >= std::ssize(by_stream_) || by_stream_[stream.id()] == nullptr)) {
    AddShelf(stream);
  }
  Shelf& own = ShelfOf(stream);
  if (size < kLargeBlock) {
    const size_t size_class = ClassOf(size);
    if (Block* block = Pop(own.bins[size_class])) return block;
    if (Block* block = Pop(unused_.bins[size_class])) return block;
    Block* spare = BestFit(spare_, size);
    return spare != nullptr ? Cut(spare_, spare, size) : nullptr;
  }
  Block* block = BestFit(own.large, size);
  if (Block* other = BestFit(unused_.large, size); !block || (other && other->size < block->size)) {
    block = other;
  }
  if (block == nullptr || (!splits_ && block->size != size)) return nullptr;
  return Cut(ShelfOf(block->stream).large, block, size);
}

void BlockCache::Put(Block* block, const Stream& stream) {
  block->stream = stream;
  block->epoch = epoch_;
  Shelf& shelf = ShelfOf(stream);
  if (stream) {
    shelf.stream = stream;
    if (!std::exchange(shelf.stocked, true)) stocked_.push_back(&shelf);
    if (!std::exchange(shelf.changed, true)) changed_.push_back(&shelf);
  } else {
    block->object.Reset();
  }
  block->small ? Push(shelf.bins[ClassOf(block->size)], block) : MergeAndInsert(block);
}

// For a large block. What is merged with a stream's block belongs to that stream.
void BlockCache::MergeAndInsert(Block* block) {
  for (Block* other : {block->before, block->after}) {
    if (!IsIndexed(other)) continue;
    if (other->stream && block->stream && other->stream.id() != block->stream.id()) continue;
    Erase(ShelfOf(other->stream).large, other);
    if (!block->stream) {
      block->stream = other->stream;
      block->epoch = other->epoch;
    } else if (other->stream) {
      block->epoch = std::max(block->epoch, other->epoch);
    }
    Absorb(block, other);
  }
  Insert(ShelfOf(block->stream).large, block);
}

// Moves the blocks that are wanted from `shelf` to the front of `list`, and returns that.
Block* BlockCache::TakeIf(Shelf& shelf, Block* list, absl::FunctionRef<bool(const Block&)> wanted) {
  for (Block*& bin : shelf.bins) {
    for (Block** link = &bin; *link != nullptr;) {
      if (wanted(**link)) {
        Push(list, Pop(*link));
      } else {
        link = &(*link)->next;
      }
    }
  }
  for (auto entry = shelf.large.begin(); entry != shelf.large.end();) {
    Block* block = std::get<Block*>(*entry++);
    if (!wanted(*block)) continue;
    Erase(shelf.large, block);
    Push(list, block);
  }
  return list;
}

Block* BlockCache::TakeAllOfStreams() {
  Block* taken = nullptr;
  for (Shelf* shelf : stocked_) {
    taken = TakeIf(*shelf, taken, [](const Block&) { return true; });
    shelf->stocked = false;
  }
  for (Shelf* shelf : changed_) shelf->changed = false;
  stocked_.clear();
  changed_.clear();
  return taken;
}

Block* BlockCache::TakeUnusedAllocations() {
  Block* taken = nullptr;
  Block* free = TakeIf(unused_, nullptr, [](const Block& b) { return b.small || IsWhole(b); });
  // Small blocks leave their size classes only here, so that a segment can become whole again.
  while (Block* block = Pop(free)) {
    for (Block* other : {block->before, block->after}) {
      if (!IsIndexed(other)) continue;
      Erase(spare_, other);
      Absorb(block, other);
    }
    IsWhole(*block) ? Push(taken, block) : Insert(spare_, block);
  }
  // A new segment stays uncut if a block that fits came back while the system was being asked.
  for (auto entry = spare_.begin(); entry != spare_.end();) {
    Block* block = std::get<Block*>(*entry++);
    if (!IsWhole(*block)) continue;
    Erase(spare_, block);
    Push(taken, block);
  }
  return taken;
}

uint64_t BlockCache::EndEpoch(const Stream& except, std::vector<Stream>& streams) {
  const auto named = [&](const Shelf* shelf) { return shelf->stream != except; };
  streams.reserve(std::ranges::count_if(changed_, named));
  for (Shelf* shelf : changed_) {
    if (!named(shelf)) continue;
    streams.push_back(shelf->stream);
    shelf->changed = false;
  }
  std::erase_if(changed_, named);
  return epoch_++;
}

void BlockCache::Share(const Stream& stream, uint64_t epoch) {
  Block* idle = TakeIf(ShelfOf(stream), nullptr, [=](const Block& b) { return b.epoch <= epoch; });
  while (Block* block = Pop(idle)) Put(block, {});
}

}  // namespace eagervm::internal
