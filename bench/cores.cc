#include "cores.h"

#include <absl/cleanup/cleanup.h>
#include <fmt/format.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <limits>
#include <thread>

#include "measurement.h"

namespace eagervm::bench {

Confinement::Confinement(int count, int first) {
  if (sched_getaffinity(0, sizeof before_, &before_) != 0) {
    throw Unavailable("the system does not say which cores there are");
  }
  if (CPU_COUNT(&before_) < first + count) {
    throw Unavailable(fmt::format("it needs {} cores", first + count));
  }
  cpu_set_t chosen = {};
  for (int cpu = 0, seen = 0; seen < first + count; ++cpu) {
    if (!CPU_ISSET(cpu, &before_)) continue;
    if (seen++ >= first) CPU_SET(cpu, &chosen);
  }
  if (sched_setaffinity(0, sizeof chosen, &chosen) != 0) {
    throw Unavailable("the system does not let it choose cores");
  }
}

Confinement::~Confinement() { sched_setaffinity(0, sizeof before_, &before_); }

BusyProcess::BusyProcess() {
  const pid_t parent = getpid();
  child_ = fork();
  if (child_ < 0) throw Unavailable("it cannot start a process");
  if (child_ > 0) return;
  if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent) _exit(0);
  for (std::atomic<unsigned> turns = 0;;) ++turns;
}

BusyProcess::~BusyProcess() {
  kill(child_, SIGKILL);
  while (waitpid(child_, nullptr, 0) < 0 && errno == EINTR) continue;
}

double CoreToCoreNs() {
  constexpr int kBatches = 20;
  constexpr int kTrips = 200;
  constexpr double kPatienceNs = 20e6;  // On a busy machine a trip can take a whole time slice.
  constexpr int kStop = -1;
  // Two lines apart, since the prefetcher takes lines in pairs.
  alignas(128) std::atomic<int> ping = 0;
  alignas(128) std::atomic<int> pong = 0;

  // Each release pairs with the other thread's load.
  const auto answer = [&] {
    for (int seen = 0; seen != kStop; pong.store(seen, std::memory_order_release)) {
      while (ping.load() == seen) continue;
      seen = ping.load();
    }
  };
  std::thread echo;
  {
    const Confinement second_core(1, /*first=*/1);
    echo = std::thread(answer);
  }
  const absl::Cleanup stop = [&] {
    ping.store(kStop);
    echo.join();
  };
  const Confinement first_core(1);
  double best = std::numeric_limits<double>::max();
  double spent = 0;
  for (int batch = 0, sent = 0; batch < kBatches && (batch < 2 || spent < kPatienceNs); ++batch) {
    const double ns = TimeNs([&] {
      for (int trip = 0; trip < kTrips; ++trip) {
        ping.store(++sent, std::memory_order_release);
        while (pong.load() != sent) continue;
      }
    });
    spent += ns;
    best = std::min(best, ns / kTrips);
  }
  return best;
}

}  // namespace eagervm::bench
