#include "backend/mpi/calls.h"

#include <eagervm/mpi.h>
#include <fmt/format.h>

#include <algorithm>
#include <thread>

#include "fork_check.h"

namespace eagervm::mpi {
namespace {

// Waking takes tens of microseconds, which a short wait would notice, so a wait yields at first.
// Then it sleeps for a small share of its age, but never so long as to delay a reply by much.
constexpr std::chrono::milliseconds kSleepAfter{2};
constexpr std::chrono::milliseconds kLongestSleep{1};
constexpr int kAgePerSleep = 32;

// Neither this nor the mutex has a destructor, so both can be used while the process exits.
constinit internal::FirstUse mpi_use;

}  // namespace

constinit internal::Mutex mpi_mutex;

void ClaimMpi() { mpi_use.Note(); }

bool InForkedChild() { return mpi_use.forked(); }

absl::Status Check(int result, const char* what) {
  if (result == MPI_SUCCESS) return absl::OkStatus();
  char text[MPI_MAX_ERROR_STRING];
  int length = 0;
  MPI_Error_string(result, text, &length);
  return absl::UnavailableError(fmt::format("{}: {}", what, std::string_view(text, length)));
}

void SleepBetweenPolls(Deadline::Clock::duration waited) {
  if (waited <= kSleepAfter) return std::this_thread::yield();
  std::this_thread::sleep_for(
      std::min<Deadline::Clock::duration>(waited / kAgePerSleep, kLongestSleep));
}

}  // namespace eagervm::mpi
