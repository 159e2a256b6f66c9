#include "replay/diagnosis_output.h"

#include <fmt/format.h>

#include <algorithm>
#include <span>

#include "replay/console.h"

namespace eagervm::replay {
namespace {

using trace::kResourceNames;
using trace::Microseconds;
using trace::ObservedPath;
using trace::ObservedRank;

constexpr size_t kMaxTableRows = 10;

template <class T>
std::span<const T> FirstRows(const std::vector<T>& rows, size_t most = kMaxTableRows) {
  return std::span(rows).first(std::min(rows.size(), most));
}

std::string_view ResourceName(trace::Resource resource) {
  return kResourceNames[static_cast<size_t>(resource)];
}

const std::string& TrackName(const trace::ObservedJob& job, trace::TaskLane lane) {
  return job.ranks[lane.rank].profile.tracks[lane.track].name;
}

std::string BreakdownTable(const ObservedRank& rank) {
  std::string text;
  for (size_t part = 0; part < trace::kBreakdownParts; ++part) {
    text += fmt::format("  {:<14}{:>10}{:>6}  {}\n", kResourceNames[part],
                        NanosecondsText(rank.breakdown[part]),
                        ShareText(rank.breakdown[part], rank.window.length()),
                        ResourceMeaning(rank, static_cast<trace::Resource>(part)));
  }
  return text;
}

std::string StepTable(const ObservedRank& rank) {
  if (rank.steps.empty()) return "";
  std::string text = fmt::format("\n{:<16}{:>10}{:>18}\n", "steps", "host", "with device work");
  for (const trace::ObservedStep& step : FirstRows(rank.steps)) {
    text += fmt::format("  {:<14}{:>10}{:>18}\n", step.number, NanosecondsText(step.host.length()),
                        NanosecondsText(step.wall));
  }
  if (rank.steps.size() <= kMaxTableRows) return text;
  const auto longest = std::ranges::max(rank.steps, {}, &trace::ObservedStep::wall);
  return text + fmt::format("  and {} more; the longest of all is step {}, with {}\n",
                            rank.steps.size() - kMaxTableRows, longest.number,
                            NanosecondsText(longest.wall));
}

std::string PathTable(const Diagnosis& diagnosis) {
  const ObservedPath& path = diagnosis.path;
  const trace::Nanoseconds length = diagnosis.job.slowest().window.length();
  std::string text = "\ncritical path:";
  for (size_t part = 0; part < kResourceNames.size(); ++part) {
    if (200 * path.by_resource[part] <= length) continue;  // It would show as 0%.
    text += fmt::format("{} {} {}", text.ends_with(':') ? "" : ",", kResourceNames[part],
                        ShareText(path.by_resource[part], length));
  }
  text += "\n";
  trace::Nanoseconds rest = length;
  const auto row = [&](trace::Nanoseconds time, std::string_view resource,
                       const std::string& name) {
    text += fmt::format("  {:>4}{:>10}  {:<15}{}\n", ShareText(time, length), NanosecondsText(time),
                        resource, name);
    rest -= time;
  };
  for (const ObservedPath::Share& share : FirstRows(path.shares)) {
    row(share.time, ResourceName(share.resource), KernelText(share.name, 60));
  }
  if (rest > 0) row(rest, "", "(" + CountText(path.shares.size() - kMaxTableRows, "other") + ")");
  return text;
}

std::string RankTable(const trace::ObservedJob& job) {
  if (job.ranks.size() == 1) return "";
  std::string text = fmt::format("\n{:<8}{:>10}", "ranks", "observed");
  for (size_t part = 0; part < trace::kBreakdownParts; ++part)
    text += fmt::format("  {:>6}", kResourceNames[part]);
  text += "\n";
  for (const ObservedRank& rank : job.ranks) {
    text += fmt::format("  {:<6}{:>10}", rank.number, NanosecondsText(rank.window.length()));
    for (size_t part = 0; part < trace::kBreakdownParts; ++part) {
      text += fmt::format("  {:>{}}", ShareText(rank.breakdown[part], rank.window.length()),
                          std::max<size_t>(kResourceNames[part].size(), 6));
    }
    text += "\n";
  }
  if (job.late) return text + LateRankText(job) + "\n";
  return job.meetings.empty() ? text : text + "No rank is late.\n";
}

void AddRankFigures(const ObservedRank& rank, trace::JsonWriter& json) {
  json.Add("rank", rank.number)
      .Add("observed_us", Microseconds(rank.window.length()))
      .Add("verdict", ResourceName(rank.verdict()))
      .Add("breakdown_us", [&] {
        for (size_t part = 0; part < trace::kBreakdownParts; ++part)
          json.Add(kResourceNames[part], Microseconds(rank.breakdown[part]));
      });
  json.Add("device", [&] {
    json.Add("activities", rank.device.activities)
        .Add("span_us", Microseconds(rank.device.span))
        .Add("busy_us", Microseconds(rank.device.busy))
        .Add("idle_us", Microseconds(rank.device.span - rank.device.busy))
        .Add("exposed_communication_us", Microseconds(rank.device.exposed_communication));
  });
  json.AddList("steps", [&] {
    for (const trace::ObservedStep& step : rank.steps) {
      json.Value([&] {
        json.Add("step", step.number)
            .Add("host_us", Microseconds(step.host.length()))
            .Add("wall_us", Microseconds(step.wall));
      });
    }
  });
}

void AddPathFigures(const Diagnosis& diagnosis, trace::JsonWriter& json) {
  constexpr size_t kMaxListed = 1000;
  const ObservedPath& path = diagnosis.path;
  json.Add("by_resource_us", [&] {
    for (size_t part = 0; part < kResourceNames.size(); ++part)
      json.Add(kResourceNames[part], Microseconds(path.by_resource[part]));
  });
  json.AddList("by_name", [&] {
    for (const ObservedPath::Share& share : FirstRows(path.shares, kMaxListed)) {
      json.Value([&] {
        json.Add("name", share.name)
            .Add("resource", ResourceName(share.resource))
            .Add("total_us", Microseconds(share.time));
      });
    }
  });
  json.Add("stretch_count", path.stretches.size()).AddList("stretches", [&] {
    for (const ObservedPath::Stretch& stretch : FirstRows(path.stretches, kMaxListed)) {
      json.Value([&] {
        json.Add("rank", diagnosis.job.ranks[stretch.lane.rank].number)
            .Add("track", TrackName(diagnosis.job, stretch.lane))
            .Add("resource", ResourceName(stretch.resource))
            .Add("after", trace::kLinkNames[static_cast<size_t>(stretch.reached_by)])
            .Add("start_us",
                 Microseconds(stretch.period.start - diagnosis.job.slowest().window.start))
            .Add("duration_us", Microseconds(stretch.period.length()));
      });
    }
  });
}

}  // namespace

std::string DiagnosisText(const Diagnosis& diagnosis) {
  const trace::ObservedJob& job = diagnosis.job;
  std::string text = VerdictText(job) + "\n" + BreakdownTable(job.slowest());
  if (const std::string unseen = UnseenWorkText(diagnosis); !unseen.empty()) text += unseen + "\n";
  text += StepTable(job.slowest()) + PathTable(diagnosis) + RankTable(job) + "\nwhat would help\n";
  const std::vector<std::string> advice = AdviceLines(diagnosis);
  for (const std::string& line : advice) text += "  " + line + "\n";
  return advice.empty() ? text + "  None of the changes that were tried would gain 1%.\n" : text;
}

std::vector<std::string> AdviceLines(const Diagnosis& diagnosis) {
  std::vector<std::string> lines;
  for (const Trial& trial : diagnosis.trials) {
    if (!diagnosis.Helps(trial)) continue;
    lines.push_back(fmt::format("{}: {} ({}) less{}", trial.change, TimeText(trial.gain_us),
                                PercentText(trial.gain_us, diagnosis.observed_us),
                                trial.options.empty() ? "" : "; see whatif " + OptionsText(trial)));
  }
  return lines;
}

void AddDiagnosis(const Diagnosis& diagnosis, trace::JsonWriter& json) {
  json.Add("profile", [&] {
    json.Add("observed_us", diagnosis.observed_us)
        .Add("verdict", ResourceName(diagnosis.job.slowest().verdict()));
    AddLateRank(diagnosis.job, json);
    json.AddList("ranks", [&] {
      for (const ObservedRank& rank : diagnosis.job.ranks)
        json.Value([&] { AddRankFigures(rank, json); });
    });
    json.Add("critical_path", [&] { AddPathFigures(diagnosis, json); });
    json.AddList("advice", [&] {
      for (const Trial& trial : diagnosis.trials) {
        if (!diagnosis.Helps(trial)) continue;
        json.Value([&] {
          json.Add("change", trial.change)
              .Add("options", trial.options)
              .Add("predicted_us", trial.predicted_us)
              .Add("gain_us", trial.gain_us);
        });
      }
    });
  });
}

void AddLateRank(const trace::ObservedJob& job, trace::JsonWriter& json) {
  const std::optional<trace::LateRank>& late = job.late;
  json.Add("late_rank", late ? std::optional(job.ranks[late->rank].number) : std::nullopt)
      .Add("late_us", late ? std::optional(Microseconds(late->lateness)) : std::nullopt);
}

}  // namespace eagervm::replay
