#include "replay/diagnosis.h"

#include <absl/strings/str_replace.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <utility>

#include "replay/console.h"
#include "trace/analysis/critical_path.h"
#include "trace/analysis/durations.h"
#include "trace/analysis/forecast.h"
#include "trace/text.h"

namespace eagervm::replay {
namespace {

using trace::Resource;

double PartOf(const trace::ObservedRank& rank, Resource resource) {
  return trace::Microseconds(rank.breakdown[static_cast<size_t>(resource)]);
}

void Try(Diagnosis& diagnosis, std::string change, std::vector<std::string> options,
         const trace::Changes& changes) {
  trace::Forecast forecast(diagnosis.job, diagnosis.graph, changes);
  forecast.PlaceAll();
  const double predicted = trace::Microseconds(forecast.JobTime());
  diagnosis.trials.push_back({std::move(change), std::move(options), predicted,
                              std::max(diagnosis.observed_us - predicted, 0.0)});
}

void TryResources(Diagnosis& diagnosis) {
  std::array<bool, trace::kResourceNames.size()> used{};
  bool has_syncs = false;
  for (uint32_t task = 0; task < diagnosis.graph.tasks().size(); ++task) {
    used[static_cast<size_t>(diagnosis.graph.tasks()[task].resource)] = true;
    for (const trace::TaskEdge& edge : diagnosis.graph.edges_into(task)) {
      if (edge.link == trace::Link::kSync) has_syncs = true;
    }
  }
  const auto uses = [&](Resource resource) { return used[static_cast<size_t>(resource)]; };
  if (uses(Resource::kHost))
    Try(diagnosis, "The host twice as fast", {"--host-scale", "0.5"}, {.host = 0.5});
  if (uses(Resource::kInput)) {
    Try(diagnosis, "Input that is always ready", {"--input-scale", "0"}, {.input = 0});
  }
  if (uses(Resource::kDevice)) {
    Try(diagnosis, "The device twice as fast", {"--device-scale", "0.5"}, {.device = 0.5});
  }
  if (uses(Resource::kCommunication)) {
    Try(diagnosis, "Communication twice as fast", {"--communication-scale", "0.5"},
        {.communication = 0.5});
  }
  if (has_syncs) {
    Try(diagnosis, "No synchronisation with the device", {"--without-syncs"},
        {.without_syncs = true});
  }
  if (const auto& late = diagnosis.job.late) {
    const int rank = diagnosis.job.ranks[late->rank].number;
    Try(diagnosis, fmt::format("Rank {} never late", rank),
        {"--punctual-rank", std::to_string(rank)}, {.punctual_rank = rank});
  }
}

// Another path may take over, so a share of the critical path overstates what a faster part gains.
void TryNames(Diagnosis& diagnosis) {
  constexpr size_t kNamesTried = 3;
  constexpr size_t kLongestOption = 60;  // Kernels' names run to thousands of characters.
  const Resource computing =
      diagnosis.job.slowest().device.activities > 0 ? Resource::kDevice : Resource::kHost;
  size_t tried = 0;
  for (const trace::ObservedPath::Share& share : diagnosis.path.shares) {
    if (!share.is_event || share.resource != computing) continue;
    if (++tried > kNamesTried) return;
    const std::string name(share.name);
    std::vector<std::string> options;
    if (name.size() <= kLongestOption && trace::Printable(name) == name)
      options = {"--scale", name + "=0.5"};
    Try(diagnosis, KernelText(name, kLongestOption) + " twice as fast", std::move(options),
        {.scales = {{name, 0.5}}});
  }
}

// More streams can at best shorten the computation to its longest chain, and what that gains
// depends on whether the run waits for the computation at all.
void TryStreams(Diagnosis& diagnosis, const trace::Trace& trace) {
  const std::vector<double> weights = Weights(trace);
  const trace::ObservedRank& rank = diagnosis.job.slowest();
  const bool on_device = rank.device.activities > 0;
  double computation = 0;
  for (size_t i = 0; i < weights.size(); ++i) {
    const trace::Instruction& each = trace.instructions[i];
    // A view is the host's bookkeeping, which no stream would take over.
    if (each.kind == trace::Kind::kInstruction && !each.collective &&
        (on_device || !each.accesses.empty())) {
      computation += weights[i];
    }
  }
  const double spent = PartOf(rank, on_device ? Resource::kDevice : Resource::kHost);
  const double spare =
      std::min(computation, spent) - FindCriticalPath(trace::Order(trace), weights).length;
  if (!HasDurations(trace) || spare <= 0) return;
  trace::Changes changes;
  (on_device ? changes.device : changes.host) = 1 - spare / spent;
  Try(diagnosis, "More streams, at best", {}, changes);
}

}  // namespace

Diagnosis::Diagnosis(const trace::ObservedJob& observed, const trace::Trace* trace)
    : job(observed),
      graph(job),
      path(FindObservedPath(job, graph)),
      observed_us(trace::Microseconds(job.slowest().window.length())) {
  TryResources(*this);
  TryNames(*this);
  if (trace != nullptr) TryStreams(*this, *trace);
  std::stable_sort(trials.begin(), trials.end(),
                   [](const Trial& a, const Trial& b) { return a.gain_us > b.gain_us; });
}

bool Diagnosis::Helps(const Trial& trial) const { return trial.gain_us > observed_us / 100; }

std::string VerdictText(const trace::ObservedJob& job) {
  constexpr std::array<std::string_view, trace::kBreakdownParts> kBounds = {
      "the device", "communication", "the input", "the host"};
  const trace::ObservedRank& rank = job.slowest();
  const auto part = static_cast<size_t>(rank.verdict());
  return fmt::format(
      "Bound by {}: {} of {}{}.", kBounds[part],
      ShareText(rank.breakdown[part], rank.window.length()), NanosecondsText(rank.window.length()),
      job.ranks.size() > 1 ? fmt::format(" on rank {}, which takes longest", rank.number) : "");
}

std::string UnseenWorkText(const Diagnosis& diagnosis) {
  const trace::ObservedRank& rank = diagnosis.job.slowest();
  const trace::Nanoseconds unseen =
      std::min(diagnosis.path.unseen, rank.breakdown[static_cast<size_t>(Resource::kHost)]);
  if (20 * unseen <= rank.window.length()) return "";
  return fmt::format(
      "Up to {} of the host's part may be the device's: launched work waited for something that "
      "the profile does not show.",
      NanosecondsText(unseen));
}

std::string LateRankText(const trace::ObservedJob& job) {
  return fmt::format(
      "Rank {} is late: it is the last to reach {} of {}, {} in all after the first.",
      job.ranks[job.late->rank].number, job.late->collectives,
      CountText(job.meetings.size(), "collective"), NanosecondsText(job.late->lateness));
}

std::string_view ResourceMeaning(const trace::ObservedRank& rank, Resource resource) {
  constexpr std::array<std::string_view, trace::kBreakdownParts> kMeanings = {
      "the device works", "only communication runs", "only a data loader runs",
      "the device waits for the host"};
  if (rank.device.activities == 0 && resource == Resource::kDevice)
    return "no device work was recorded";
  if (rank.device.activities == 0 && resource == Resource::kHost)
    return "operators and other host code";
  return kMeanings[static_cast<size_t>(resource)];
}

std::string KernelText(std::string_view name, size_t most) {
  if (name.size() <= most) return NameText(name, most);
  if (name.starts_with("void ")) name.remove_prefix(name.find(' ') + 1);
  return NameText(absl::StrReplaceAll(std::string(name),
                                      {{"at::native::", ""}, {"(anonymous namespace)::", ""}}),
                  most);
}

std::string OptionsText(const Trial& trial) {
  constexpr std::string_view kPlain =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.:=";
  std::string text;
  for (const std::string& option : trial.options) {
    if (!text.empty()) text += ' ';
    text += option.find_first_not_of(kPlain) == option.npos
                ? option
                : "'" + absl::StrReplaceAll(option, {{"'", "'\\''"}}) + "'";
  }
  return text;
}

std::string NanosecondsText(trace::Nanoseconds time) { return TimeText(trace::Microseconds(time)); }

std::string ShareText(trace::Nanoseconds part, trace::Nanoseconds whole) {
  return PercentText(static_cast<double>(part), static_cast<double>(whole));
}

}  // namespace eagervm::replay
