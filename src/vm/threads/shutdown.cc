#include "vm/threads/shutdown.h"

namespace eagervm::internal {

void Shutdown::Begin(ShutdownMode mode, std::shared_ptr<void> owner) {
  const Lock lock(mutex_);
  // A cancellation that is never given a place covers everything.
  if (mode == ShutdownMode::kCancel) outcomes_.BeginCancel();
  intake_.Enter(mode == ShutdownMode::kCancel ? Stage::kSealed : Stage::kClosing);
  if (begun().Reached()) return;
  begun_.Advance();
  closer_ = driver_.TryStartThread([this, owner = std::move(owner)] { Close(); });
  closing_.store(closer_.joinable());
}

absl::Status Shutdown::Await() {
  if (!closing_.exchange(true) && !Close()) {
    closing_.store(false);
    return driver_.CheckProgress();
  }
  EAGERVM_TRY(blocker_.Await({{&ended_, 1}}, {}));
  const Lock lock(mutex_);
  if (closer_.joinable()) closer_.join();
  return absl::OkStatus();
}

bool Shutdown::Detach() {
  const Lock lock(mutex_);
  if (closer_.joinable()) closer_.detach();
  return closing_.load() && driver_.runs_by_itself();
}

bool Shutdown::Drain() {
  const auto answer = Ask(intake_, WaitForAll{.takes_failure = false});
  return driver_.WaitForAll({answer->given()}) && driver_.WaitForAll(answer->waits);
}

bool Shutdown::Close() {
  for (uint64_t late = kNever; late != intake_.late_work();) {
    late = intake_.late_work();
    if (!Drain()) return false;
  }
  // An outside thread may have dropped an object since, and its release function submitted work.
  intake_.Enter(Stage::kSealed);
  if (!Drain()) return false;
  mutex_.lock();  // Waits for a NewStream that began before the seal.
  intake_.Enter(Stage::kClosed);
  mutex_.unlock();
  driver_.Stop([this] { free_resources_(); });
  ended_.Advance();
  return true;
}

}  // namespace eagervm::internal
