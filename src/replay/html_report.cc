#include "replay/html_report.h"

#include <absl/strings/str_replace.h>
#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <initializer_list>
#include <map>
#include <span>
#include <string_view>
#include <tuple>

#include "replay/console.h"
#include "replay/html_page.h"
#include "trace/json_writer.h"
#include "trace/output.h"
#include "trace/text.h"

namespace eagervm::replay {
namespace {

// A browser draws this many slices without delay. Of a longer run, the page has the longest.
constexpr size_t kMaxSlices = 300'000;
constexpr size_t kMaxPageRows = 12;

std::string HtmlText(std::string_view text) {
  return absl::StrReplaceAll(trace::Printable(text),
                             {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}});
}

// The cells are HTML.
std::string TableRow(std::initializer_list<std::string_view> cells, std::string_view tag = "td") {
  std::string html = "<tr>";
  for (const std::string_view cell : cells) html += fmt::format("<{0}>{1}</{0}>", tag, cell);
  return html + "</tr>\n";
}

std::string ResourceCell(size_t part) {
  return fmt::format(R"(<i class="{0}"></i>{0})", trace::kResourceNames[part]);
}

std::string BreakdownBar(const trace::ObservedRank& rank) {
  std::string html = R"(<div class="bar">)";
  for (size_t part = 0; part < trace::kBreakdownParts; ++part) {
    html += fmt::format(R"(<span class="{0}" style="flex-grow:{1}" title="{0}: {2}"></span>)",
                        trace::kResourceNames[part], rank.breakdown[part],
                        NanosecondsText(rank.breakdown[part]));
  }
  return html + "</div>";
}

std::string BreakdownSection(const trace::ObservedRank& rank) {
  std::string html = BreakdownBar(rank) + "\n<table id=\"breakdown\">\n";
  for (size_t part = 0; part < trace::kBreakdownParts; ++part) {
    html += TableRow({ResourceCell(part), NanosecondsText(rank.breakdown[part]),
                      ShareText(rank.breakdown[part], rank.window.length()),
                      ResourceMeaning(rank, static_cast<trace::Resource>(part))});
  }
  return html + "</table>\n";
}

std::string WhatIfSection(const Diagnosis& diagnosis) {
  std::string html = "<h2>What would help</h2>\n<table id=\"whatifs\">\n" +
                     TableRow({"change", "predicted", "gain", "options of whatif"}, "th");
  for (const Trial& trial : diagnosis.trials) {
    const std::string gain =
        diagnosis.Helps(trial)
            ? fmt::format("<b>{}</b>", PercentText(trial.gain_us, diagnosis.observed_us))
            : "under 1%";
    html += TableRow({HtmlText(trial.change), TimeText(trial.predicted_us), gain,
                      "<code>" + HtmlText(OptionsText(trial)) + "</code>"});
  }
  return html + "</table>\n";
}

std::string PathSection(const Diagnosis& diagnosis) {
  const std::span shares = diagnosis.path.shares;
  std::string html = "<h2>Critical path</h2>\n<table id=\"path\">\n";
  for (const trace::ObservedPath::Share& share :
       shares.first(std::min(shares.size(), kMaxPageRows))) {
    html +=
        TableRow({ResourceCell(static_cast<size_t>(share.resource)), NanosecondsText(share.time),
                  ShareText(share.time, diagnosis.job.slowest().window.length()),
                  HtmlText(KernelText(share.name, 100))});
  }
  return html + "</table>\n";
}

std::string StepSection(const trace::ObservedRank& rank) {
  if (rank.steps.empty()) return "";
  std::string html = "<h2>Steps</h2>\n<div class=\"scroll\"><table id=\"steps\">\n" +
                     TableRow({"step", "host", "with device work"}, "th");
  for (const trace::ObservedStep& step : rank.steps) {
    html += TableRow({std::to_string(step.number), NanosecondsText(step.host.length()),
                      NanosecondsText(step.wall)});
  }
  return html + "</table></div>\n";
}

std::string RankSection(const trace::ObservedJob& job) {
  if (job.ranks.size() == 1) return "";
  std::string html = "<h2>Ranks</h2>\n";
  if (job.late) html += "<p>" + LateRankText(job) + "</p>\n";
  html += "<div class=\"scroll\"><table id=\"ranks\">\n" +
          TableRow({"rank", "observed", "bound by", "breakdown"}, "th");
  for (const trace::ObservedRank& rank : job.ranks) {
    html +=
        TableRow({std::to_string(rank.number), NanosecondsText(rank.window.length()),
                  trace::kResourceNames[static_cast<size_t>(rank.verdict())], BreakdownBar(rank)});
  }
  return html + "</table></div>\n";
}

// An index into the page's colours, which are the resources' and then that of labels.
size_t ColourOf(const trace::RankProfile& profile, const trace::ProfileEvent& event) {
  using trace::Resource;
  Resource resource = event.on_device() ? Resource::kDevice : Resource::kHost;
  if (event.communicates()) {
    resource = Resource::kCommunication;
  } else if (event.category == trace::Category::kWait ||
             (event.category == trace::Category::kCall &&
              profile.NameOf(event).ends_with("Synchronize"))) {
    resource = Resource::kWaiting;
  } else if (event.is_range() && trace::NamesDataLoader(profile.NameOf(event))) {
    resource = Resource::kInput;
  } else if (event.category == trace::Category::kLabel) {
    return trace::kResourceNames.size();
  }
  return static_cast<size_t>(resource);
}

// Slices no longer than this are left out.
trace::Nanoseconds LongestLeftOut(const trace::ObservedJob& job) {
  std::vector<trace::Nanoseconds> durations;
  for (const trace::ObservedRank& rank : job.ranks) {
    for (const trace::ProfileEvent& event : rank.profile.events)
      durations.push_back(event.duration());
  }
  if (durations.size() <= kMaxSlices) return -1;
  std::nth_element(durations.begin(), durations.begin() + kMaxSlices, durations.end(),
                   std::greater());
  return durations[kMaxSlices];
}

// Each slice is five numbers: its start and length in microseconds, its name, its colour, and
// whether it is on the critical path.
std::string TimelineData(const Diagnosis& diagnosis, trace::Nanoseconds longest_left_out) {
  const trace::ObservedJob& job = diagnosis.job;
  const trace::Period window = job.slowest().window;
  std::map<std::string_view, size_t> numbers;
  std::vector<std::string> names;
  trace::JsonWriter json(trace::JsonWriter::Numbers::kThreeDecimals);
  const auto add_track = [&](size_t index, size_t track, const std::vector<uint32_t>& events) {
    const trace::ObservedRank& rank = job.ranks[index];
    const std::string prefix = job.ranks.size() > 1 ? fmt::format("rank {} ", rank.number) : "";
    json.Add("name", prefix + NameText(rank.profile.tracks[track].name)).AddList("slices", [&] {
      for (const uint32_t i : events) {
        const trace::ProfileEvent& event = rank.event(i);
        const auto [name, is_new] = numbers.try_emplace(rank.profile.NameOf(event), names.size());
        if (is_new) names.push_back(NameText(name->first, 300));
        json.Value(trace::Microseconds(event.start - window.start));
        json.Value(trace::Microseconds(event.duration()));
        json.Value(name->second);
        json.Value(ColourOf(rank.profile, event));
        json.Value(diagnosis.path.marks[index][i] ? 1 : 0);
      }
    });
  };
  json.Add("observed", diagnosis.observed_us).AddList("tracks", [&] {
    for (size_t index = 0; index < job.ranks.size(); ++index) {
      const trace::ObservedRank& rank = job.ranks[index];
      std::map<std::tuple<bool, bool, size_t>, std::vector<uint32_t>> tracks;  // The host's first.
      for (uint32_t i = 0; i < rank.profile.events.size(); ++i) {
        const trace::ProfileEvent& event = rank.event(i);
        if (event.duration() <= longest_left_out) continue;
        tracks[{event.on_device(), event.track != rank.main_thread, event.track}].push_back(i);
      }
      for (const auto& track : tracks) {
        json.Value([&] { add_track(index, std::get<2>(track.first), track.second); });
      }
    }
  });
  // Within a script element, a name could otherwise close it.
  return absl::StrReplaceAll(json.Add("names", names).Finish(), {{"<", "\\u003c"}});
}

}  // namespace

