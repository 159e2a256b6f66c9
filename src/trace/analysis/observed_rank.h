// Where one rank's time went, by its timestamps alone. docs/replay.md defines the figures.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "trace/analysis/periods.h"
#include "trace/rank_profile.h"

namespace eagervm::trace {

// What time is spent on. The first four make up a breakdown. Waiting is the delay between the parts
// of a run, such as the latency of a launch.
enum class Resource : uint8_t { kDevice, kCommunication, kInput, kHost, kWaiting };
inline constexpr size_t kBreakdownParts = 4;
inline constexpr std::array<std::string_view, 5> kResourceNames = {"device", "communication",
                                                                   "input", "host", "waiting"};

// A kernel, a copy, a fill or a collective. Both are indices into the profile's events.
struct Work {
  uint32_t event;
  uint32_t launch;  // kNone if it is not in the profile.
};

struct ObservedStep {
  uint32_t number;
  Period host;
  Nanoseconds wall;  // Until the device work that it launched has ended too.
};

struct DeviceFigures {
  size_t activities = 0;
  Nanoseconds span = 0;
  Nanoseconds busy = 0;
  Nanoseconds exposed_communication = 0;
};

struct ObservedRank {
  const ProfileEvent& event(uint32_t index) const { return profile.events[index]; }
  Resource verdict() const;
  // Whether the observed time lasts until this work has ended.
  bool Measures(const Work& each) const;

  RankProfile profile;
  int number = 0;
  uint32_t main_thread = kNone;  // The track that drives the steps, if the host was recorded.
  std::vector<Work> work{};      // By start.
  std::vector<ObservedStep> steps{};
  Period window{};  // The observed time.
  Periods input{};  // When the host is in a data loader.
  DeviceFigures device{};
  std::array<Nanoseconds, kBreakdownParts> breakdown{};  // By Resource. It adds up to `window`.
};

// `number` is its rank, unless the profile states one.
ObservedRank ObserveRank(RankProfile profile, int number);

// Whether an event counts as the host's work when there are no steps to say what is measured.
bool IsHostWork(const RankProfile& profile, const ProfileEvent& event);

}  // namespace eagervm::trace
