#include "profile/recorder.h"

#include <algorithm>
#include <utility>

namespace eagervm::internal {

// The buffer is handed to its reader in blocks of this size, which hold any event but one with a
// huge supplement. One part in kAnnotationShare is for ranges and counters.
constexpr uint64_t kEventBlockBytes = 2 << 20;
constexpr uint64_t kAnnotationShare = 4;

Recorder::Recorder(uint64_t max_bytes) : max_annotation_bytes_(max_bytes / kAnnotationShare) {
  const uint64_t bytes = max_bytes - max_annotation_bytes_;
  const uint64_t block_bytes = std::min(bytes, kEventBlockBytes);
  for (uint64_t i = 0; i < bytes / block_bytes; ++i) {
    // Written now, since a page fault would cost more than the events on the page.
    blocks_.emplace_back().bytes.resize(block_bytes);
    free_.push_back(&blocks_.back());
  }
  origin =
      NowInTicks();  // Last, so that a recording does not begin with the time those pages took.
  origin_us = std::chrono::duration_cast<std::chrono::microseconds>(
                  std::chrono::system_clock::now().time_since_epoch())
                  .count();
}

bool Recorder::NextBlock(size_t bytes) {
  const Lock lock(mutex_);
  if (free_.empty() || bytes > free_.back()->bytes.size()) {
    ++dropped_;
    return false;
  }
  tail_ = filled_.emplace_back(free_.back());
  free_.pop_back();
  tail_->used.store(0);
  room_ = tail_->bytes.size();
  return true;
}

void Recorder::Annotate(const Annotation& annotation) {
  if (annotation.start < origin) return;
  const uint64_t bytes = sizeof(Annotation) + annotation.name.size() + annotation.detail.size();
  const Lock lock(mutex_);
  if (annotation_bytes_ + bytes > max_annotation_bytes_) {
    ++dropped_;
    return;
  }
  annotation_bytes_ += bytes;
  annotations_.push_back(annotation);
}

void Recorder::Drain(bool all, absl::FunctionRef<void(Event&, bool finished)> visit) {
  mutex_.lock();
  const Deque<Block*> blocks = filled_;
  mutex_.unlock();
  for (Block* block : blocks) {
    for (const size_t used = block->used.load(); read_ < used;) {
      Event& event = *reinterpret_cast<Event*>(block->bytes.data() + read_);
      const bool finished = event.finished.load();
      if (!finished && !all) return;
      visit(event, finished);
      read_ += event.size;
    }
    if (block == blocks.back()) return;  // It may yet grow.
    read_ = 0;
    if (all) continue;  // Its unfinished events will still be written to.
    const Lock again(mutex_);
    free_.push_back(block);
    filled_.pop_front();
  }
}

std::deque<Annotation> Recorder::TakeAnnotations() {
  const Lock lock(mutex_);
  annotation_bytes_ = 0;
  return std::exchange(annotations_, {});
}

}  // namespace eagervm::internal
