#include "vm/threads/simulator.h"

#include <algorithm>
#include <utility>

namespace eagervm::internal {

// SplitMix64, since the standard's distributions differ between libraries.
uint64_t Simulator::Below(uint64_t bound) {
  uint64_t bits = random_ += 0x9e3779b97f4a7c15;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return (bits ^ bits >> 31) % bound;
}

// So that steps seem tiny to some workers, and long to others.
Clock::time_point Simulator::Now() { return now_ += Below(2) * kLongestSample; }

Simulator::Actor& Simulator::AddActor(Role role, Claimable* queue, Loop turn) {
  // With equal chances one stream would hardly ever fall far behind another.
  const uint64_t skip_weight = uint64_t{1} << 2 * Below(3);
  Actor& actor = actors_.emplace_back(Actor{role, queue, std::move(turn), skip_weight});
  const Lock lock(ready_mutex_);
  ready_.push_back(&actor);
  return actor;
}

absl::Status Simulator::StartScheduler() {
  intake_.set_stand_in([this] {
    // Any thread may drop an object, but only the one that takes the turns may use the scheduler.
    return std::this_thread::get_id() == thread_.load() && TakeInForSender();
  });
  intake_actor_ = &AddActor(Role::kScheduler, nullptr, [this] { return RunVmThread(), Pause(); });
  for (HostQueue* own : {&builtin_.control, &builtin_.barriers}) {
    AddActor(Role::kScheduler, own, [this, own] {
      const Lock lock(scheduler_mutex_);
      own->Run(1, /*brief_only=*/false);
      return Pause{own->blocker()};
    });
  }
  return absl::OkStatus();
}

void Simulator::AddClaimable(Queue& queue, Claimable& own, size_t place) {
  // Brief steps that always ran inline would always run in submission order.
  if (&own == queue.claimables().front() && Below(2) == 0) queue.KeepBriefStepsOnWorkers();
  AddActor(Role::kWorker, &own, [this, &own, launches = !queue.options().device.is_cpu(), place] {
    RunOnWorker(own, place, launches);
    return Pause{own.blocker()};
  });
}

// Once it has caught up, the seed has it stay awake, nap or sleep.
void Simulator::RunVmThread() {
  const Lock lock(scheduler_mutex_);
  intake_.EndRest();
  intake_.TakeEarlierWake();
  intake_.set_patient_stream(0);
  scheduler_.TakeMessages(1 << Below(4));
  sleeps_for_long_ = false;
  if (intake_.Peek() != nullptr) return;
  scheduler_.dropped().StopPolling();  // Nothing polls between turns.
  const uint64_t choice = Below(4);
  if (choice == 0 || scheduler_.HasWork()) return;
  const bool sleeps = choice == 1;
  if (sleeps) scheduler_.PrepareToSleep();
  const Intake::Rest rest = sleeps ? Intake::Rest::kSleep : Intake::Rest::kNap;
  const bool rests = !intake_.TakeEarlierWake() && intake_.BeginRest(rest, intake_.head());
  sleeps_for_long_ = rests && sleeps;
}

bool Simulator::HasWorkToTakeIn() {
  const Lock lock(scheduler_mutex_);
  const DroppedObjects& dropped = scheduler_.dropped();
  return intake_.Peek() != nullptr || dropped.any_polled() || dropped.any_due();
}

bool Simulator::TakeOnWorker(Worker& worker, const WorkerGroup& group, int most, int& taken) {
  Actor actor = {Role::kWorker, nullptr, nullptr, 0, &worker};
  running_.push_back(&actor);
  const bool locked = Driver::TakeOnWorker(worker, group, most, taken);
  running_.pop_back();
  return locked;
}

bool Simulator::TryAsVmThread(bool runs_user_code, bool insists, SchedulerAction action) {
  if (!insists) return Below(2) == 0 && StandIn(runs_user_code, action);
  while (!StandIn(runs_user_code, action)) {
    if (!TakeTurn()) return false;
  }
  return true;
}

void Simulator::RunAsCaller(Claimable& seat) {
  Actor caller = {Role::kWorker, &seat, nullptr, 0};
  running_.push_back(&caller);
  Driver::RunAsCaller(seat);
  running_.pop_back();
}

absl::Status Simulator::AddWorker(std::string /*name*/, Role role, WorkerGroup& group) {
  SimulatedWorker& worker = *workers_[&group].emplace_back(NewUnique<SimulatedWorker>());
  worker.role = role;
  worker.step_time *= Below(2);
  return absl::OkStatus();
}

void Simulator::RemoveWorker(WorkerGroup& group) {
  group.DismissWorker();
  Worker* const worker = WakeAnyWorker(group);
  group.TryExit(*worker);
  std::erase_if(workers_[&group], [worker](const auto& own) { return own.get() == worker; });
}

absl::Status Simulator::AddLoop(std::string /*name*/, Loop loop, Point end, bool /*spins*/) {
  AddActor(Role::kCallbacks, nullptr, [loop = std::move(loop), end]() mutable {
    return end.Reached() ? Pause{{end.timeline, kNever}} : loop();
  });
  return absl::OkStatus();
}

Simulator::SimulatedWorker* Simulator::WakeAnyWorker(WorkerGroup& group) {
  const auto& workers = workers_[&group];
  const size_t start = Below(workers.size());
  for (size_t i = 0; i < workers.size(); ++i) {
    SimulatedWorker& worker = *workers[(start + i) % workers.size()];
    if (!worker.CanMove()) continue;
    if (std::exchange(worker.sleeps_until, std::nullopt)) {
      if (worker.parker.unparked()) worker.parker.Park();
      group.EndSleep(worker);
    }
    return &worker;
  }
  return nullptr;
}

void Simulator::RunOnWorker(Claimable& queue, size_t place, bool launches) {
  WorkerGroup& group = *queue.workers();
  // Beneath a waiting step only the head is known to be early enough.
  const bool batches = launches && running_.size() == 1;
  for (bool ran = false; !ran;) {
    SimulatedWorker* const worker = WakeAnyWorker(group);
    if (worker == nullptr) return;
    const ScopedRole role(options_, worker->role, worker);
    worker->next = place;
    worker->in_step = true;
    ran = group.RunOne(*worker, batches ? 1 << Below(4) : 1);
    if (ran && running_.size() == 1 && group.IsLeader(*worker) && Below(2) == 0) {
      StandInOnWorker(*worker, group, 1 << Below(3));
      intake_.Wake();
    }
    worker->in_step = false;
    if (!ran || Below(2) == 0) worker->sleeps_until = group.BeginSleep(*worker);
  }
}

bool Simulator::CanRun(const Actor& actor, bool intake_has_work) {
  // A nap ends by itself. A sleep does not, so a missing wake-up stops the simulation.
  if (actor.role == Role::kScheduler && intake_.resting() && !intake_.napping()) return false;
  if (&actor == intake_actor_) return intake_has_work;
  Claimable* const queue = actor.queue;
  if (queue == nullptr) return true;
  if (WorkerGroup* group = queue->workers()) {
    if (queue->claimed() || !queue->blocker().Reached()) return false;
    if (std::ranges::none_of(workers_[group], &SimulatedWorker::CanMove)) return false;
  }
  if (running_.empty()) return true;
  const uint64_t waiting = OrderOfWaitingStep();
  return waiting != 0 && queue->HeadOrder() < waiting;
}

uint64_t Simulator::OrderOfWaitingStep() {
  const Actor& innermost = *running_.back();
  if (innermost.inline_worker != nullptr) return innermost.inline_worker->inline_order;
  // What has no queue waits for the intake alone.
  return innermost.queue != nullptr ? innermost.queue->HeadOrder() : 0;
}

// A pool's step that waits runs the tasks that it has overtaken. On a thread of its own it would do
// so at any time, but here it may be deep in the stack, beneath a step that needs one of them.
bool Simulator::RunInWaitingSeat() {
  const uint64_t order = running_.size() > 1 ? OrderOfWaitingStep() : 0;
  for (size_t i = 0; order != 0 && i + 1 < running_.size(); ++i) {
    Actor* const actor = running_[i];
    if (actor->queue == nullptr) continue;
    Worker worker;
    worker.running = actor->queue;
    const ScopedRole role(options_, Role::kWorker, &worker);
    running_.push_back(actor);
    const bool ran = actor->queue->RunEarlierStep(order);
    running_.pop_back();
    if (ran) return true;
  }
  return false;
}

Simulator::Actor* Simulator::Pick() {
  const bool intake_has_work = HasWorkToTakeIn();  // The scheduler's lock comes before this one.
  const Lock lock(ready_mutex_);
  size_t picked = ready_.size();
  const size_t start = Below(ready_.size());
  for (size_t i = 0; i < ready_.size(); ++i) {
    const size_t index = (start + i) % ready_.size();
    if (!CanRun(*ready_[index], intake_has_work)) continue;
    const uint64_t weight = ready_[index]->skip_weight;
    const bool willing = Below(weight) == 0;
    if (willing || picked == ready_.size() || weight < ready_[picked]->skip_weight) picked = index;
    if (willing) break;
  }
  if (picked == ready_.size()) return nullptr;
  Actor* actor = ready_[picked];
  if (actor != intake_actor_) {  // It has no timeline to watch, so it stays.
    ready_[picked] = ready_.back();
    ready_.pop_back();
  }
  return actor;
}

bool Simulator::TakeTurn() {
  thread_.store(std::this_thread::get_id());
  Actor* actor = Pick();
  if (actor == nullptr) return false;
  const ScopedDefaultFloatMode float_mode;
  const ScopedRole role(options_, actor->role);
  running_.push_back(actor);
  const Pause pause = actor->turn();
  const Point needs = pause.at_most_a_nap ? Point() : pause.until;
  running_.pop_back();
  if (actor == intake_actor_ || needs.number == kNever) return true;
  WhenReached({needs}, [this, actor] {
    const Lock lock(ready_mutex_);
    ready_.push_back(actor);
  });
  return true;
}

bool Simulator::WaitForAny(absl::Span<const Point> points, Deadline /*deadline*/) {
  while (std::ranges::none_of(points, &Point::Reached) && (TakeTurn() || RunInWaitingSeat()))
    continue;
  stuck_ = std::ranges::none_of(points, &Point::Reached);
  return !stuck_;
}

absl::Status Simulator::CheckProgress() {
  if (!stuck_) return absl::OkStatus();
  const Lock lock(scheduler_mutex_);
  return absl::DeadlineExceededError("the simulation can go no further:\n" + scheduler_.Describe());
}

void Simulator::AfterSubmit() {
  for (uint64_t turns = Below(most_turns_ + 1); turns > 0 && TakeTurn();) --turns;
}

void Simulator::RunUntilIdle() {
  while (TakeTurn()) continue;
}

void Simulator::Stop(absl::FunctionRef<void()> last) {
  RunUntilIdle();
  last();
}

}  // namespace eagervm::internal
