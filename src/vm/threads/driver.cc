#include "vm/threads/driver.h"

#include <fmt/format.h>

#include "status_macros.h"
#include "vm/run/device_queue.h"

namespace eagervm::internal {

absl::Status Driver::Start(JobQueue& releases, JobQueue& ready_callbacks) {
  const Lock lock(mutex_);
  EAGERVM_TRY(StartScheduler());
  WorkerGroup& callbacks = groups_.emplace_back(2, *this);
  AddQueue(callbacks, builtin_.infer_callbacks);
  AddQueue(callbacks, builtin_.compute_callbacks);
  EAGERVM_TRY(AddWorker("evm-callbacks", Role::kCallbacks, callbacks));
  const auto add = [this](const char* name, JobQueue& jobs) {
    return AddLoop(name, [&jobs] { return jobs.RunDue(); }, {&never_, 1}, /*spins=*/true);
  };
  EAGERVM_TRY(add("evm-on-ready", ready_callbacks));
  return add("evm-releases", releases);
}

void Driver::AddQueue(WorkerGroup& group, Queue& queue) {
  for (Claimable* claimable : queue.claimables())
    AddClaimable(queue, *claimable, group.Add(*claimable));
  const Queue::Options& options = queue.options();
  if (options.runs_brief_inline && options.order != Queue::Order::kLookAhead)
    queue.set_inline_workers(&group);
}

absl::Status Driver::StartStream(Queue& queue, bool has_own_workers) {
  const std::string device = queue.options().device.ToString();
  const Vector<Claimable*> claimables = queue.claimables();
  const Lock lock(mutex_);
  if (claimables.front()->workers() == nullptr) {
    WorkerGroup*& shared = device_groups_[device];
    if (!has_own_workers && shared == nullptr)
      shared = &groups_.emplace_back(kMaxStreamsPerDevice, *this);
    const auto* const pool = dynamic_cast<PoolQueue*>(&queue);
    const bool steers = pool != nullptr && pool->keeps_apart() && runs_by_itself();
    AddQueue(has_own_workers ? groups_.emplace_back(claimables.size(), *this, steers) : *shared,
             queue);
  }
  // A worker for each stream or seat, so that one is free however many steps block.
  WorkerGroup& group = *claimables.front()->workers();
  const std::string name = fmt::format("evm-{}/{}", device, queue.options().stream);
  const Point end = NextPoint(stream_ends_[&queue]);
  size_t started = 0;
  absl::Status status = ReportOutOfMemory([&] {
    for (; started < claimables.size(); ++started)
      EAGERVM_TRY(AddWorker(name, Role::kWorker, group));
    auto* const launcher = dynamic_cast<DeviceQueue*>(&queue);
    if (launcher == nullptr) return absl::OkStatus();
    return AddLoop(
        name + "r", [launcher] { return Pause{launcher->RetireBatch()}; }, end, /*spins=*/false);
  });
  for (; !status.ok() && started > 0; --started) RemoveWorker(group);
  return status;
}

void Driver::StopStream(Queue& queue) {
  for (Claimable* claimable : queue.claimables()) RemoveWorker(*claimable->workers());
  if (dynamic_cast<DeviceQueue*>(&queue) == nullptr) return;
  mutex_.lock();
  stream_ends_[&queue].Advance();
  mutex_.unlock();
  AwaitEndOfLoop();
}

void Driver::HelpPools(const Answer& answer) {
  for (const Point& point : answer.waits) {
    PoolQueue* const pool = PoolQueue::Of(point);
    if (pool == nullptr || !pool->callers_help()) continue;
    WorkerGroup& workers = pool->workers();
    Worker* const self = workers.BeginAsCaller(/*takes_over=*/answer.is_short);
    if (self == nullptr) continue;
    Claimable* seat = nullptr;
    const auto settled = [&] {
      return point.Reached() || (seat = pool->LendSeat(point, answer.order)) != nullptr;
    };
    // The leader that it has replaced may be finishing a run.
    if (!settled() && workers.IsLeader(*self)) SpinFor(settled);
    if (seat != nullptr) {
      const ScopedRole role(options_, Role::kWorker, self);
      RunAsCaller(*seat);
      PoolQueue::ReturnSeat(*seat);
    }
    // As the leader, it runs what it submits next at its next wait. A guard sees to it otherwise.
    const bool leads =
        answer.is_short && workers.IsLeader(*self) && point.Reached() && !pool->HasWorkToStart();
    workers.EndAsCaller(leads);
    led_by_caller_.store(leads ? &workers : nullptr);
    intake_.set_patient_stream(leads ? pool->options().stream : 0);
  }
}

void Driver::StopWorkers() {
  const Lock lock(mutex_);
  for (WorkerGroup& group : groups_) group.Stop();
}

}  // namespace eagervm::internal
