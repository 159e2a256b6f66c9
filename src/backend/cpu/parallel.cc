#include "backend/cpu/parallel.h"

#include <pthread.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cfenv>
#include <csignal>
#include <new>

#include "mutex.h"

namespace eagervm::cpu {
namespace {

constexpr int kMostHelpers = 255;

// Helpers start when they are first needed, and sleep when there is no job.
class Helpers {
 public:
  void Run(int count, int cores, absl::FunctionRef<void(int)> part);
  void TakeCore() { ++busy_; }
  void LeaveCore();
  void Stop();

 private:
  struct Job {
    absl::FunctionRef<void(int)> part;
    int count;
    int cores;
    int taken = 0;
    int finished = 0;
    std::fenv_t float_mode = {};
    internal::Condition done = {};
    Job* next = nullptr;
  };

  Job** LinkTo(const Job* job) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    Job** link = &open_;
    while (*link != job) link = &(*link)->next;
    return link;
  }
  void RunPart(Job& job) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void StartHelpers(int wanted) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Help();

  std::atomic<int> busy_ = 0;             // Helpers with a part, and threads with a BusyCore.
  std::atomic<int> unfinished_jobs_ = 0;  // Written under the mutex.

  internal::Mutex mutex_;  // It guards the jobs too.
  Job* open_ ABSL_GUARDED_BY(mutex_) =
      nullptr;  // Those with parts that nobody has taken, the oldest first.
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  internal::Condition work_;
  int num_threads_ ABSL_GUARDED_BY(mutex_) = 0;
  std::array<pthread_t, kMostHelpers> threads_ ABSL_GUARDED_BY(mutex_) = {};
};

void Helpers::Run(int count, int cores, absl::FunctionRef<void(int)> part) {
  Job job = {part, count, cores};
  std::fegetenv(&job.float_mode);
  const internal::Lock lock(mutex_);
  ++unfinished_jobs_;
  *LinkTo(nullptr) = &job;
  StartHelpers(std::min(count - 1, kMostHelpers));
  for (int i = 1; i < count; ++i) work_.notify_one();
  while (job.taken < count) RunPart(job);
  while (job.finished != count) job.done.Wait(mutex_);
  --unfinished_jobs_;
}

void Helpers::LeaveCore() {
  --busy_;
  if (unfinished_jobs_ == 0) return;
  const internal::Lock lock(mutex_);
  if (open_ != nullptr) work_.notify_one();
}

void Helpers::RunPart(Job& job) {
  const int index = job.taken++;
  if (job.taken == job.count) *LinkTo(&job) = job.next;
  mutex_.unlock();
  job.part(index);
  mutex_.lock();
  if (++job.finished == job.count) job.done.notify_one();
}

void Helpers::StartHelpers(int wanted) {
  if (stopping_ || num_threads_ >= wanted) return;
  const auto help = [](void* self) -> void* {
    static_cast<Helpers*>(self)->Help();
    return nullptr;
  };
  // A new thread inherits the mask, and the embedder's signals are not for helpers.
  sigset_t blocked, before;
  sigfillset(&blocked);
  for (const int fault : {SIGBUS, SIGFPE, SIGILL, SIGSEGV}) sigdelset(&blocked, fault);
  pthread_sigmask(SIG_BLOCK, &blocked, &before);
  while (num_threads_ < wanted &&
         pthread_create(&threads_[num_threads_], nullptr, help, this) == 0) {
    pthread_setname_np(threads_[num_threads_++], "eagervm-helper");
  }
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

void Helpers::Help() {
  const internal::Lock lock(mutex_);
  while (true) {
    while (!stopping_ && (open_ == nullptr || busy_ >= open_->cores)) work_.Wait(mutex_);
    if (stopping_) return;
    std::fesetenv(&open_->float_mode);
    ++busy_;
    RunPart(*open_);
    --busy_;
  }
}

// The helpers must be gone before dlclose unmaps their code. If there is a job, the process is
// exiting instead, and need not wait for it.
void Helpers::Stop() {
  internal::UniqueLock lock(mutex_);
  stopping_ = true;
  work_.notify_all();
  const bool idle = unfinished_jobs_ == 0;
  const auto threads = threads_;
  const int count = num_threads_;
  lock.unlock();
  for (int i = 0; i < count; ++i)
    idle ? pthread_join(threads[i], nullptr) : pthread_detach(threads[i]);
}

// It is never destroyed, since steps may run while the process exits.
alignas(Helpers) std::byte helpers_storage[sizeof(Helpers)];
std::atomic<Helpers*> helpers = nullptr;

void ResetHelpers() { helpers = new (helpers_storage) Helpers; }

[[gnu::constructor]] void SetUpHelpers() {
  ResetHelpers();
  pthread_atfork(nullptr, nullptr, ResetHelpers);  // A child has none of the threads or jobs.
}

[[gnu::destructor]] void StopHelpers() { helpers.load()->Stop(); }

}  // namespace

BusyCore::BusyCore() {
  if (Helpers* const pool = helpers.load()) pool->TakeCore();
}

BusyCore::~BusyCore() {
  if (Helpers* const pool = helpers.load()) pool->LeaveCore();
}

void ParallelFor(int count, int cores, absl::FunctionRef<void(int)> part) {
  // In a static link, another constructor may run a kernel before SetUpHelpers has run.
  if (Helpers* const pool = helpers.load(); pool != nullptr && count > 1) {
    return pool->Run(count, cores, part);
  }
  for (int index = 0; index < count; ++index) part(index);
}

}  // namespace eagervm::cpu
