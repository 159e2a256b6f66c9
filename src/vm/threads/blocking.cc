#include "vm/threads/blocking.h"

#include <absl/cleanup/cleanup.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>

namespace eagervm::internal {

absl::Status Blocker::Block(BlockFn block, Deadline deadline, const char* reason) {
  if (reason != nullptr) {
    mutex_.lock();
    const auto entry = reasons_.emplace(reasons_.end(), gettid(), reason);
    mutex_.unlock();
    const absl::Cleanup forget = [&] {
      const Lock lock(mutex_);
      reasons_.erase(entry);
    };
    return Block(block, deadline);
  }
  ++blocked_;
  const absl::Cleanup unblock = [this] { --blocked_; };
  std::optional<absl::Status> result;
  const auto block_until = [&](Deadline until) {
    if (result) return true;
    if (block(std::min(until, deadline))) {
      result = absl::OkStatus();
    } else if (absl::Status stuck = driver_.CheckProgress(); !stuck.ok() || deadline.expired()) {
      result = deadline.never() ? stuck : absl::DeadlineExceededError("the wait ran out of time");
    }
    return result.has_value();
  };
  const bool hooked = options_.around_block && RoleIn(options_).role == Role::kOutside;
  while (!result) {
    if (hooked) EAGERVM_TRY(Guarded([&] { return options_.around_block(block_until); }));
    if (!hooked) block_until({});
  }
  return *result;
}

std::string Blocker::Describe() {
  const Lock lock(mutex_);
  std::string text = reasons_.empty() ? "" : "blocked threads:\n";
  size_t shown = 0;
  for (const auto& [thread, reason] : reasons_) {
    if (shown++ == kMaxExplained)
      return text + fmt::format("  and {} more\n", reasons_.size() - kMaxExplained);
    text += fmt::format("  thread {} waits for {:.100}\n", thread, reason);
  }
  return text;
}

absl::Status Blocker::Await(absl::Span<const Point> points, Deadline deadline) {
  if (std::ranges::all_of(points, &Point::Reached)) return absl::OkStatus();
  return Block([&](Deadline until) { return driver_.WaitForAll(points, until); }, deadline);
}

absl::Status Blocker::AwaitGiven(Answer& answer, Deadline deadline) {
  const Point given = answer.given();
  if (!given.Reached() && !driver_.SpinFor([&] { return given.Reached(); })) {
    // Even a deadline in the past gets an answer about work that has finished.
    EAGERVM_TRY(Block([&](Deadline until) { return driver_.WaitForAny({given}, until); },
                      std::max(deadline, Deadline(kAnswerPatience))));
  }
  return absl::OkStatus();
}

absl::Status Blocker::AwaitAnswer(Answer& answer, Deadline deadline) {
  EAGERVM_TRY(AwaitGiven(answer, deadline));
  return Await(answer.waits, deadline);
}

}  // namespace eagervm::internal
