// Runs queued work. One thread takes an operation at a time, from a stream chosen by the seed.
#include <algorithm>
#include <thread>
#include <utility>

#include "cuda/sim/state.h"

namespace eagervm::sim {
namespace {

// One choice in this many includes the streams that nothing waits for.
constexpr int kOddsOfRunningEarly = 4;

cudaError_t FaultOf(const Stream& stream) { return TheState().devices[stream.device].fault; }

bool IsReached(const Point& point) {
  return point.stream == nullptr || point.stream->done >= point.count ||
         FaultOf(*point.stream) != cudaSuccess;
}

bool HasStarted(const Point& point) {
  return point.stream == nullptr ||
         point.stream->queued - point.stream->operations.size() >= point.count;
}

bool CanStart(const Stream& stream) {
  if (stream.running || stream.operations.empty()) return false;
  const Operation& head = stream.operations.front();
  return FaultOf(stream) != cudaSuccess ||
         (IsReached(head.awaits) && HasStarted(head.behind) &&
          !(head.kind == Operation::kHostFunction && TheState().in_host_function));
}

std::shared_ptr<Stream> Choose(State& state) {
  std::erase_if(state.busy, [](const auto& stream) { return stream->done == stream->queued; });
  std::vector<std::shared_ptr<Stream>> needed, all;
  for (const std::shared_ptr<Stream>& stream : state.busy) {
    if (!CanStart(*stream)) continue;
    all.push_back(stream);
    if (stream->done < stream->needed) needed.push_back(stream);
  }
  if (needed.empty()) return nullptr;
  const auto& among = state.random() % kOddsOfRunningEarly == 0 ? all : needed;
  return among[state.random() % among.size()];
}

// Called without the mutex, and returns with it.
Lock Perform(Stream& stream, Operation operation, bool dropped) {
  this_thread.runs_queued_work = true;
  if (operation.work && !dropped) operation.work();
  operation.work = nullptr;
  State& state = TheState();
  Lock lock(state.mutex);
  if (operation.kind == Operation::kHostFunction && !dropped) state.in_host_function = false;
  stream.running = stream.in_brief_work = false;
  ++stream.done;
  stream.advanced.notify_all();
  state.work_is_needed.notify_one();
  return lock;
}

[[noreturn]] void RunEngine() {
  State& state = TheState();
  for (Lock lock(state.mutex);;) {
    const std::shared_ptr<Stream> stream = Choose(state);
    if (stream == nullptr) {
      state.idle = true;
      state.went_idle.notify_all();
      state.work_is_needed.wait(lock);
      continue;
    }
    Operation operation = std::move(stream->operations.front());
    stream->operations.pop_front();
    stream->running = true;
    const bool dropped = FaultOf(*stream) != cudaSuccess;
    if (dropped || operation.kind == Operation::kBrief) {
      stream->in_brief_work = true;
      lock.unlock();
      lock = Perform(*stream, std::move(operation), dropped);
      continue;
    }
    if (operation.kind == Operation::kHostFunction) state.in_host_function = true;
    std::thread([stream, operation = std::move(operation)]() mutable {
      Perform(*stream, std::move(operation), /*dropped=*/false);
    }).detach();
  }
}

}  // namespace

Point Push(const std::shared_ptr<Stream>& stream, Operation operation) {
  State& state = TheState();
  if (std::ranges::find(state.busy, stream) == state.busy.end()) state.busy.push_back(stream);
  const bool host_can_notice = operation.kind != Operation::kBrief;
  if (state.connections != 0) {
    Point& last = state.devices[stream->device].connections[stream->number % state.connections];
    operation.behind = std::exchange(last, {stream, stream->queued + 1});
  }
  stream->operations.push_back(std::move(operation));
  Point point = {stream, ++stream->queued};
  if (host_can_notice) Need(point);
  return point;
}

void Need(const Point& point) {
  for (std::vector<Point> left = {point}; !left.empty();) {
    const auto [stream, count] = std::move(left.back());
    left.pop_back();
    const uint64_t started = stream->queued - stream->operations.size();
    for (uint64_t i = std::max(stream->needed, started); i < count; ++i) {
      const Operation& operation = stream->operations[i - started];
      for (const Point* earlier : {&operation.awaits, &operation.behind}) {
        if (earlier->stream != nullptr) left.push_back(*earlier);
      }
    }
    stream->needed = std::max(stream->needed, count);
  }
  State& state = TheState();
  if (!std::exchange(state.engine_started, true)) std::thread(RunEngine).detach();
  state.idle = false;
  state.work_is_needed.notify_one();
}

cudaError_t Await(Lock& lock, const Point& point) {
  ++this_thread.host_waits;
  if (!IsReached(point)) Need(point);
  Stream& stream = *point.stream;
  // After a fault it still waits for brief work that has started, which may be touching memory.
  stream.advanced.wait(lock, [&] {
    return stream.done >= point.count || (FaultOf(stream) != cudaSuccess && !stream.in_brief_work);
  });
  return FaultOf(stream);
}

cudaError_t AwaitDevice(Lock& lock, int device) {
  State& state = TheState();
  Clock ends, clock;
  const auto add = [&](const std::shared_ptr<Stream>& stream) {
    if (stream->device != device) return;
    Merge(ends, {stream, stream->queued});
    for (const Point& point : ClockOf(stream)) Merge(clock, point);
    stream->pageable_copy = false;
  };
  for (const auto& [handle, stream] : state.streams) add(stream);
  for (const auto& stream : state.busy) add(stream);
  const int waits = this_thread.host_waits;
  for (const Point& end : ends) Await(lock, end);
  this_thread.host_waits = waits + 1;
  if (state.devices[device].fault == cudaSuccess) TellHost(clock);
  return state.devices[device].fault;
}

void Settle() {
  State& state = TheState();
  Lock lock(state.mutex);
  for (const auto& stream : state.busy) Need({stream, stream->queued});
  state.went_idle.wait(lock, [&] { return state.idle; });
}

void Fault(int device, cudaError_t error) {
  State& state = TheState();
  const Lock lock(state.mutex);
  state.devices.at(device).fault = error;
  for (const auto& stream : state.busy) {
    if (stream->device != device) continue;
    Need({stream, stream->queued});  // So that the engine drops it all.
    stream->advanced.notify_all();
  }
}

}  // namespace eagervm::sim
