#include "backend/cpu/parallel.h"

#include <pthread.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cfenv>
#include <condition_variable>
#include <csignal>
#include <mutex>
#include <new>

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
    std::condition_variable done = {};
    Job* next = nullptr;
  };

  Job** LinkTo(const Job* job) {
    Job** link = &open_;
    while (*link != job) link = &(*link)->next;
    return link;
  }
  void RunPart(Job& job, std::unique_lock<std::mutex>& lock);
  void StartHelpers(int wanted);
  void Help();

  std::atomic<int> busy_ = 0;             // Helpers with a part, and threads with a BusyCore.
  std::atomic<int> unfinished_jobs_ = 0;  // Written under the mutex.

  std::mutex mutex_;     // Guards all that follows, and the jobs.
  Job* open_ = nullptr;  // Those with parts that nobody has taken, the oldest first.
  bool stopping_ = false;
  std::condition_variable work_;
  int num_threads_ = 0;
  std::array<pthread_t, kMostHelpers> threads_;
};

void Helpers::Run(int count, int cores, absl::FunctionRef<void(int)> part) {
  Job job = {part, count, cores};
  std::fegetenv(&job.float_mode);
  std::unique_lock lock(mutex_);
  ++unfinished_jobs_;
  *LinkTo(nullptr) = &job;
  StartHelpers(std::min(count - 1, kMostHelpers));
  for (int i = 1; i < count; ++i) work_.notify_one();
  while (job.taken < count) RunPart(job, lock);
  job.done.wait(lock, [&] { return job.finished == count; });
  --unfinished_jobs_;
}

void Helpers::LeaveCore() {
  --busy_;
  if (unfinished_jobs_ == 0) return;
  const std::lock_guard lock(mutex_);
  if (open_ != nullptr) work_.notify_one();
}

void Helpers::RunPart(Job& job, std::unique_lock<std::mutex>& lock) {
  const int index = job.taken++;
  if (job.taken == job.count) *LinkTo(&job) = job.next;
  lock.unlock();
  job.part(index);
  lock.lock();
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
  std::unique_lock lock(mutex_);
  while (true) {
    work_.wait(lock, [this] { return stopping_ || (open_ != nullptr && busy_ < open_->cores); });
    if (stopping_) return;
    std::fesetenv(&open_->float_mode);
    ++busy_;
    RunPart(*open_, lock);
    --busy_;
  }
}

// The helpers must be gone before dlclose unmaps their code. If there is a job, the process is
// exiting instead, and need not wait for it.
void Helpers::Stop() {
  std::unique_lock lock(mutex_);
  stopping_ = true;
  work_.notify_all();
  const bool idle = unfinished_jobs_ == 0;
  lock.unlock();
  for (int i = 0; i < num_threads_; ++i) {
    idle ? pthread_join(threads_[i], nullptr) : pthread_detach(threads_[i]);
  }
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
