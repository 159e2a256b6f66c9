#include "vm/api/admission.h"

#include <absl/cleanup/cleanup.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <memory>
#include <optional>

#include "vm/api/engine.h"

namespace eagervm::internal {
namespace {

using Sender = Intake::Sender;

// What this thread may submit past the limits of one Vm.
struct Credit {
  uint32_t vm = 0;
  int64_t count = 0;
  int64_t bytes = 0;                     // One instruction may overdraw it.
  std::optional<uint32_t> backlog = {};  // The work in flight when it was last granted.
  int timeouts = 0;                      // Grants that followed a long stall.
};
thread_local Credit credit;

// The Vm in whose line this thread stands. Its block hook may submit too.
thread_local const Engine* blocked_on = nullptr;

}  // namespace

// For the thread that stands there.
class Admission::PlaceInLine {
 public:
  // Until it is first, only a thread that may hold something has reason to look at progress soon.
  PlaceInLine(Admission& admission, const Demand& demand, bool may_hold)
      : admission_(admission),
        engine_(admission.engine_),
        intake_(engine_.intake()),
        driver_(engine_.driver()),
        demand_(demand),
        // Taking each place as it comes free would cost a wake-up for every instruction.
        share_(intake_.HasRoom(Intake::kAnyRoom, demand.count) ? Intake::kAnyRoom : kParkShare),
        pause_(may_hold ? kRoomPatience : kLongestPause) {
    const Lock lock(admission_.mutex_);
    entry_ = admission_.line_.insert(admission_.line_.end(), this);
    admission_.anyone_in_line_.store(true);
    if (entry_ == admission_.line_.begin()) turn_.Advance();
    // A device, unlike a worker, does not say when it has run out of work.
    patient_ = turn_.count() != 0 && !may_hold && engine_.options().backends.empty();
    blocked_on = &engine_;
  }
  PlaceInLine(const PlaceInLine&) = delete;
  ~PlaceInLine() {
    blocked_on = outer_;
    if (keeps_others_out_) intake_.KeepOthersOut(false);
    const Lock lock(admission_.mutex_);
    admission_.line_.erase(entry_);
    admission_.anyone_in_line_.store(!admission_.line_.empty());
    if (turn_.count() != 0 && !admission_.line_.empty()) admission_.line_.front()->turn_.Advance();
  }

  // Returns true when it is worth trying again, as sender(), and false when `until` has passed.
  bool Wait(Deadline until) {
    for (sender_ = Sender::kFirstInLine;;) {
      if (!first_ && turn_.count() != 0) {
        first_ = true;
        next_look_ = driver_.Now() + (pause_ = kRoomPatience);
      }
      patient_ &= !worker_asleep_.Reached();
      const Waits points = WakePoints();  // Before the look at the room.
      if (intake_.stage() != Stage::kOpen) return true;
      if (first_ && admission_.HasRoom(demand_, share_)) return true;
      // A simulation that can go no further has one thread, which holds whatever is in the way.
      if (!driver_.WaitForAny(points, std::min<Deadline>(until, NextLook())) &&
          !driver_.runs_by_itself()) {
        return Grant(intake_.limit());
      }
      if (driver_.Now() >= NextLook() && LookAtProgress()) return true;
      if (until.expired()) return false;
    }
  }
  bool first() const { return first_; }
  Sender sender() const { return sender_; }

  std::string Describe() const {
    const bool for_bytes = !engine_.budget().RoomFor(demand_.bytes).Reached();
    return fmt::format("  thread {} waits to submit {:.100} ({}:{}), {}\n", thread_,
                       *demand_.name != '\0' ? demand_.name : "(unnamed)",
                       demand_.site.file != nullptr ? demand_.site.file : "", demand_.site.line,
                       for_bytes
                           ? fmt::format("for {} bytes under max_bytes_in_flight", demand_.bytes)
                           : "for room under max_in_flight");
  }

 private:
  Clock::time_point NextLook() const {
    return patient_ ? next_look_ + (kBusyPatience - kRoomPatience) : next_look_;
  }

