#include "trace/analysis/host_tasks.h"

#include <algorithm>
#include <span>
#include <utility>
#include <vector>

#include "trace/analysis/host_waits.h"

namespace eagervm::trace {
namespace {

// Cuts each thread into tasks wherever it launches, waits or changes what it spends time on.
class HostTaskBuilder {
 public:
  HostTaskBuilder(const ObservedRank& rank, StreamTasks& streams, TaskDraft& draft)
      : rank_(rank),
        streams_(streams),
        draft_(draft),
        threads_(FindHostWaits(rank, streams)),
        cuts_(threads_.size()),
        measured_until_(threads_.size(), -kLongestProfile),
        task_ranges_(threads_.size()) {
    for (const Work& each : rank.work) {
      if (each.launch != kNone) first_launch_ = std::min(first_launch_, rank.event(each.launch).id);
    }
  }

  uint32_t Run(uint32_t rank_index) && {
    FindCuts();
    for (uint32_t track = 0; track < threads_.size(); ++track) {
      if (threads_[track].life.length() >= 0) AddThread(track, draft_.AddLane(rank_index, track));
    }
    for (const auto& [wait, task] : thread_waits_) {
      draft_.AddEdge(TaskEndingBy(wait->thread, wait->blocked.end), task, wait->link);
    }
    for (uint32_t work = 0; work < rank_.work.size(); ++work) {
      const Launch launch = LaunchOf(work);
      if (launch.thread == kNone) continue;
      draft_.AddEdge(TaskEndingBy(launch.thread, launch.time), streams_.first_task(work),
                     Link::kLaunch);
    }
    return TaskEndingBy(rank_.main_thread, rank_.window.start);
  }

 private:
  struct Launch {
    uint32_t thread = kNone;
    Nanoseconds time = 0;
  };

  Launch LaunchOf(uint32_t work) const {
    if (rank_.work[work].launch == kNone) return InferLaunch(work);
    const ProfileEvent& call = rank_.event(rank_.work[work].launch);
    // Work can start before the call that launches it has returned.
    return {call.track, std::min(call.end, streams_.start(work))};
  }

  // Some profiles lack launches, such as those of Triton's kernels. Work that starts on an idle
  // device was launched just then, by the thread that last began something.
  Launch InferLaunch(uint32_t work) const {
    constexpr Nanoseconds kLongIdle = 100'000;
    constexpr Nanoseconds kLongestLatency = 20'000;
    constexpr uint32_t kEventsTried = 64;
    const uint32_t index = rank_.work[work].event;
    if (rank_.profile.dependencies || !rank_.event(index).on_device()) return {};
    const Nanoseconds start = streams_.start(work);
    const uint32_t before = streams_.LastToEnd(start, start);
    const Nanoseconds idle =
        start - (before != kNone ? streams_.end(before) : rank_.event(0).start);
    // Correlation ids grow, so work with a lower one was probably queued before the profile began.
    const bool queued =
        first_launch_ != ProfileEvent::kNoId && rank_.event(index).id < first_launch_;
    if (idle <= (queued ? kLongIdle : StreamTasks::kHandOver)) return {};
    for (uint32_t back = 1; back <= std::min(index, kEventsTried); ++back) {
      const ProfileEvent& event = rank_.event(index - back);
      const HostThread& thread = threads_[event.track];
      if (thread.life.length() < 0) continue;
      if (!thread.blocking_calls.Contains(start)) return {event.track, start};
      return start - event.start <= kLongestLatency ? Launch{event.track, event.start} : Launch{};
    }
    return {rank_.main_thread, start};
  }

  void FindCuts() {
    for (uint32_t work = 0; work < rank_.work.size(); ++work) {
      const Launch launch = LaunchOf(work);
      if (launch.thread != kNone) cuts_[launch.thread].push_back(launch.time);
    }
    for (const ProfileEvent& event : rank_.profile.events) {
      if (!rank_.steps.empty() || !IsHostWork(rank_.profile, event)) continue;
      measured_until_[event.track] = std::max(measured_until_[event.track], event.end);
    }
    Nanoseconds& main_until = measured_until_[rank_.main_thread];
    for (const ObservedStep& step : rank_.steps) main_until = std::max(main_until, step.host.end);
    if (rank_.steps.empty() && rank_.work.empty()) main_until = rank_.window.end;
    cuts_[rank_.main_thread].push_back(rank_.window.start);
    for (uint32_t track = 0; track < threads_.size(); ++track) {
      const HostThread& thread = threads_[track];
      if (thread.life.length() < 0) continue;
      std::vector<Nanoseconds>& cuts = cuts_[track];
      cuts.insert(cuts.end(), {thread.life.end, measured_until_[track]});
      for (const Period& call : thread.blocking_calls.parts())
        cuts.insert(cuts.end(), {call.start, call.end});
      for (const HostWait& wait : thread.waits) {
        if (wait.thread != kNone) cuts_[wait.thread].push_back(wait.blocked.end);
      }
    }
    for (const Period& load : rank_.input.parts()) {
      cuts_[rank_.main_thread].insert(cuts_[rank_.main_thread].end(), {load.start, load.end});
    }
  }

