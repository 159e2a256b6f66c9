// A host stream that runs later entries while its head must wait. `finished` counts the finished
// prefix, so a wait for one entry still covers all before it. The scheduler leaves out no wait of
// these entries, not even one for their own stream.
#pragma once

#include <absl/container/inlined_vector.h>

#include <atomic>
#include <utility>

#include "vm/run/host_queue.h"

namespace eagervm::internal {

class LookAheadQueue final : public HostQueue {
 public:
  LookAheadQueue(Options options, QueueContext& context, int window)
      : HostQueue(std::move(options), context), window_(window) {}

  int Run(int most, bool brief_only) override;
  const char* Activity(uint64_t number) override;

 private:
  using Points = absl::InlinedVector<Point, 4>;

  bool Overtake();
  void StopAtAny(const Points& points);

  const int window_;
  std::atomic<uint64_t> done_ = 0;  // Bit i: the entry i places after the head has run.
  Timeline news_;                   // Advances when a watched point is reached.
  absl::InlinedVector<std::pair<Timeline*, Timeline::Ticket>, 4> watched_;
};

}  // namespace eagervm::internal
