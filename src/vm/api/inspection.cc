// Looking inside a Vm: counters, Explain and the watchdog.
#include <eagervm/vm.h>
#include <fmt/format.h>

#include "vm/api/engine.h"

namespace eagervm {
namespace internal {

Counters Engine::Count() {
  Counters counters = {.failed = outcomes_.failed(),
                       .skipped = outcomes_.skipped(),
                       .producer_blocks = admission_.blocks(),
                       .in_flight = intake_.InFlight(),
                       .bytes_in_flight = budget_.in_flight(),
                       .live_objects = objects_.live()};
  scheduler_.FillIn(counters);
  return counters;
}

Holdups Engine::FindHoldups() {
  Holdups holdups = holds_.HoldupsByLeases();
  holdups.by_anyone |= AnyOpenCompletion();
  holdups.running = streams_.AnyRunning() || queue_context_.adopted_steps.load() != 0 ||
                    releases_.any_due() || ready_callbacks_.any_due();
  return holdups;
}

std::string Engine::Describe() {
  if (role() == Role::kScheduler) return "Explain was called on the VM thread\n";
  const auto answer = Ask(intake_, Explain{});
  if (answer == nullptr) return "the Vm has been shut down\n";
  const bool given = blocker_.Await({answer->given()}, 20 * kAnswerPatience).ok();
  const char* const silence =
      "the VM thread does not answer: a brief, infer or control step is blocking it\n";
  return (given ? answer->text : silence) + admission_.Explain() + blocker_.Describe();
}

absl::Status Engine::StartWatchdog() {
  if (options_.watchdog.count() == 0) return absl::OkStatus();
  constexpr int kLooks = 4;  // In each period.
  auto look = [this, last_finished = uint64_t{0}, stalled_looks = int64_t{0}]() mutable {
    const uint64_t finished = Finished();
    const bool awaits_lease = holds_.any_open() && blocker_.any_blocked();
    const bool idle = intake_.InFlight() == 0 && releases_.unfinished() == 0 && !awaits_lease;
    stalled_looks = idle || finished != last_finished ? 0 : stalled_looks + 1;
    last_finished = finished;
    // The first such look may come just after the work did.
    if (stalled_looks != kLooks + 1) return;
    Warn(options_,
         fmt::format("nothing has finished for {} ms:\n{}", options_.watchdog.count(), Describe()));
  };
  return driver_->StartTimer("evm-watchdog", options_.watchdog / double{kLooks}, look);
}

}  // namespace internal

Counters Vm::counters() const { return engine_->forked() ? Counters() : engine_->Count(); }
Holdups Vm::holdups() const { return engine_->forked() ? Holdups() : engine_->FindHoldups(); }

std::string Vm::Explain() {
  const absl::Status usable = engine_->CheckCall("Explain", internal::Engine::kNotClosed);
  return usable.ok() ? engine_->Describe() : std::string(usable.message()) + "\n";
}

}  // namespace eagervm
