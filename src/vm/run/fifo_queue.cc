#include "vm/run/fifo_queue.h"

#include <algorithm>

namespace eagervm::internal {

FifoQueue::FifoQueue(Options options, QueueContext& context)
    : Queue(std::move(options), context),
      // Launches, callbacks and a thread's only stream gain nothing from a leader.
      Claimable(this->options().runs_brief_inline ? kTinyStep : Clock::duration(),
                {&published(), 1}, &published()) {}

Entry& FifoQueue::Push(Message& message, uint64_t order, const Waits& waits, Inference* inference) {
  const size_t bytes = message.size();
  const size_t most = 2 * sizeof(Entry) + waits.size() * sizeof(Point) + bytes;
  if (room_ < most) [[unlikely]] {
    Grow(most);
  }
  Entry& entry = *tail_;
  entry.num_waits = 0;
  for (Point wait : waits) {
    if (Queue* other = QueueOf(wait)) {  // An earlier entry may have had this wait already.
      const uint32_t index = other->options().index;
      if (waited_for_.size() <= index) waited_for_.resize(index + 1);
      if (waited_for_[index] >= wait.number) continue;
      if (options().order != Order::kLookAhead) waited_for_[index] = wait.number;
      wait = other->WaitFor(wait.number, this);
    }
    *entry.waits().end() = wait;
    ++entry.num_waits;
  }
  Fill(entry, message, bytes, order, inference);
  ++next_.number;
  tail_ = entry.end();
  room_ -= entry.size;
  return entry;
}

void FifoQueue::Grow(size_t bytes) {
  Vector<Chunk>& spare = context_.spare_chunks;
  Chunk chunk;
  chunk.capacity = std::max(kChunkBytes, bytes);
  if (chunk.capacity == kChunkBytes && !spare.empty()) {
    chunk = std::move(spare.back());
    spare.pop_back();
  } else {
    chunk.bytes =
        RetryAllocation([&] { return std::make_unique_for_overwrite<char[]>(chunk.capacity); });
  }
  chunk.first = pushed_ + 1;
  tail_->size = 0;
  tail_->next_chunk = reinterpret_cast<Entry*>(chunk.bytes.get());
  tail_ = tail_->next_chunk;
  room_ = chunk.capacity;
  chunks_.push_back(std::move(chunk));
}

void FifoQueue::Refresh() {
  Vector<Chunk>& spare = context_.spare_chunks;
  Queue::Refresh();
  // A chunk is in use until its end mark has been followed, to the first entry of the next.
  for (; chunks_.size() > 1 && finished().KnownToReach(chunks_[1].first); chunks_.pop_front()) {
    if (chunks_.front().capacity == kChunkBytes && spare.size() < kSpareChunks) {
      spare.push_back(std::move(chunks_.front()));
    }
  }
}

void FifoQueue::ForEachUnfinished(Visitor visit) {
  if (chunks_.empty()) return;
  auto* entry = reinterpret_cast<Entry*>(chunks_.front().bytes.get());
  for (uint64_t number = chunks_.front().first; number <= pushed_; ++number) {
    entry = entry->Resolve();
    if (number > finished().count()) visit(*entry, {&finished(), number}, Activity(number));
    entry = entry->end();
  }
}

}  // namespace eagervm::internal
