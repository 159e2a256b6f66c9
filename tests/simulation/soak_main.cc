// One part of the soak test. The script `soak` runs them all.
#include <fmt/format.h>
#include <malloc.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <string>
#include <string_view>

#include "simulation/core_programs.h"
#include "simulation/soak_threads.h"
#include "simulation/tensor_programs.h"

namespace eagervm::testing {
namespace {

constexpr unsigned kHangSeconds = 120;

char last_words[256];

void SayLastWords(int signal) {
  [[maybe_unused]] const ssize_t written =
      write(STDOUT_FILENO, last_words, std::strlen(last_words));
  _exit(128 + signal);
}

template <class Step>
bool SoakPrograms(const Property<Step>& property, uint64_t first, uint64_t count) {
  // Or most of the time goes on page faults, as each Vm maps its buffers anew.
  mallopt(M_MMAP_THRESHOLD, 16 << 20);
  mallopt(M_TRIM_THRESHOLD, 64 << 20);
  for (const int signal : {SIGSEGV, SIGABRT, SIGALRM}) std::signal(signal, SayLastWords);
  const auto start = std::chrono::steady_clock::now();
  Counts counts;
  for (uint64_t seed = first; seed < first + count; ++seed) {
    std::snprintf(last_words, sizeof last_words, "A program crashes or hangs. To repeat: %s\n",
                  property.Command(seed).c_str());
    if ((seed - first) % 256 == 0) alarm(kHangSeconds);
    if (const std::string report = property.Check(seed, counts); !report.empty()) {
      fmt::print("{}", report);
      return false;
    }
  }
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  fmt::print("{}: {} programs from seed {} in {:.1f} s, {:.0f} us each\n", property.tag, count,
             first, time.count(), 1e6 * time.count() / static_cast<double>(count));
  for (const auto& [feature, times] : counts) fmt::print("{:>14} {}\n", times, feature);
  return true;
}

}  // namespace
}  // namespace eagervm::testing

int main(int argc, char** argv) {
  using namespace eagervm::testing;
  if (argc == 4) {
    const std::string_view part = argv[1];
    const uint64_t seed = std::stoull(argv[2]), count = std::stoull(argv[3]);
    if (part == "core") return SoakPrograms(CoreProperty(), seed, count) ? 0 : 1;
    if (part == "tensor") return SoakPrograms(TensorProperty(), seed, count) ? 0 : 1;
    if (part == "threads") return SoakThreads(seed, count) ? 0 : 1;
  }
  fmt::print(stderr, "usage: {} core|tensor|threads SEED COUNT\n", argv[0]);
  return 2;
}
