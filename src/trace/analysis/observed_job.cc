#include "trace/analysis/observed_job.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>
#include <string_view>
#include <tuple>
#include <utility>

namespace eagervm::trace {
namespace {

// For each rank that has any, its collectives of one group and kind in order.
using Series = std::map<uint32_t, std::vector<uint32_t>>;
// By cycle, group and kind.
using AllSeries = std::map<std::tuple<uint32_t, std::string_view, std::string_view>, Series>;

void MoveInTime(RankProfile& profile, Nanoseconds by) {
  for (ProfileEvent& event : profile.events) {
    event.start += by;
    event.end += by;
  }
}

void CountFromOneOrigin(std::vector<RankProfile>& profiles) {
  const int64_t origin = std::ranges::min_element(profiles, {}, &RankProfile::origin)->origin;
  for (RankProfile& profile : profiles) {
    const uint64_t offset = static_cast<uint64_t>(profile.origin) - static_cast<uint64_t>(origin);
    // Clocks that are years apart count from different moments, and cannot be compared.
    if (offset < kLongestProfile / 2) MoveInTime(profile, static_cast<Nanoseconds>(offset));
    profile.origin = origin;
  }
}

// A schedule that repeats writes a profile for each rank in each cycle. This gives each profile's
// place among those of its rank.
std::vector<uint32_t> FindCycles(const std::vector<RankProfile>& profiles) {
  std::map<int, uint32_t> counts;
  std::vector<uint32_t> cycles;
  cycles.reserve(profiles.size());
  for (const RankProfile& profile : profiles)
    cycles.push_back(profile.rank ? counts[*profile.rank]++ : 0);
  return cycles;
}

AllSeries FindSeries(const std::vector<RankProfile>& profiles,
                     const std::vector<uint32_t>& cycles) {
  AllSeries all;
  for (uint32_t rank = 0; rank < profiles.size(); ++rank) {
    const RankProfile& profile = profiles[rank];
    const std::map<uint64_t, uint32_t> groups(profile.groups.begin(), profile.groups.end());
    for (uint32_t i = 0; i < profile.events.size(); ++i) {
      const ProfileEvent& event = profile.events[i];
      if (!event.communicates()) continue;
      std::string_view group;
      if (const auto found = groups.find(event.id); found != groups.end()) {
        group = profile.names[found->second];
      }
      // A send and its receive may go by different names.
      std::string_view kind = profile.NameOf(event);
      for (const std::string_view word : {"send", "recv", "Send", "Recv"}) {
        if (kind.find(word) != kind.npos) kind = "send";
      }
      all[{cycles[rank], group, kind}][rank].push_back(i);
    }
  }
  return all;
}

bool HasEqualCounts(const Series& series) {
  return std::ranges::all_of(series, [&](const auto& rank) {
    return rank.second.size() == series.begin()->second.size();
  });
}

// A collective ends at about the same moment on all its ranks. So a rank's clock is moved if that
// makes nearly all of its collectives overlap the first rank's, and fewer did before.
void CorrectClocks(const AllSeries& all, const std::vector<uint32_t>& cycles,
                   std::vector<RankProfile>& profiles, std::vector<std::string>& warnings) {
  constexpr size_t kLeastEvidence = 3;
  for (uint32_t rank = 1; rank < profiles.size(); ++rank) {
    std::vector<std::pair<const ProfileEvent*, const ProfileEvent*>> pairs;
    std::vector<Nanoseconds> offsets;
    const uint32_t first = std::ranges::find(cycles, cycles[rank]) - cycles.begin();
    for (const auto& [key, series] : all) {
      if (!series.contains(first) || !series.contains(rank) || !HasEqualCounts(series)) continue;
      for (size_t k = 0; k < series.at(first).size(); ++k) {
        pairs.emplace_back(&profiles[first].events[series.at(first)[k]],
                           &profiles[rank].events[series.at(rank)[k]]);
        offsets.push_back(pairs.back().first->end - pairs.back().second->end);
      }
    }
    if (pairs.size() < kLeastEvidence) continue;
    std::ranges::sort(offsets);
    const Nanoseconds offset = offsets[offsets.size() / 2];
    const auto nearly_all_overlap = [&](Nanoseconds by) {
      const size_t count = std::ranges::count_if(pairs, [&](const auto& pair) {
        return pair.second->start + by <= pair.first->end &&
               pair.first->start <= pair.second->end + by;
      });
      return 10 * count >= 9 * pairs.size();
    };
    if (nearly_all_overlap(0) || !nearly_all_overlap(offset)) continue;
    MoveInTime(profiles[rank], offset);
    warnings.push_back(fmt::format("moved the clock of rank {} by {:.0f} us to fit its collectives",
                                   profiles[rank].rank.value_or(static_cast<int>(rank)),
                                   Microseconds(static_cast<double>(offset))));
  }
}

class Matcher {
 public:
  Matcher(const std::vector<RankProfile>& profiles, std::vector<Meeting>& meetings)
      : profiles_(profiles), meetings_(meetings) {}

  // The k-th of each rank are one collective, if they ran at one time.
  void MatchInOrder(const Series& series) {
    for (size_t k = 0; k < series.begin()->second.size(); ++k) {
      Meeting meeting;
      for (const auto& [rank, events] : series) meeting.members.push_back({rank, events[k]});
      AddIfSimultaneous(std::move(meeting));
    }
  }

