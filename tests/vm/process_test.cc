// Cases that need a process to themselves: exit, fork, and use of memory and CPU. The argument
// names one. Exit status 77 means that it cannot run in this build.
#include <eagervm/eagervm.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <fstream>
#include <future>
#include <latch>
#include <string>
#include <string_view>
#include <thread>
#include <utility>

#include "support/sanitizers.h"

namespace eagervm::testing {
namespace {

using namespace std::chrono_literals;

constexpr int kSkipped = 77;
constexpr unsigned kWatchdogSeconds = 100;
constexpr int kQueued = 3000;

void Require(bool condition, Site site = Site::Current()) {
  if (condition) return;
  std::fprintf(stderr, "%s:%d: failed\n", site.file, site.line);
  std::_Exit(1);
}

struct Machine {
  std::unique_ptr<Vm> vm = Vm::Create().value();
  Stream a = vm->NewStream(Device::Cpu()).value(), b = vm->NewStream(Device::Cpu()).value();
  Object x = vm->NewObject();
};

Machine OnAPool() {
  Machine m;
  m.a = m.b = m.vm->NewPool(Device::Cpu(), {.workers = 2}).value();
  return m;
}

std::atomic<int> ran = 0;

// Queues work whose head waits until the process has begun to exit.
void QueueUntilExit(Machine& m) {
  static std::atomic<bool> exiting = false;
  Require(m.vm->Submit(m.a, {.writes = {m.x}}, [] { exiting.wait(false); }).ok());
  for (int i = 0; i < kQueued; ++i) {
    Require(m.vm->Submit(i % 2 == 0 ? m.a : m.b, {.writes = {m.x}}, [] { ++ran; }).ok());
  }
  std::atexit([] {
    exiting = true;
    exiting.notify_all();
  });
}

int MainReturns() {
  std::atexit([] { Require(ran == kQueued); });  // Runs after the destructor below.
  static Machine m;
  QueueUntilExit(m);
  return 0;
}

int Exit() {
  Machine m;  // Never destroyed, so its threads are running as the process ends.
  QueueUntilExit(m);
  std::exit(0);
}

int ExitFromAStep() {
  static Machine m;
  static std::latch queued(1);
  const auto leave = [] {
    queued.wait();
    std::exit(0);
  };
  Require(m.vm->Submit(m.a, {.writes = {m.x}}, leave).ok());
  Require(m.vm->Submit(m.b, {.writes = {m.x}}, [] { Require(false); }).ok());
  queued.count_down();
  for (;;) pause();
}

void UseInChild(Machine& m, Object& buffer, Lease& lease, Completion& done) {
  for (const absl::Status& status :
       {m.vm->Submit(m.a, {.writes = {m.x}}, [] {}), m.vm->SubmitBarrier(),
        m.vm->SubmitComputeCallback(0, [](const absl::Status&) {}),
        m.vm->OnReady({m.x}, [](const absl::Status&) {}), m.vm->Wait(m.x), m.vm->WaitMetadata(m.x),
        m.vm->IsReady(m.x).status(), m.vm->Synchronize(), m.vm->Synchronize(m.a),
        m.vm->Acquire(m.x, Access::kRead).status(), m.vm->ClearError(m.x),
        m.vm->WaitForRelease([] { return true; }), m.vm->CancelPending(), m.vm->Shutdown(),
        m.vm->NewStream(Device::Cpu()).status()}) {
    Require(absl::IsFailedPrecondition(status));
  }
  Require(!m.vm->NewObject());
  Require(m.vm->Explain().find("fork") != std::string::npos);
  Require(std::string_view(Name::Intern("child").c_str()) == "child");
  done.Finish();
  lease.Release();
  buffer.Reset();
  m.vm.reset();
}

int Fork(bool new_vm) {
  Machine m;
  const pid_t parent = getpid();
  Object buffer = m.vm->NewObject({.on_release = [parent] { Require(getpid() == parent); }});
  Lease lease = m.vm->Acquire(buffer, Access::kWrite).value();
  std::promise<Completion> handed_over;
  const auto hand_over = [&](Completion own) { handed_over.set_value(std::move(own)); };
  Require(m.vm->Submit(m.vm->NewStream(Device::Cpu()).value(), {}, hand_over).ok());
  Completion done = handed_over.get_future().get();
  std::atomic<bool> stop = false;
  int submitted = 0;
  std::thread load([&] {
    for (; !stop; ++submitted) {
      const Object temporary = m.vm->NewObject({.on_release = [] {}});
      Require(m.vm->Submit(submitted % 2 == 0 ? m.a : m.b,
                           {.name = std::string("load"), .writes = {m.x, temporary}}, [] { ++ran; })
                  .ok());
    }
  });
  for (int i = 0; i < 20; ++i) {
    for (const int before = ran; ran == before;) std::this_thread::yield();
    const pid_t child = fork();
    Require(child >= 0);
    if (child == 0) {
      alarm(kWatchdogSeconds / 2);
      UseInChild(m, buffer, lease, done);
      if (new_vm) {
        Machine own;
        bool has_run = false;
        Require(own.vm->Submit(own.a, {.writes = {own.x}}, [&] { has_run = true; }).ok());
        Require(own.vm->Wait(own.x).ok() && has_run);
        Require(absl::IsInvalidArgument(own.vm->Wait(m.x)));
      }
      std::_Exit(0);
    }
    int status = -1;
    Require(waitpid(child, &status, 0) == child && status == 0);
  }
  done.Finish();
  stop = true;
  load.join();
  Require(m.vm->Synchronize().ok() && ran == submitted);
  return 0;
}

double PeakResidentMib() {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != "VmHWM:") continue;
  double kib = 0;
  Require(static_cast<bool>(status >> kib));
  return kib / 1024;
}

int AMillionBehindAStall(const Machine& m) {
  constexpr int kCount = 1000000;
  Require(m.vm->Synchronize().ok());
  const double before = PeakResidentMib();
  std::latch stall(1);
  Require(m.vm->Submit(m.a, {.writes = {m.x}}, [&] { stall.wait(); }).ok());
  std::atomic<int> submitted = 0;
  std::thread producer([&] {
    for (; submitted < kCount; ++submitted) {
      // A new output each time, so that slots that are not reused show too.
      const Object output = m.vm->NewObject();
      Require(m.vm->Submit(submitted % 2 == 0 ? m.a : m.b, {.reads = {m.x}, .overwrites = {output}},
                           [] { ++ran; })
                  .ok());
    }
  });
  const int limit = VmOptions().max_in_flight;
  while (submitted < limit - 1) std::this_thread::yield();
  Require(absl::IsDeadlineExceeded(m.vm->Synchronize(100ms)) && submitted == limit - 1);
  stall.count_down();
  producer.join();
  Require(m.vm->Synchronize().ok() && ran == kCount);
  const double added = PeakResidentMib() - before;
  std::printf("the peak grew by %.2f MiB\n", added);
  return added < 4 ? 0 : 1;
}

// Whether all threads together use under 1% of a core while `wait` runs.
bool IsQuiet(const char* state, absl::FunctionRef<void()> wait) {
  const auto start = std::chrono::steady_clock::now();
  const std::clock_t cpu_start = std::clock();
  wait();
  const double cpu = static_cast<double>(std::clock() - cpu_start) / CLOCKS_PER_SEC;
  const std::chrono::duration<double> wall = std::chrono::steady_clock::now() - start;
  std::printf("%s: %.3f%% of a core\n", state, 100 * cpu / wall.count());
  return cpu < 0.01 * wall.count();
}

int IdleOrWaiting(const Machine& m) {
  constexpr auto kInterval = 400ms;
  // Tiny steps first, since workers take naps while they run them.
  const auto burst = [&] {
    for (int i = 0; i < 3000; ++i) {
      Require(m.vm->Submit(i % 2 == 0 ? m.a : m.b, {.writes = {m.x}}, [] {}).ok());
    }
  };
  burst();
  Require(m.vm->Synchronize().ok());
  bool quiet = IsQuiet("idle", [&] { std::this_thread::sleep_for(kInterval); });

  std::latch started(1), stall(1);
  const auto sleeper = [&] {
    started.count_down();
    stall.wait();
  };
  burst();
  Require(m.vm->Submit(m.a, {.resolves = {m.x}}, sleeper).ok());
  Require(m.vm->Submit(m.b, {.reads = {m.x}}, [] {}, [] {}).ok());
  Require(m.vm->Submit(m.vm->control_stream(), {.reads = {m.x}}, [] {}).ok());
  Require(m.vm->SubmitComputeCallback(0, [](const absl::Status&) {}).ok());
  Require(m.vm->SubmitBarrier().ok());
  started.wait();
  const auto wait = [&] { Require(absl::IsDeadlineExceeded(m.vm->Synchronize(kInterval))); };
  quiet &= IsQuiet("waiting for one sleeping step", wait);

  std::thread producer([&] {
    burst();
    burst();
  });
  while (m.vm->counters().in_flight < 4096) std::this_thread::yield();
  Require(m.vm->IsReady(m.x).ok());
  quiet &= IsQuiet("with a producer at the limit", wait);
  stall.count_down();
  producer.join();
  Require(m.vm->Synchronize().ok());
  return quiet ? 0 : 1;
}

struct Case {
  std::string_view name;
  bool runs_sanitized;
  int (*run)();
};

constexpr Case kCases[] = {
    {"main-returns-with-work-queued", true, MainReturns},
    {"exit-with-work-queued", true, Exit},
    {"exit-from-a-step", true, ExitFromAStep},
    // A sanitizer's own locks may be held across a fork under load, and its child gets no threads.
    {"fork-under-load-refuses-the-parents-vm", false, [] { return Fork(false); }},
    {"fork-under-load-allows-a-new-vm", false, [] { return Fork(true); }},
    {"a-million-behind-a-stalled-step-add-under-4-mib", false,
     [] { return AMillionBehindAStall({}); }},
    {"a-million-on-a-stalled-pool-add-under-4-mib", false,
     [] { return AMillionBehindAStall(OnAPool()); }},
    {"an-idle-or-waiting-vm-uses-under-1-percent-of-a-core", false,
     [] { return IdleOrWaiting({}); }},
    {"an-idle-or-waiting-pool-uses-under-1-percent-of-a-core", false,
     [] { return IdleOrWaiting(OnAPool()); }},
};

}  // namespace
}  // namespace eagervm::testing

int main(int argc, char** argv) {
  using namespace eagervm::testing;
  alarm(kWatchdogSeconds);
  for (const Case& test : kCases) {
    if (argc != 2 || test.name != argv[1]) continue;
    return kSanitized && !test.runs_sanitized ? kSkipped : test.run();
  }
  std::fprintf(stderr, "usage: %s CASE\n", argv[0]);
  return 2;
}