  void AddThread(uint32_t track, uint32_t lane) {
    HostThread& thread = threads_[track];
    std::vector<Nanoseconds> cuts = std::move(cuts_[track]);
    std::stable_sort(cuts.begin(), cuts.end());
    std::stable_sort(
        thread.waits.begin(), thread.waits.end(),
        [](const HostWait& a, const HostWait& b) { return a.blocked.start < b.blocked.start; });
    const uint32_t first = draft_.tasks.size();
    Nanoseconds now = thread.life.start;
    const auto append = [&](Nanoseconds start, Nanoseconds end) {
      Resource resource = Resource::kHost;
      if (track == rank_.main_thread && rank_.input.Contains(start)) resource = Resource::kInput;
      if (thread.blocking_calls.Contains(start)) resource = Resource::kWaiting;
      const uint32_t task =
          draft_.AddTask({start, end, lane, kNone, resource, end <= measured_until_[track]});
      if (task != first) draft_.AddEdge(task - 1, task, Link::kOrder);
      now = end;
      return task;
    };
    auto cut = cuts.begin();
    const auto run_until = [&](Nanoseconds time) {
      for (; cut != cuts.end() && *cut <= time; ++cut) {
        if (*cut > now) append(now, *cut);
      }
      if (time > now) append(now, time);
    };

    // Every other thread begins by waiting for the main one.
    if (track == rank_.main_thread) append(now, now);
    for (std::span<const HostWait> waits = thread.waits; !waits.empty();) {
      // Waits that overlap are one, which ends with the last of them.
      Period blocked = waits[0].blocked;
      size_t count = 1;
      for (; count < waits.size() && (waits[count].blocked.start < blocked.end ||
                                      waits[count].blocked.start == blocked.start);
           ++count) {
        blocked.end = std::max(blocked.end, waits[count].blocked.end);
      }
      run_until(blocked.start);
      const Nanoseconds resumed = std::max(now, blocked.end);
      const uint32_t task = append(resumed, resumed);
      for (const HostWait& wait : waits.first(count)) {
        draft_.AddEdge(wait.task, task, wait.link);
        if (wait.thread != kNone) thread_waits_.emplace_back(&wait, task);
      }
      waits = waits.subspan(count);
    }
    run_until(cuts.back());
    task_ranges_[track] = {first, draft_.tasks.size()};
  }

  uint32_t TaskEndingBy(uint32_t track, Nanoseconds time) const {
    const auto first = draft_.tasks.begin() + task_ranges_[track].first;
    const auto after = std::ranges::upper_bound(
        first, draft_.tasks.begin() + task_ranges_[track].second, time, {}, &Task::end);
    return after != first ? after - draft_.tasks.begin() - 1 : kNone;
  }

  const ObservedRank& rank_;
  StreamTasks& streams_;
  TaskDraft& draft_;
  uint64_t first_launch_ = ProfileEvent::kNoId;  // The lowest correlation id of a launch.
  // These four are by track.
  std::vector<HostThread> threads_;
  std::vector<std::vector<Nanoseconds>> cuts_;
  std::vector<Nanoseconds> measured_until_;
  std::vector<std::pair<uint32_t, uint32_t>> task_ranges_;
  // Waits for other threads, whose tasks may not exist yet, and the tasks that end them.
  std::vector<std::pair<const HostWait*, uint32_t>> thread_waits_;
};

}  // namespace

uint32_t AddHostTasks(const ObservedRank& rank, uint32_t rank_index, StreamTasks& streams,
                      TaskDraft& draft) {
  if (rank.main_thread == kNone) return kNone;
  return HostTaskBuilder(rank, streams, draft).Run(rank_index);
}

}  // namespace eagervm::trace