  // Ranks send and receive different numbers of times, so those that end together are matched.
  void MatchByEnds(const Series& series) {
    constexpr Nanoseconds kLeastTolerance = 25'000;
    std::vector<Meeting::Member> all;
    for (const auto& [rank, events] : series) {
      for (const uint32_t event : events) all.push_back({rank, event});
    }
    std::ranges::sort(all, {}, [&](Meeting::Member member) { return EventOf(member).end; });
    for (size_t first = 0, next = 0; first < all.size(); first = next) {
      const ProfileEvent& earliest = EventOf(all[first]);
      const Nanoseconds latest = earliest.end + std::max(kLeastTolerance, earliest.duration() / 4);
      Meeting meeting;
      std::set<uint32_t> ranks;
      while (next < all.size() && EventOf(all[next]).end <= latest &&
             EventOf(all[next]).start <= earliest.end && ranks.insert(all[next].rank).second) {
        meeting.members.push_back(all[next++]);
      }
      AddIfSimultaneous(std::move(meeting));
    }
  }

 private:
  const ProfileEvent& EventOf(Meeting::Member member) const {
    return profiles_[member.rank].events[member.event];
  }

  void AddIfSimultaneous(Meeting meeting) {
    meeting.complete = EventOf(meeting.members[0]).start;
    Nanoseconds first_end = EventOf(meeting.members[0]).end;
    for (const Meeting::Member member : meeting.members) {
      meeting.complete = std::max(meeting.complete, EventOf(member).start);
      first_end = std::min(first_end, EventOf(member).end);
    }
    if (meeting.members.size() > 1 && meeting.complete <= first_end) {
      meetings_.push_back(std::move(meeting));
    }
  }

  const std::vector<RankProfile>& profiles_;
  std::vector<Meeting>& meetings_;
};

void MatchCollectives(std::vector<RankProfile>& profiles, ObservedJob& job) {
  const std::vector<uint32_t> cycles = FindCycles(profiles);
  if (const auto second = std::ranges::find(cycles, 1U); second != cycles.end()) {
    job.warnings.push_back(fmt::format(
        "several profiles are of rank {}, so they are taken for separate runs, in order of time",
        *profiles[second - cycles.begin()].rank));
  }
  const AllSeries all = FindSeries(profiles, cycles);
  CorrectClocks(all, cycles, profiles, job.warnings);
  Matcher matcher(profiles, job.meetings);
  size_t unmatched = 0;
  for (const auto& [key, series] : all) {
    if (series.size() < 2) continue;  // Its other ranks were not given.
    HasEqualCounts(series) ? matcher.MatchInOrder(series) : matcher.MatchByEnds(series);
    for (const auto& [rank, events] : series) unmatched += events.size();
  }
  for (const Meeting& meeting : job.meetings) unmatched -= meeting.members.size();
  if (unmatched == 0) return;
  job.warnings.push_back(
      fmt::format("{} of the ranks' collectives overlap none on another rank, and keep their "
                  "recorded durations",
                  unmatched));
}

bool LacksMostLaunches(const ObservedRank& rank) {
  const size_t count = std::ranges::count_if(rank.work, [&](const Work& each) {
    return each.launch == kNone && rank.event(each.event).on_device();
  });
  return !rank.profile.dependencies && 2 * count > rank.work.size();
}

std::optional<LateRank> FindLateRank(const ObservedJob& job) {
  std::map<int, LateRank> ranks;  // By number.
  for (const Meeting& meeting : job.meetings) {
    const auto start = [&](Meeting::Member member) {
      return job.ranks[member.rank].event(member.event).start;
    };
    const auto [first, last] = std::ranges::minmax(meeting.members, {}, start);
    const Period window = job.ranks[first.rank].window;
    if (start(first) < window.start || start(first) >= window.end) continue;
    LateRank& late = ranks[job.ranks[last.rank].number];
    late = {last.rank, late.collectives + 1, late.lateness + start(last) - start(first)};
  }
  LateRank latest = {};
  for (const auto& [number, late] : ranks) {
    if (late.lateness > latest.lateness) latest = late;
  }
  if (latest.lateness <= job.slowest().window.length() / 100) return std::nullopt;
  return latest;
}

}  // namespace

const ObservedRank& ObservedJob::slowest() const {
  return *std::ranges::max_element(ranks, {},
                                   [](const ObservedRank& rank) { return rank.window.length(); });
}

ObservedJob ObserveJob(std::vector<RankProfile> profiles) {
  ObservedJob job;
  if (std::ranges::all_of(profiles,
                          [](const RankProfile& each) { return each.rank.has_value(); })) {
    std::stable_sort(profiles.begin(), profiles.end(),
                     [](const RankProfile& a, const RankProfile& b) {
                       return std::pair(*a.rank, a.origin) < std::pair(*b.rank, b.origin);
                     });
  }
  if (profiles.size() > 1) {
    CountFromOneOrigin(profiles);
    MatchCollectives(profiles, job);
  }
  for (RankProfile& profile : profiles) {
    job.warnings.insert(job.warnings.end(), profile.warnings.begin(), profile.warnings.end());
    job.ranks.push_back(ObserveRank(std::move(profile), static_cast<int>(job.ranks.size())));
  }
  if (std::ranges::any_of(job.ranks, LacksMostLaunches)) {
    job.warnings.emplace_back(
        "most device work has no launch in the profile, so predictions are rough");
  }
  job.late = FindLateRank(job);
  return job;
}

}  // namespace eagervm::trace