  Waits WakePoints() {
    Waits points = {{&turn_, 1}};
    if (first_) {
      const Point bytes = engine_.budget().RoomFor(demand_.bytes);
      // To make room for many it is no use to wake for each one.
      const uint32_t most = std::max(intake_.limit() / std::max(demand_.count, 1U), kParkShare);
      points = bytes.Reached() ? intake_.RoomPoints(std::min(share_, most)) : Waits{bytes};
    }
    if (patient_) points.push_back(worker_asleep_);
    points.push_back(engine_.shutdown().begun());
    return points;
  }

  // Called at growing intervals. Returns whether this may go ahead, out of turn or past the limits.
  bool LookAtProgress() {
    next_look_ = driver_.Now() + (pause_ = std::min(4 * pause_, kLongestPause));
    share_ = Intake::kAnyRoom;
    patient_ = false;
    if (first_ && !std::exchange(keeps_others_out_, true)) intake_.KeepOthersOut(true);
    if (first_ && admission_.HasRoom(demand_, share_)) return true;
    if (const uint64_t finished = engine_.Finished(); finished != finished_) {
      finished_ = finished;
      stalled_since_ = driver_.Now();
      return false;
    }
    const Holdups holdups = engine_.FindHoldups();
    const bool completion = engine_.AnyOpenCompletion();
    if (holdups.running) return stalled_since_ = driver_.Now(), false;  // That will make room.
    if (holdups.by_caller) return Grant(intake_.limit());
    // Nobody knows who has a Completion. If it is this thread, it most likely has a little to
    // submit that does not depend on the open step, and that leaves the backlog as it was.
    if (completion && (!credit.backlog || intake_.InFlight() <= *credit.backlog)) {
      return Grant(std::min(kCompletionCredit, intake_.limit()), /*with_bytes=*/false);
    }
    if (driver_.Now() - stalled_since_ < kStallPatience * (int64_t{1} << credit.timeouts))
      return false;
    // What the first in line waits for may in turn be waiting for this thread.
    const bool fits = admission_.HasRoom(demand_, share_);
    if (!fits && !holdups.by_anyone) return false;
    ++credit.timeouts;
    if (fits) return true;
    // Any of the blocked may be the holder, so they share one window.
    admission_.mutex_.lock();
    const uint32_t share = intake_.limit() / admission_.line_.size();
    admission_.mutex_.unlock();
    return Grant(std::max(share, std::min(kCompletionCredit, intake_.limit())));
  }

  bool Grant(uint32_t count, bool with_bytes = true) {
    credit.count = count;
    credit.bytes = with_bytes ? std::min(engine_.options().max_bytes_in_flight, kMaxBytes) : 0;
    credit.backlog = intake_.InFlight();
    sender_ = Sender::kOnCredit;
    return true;
  }

  Admission& admission_;
  Engine& engine_;
  Intake& intake_;
  Driver& driver_;
  const Demand& demand_;
  const pid_t thread_ = gettid();
  const Engine* const outer_ = blocked_on;
  std::list<PlaceInLine*>::iterator entry_;
  Timeline turn_;  // Reaches 1 when this is first in line. Advanced under Admission::mutex_.

