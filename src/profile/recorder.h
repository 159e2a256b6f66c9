// One recording's bounded buffers. What finds no room is counted.
#pragma once

#include <absl/functional/function_ref.h>

#include <atomic>
#include <cstdint>
#include <deque>
#include <memory>
#include <string>
#include <vector>

#include "profile/event.h"
#include "trace/trace.h"

namespace eagervm::internal {

// A range, a wait or a lease, or with no `end` a counter's value.
struct Annotation {
  std::string name;
  Ticks start = 0;
  Ticks end = 0;
  int64_t value = 0;  // A range's thread.
  std::string detail = {};
  trace::Span::Role role = trace::Span::Role::kRange;
};

class Recorder {
 public:
  explicit Recorder(uint64_t max_bytes);

  // For the VM thread: room for an event, or null, and then Commit once it is filled in.
  void* Reserve(size_t bytes) {
    if (bytes > room_ && !NextBlock(bytes)) [[unlikely]] {
      return nullptr;
    }
    return tail_->bytes.data() + tail_->bytes.size() - room_;
  }
  void Commit(size_t bytes) {
    room_ -= bytes;
    // Pairs with the load in Drain.
    tail_->used.store(tail_->bytes.size() - room_, std::memory_order_release);
  }

  void Annotate(const Annotation& annotation);  // These two are for any thread.
  void NoteDropped() { ++dropped_; }

  // For one reader at a time. Each call goes on where the last one ended, and makes room.

  // In submission order, up to the first that is unfinished. With `all` it goes past those, and
  // the recorder is not read again.
  void Drain(bool all, absl::FunctionRef<void(Event&, bool finished)> visit);
  std::deque<Annotation> TakeAnnotations();
  uint64_t TakeDropped() { return dropped_.exchange(0); }

  Ticks origin;
  int64_t origin_us;  // The same moment, since 1970.

 private:
  struct Block {
    std::vector<char> bytes;
    std::atomic<size_t> used = 0;
  };

  bool NextBlock(size_t bytes);

  std::deque<Block> blocks_;
  Block* tail_ = nullptr;  // These two are the VM thread's.
  size_t room_ = 0;
  size_t read_ = 0;  // The reader's place in the first of `filled_`.
  std::atomic<uint64_t> dropped_ = 0;

  const uint64_t max_annotation_bytes_;
  Mutex mutex_;
  std::vector<Block*> free_ ABSL_GUARDED_BY(mutex_);
  Deque<Block*> filled_ ABSL_GUARDED_BY(mutex_);  // The last is `tail_`.
  std::deque<Annotation> annotations_ ABSL_GUARDED_BY(mutex_);
  uint64_t annotation_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace eagervm::internal
