// How a pool moves its threads between cores. This program stands between the library and
// sched_setaffinity, so it has a process to itself.
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <future>

#include "support/rig.h"

namespace eagervm::testing {
namespace {

cpu_set_t CoresOfThisThread() noexcept {
  cpu_set_t cores;
  sched_getaffinity(0, sizeof cores, &cores);
  return cores;
}

int Bind(pid_t thread, const cpu_set_t& cores) {
  return static_cast<int>(syscall(SYS_sched_setaffinity, thread, sizeof cores, &cores));
}

const cpu_set_t all_cores = CoresOfThisThread();
std::atomic<int> calls = 0, cores_for_woken = 0, moves_of_self = 0, moves_of_caller = 0;
std::atomic<bool> binds_elsewhere = false;  // As `taskset` might, just after the library's call.

// A worker is woken while another is in a step. Returns on how many cores its own step may run.
int CoresOfSecondStep(const Rig& rig, const Stream& first, const Stream& second) {
  const Gate gate = rig.Hold(first);
  ExpectTimeout(rig.vm->Synchronize(OnceIdle()));
  calls = cores_for_woken = 0;
  std::promise<cpu_set_t> seen;
  rig.Run(second, {}, [&] { seen.set_value(CoresOfThisThread()); });
  const cpu_set_t cores = seen.get_future().get();
  gate.Open();
  ExpectOk(rig.vm->Synchronize(std::chrono::hours(1)));
  return CPU_COUNT(&cores);
}

TEST_CASE("a worker is woken on another core, and is not bound there", "[steering]") {
  const Rig rig;
  const Stream pool = rig.vm->NewPool(Device::Cpu(), {.workers = 2}).value();
  CHECK(CoresOfSecondStep(rig, pool, pool) == CPU_COUNT(&all_cores));
  CHECK(cores_for_woken == CPU_COUNT(&all_cores) - 1);
}

TEST_CASE("a worker leaves the core of another step, but a caller does not", "[steering]") {
  const Rig rig;
  const Stream pool = rig.vm->NewPool(Device::Cpu(), {.workers = 2}).value();
  const Gate gate = rig.Hold(pool);
  std::atomic<int> bound = 0;
  moves_of_self = 0;
  for (const bool helps : {true, false}) {
    for (int core = 0; core < CPU_SETSIZE; ++core) {  // One of these has the step that is held.
      const auto land_on_core = [&, core] {
        const cpu_set_t own = CoresOfThisThread();
        bound += CPU_EQUAL(&own, &all_cores) ? 0 : 1;
        cpu_set_t one = {};
        CPU_SET(core, &one);
        Bind(0, one);
        for (const Deadline not_tiny = std::chrono::microseconds(50); !not_tiny.expired();)
          continue;
        Bind(0, all_cores);
      };
      for (int i = 0; i < 128 && CPU_ISSET(core, &all_cores); ++i) {
        rig.Run(pool, {.writes = {rig.x}}, land_on_core);
        if (helps) ExpectOk(rig.vm->Wait(rig.x));
      }
      ExpectOk(rig.vm->Wait(rig.x, std::chrono::hours(1)));
    }
  }
  gate.Open();
  CHECK((moves_of_self > 0) == (CPU_COUNT(&all_cores) > 1));
  CHECK(moves_of_caller == 0);
  CHECK(bound == 0);
}

TEST_CASE("a binding to other cores, made while a worker is being moved, stands", "[steering]") {
  const Rig rig;
  const Stream pool = rig.vm->NewPool(Device::Cpu(), {.workers = 2}).value();
  binds_elsewhere = true;
  CHECK(CoresOfSecondStep(rig, pool, pool) == 1);
  binds_elsewhere = false;
}

TEST_CASE("threads that the embedder has bound stay on their core", "[steering]") {
  cpu_set_t one = {};
  CPU_SET(sched_getcpu(), &one);
  const Rig rig({.on_thread_start = [one](const std::string&) { Bind(0, one); }});
  const Stream pool = rig.vm->NewPool(Device::Cpu(), {.workers = 2}).value();
  CHECK(CoresOfSecondStep(rig, pool, pool) == 1);
  CHECK(calls == 0);
}

TEST_CASE("streams, and pools that are told not to, never set an affinity", "[steering]") {
  const Rig rig;
  CoresOfSecondStep(rig, rig.a, rig.b);
  CHECK(calls == 0);
  ExpectOk(rig.vm->ReleaseStream(rig.vm->NewPool(Device::Cpu(), {.workers = 2}).value()));
  rig.Sync();  // The next pool must not be that one again.
  const Stream pool = rig.vm->NewPool(Device::Cpu(), {.workers = 2, .keep_apart = false}).value();
  CoresOfSecondStep(rig, pool, pool);
  CHECK(calls == 0);
}

}  // namespace
}  // namespace eagervm::testing

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): glibc's are reserved.
extern "C" [[gnu::visibility("default")]] int sched_setaffinity(pid_t thread, size_t /*size*/,
                                                                const cpu_set_t* cores) noexcept {
  using namespace eagervm::testing;
  ++calls;
  if (thread == 0 && !CPU_EQUAL(cores, &all_cores))
    ++(gettid() == getpid() ? moves_of_caller : moves_of_self);
  if (thread == 0) return Bind(thread, *cores);
  cores_for_woken = CPU_COUNT(cores);
  cpu_set_t others;
  CPU_XOR(&others, &all_cores, cores);
  return Bind(thread, binds_elsewhere ? others : *cores);
}
