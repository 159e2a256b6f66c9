// Blocking a caller, through the embedder's hook. Thread-safe.
#pragma once

#include <absl/status/statusor.h>

#include "status_macros.h"
#include "vm/threads/driver.h"

namespace eagervm::internal {

class Blocker {
 public:
  Blocker(const VmOptions& options, Intake& intake, Driver& driver)
      : options_(options),
        intake_(intake),
        driver_(driver),
        helps_(!options.around_block && !options.on_thread_start) {}

  // Calls `block` through VmOptions::around_block until it returns true.
  // Meanwhile Describe says that the thread waits for `reason`, if that is given.
  absl::Status Block(BlockFn block, Deadline deadline, const char* reason = nullptr);
  std::string Describe();
  absl::Status Await(absl::Span<const Point> points, Deadline deadline);
  absl::Status AwaitGiven(Answer& answer, Deadline deadline);
  absl::Status AwaitAnswer(Answer& answer, Deadline deadline);  // And its waits.
  bool any_blocked() const { return blocked_.load() != 0; }

  // Whether a blocked outside caller may run brief steps. With a hook it may hold a lock that their
  // captures need, with a deadline they may take too long in all, and they may count on what
  // on_thread_start or RunOnWorkers has set up.
  bool MayHelp(Deadline deadline) const {
    return deadline.never() && helps_.load() && InDefaultFloatMode();
  }
  void StopHelping() { helps_.store(false); }

  // For an outside caller. Asks the scheduler, blocks until the waits of the answer are reached,
  // and returns `use(answer)`.
  template <class Request, class F>
  auto AskAndWait(const Request& request, Deadline deadline, F use)
      -> decltype(use(std::declval<Answer&>())) {
    const bool helps = MayHelp(deadline);
    Answer own;
    const auto answer_now = [&](Scheduler& scheduler) { scheduler.AnswerNow(request, own); };
    bool answered = false;
    if constexpr (std::is_same_v<Request, WaitForObject>) {
      answered = helps && driver_.RunOwnSubmissions(&request.target, answer_now);
    } else if constexpr (std::is_same_v<Request, WaitForAll>) {
      answered = helps && driver_.RunOwnSubmissions(nullptr, answer_now);
    }
    std::shared_ptr<Answer> sent;
    if (!answered && !driver_.TryAsVmThread(helps, /*insists=*/false, answer_now)) {
      sent = Ask(intake_, request);
      if (sent == nullptr) return ShutDownError();
      EAGERVM_TRY(AwaitGiven(*sent, deadline));
    }
    Answer& answer = sent != nullptr ? *sent : own;
    if (!answer.waits.empty()) {
      if (helps) driver_.HelpPools(answer);
      EAGERVM_TRY(Await(answer.waits, deadline));
    }
    return use(answer);
  }

 private:
  const VmOptions& options_;
  Intake& intake_;
  Driver& driver_;
  std::atomic<bool> helps_;
  std::atomic<int> blocked_ = 0;
  Mutex mutex_;
  List<std::pair<pid_t, const char*>> reasons_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace eagervm::internal