  const Point worker_asleep_ = driver_.AnyWorkerAsleep();
  bool patient_ = false;  // Every worker has had work so far, so its first look can wait.
  uint32_t share_;        // It waits for one part in this many of the window.
  bool first_ = false;
  bool keeps_others_out_ = false;
  Sender sender_ = Sender::kFirstInLine;
  std::chrono::milliseconds pause_;
  Clock::time_point next_look_ = driver_.Now() + pause_;
  uint64_t finished_ = engine_.Finished();
  Clock::time_point stalled_since_ = driver_.Now();
};

absl::Status Admission::Admit(const Demand& demand, Intake::Place& place) {
  return ReportOutOfMemory([&] {
    if (engine_.role() == Role::kOutside) return AdmitFromOutside(demand, place);
    return TryAdmit(demand, Sender::kInside, place) ? absl::OkStatus() : ShutDownError();
  });
}

absl::Status Admission::AdmitFromOutside(const Demand& demand, Intake::Place& place) {
  Intake& intake = engine_.intake();
  if (TryAdmit(demand, Sender::kOutside, place)) return absl::OkStatus();
  if (intake.stage() != Stage::kOpen) return ShutDownError();

  if (credit.vm != engine_.key()) credit = {.vm = engine_.key()};
  const bool held = engine_.holds().any_open() || engine_.AnyOpenCompletion();
  const bool covered =
      credit.count > 0 && (credit.bytes > 0 || engine_.budget().RoomFor(demand.bytes).Reached());
  if (blocked_on == &engine_ || (held && covered)) {
    return TryAdmit(demand, Sender::kOnCredit, place) ? absl::OkStatus() : ShutDownError();
  }

  ++blocks_;
  const WaitTimer timer(engine_.sink(), "Submit", engine_.SubmitTime());
  if (SpinForRoom(demand) && TryAdmit(demand, Sender::kOutside, place)) return absl::OkStatus();
  PlaceInLine in_line(*this, demand, held);
  do {
    absl::Status status =
        engine_.blocker().Block([&](Deadline until) { return in_line.Wait(until); }, {});
    if (!status.ok()) return status;
    if (intake.stage() != Stage::kOpen) return ShutDownError();
  } while (!TryAdmit(demand, in_line.sender(), place));
  if (in_line.first() && in_line.sender() != Sender::kOnCredit) credit = {};
  return absl::OkStatus();
}

bool Admission::TryAdmit(const Demand& demand, Sender sender, Intake::Place& place) {
  Intake& intake = engine_.intake();
  ByteBudget& budget = engine_.budget();
  if (sender == Sender::kOutside && intake.keeps_others_out()) return false;
  if (!budget.Take(demand.bytes, /*within_limit=*/Intake::KeepsToLimit(sender))) return false;
  absl::Cleanup undo = [&] { budget.Return(demand.bytes); };
  place = intake.Reserve(demand.message_size, sender, demand.count);
  if (place.message == nullptr) return false;
  std::move(undo).Cancel();
  if (sender == Sender::kOnCredit) {
    credit.count -= demand.count;
    credit.bytes -= demand.bytes;
  }
  return true;
}

bool Admission::HasRoom(const Demand& demand, uint32_t share) {
  return engine_.budget().RoomFor(demand.bytes).Reached() &&
         engine_.intake().HasRoom(share, demand.count);
}

bool Admission::SpinForRoom(const Demand& demand) {
  Intake& intake = engine_.intake();
  if (anyone_in_line_.load()) return false;
  // A device's launches are retired only after an event, which it otherwise records at leisure.
  if (!engine_.options().backends.empty()) Ask(intake, WaitForQueues{});
  const bool for_count = !intake.HasRoom(Intake::kAnyRoom, demand.count);
  // A producer that fills the window is streaming, which goes faster with the VM thread's help. One
  // that always served itself would keep a shared core, and that thread would stop yielding.
  if (intake.napping()) {
    if (for_count && engine_.blocker().MayHelp({}))
      engine_.driver().TryAsVmThread(/*runs_user_code=*/true, /*insists=*/false, [](Scheduler&) {});
    intake.Wake();
  }
  if (engine_.releases().any_due()) engine_.releases().Hurry();
  const uint32_t share = for_count ? kSpinShare : Intake::kAnyRoom;
  int polls = 0;
  return engine_.driver().SpinFor([&] { return polls++ % 4 == 0 && HasRoom(demand, share); });
}

std::string Admission::Explain() {
  const Lock lock(mutex_);
  if (line_.empty()) return "";
  std::string text = "blocked producers:\n";
  size_t shown = 0;
  for (const PlaceInLine* in_line : line_) {
    if (shown == kMaxExplained) return text + fmt::format("  and {} more\n", line_.size() - shown);
    text += in_line->Describe();
    ++shown;
  }
  return text;
}

}  // namespace eagervm::internal
