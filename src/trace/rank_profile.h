// What one process was seen to do, on its threads and its devices' streams. It comes from a Kineto
// profile or from the times of a native trace. Plain values. All text is untrusted.
#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "trace/trace.h"

namespace eagervm::trace {

using Nanoseconds = int64_t;

// No event ends later than this, which is over two years, so sums of a few times cannot overflow.
inline constexpr Nanoseconds kLongestProfile = Nanoseconds{1} << 56;

inline double Microseconds(double nanoseconds) { return nanoseconds / 1000; }

enum class Category : uint8_t {
  kOperator,
  kLabel,           // A range that the user or the framework named.
  kCall,            // Of the device's runtime or driver, or a submission to a Vm.
  kWait,            // A caller waits for a Vm.
  kHostCollective,  // Communication on a host thread, as with gloo.
  kCollective,      // Communication on a device.
  kKernel,
  kCopy,  // Or a fill.
};

struct ProfileEvent {
  static constexpr uint64_t kNoId = std::numeric_limits<uint64_t>::max();

  Nanoseconds duration() const { return end - start; }
  bool on_device() const { return category >= Category::kCollective; }
  bool is_range() const { return category <= Category::kLabel; }
  bool communicates() const {
    return category == Category::kCollective || category == Category::kHostCollective;
  }

  Nanoseconds start = 0;  // From RankProfile::origin.
  Nanoseconds end = 0;
  // A call and the device work that it launches share a correlation id. Other events have their
  // record function id here.
  uint64_t id = kNoId;
  uint32_t name = 0;    // Index into RankProfile::names.
  uint32_t track = 0;   // Index into RankProfile::tracks.
  uint32_t shapes = 0;  // ShapesFingerprint of an operator's inputs.
  Category category = Category::kOperator;
};

// A host thread or a device's stream.
struct ProfileTrack {
  std::string name;
  int64_t process = 0;
};

// Says what a synchronising call waited for. Kineto writes these only on request.
struct SyncRecord {
  uint64_t call = 0;                // Its correlation id.
  uint32_t waiting_stream = kNone;  // kNone if the host waits.
  uint32_t awaited_stream = kNone;
  uint64_t recorded_by = ProfileEvent::kNoId;  // The call that recorded the event, if it is one.
};

struct RankProfile {
  const std::string& NameOf(const ProfileEvent& event) const { return names[event.name]; }

  std::vector<std::string> names;
  std::vector<ProfileTrack> tracks;
  std::vector<ProfileEvent> events;  // By start. Of two that start together, the longer is first.
  std::vector<SyncRecord> syncs;
  // The process group, in `names`, of each collective that has one, by the collective's id.
  std::vector<std::pair<uint64_t, uint32_t>> groups;
  // Only from a native trace: each pair has the ids of a piece of work and of one that it follows.
  std::optional<std::vector<std::pair<uint32_t, uint32_t>>> dependencies;

  std::optional<int> rank;
  int64_t origin = 0;  // In nanoseconds, on the machine's clock.
  // The first and the last of the steps that are to be measured.
  std::pair<uint32_t, uint32_t> steps = {0, kNone};
  std::vector<std::string> warnings;
};

// Puts `events` in the order that RankProfile asks for.
void SortEvents(std::vector<ProfileEvent>& events);

// The N of "ProfilerStep#N".
std::optional<uint32_t> ProfilerStepNumber(std::string_view label);

// What the names that PyTorch gives to its ranges say about them.
bool NamesDataLoader(std::string_view name);
bool NamesCompiledRegion(std::string_view name);
bool NamesCollectiveCall(std::string_view name);
bool NamesCollectiveWait(std::string_view name);

}  // namespace eagervm::trace