absl::Status WriteHtmlReport(const Diagnosis& diagnosis, const std::string& title,
                             const std::vector<std::string>& warnings, const std::string& path) {
  const trace::ObservedJob& job = diagnosis.job;
  trace::Output output(path);
  output.Write(kPageHead);
  output.Write(
      fmt::format("<title>{0}</title>\n</head>\n<body>\n<p class=\"source\">{0}</p>\n<h1 "
                  "id=\"verdict\">{1}</h1>\n",
                  HtmlText(title), VerdictText(job)));
  for (const std::string& warning : warnings)
    output.Write("<p class=\"warning\">Warning: " + HtmlText(warning) + "</p>\n");
  output.Write(BreakdownSection(job.slowest()));
  if (const std::string unseen = UnseenWorkText(diagnosis); !unseen.empty()) {
    output.Write("<p>" + unseen + "</p>\n");
  }
  output.Write(WhatIfSection(diagnosis));
  output.Write(kPageTimeline);
  const trace::Nanoseconds longest_left_out = LongestLeftOut(job);
  if (longest_left_out >= 0) {
    output.Write(
        fmt::format("<p class=\"source\">Slices of {} or less are left out. "
                    "<code>eagervm-replay timeline</code> writes them all.</p>\n",
                    NanosecondsText(longest_left_out)));
  }
  output.Write(PathSection(diagnosis) + RankSection(job) + StepSection(job.slowest()));
  output.Write(R"(<script id="data" type="application/json">)");
  output.Write(TimelineData(diagnosis, longest_left_out));
  output.Write("</script>\n");
  output.Write(kPageScript);
  return output.Close();
}

}  // namespace eagervm::replay
