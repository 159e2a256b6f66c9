// The Driver that runs everything on the caller's thread. Each queue, each loop and the intake is
// an *actor*, and a seed picks which of those that can go on takes the next turn. A queue's turn
// goes through its real WorkerGroup, so one that the group has lost sight of never runs.
//
// A step that waits, for a release or for earlier launches, has the others go on beneath it on the
// stack. Those are limited to earlier work, which cannot be waiting for it.
#pragma once

#include "vm/threads/driver.h"

namespace eagervm::internal {

// For one thread at a time, though any may advance a timeline.
class Simulator final : public Driver {
 public:
  Simulator(const VmOptions& options, Intake& intake, Scheduler& scheduler, BuiltinQueues& builtin)
      : Driver(options, intake, scheduler, builtin), random_(*options.simulation_seed) {}

  int Jitter() override { return Below(2) == 0 ? 0 : static_cast<int>(Below(16)); }
  Clock::time_point Now() override;
  bool SpinFor(absl::FunctionRef<bool()> ready) override { return ready(); }
  bool WaitForAny(absl::Span<const Point> points, Deadline deadline) override;
  bool Linger(absl::Span<const Point> /*points*/, Deadline /*until*/) override { return false; }

  void Stop(absl::FunctionRef<void()> last) override;
  absl::Status StartTimer(std::string, std::chrono::duration<double>,
                          absl::AnyInvocable<void()>) override {
    return absl::OkStatus();  // No real time passes.
  }
  std::thread TryStartThread(absl::AnyInvocable<void()> /*work*/) override { return {}; }
  bool runs_by_itself() const override { return false; }
  uint64_t SendToWorkers(const std::shared_ptr<Errand>& errand) override {
    const ScopedRole role(options_, Role::kCallbacks);
    errand->Run();
    return 1;
  }
  void AfterSubmit() override;  // Takes some turns, or none.
  void RunUntilIdle() override;
  bool TryAsVmThread(bool runs_user_code, bool insists, SchedulerAction action) override;
  absl::Status CheckProgress() override;

 private:
  struct Actor {
    Role role;
    Claimable* queue;  // If it runs one.
    Loop turn;
    uint64_t skip_weight;                   // It passes up all but one in this many turns.
    const Worker* inline_worker = nullptr;  // If it runs steps straight from the intake.
  };
  struct SimulatedWorker : Worker {
    Role role = Role::kWorker;
    bool in_step = false;
    std::optional<Deadline> sleeps_until;

    bool CanMove() const {
      return !in_step && (!sleeps_until || !sleeps_until->never() || parker.unparked());
    }
  };

  absl::Status StartScheduler() override;
  void AddClaimable(Queue& queue, Claimable& own, size_t place) override;
  void RunAsCaller(Claimable& seat) override;
  absl::Status AddWorker(std::string name, Role role, WorkerGroup& group) override;
  void RemoveWorker(WorkerGroup& group) override;
  absl::Status AddLoop(std::string name, Loop loop, Point end, bool spins) override;
  bool TakeOnWorker(Worker& worker, const WorkerGroup& group, int most, int& taken) override;

  uint64_t Below(uint64_t bound);  // A random number.
  Actor& AddActor(Role role, Claimable* queue, Loop turn);
  SimulatedWorker* WakeAnyWorker(WorkerGroup& group);  // Null if none can move.
  void RunOnWorker(Claimable& queue, size_t place, bool launches);
  void RunVmThread();
  bool HasWorkToTakeIn();
  bool CanRun(const Actor& actor, bool intake_has_work);
  uint64_t OrderOfWaitingStep();  // Of the innermost, or 0 if that is no step.
  bool RunInWaitingSeat();
  Actor* Pick();
  bool TakeTurn();  // False if nothing can run.

  uint64_t random_;
  const uint64_t most_turns_ = (1 << Below(5)) - 1;  // After a submission.
  Clock::time_point now_;
  bool stuck_ = false;
  std::atomic<std::thread::id> thread_;  // The last to take a turn.
  Deque<Actor> actors_;
  Actor* intake_actor_ = nullptr;
  Vector<Actor*> running_;  // The stack. All but the last are waiting.
  Map<WorkerGroup*, Vector<std::unique_ptr<SimulatedWorker>>> workers_;

  Mutex ready_mutex_;
  Vector<Actor*> ready_ ABSL_GUARDED_BY(ready_mutex_);  // The others run, or watch what they need.
};

}  // namespace eagervm::internal
