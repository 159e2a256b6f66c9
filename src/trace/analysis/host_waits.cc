#include "trace/analysis/host_waits.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <numeric>
#include <string_view>
#include <utility>

namespace eagervm::trace {
namespace {

enum class CallKind : uint8_t {
  kOther,
  kStreamSync,
  kEventSync,
  kDeviceSync,
  kFree,  // It synchronises the device, and then has work of its own.
  kEventRecord,
  kStreamWait
};

// The names are those of CUDA's runtime and driver, of HIP and of a Vm.
CallKind KindOfCall(std::string_view name) {
  const auto has = [&](std::string_view part) { return name.find(part) != name.npos; };
  if (has("StreamSynchronize")) return CallKind::kStreamSync;
  if (has("EventSynchronize")) return CallKind::kEventSync;
  if (has("Synchronize")) return CallKind::kDeviceSync;
  if (name == "cudaFree" || name == "hipFree") return CallKind::kFree;
  if (has("EventRecord")) return CallKind::kEventRecord;
  return has("StreamWaitEvent") ? CallKind::kStreamWait : CallKind::kOther;
}

// The device's clock is mapped onto the host's, so work may seem to end a little after the call
// that waited for it.
Nanoseconds LatestEndSeenBy(const ProfileEvent& call) {
  return call.end + std::min<Nanoseconds>(call.duration() / 20, 100'000);
}

class HostWaitFinder {
 public:
  HostWaitFinder(const ObservedRank& rank, StreamTasks& streams)
      : rank_(rank),
        profile_(rank.profile),
        streams_(streams),
        threads_(profile_.tracks.size()),
        states_(profile_.tracks.size()) {
    for (const std::string& name : profile_.names) kinds_.push_back(KindOfCall(name));
    for (const SyncRecord& record : profile_.syncs) records_[record.call] = &record;
  }

  std::vector<HostThread> Run() && {
    FollowCalls();
    FindLives();
    WaitForHostCollectives();
    WaitForOtherThreads();
    InferSynchronisations();
    return std::move(threads_);
  }

 private:
  // What a thread's calls so far say. The first three are pieces of work.
  struct State {
    uint32_t last_launched = kNone;
    uint32_t last_computation = kNone;
    uint32_t last_recorded = kNone;  // The last one launched before an event was recorded.
    Nanoseconds collective_call_end = -kLongestProfile;
    bool stream_waits = false;  // Its stream waits for an event that the profile does not name.
    bool takes_part = false;
    bool runs_backward = false;
  };

  void FollowCalls() {
    std::vector<uint32_t> by_launch(rank_.work.size());
    std::iota(by_launch.begin(), by_launch.end(), 0);
    std::stable_sort(by_launch.begin(), by_launch.end(), [this](uint32_t a, uint32_t b) {
      return rank_.work[a].launch < rank_.work[b].launch;
    });
    auto next = by_launch.begin();
    for (uint32_t i = 0; i < profile_.events.size(); ++i) {
      const ProfileEvent& event = profile_.events[i];
      State& state = states_[event.track];
      if (event.category == Category::kCall || event.category == Category::kWait) {
        FollowCall(event);
      } else if (event.category == Category::kOperator) {
        const std::string& name = profile_.NameOf(event);
        if (name.starts_with("c10d::")) state.collective_call_end = event.end;
        if (name.starts_with("autograd::engine") || name.ends_with("::AccumulateGrad")) {
          state.takes_part = state.runs_backward = true;
        }
      }
      const auto first = next;
      for (; next != by_launch.end() && rank_.work[*next].launch == i; ++next) {
        FollowLaunch(event, *next, next == first);
      }
      if (next != first) WaitForRoom(event, *first, next - first);
    }
  }

  void FollowCall(const ProfileEvent& call) {
    State& state = states_[call.track];
    CallKind kind = kinds_[call.name];
    if (call.category == Category::kWait && kind == CallKind::kOther) kind = CallKind::kStreamSync;
    if (kind == CallKind::kOther) return;
    if (kind == CallKind::kEventRecord) {
      state.last_recorded = state.last_launched;
      if (!records_.empty()) event_times_[call.id] = call.start;
      return;
    }
    const auto found = records_.find(call.id);
    const SyncRecord* record = found != records_.end() ? found->second : nullptr;
    Nanoseconds launched = call.start;
    if (record != nullptr && record->recorded_by != ProfileEvent::kNoId) {
      const auto time = event_times_.find(record->recorded_by);
      if (time == event_times_.end()) {
        record = nullptr;
      } else {
        launched = time->second;
      }
    }
    if (kind != CallKind::kStreamWait) return FollowSync(call, kind, record, launched);
    if (record == nullptr || record->waiting_stream == kNone) {
      // Within a collective's call it is the collective's own stream that waits.
      if (call.start >= state.collective_call_end) state.stream_waits = true;
    } else if (const uint32_t work =
                   streams_.FirstLaunchedAfter(record->waiting_stream, call.start);
               work != kNone) {
      streams_.AddStreamWait(
          streams_.LastOn(record->awaited_stream, launched, streams_.start(work)), work);
    }
  }

  void FollowSync(const ProfileEvent& call, CallKind kind, const SyncRecord* record,
                  Nanoseconds launched) {
    has_syncs_ = true;
    if (kind != CallKind::kFree) threads_[call.track].blocking_calls.Add(call.start, call.end);
    const Nanoseconds ended = LatestEndSeenBy(call);
    const auto wait_for = [&](uint32_t work) {
      AddWait(call.track, call.start, work, Link::kSync);
    };
    if (record != nullptr)
      return wait_for(streams_.LastOn(record->awaited_stream, launched, ended));
    if (kind == CallKind::kDeviceSync || kind == CallKind::kFree) {
      for (const uint32_t track : streams_.tracks())
        wait_for(streams_.LastOn(track, launched, ended));
      return;
    }
    const State& state = states_[call.track];
    const uint32_t own = kind == CallKind::kEventSync ? state.last_recorded : state.last_launched;
    if (own != kNone && streams_.end(own) <= ended) wait_for(own);
    const uint32_t last = streams_.LastToEnd(launched, ended);
    if (last != kNone && streams_.end(last) > call.start + call.duration() / 2) wait_for(last);
  }

  // A graph's launch has many pieces of work, and `is_first` marks the first.
  void FollowLaunch(const ProfileEvent& call, uint32_t work, bool is_first) {
    State& state = states_[call.track];
    state.takes_part = true;
    const ProfileEvent& event = rank_.event(rank_.work[work].event);
    if (event.category == Category::kCopy && Blocks(call, event) &&
        streams_.end(work) <= LatestEndSeenBy(call)) {
      has_syncs_ = true;
      AddWait(call.track, call.start, work, Link::kSync);
    }
    if (!profile_.dependencies && is_first) {
      // PyTorch has a collective follow what the thread computed before it.
      if (event.category == Category::kCollective)
        streams_.AddStreamWait(state.last_computation, work);
      if (std::exchange(state.stream_waits, false)) WaitForOtherStreams(call, work);
    }
    state.last_launched = work;
    if (!event.communicates()) state.last_computation = work;
  }

  // CUDA queues about a thousand launches, and then makes the next wait for room. Graphs and events
  // fill the queue sooner, which shows as a call that lasts far longer than its `pieces` of work
  // take to launch, and returns once earlier work has ended.
  void WaitForRoom(const ProfileEvent& call, uint32_t work, ptrdiff_t pieces) {
    constexpr size_t kFullQueue = 1000;
    constexpr Nanoseconds kLeastWait = 150'000;
    if (call.category != Category::kCall || Blocks(call, rank_.event(rank_.work[work].event)))
      return;
    const Nanoseconds longest_launch = 50'000 + 5'000 * pieces;
    const uint32_t room = streams_.LastOn(streams_.stream_of(work), call.start - 1, call.end);
    if (room == kNone || streams_.end(room) <= call.start) return;
    const bool stalled = !profile_.dependencies &&
                         streams_.end(room) - call.start >= kLeastWait + longest_launch &&
                         call.end - streams_.end(room) <= longest_launch;
    if (stalled || streams_.LaunchesAhead(work, call.start) >= kFullQueue) {
      AddWait(call.track, call.start, room, Link::kHostWait);
    }
  }

  bool Blocks(const ProfileEvent& call, const ProfileEvent& copy) const {
    const std::string& name = profile_.NameOf(call);
    if (name.find("Memcpy") == name.npos) return false;
    return name.find("Async") == name.npos ||
           profile_.NameOf(copy).find("-> Pageable") != std::string::npos;
  }

  // The event could be on any stream whose work had ended in time.
  void WaitForOtherStreams(const ProfileEvent& call, uint32_t work) {
    for (const uint32_t track : streams_.tracks()) {
      if (track == streams_.stream_of(work)) continue;
      streams_.AddStreamWait(streams_.LastOn(track, call.start, 2 * kLongestProfile), work);
    }
  }

  void AddWait(uint32_t thread, Nanoseconds from, uint32_t work, Link link) {
    if (work == kNone) return;
    threads_[thread].waits.push_back(
        {{from, std::max(from, streams_.end(work))}, link, streams_.last_task(work)});
  }

  void FindLives() {
    states_[rank_.main_thread].takes_part = true;
    moments_.reserve(2 * (profile_.events.size() + 1));
    for (const ProfileEvent& event : profile_.events) {
      if (event.category >= Category::kHostCollective) continue;
      if (rank_.steps.empty() && IsHostWork(profile_, event))
        states_[event.track].takes_part = true;
    }
    for (const ProfileEvent& event : profile_.events) {
      if (event.category >= Category::kHostCollective || !states_[event.track].takes_part) continue;
      Period& life = threads_[event.track].life;
      life = {std::min(life.start, event.start), std::max(life.end, event.end)};
      // Kineto gives the polling of NCCL's watchdog to the main thread.
      const bool polls =
          event.category == Category::kCall && profile_.NameOf(event).ends_with("Query");
      if (event.track == rank_.main_thread && event.category != Category::kLabel && !polls) {
        moments_.insert(moments_.end(), {event.start, event.end});
      }
    }
    Period& life = threads_[rank_.main_thread].life;
    life.start = profile_.events[0].start;
    moments_.insert(moments_.end(), {life.start, life.end});
    for (const ObservedStep& step : rank_.steps) moments_.push_back(step.host.end);
    std::stable_sort(moments_.begin(), moments_.end());
  }

  // The stretch around `time` in which the main thread neither starts nor ends anything.
  Period SilenceAround(Nanoseconds time) const {
    const auto next = std::upper_bound(moments_.begin(), moments_.end(), time);
    return {next != moments_.begin() ? next[-1] : time,
            next != moments_.end() ? *next : 2 * kLongestProfile};
  }

  void WaitForHostCollectives() {
    for (uint32_t work = 0; work < rank_.work.size(); ++work) {
      if (rank_.event(rank_.work[work].event).on_device()) continue;
      const Nanoseconds end = streams_.end(work);
      const Period silence = SilenceAround(end - 1);
      if (silence.end - end < end - silence.start && !rank_.input.Contains(end) &&
          !InOperator(silence)) {
        AddWait(rank_.main_thread, silence.start, work, Link::kHostWait);
        continue;
      }
      // A step does not end before its collectives have, even where it did not have to wait.
      const auto step = std::ranges::lower_bound(
          rank_.steps, end, {}, [](const ObservedStep& each) { return each.host.end; });
      if (step != rank_.steps.end())
        AddWait(rank_.main_thread, step->host.end, work, Link::kHostWait);
    }
  }

  // Whether the main thread's silence is the body of an operator that computes.
  bool InOperator(Period silence) const {
    const auto& events = profile_.events;
    constexpr int kEventsTried = 64;
    auto event = std::ranges::upper_bound(events, silence.start, {}, &ProfileEvent::start);
    for (int tried = 0; event != events.begin() && tried < kEventsTried; ++tried) {
      --event;
      if (event->track != rank_.main_thread || event->category != Category::kOperator ||
          event->end < silence.end) {
        continue;
      }
      return profile_.NameOf(*event).starts_with("aten::");
    }
    return false;
  }

  // Another thread works in bursts, each of which the main thread sets off. The main thread waits
  // for a burst that fills its silence, as it does for the backward pass.
  void WaitForOtherThreads() {
    std::vector<std::vector<Period>> bursts(threads_.size());
    for (const ProfileEvent& event : profile_.events) {
      if (event.category >= Category::kHostCollective || event.track == rank_.main_thread ||
          !states_[event.track].takes_part) {
        continue;
      }
      std::vector<Period>& own = bursts[event.track];
      if (own.empty() ||
          (event.start > own.back().end && event.start >= SilenceAround(own.back().end).end)) {
        own.push_back({event.start, event.end});
      }
      own.back().end = std::max(own.back().end, event.end);
    }
    for (uint32_t track = 0; track < threads_.size(); ++track) {
      Nanoseconds idle_since = threads_[track].life.start;
      for (const Period& burst : bursts[track]) {
        threads_[track].waits.push_back(
            {{idle_since, burst.start}, Link::kHostWait, kNone, rank_.main_thread});
        idle_since = burst.end;
        const Period silence = SilenceAround(burst.start);
        const Period within = {burst.start, std::min(burst.end, silence.end)};
        const bool fills = burst.end <= silence.end && 2 * burst.length() >= silence.length();
        if ((fills || states_[track].runs_backward) && within.length() > 0) {
          threads_[rank_.main_thread].waits.push_back({within, Link::kHostWait, kNone, track});
        }
      }
    }
  }

  // Some profiles lack the calls that synchronise. A main thread that is silent until just after
  // the work that it launched has ended is then taken to have waited for it.
  void InferSynchronisations() {
    constexpr Nanoseconds kLongSilence = 200'000;
    constexpr Nanoseconds kLongestWakeUp = 50'000;
    if (has_syncs_) return;
    for (size_t i = 1; i < moments_.size(); ++i) {
      const Period silence = {moments_[i - 1], moments_[i]};
      if (silence.length() == 0) continue;
      const bool ends_step = std::ranges::binary_search(
          rank_.steps, silence.end, {}, [](const ObservedStep& step) { return step.host.end; });
      if (silence.length() < kLongSilence && !ends_step) continue;
      const uint32_t work = streams_.LastToEnd(silence.start, silence.end);
      if (work == kNone || rank_.input.LengthWithin(silence) > 0 ||
          streams_.LastOn(streams_.stream_of(work), silence.start, 2 * kLongestProfile) != work) {
        continue;
      }
      if (silence.end - streams_.end(work) <= std::min(kLongestWakeUp, silence.length() / 20)) {
        AddWait(rank_.main_thread, silence.start, work, Link::kHostWait);
      }
    }
  }

  const ObservedRank& rank_;
  const RankProfile& profile_;
  StreamTasks& streams_;
  std::vector<HostThread> threads_;  // These two are by track.
  std::vector<State> states_;
  std::vector<CallKind> kinds_;                               // By name.
  absl::flat_hash_map<uint64_t, const SyncRecord*> records_;  // These two are by correlation id.
  absl::flat_hash_map<uint64_t, Nanoseconds> event_times_;
  std::vector<Nanoseconds> moments_;  // When the main thread starts or ends something, in order.
  bool has_syncs_ = false;
};

}  // namespace

std::vector<HostThread> FindHostWaits(const ObservedRank& rank, StreamTasks& streams) {
  return HostWaitFinder(rank, streams).Run();
}

}  // namespace eagervm::trace
