// A queue whose steps run on the host: a cpu stream, the barriers, or one kind of callback.
#pragma once

#include "vm/run/fifo_queue.h"

namespace eagervm::internal {

class HostQueue : public FifoQueue, private Deferral {
 public:
  HostQueue(Options options, QueueContext& context)
      : FifoQueue(std::move(options), context), Deferral(context) {}

  int Run(int most, bool brief_only) override;

 protected:
  const char* Activity(uint64_t number) override;

 private:
  void Complete(absl::Status status) override;
  bool RunInPhases(Entry& entry);  // Returns whether it has finished.
  bool RunDeferring(Entry& entry);
  void RunCallback(Entry& entry);

  // The head is waiting for its Completion while `deferred_` is set.
  std::atomic<bool> deferred_ = false;
  uint64_t deferrals_ = 0;
  Timeline completions_;
  absl::Status step_result_;
  absl::Status completion_result_;
};

}  // namespace eagervm::internal
