#include "vm/threads/threaded_driver.h"

#include <absl/cleanup/cleanup.h>
#include <unistd.h>

namespace eagervm::internal {

bool ThreadedDriver::WaitForAny(absl::Span<const Point> points, Deadline deadline) {
  return ParkForAny(points, deadline);
}

bool ThreadedDriver::Linger(absl::Span<const Point> points, Deadline deadline) {
  return Spin([&] { return std::ranges::any_of(points, &Point::Reached); }) ||
         ParkForAny(points, deadline);
}

absl::Status ThreadedDriver::StartScheduler() {
  intake_.set_stand_in([this] { return TakeInForSender(); });
  absl::Status status = StartThread("evm-scheduler", [this] { RunScheduler(); });
  if (status.ok()) scheduler_end_ = {&scheduler_stopped_, 1};
  return status;
}

absl::Status ThreadedDriver::AddWorker(std::string name, Role role, WorkerGroup& group) {
  // It takes errands from now, though its thread may be slow to start, until it is destroyed.
  const auto remove = [this](Worker* gone) {
    threads_mutex_.lock();
    const auto left = errands_.extract(gone);
    threads_mutex_.unlock();
    delete gone;
    if (left.empty()) return;
    for (const auto& errand : left.mapped()) errand->done.Advance();
  };
  std::unique_ptr<Worker, decltype(remove)> worker(new Worker, remove);
  if (role == Role::kWorker) {
    const Lock lock(threads_mutex_);
    errands_.try_emplace(worker.get());
  }
  return StartThread(std::move(name), [this, role, &group, worker = std::move(worker)]() mutable {
    const auto own = std::move(worker);
    own->thread = gettid();
    const ScopedRole scope(options_, role, own.get());
    RunWorker(*own, role, group);
  });
}

void ThreadedDriver::RunWorker(Worker& worker, Role role, WorkerGroup& group) {
  while (!group.TryExit(worker)) {
    if (worker.has_errands.load()) RunErrands(worker);
    bool ran = false;
    Spin([&] {
      // A leader must take up an offer within a nap, which a whole batch might outlast.
      ran = group.RunOne(worker, group.IsLeader(worker) ? kInlineRun : kBatch);
      if (!group.IsLeader(worker)) return ran || group.HasOtherLeader(worker);
      // Also with a backlog, which it might never clear while the VM thread keeps adding to it.
      return ran |= OfferToStandIn(worker, group);
    });
    if (ran) continue;
    if (WorkerGroup* own = &group; offer_.load() == own)
      offer_.compare_exchange_strong(own, nullptr);
    if (const std::optional<Deadline> until = group.BeginSleep(worker)) {
      if (role == Role::kWorker) sleeps_.Advance();
      worker.parker.Park(*until);
      if (role == Role::kWorker) ++wakes_;
      group.EndSleep(worker);
      worker.steering.End();
    }
  }
}

uint64_t ThreadedDriver::SendToWorkers(const std::shared_ptr<Errand>& errand) {
  const bool posted = Post(intake_, RunInOrder{[errand] { errand->Run(); }}, Message::kOnVmThread);
  const Lock lock(threads_mutex_);
  for (auto& [worker, errands] : errands_) {
    errands.push_back(errand);
    worker->has_errands.store(true);
    worker->parker.Unpark();
  }
  return errands_.size() + posted;
}

void ThreadedDriver::RunErrands(Worker& worker) {
  threads_mutex_.lock();
  worker.has_errands.store(false);
  const auto errands = std::exchange(errands_.at(&worker), {});
  threads_mutex_.unlock();
  const ScopedRole role(options_, Role::kCallbacks);
  for (const auto& errand : errands) errand->Run();
}

void ThreadedDriver::RemoveWorker(WorkerGroup& group) {
  group.DismissWorker();
  JoinOne();
}

absl::Status ThreadedDriver::AddLoop(std::string name, Loop loop, Point end, bool spins) {
  return StartThread(std::move(name), [this, loop = std::move(loop), end, spins]() mutable {
    for (;;) {
      const auto [next, at_most_a_nap] = loop();
      if (next.Reached() ||
          (spins && !at_most_a_nap && Spin([next = next] { return next.Reached(); })))
        continue;
      const bool woken =
          ParkForAny({next, end, {&stopping_, 1}}, at_most_a_nap ? kNap : Deadline());
      if (woken && !next.Reached()) return;
    }
  });
}

absl::Status ThreadedDriver::StartTimer(std::string name, std::chrono::duration<double> interval,
                                        absl::AnyInvocable<void()> check) {
  return StartThread(std::move(name), [this, interval, check = std::move(check)]() mutable {
    while (!ParkForAny({{&stopping_, 1}}, interval)) check();
  });
}

std::thread ThreadedDriver::TryStartThread(absl::AnyInvocable<void()> work) {
  try {
    return std::thread(std::move(work));
  } catch (const std::exception&) {
    return {};
  }
}

absl::Status ThreadedDriver::StartThread(std::string name, absl::AnyInvocable<void()> body) {
  std::list<std::thread> added(1);
  // If no thread starts, this destroys the body after the mutex has been released.
  const auto shared = std::make_shared<absl::AnyInvocable<void()>>(std::move(body));
  const Lock lock(threads_mutex_);
  added.front() = TryStartThread([this, name = std::move(name), shared, place = added.begin()] {
    const absl::Cleanup note_end = [&] {  // Also after pthread_exit.
      const Lock again(threads_mutex_);
      ended_.splice(ended_.end(), running_, place);
      one_ended_.notify_all();
    };
    RunBetweenHooks(options_, name, [&] { (*shared)(); });
  });
  if (!added.front().joinable()) return absl::ResourceExhaustedError("cannot start a thread");
  running_.splice(running_.end(), added);
  return absl::OkStatus();
}

bool ThreadedDriver::JoinOne() {
  std::list<std::thread> one;
  {
    const Lock lock(threads_mutex_);
    while (ended_.empty() && !running_.empty()) one_ended_.wait(threads_mutex_);
    if (ended_.empty()) return false;
    one.splice(one.end(), ended_, ended_.begin());
  }
  one.front().join();
  return true;
}

void ThreadedDriver::Stop(absl::FunctionRef<void()> last) {
  WaitForAll({scheduler_end_});
  Waits releases;
  releases_.AddWaitsForAll(releases);
  WaitForAll(releases);
  stopping_.Advance();
  StopWorkers();
  while (JoinOne()) continue;
  // This may run the embedder's code: its logger, and the destructors of its tags.
  std::thread own = TryStartThread([&] { RunBetweenHooks(options_, "evm-shutdown", last); });
  own.joinable() ? own.join() : last();
}

}  // namespace eagervm::internal
