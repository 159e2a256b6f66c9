#include "backend/cuda/process.h"

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <map>
#include <set>
#include <utility>

#include "backend/cuda/watch.h"
#include "fork_check.h"
#include "mutex.h"

namespace eagervm::cuda {
namespace {

// Both are bounded, since the work may be waiting for the thread that is exiting.
constexpr std::chrono::seconds kExitPatienceForWork{30};
constexpr std::chrono::seconds kExitPatienceForCalls{5};

constinit internal::FirstUse cuda_use;
std::atomic<bool> exiting = false;
std::atomic<const absl::Status*> given_up = nullptr;  // Never freed.
std::atomic<uint64_t> progress = 0;
std::atomic<int> call_scopes = 0;
thread_local int own_call_scopes = 0;

struct Streams {
  static Streams& Get() {
    static auto* const kStreams = new Streams;  // Never destroyed: a stream may outlive main.
    return *kStreams;
  }

  internal::Mutex mutex;  // A forked child never takes it.
  // One for each stream.
  std::map<const StreamRegistration*, std::function<void(Deadline)>> drains ABSL_GUARDED_BY(mutex);
  std::set<void (*)()> releases ABSL_GUARDED_BY(mutex);
};

void BeforeUnloading() {
  if (cuda_use.forked()) return;
  DrainStreams(kExitPatienceForWork);
  exiting.store(true);
  const Deadline deadline = kExitPatienceForCalls;
  const Backoff backoff;
  while (call_scopes.load() > own_call_scopes && !deadline.expired()) backoff.Pause();
}

}  // namespace

absl::Status CheckProcess() {
  cuda_use.Note();
  if (cuda_use.forked())
    return absl::FailedPreconditionError("CUDA cannot be used in a forked child");
  if (exiting.load()) return absl::FailedPreconditionError("CUDA cannot be used after main");
  const absl::Status* why = given_up.load();
  return why != nullptr ? *why : absl::OkStatus();
}

void GiveUp(absl::Status why) {
  const auto* kept = new absl::Status(std::move(why));
  const absl::Status* none = nullptr;
  if (!given_up.compare_exchange_strong(none, kept)) delete kept;
}

void NoteProgress() { ++progress; }

void DrainStreams(std::chrono::milliseconds patience) {
  Streams& streams = Streams::Get();
  internal::UniqueLock lock(streams.mutex);
  const auto drains = streams.drains;
  lock.unlock();
  for (;;) {
    const uint64_t before = progress.load();
    const Deadline deadline = patience;
    for (const auto& [stream, drain] : drains) {
      if (drain) drain(deadline);
    }
    if (!deadline.expired() || progress.load() == before) return;
  }
}

void WatchExit() { [[maybe_unused]] static const int kWatching = std::atexit(BeforeUnloading); }

// It is counted before it looks, so either it sees the exit or the exit sees it.
CallScope::CallScope() {
  ++call_scopes;
  ++own_call_scopes;
  status_ = CheckProcess();
}

CallScope::~CallScope() {
  --own_call_scopes;
  --call_scopes;
}

StreamRegistration::StreamRegistration() { SetDrain(nullptr); }

void StreamRegistration::SetDrain(const std::function<void(Deadline)>& drain) {
  Streams& streams = Streams::Get();
  const internal::Lock lock(streams.mutex);
  streams.drains[this] = drain;
}

StreamRegistration::~StreamRegistration() {
  if (cuda_use.forked()) return;
  Streams& streams = Streams::Get();
  internal::UniqueLock lock(streams.mutex);
  streams.drains.erase(this);
  if (!streams.drains.empty()) return;
  const auto releases = std::exchange(streams.releases, {});
  lock.unlock();
  for (void (*release)() : releases) release();
}

void AfterLastStream(void (*release)()) {
  if (cuda_use.forked()) return;
  Streams& streams = Streams::Get();
  if (const internal::Lock lock(streams.mutex); !streams.drains.empty()) {
    streams.releases.insert(release);
    return;
  }
  release();
}

}  // namespace eagervm::cuda
