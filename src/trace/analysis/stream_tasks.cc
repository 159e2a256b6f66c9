#include "trace/analysis/stream_tasks.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace eagervm::trace {
namespace {

// A search for a cause looks at this many pieces of work, so that its cost stays constant.
constexpr ptrdiff_t kCausesTried = 16;

}  // namespace

StreamTasks::StreamTasks(const ObservedRank& rank, uint32_t rank_index,
                         const std::map<uint32_t, uint32_t>& meeting_points, TaskDraft& draft)
    : rank_(rank), draft_(draft), streams_(rank.profile.tracks.size()), by_end_(rank.work.size()) {
  AddTasks(rank_index, meeting_points);
  std::iota(by_end_.begin(), by_end_.end(), 0);
  std::stable_sort(by_end_.begin(), by_end_.end(),
                   [this](uint32_t a, uint32_t b) { return end(a) < end(b); });
  rank.profile.dependencies ? AddKnownDependencies() : InferStreamWaits();
}

void StreamTasks::AddTasks(uint32_t rank_index,
                           const std::map<uint32_t, uint32_t>& meeting_points) {
  const bool has_host =
      (rank_.main_thread != kNone && !rank_.profile.dependencies) ||
      std::ranges::any_of(rank_.work, [](const Work& each) { return each.launch != kNone; });
  std::vector<uint32_t> lanes(streams_.size());
  tasks_.reserve(rank_.work.size());
  for (uint32_t work = 0; work < rank_.work.size(); ++work) {
    const ProfileEvent& event = rank_.event(rank_.work[work].event);
    std::vector<Entry>& stream = streams_[event.track];
    if (stream.empty()) {
      tracks_.push_back(event.track);
      lanes[event.track] = draft_.AddLane(rank_index, event.track);
    }
    uint32_t previous = stream.empty() ? kNone : last_task(stream.back().work);
    const auto append = [&](Nanoseconds start, Nanoseconds end, Resource resource, uint32_t of) {
      // A kernel may start before the one ahead of it has ended. The overlap counts for that one.
      if (previous != kNone) start = std::max(start, draft_.tasks[previous].end);
      const uint32_t task =
          draft_.AddTask({start, std::max(start, end), lanes[event.track], of, resource});
      draft_.AddEdge(std::exchange(previous, task), task, Link::kOrder);
      return task;
    };
    // Where the host was not recorded, the idle time of a stream is all that shows of it.
    if (!has_host && previous != kNone && draft_.tasks[previous].end < event.start) {
      append(draft_.tasks[previous].end, event.start, Resource::kHost, kNone);
    }
    const Resource resource = event.communicates() ? Resource::kCommunication : Resource::kDevice;
    if (const auto point = meeting_points.find(rank_.work[work].event);
        point != meeting_points.end()) {
      const uint32_t arrival = append(event.start, event.start, resource, work);
      const uint32_t transfer = append(draft_.tasks[point->second].end, event.end, resource, work);
      draft_.AddEdge(arrival, point->second, Link::kArrival);
      draft_.AddEdge(point->second, transfer, Link::kMeeting);
      tasks_.emplace_back(arrival, transfer);
    } else {
      const uint32_t task = append(event.start, event.end, resource, work);
      tasks_.emplace_back(task, task);
    }
    // Work whose launch is missing belongs to no step, but the run cannot end without it.
    const bool stray = rank_.work[work].launch == kNone && event.on_device() &&
                       event.start >= rank_.window.start &&
                       draft_.tasks[previous].end <= rank_.window.end;
    draft_.tasks[previous].measured = stray || rank_.Measures(rank_.work[work]);

    Entry entry = {work, 1, LaunchTime(work)};
    if (!stream.empty()) {
      const Entry& before = stream.back();
      entry.launches =
          before.launches + (rank_.work[before.work].launch != rank_.work[work].launch ? 1 : 0);
      entry.launched = std::max(entry.launched, before.launched);
    }
    stream.push_back(entry);
  }
}

void StreamTasks::AddKnownDependencies() {
  std::vector<uint32_t> by_id;
  for (uint32_t work = 0; work < rank_.work.size(); ++work) {
    const uint64_t id = rank_.event(rank_.work[work].event).id;
    by_id.resize(std::max<size_t>(by_id.size(), id + 1), kNone);
    by_id[id] = work;
  }
  for (const auto& [later, earlier] : *rank_.profile.dependencies) {
    AddStreamWait(by_id[earlier], by_id[later]);
  }
}

// Most profiles do not record the events that streams wait for. Where work starts late, and just
// after work on another stream has ended, it is taken to have waited for that.
void StreamTasks::InferStreamWaits() {
  constexpr Nanoseconds kLeastWait = 10'000;  // A launch alone can take this long to arrive.
  for (const uint32_t track : tracks_) {
    uint32_t previous = kNone;
    for (const Entry& entry : streams_[track]) {
      const uint32_t launch = rank_.work[entry.work].launch;
      Nanoseconds ready = previous != kNone ? end(previous) : -kLongestProfile;
      if (launch != kNone) ready = std::max(ready, rank_.event(launch).end);
      previous = entry.work;
      const Nanoseconds started = start(entry.work);
      if (started - ready < kLeastWait) continue;
      const uint32_t cause = LastToEnd(launch != kNone ? entry.launched : started, started);
      if (cause == kNone || (launch == kNone && started - end(cause) > kHandOver)) continue;
      if (end(cause) - ready >= std::max(kLeastWait, started - end(cause))) {
        AddStreamWait(cause, entry.work);
      }
    }
  }
}

Nanoseconds StreamTasks::LaunchTime(uint32_t work) const {
  const uint32_t launch = rank_.work[work].launch;
  return launch != kNone ? rank_.event(launch).start : -kLongestProfile;
}

size_t StreamTasks::CountEnded(uint32_t track, Nanoseconds time) const {
  const std::vector<Entry>& stream = streams_[track];
  return std::ranges::upper_bound(stream, time, {},
                                  [this](const Entry& entry) { return end(entry.work); }) -
         stream.begin();
}

uint32_t StreamTasks::LastOn(uint32_t track, Nanoseconds launched, Nanoseconds ended) const {
  const std::vector<Entry>& stream = streams_[track];
  const size_t count = std::min<size_t>(
      std::ranges::upper_bound(stream, launched, {}, &Entry::launched) - stream.begin(),
      CountEnded(track, ended));
  return count > 0 ? stream[count - 1].work : kNone;
}

uint32_t StreamTasks::FirstLaunchedAfter(uint32_t track, Nanoseconds time) const {
  const auto first = std::ranges::lower_bound(streams_[track], time, {}, &Entry::launched);
  return first != streams_[track].end() ? first->work : kNone;
}

uint32_t StreamTasks::LastToEnd(Nanoseconds launched, Nanoseconds ended) const {
  const auto after =
      std::ranges::upper_bound(by_end_, ended, {}, [this](uint32_t work) { return end(work); });
  for (auto next = after; next != by_end_.begin() && after - next < kCausesTried; --next) {
    if (LaunchTime(next[-1]) <= launched) return next[-1];
  }
  return kNone;
}

size_t StreamTasks::LaunchesAhead(uint32_t work, Nanoseconds time) const {
  const std::vector<Entry>& stream = streams_[stream_of(work)];
  const uint32_t own = std::ranges::lower_bound(stream, work, {}, &Entry::work)->launches;
  const size_t ended = CountEnded(stream_of(work), time);
  return own - std::min(own, ended > 0 ? stream[ended - 1].launches : 0);
}

}  // namespace eagervm::trace
