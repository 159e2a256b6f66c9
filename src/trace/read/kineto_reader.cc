#include "trace/read/kineto_reader.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <climits>
#include <cmath>
#include <functional>
#include <map>
#include <string_view>
#include <tuple>
#include <utility>

#include "status_macros.h"
#include "trace/read/json_stream.h"
#include "trace/read/json_value.h"
#include "trace/read/numbering.h"
#include "trace/text.h"

namespace eagervm::trace {
namespace {

using JsonField = std::optional<simdjson::dom::element>;

std::string_view TextOf(const JsonField& json) {
  std::string_view text;
  return json && json->get(text) == simdjson::SUCCESS ? text : std::string_view();
}

JsonField MemberOf(const JsonField& parent, std::string_view key) {
  return parent ? Member(*parent, key) : std::nullopt;
}

std::optional<uint64_t> CountOf(const JsonField& json) {
  if (uint64_t count = 0; json && GetWhole(*json, count)) return count;
  return std::nullopt;
}

// Some versions write a process or a thread as a string, such as "5555" or "stream 7".
int64_t IdOf(const JsonField& json) {
  int64_t id = 0;
  if (json && GetWhole(*json, id)) return id;
  std::string_view text = TextOf(json);
  if (text.empty()) return 0;
  if (text.starts_with("stream ")) text.remove_prefix(text.find(' ') + 1);
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), id);
  if (error == std::errc() && end == text.data() + text.size()) return id;
  return static_cast<int64_t>(std::hash<std::string_view>()(text) % INT_MAX);
}

// `start` is in lower case.
bool StartsWithInAnyCase(std::string_view text, std::string_view start) {
  const auto same = [](char lower, unsigned char any) { return lower == std::tolower(any); };
  return text.size() >= start.size() && std::equal(start.begin(), start.end(), text.begin(), same);
}

// Nothing for the events that say no more than others do, such as Python's calls.
std::optional<Category> CategoryOf(std::string_view category, std::string_view name) {
  const auto is = [&](std::string_view known) {
    return category.size() == known.size() && StartsWithInAnyCase(category, known);
  };
  const bool is_operator = is("cpu_op") || is("operator") || is("cpu functions");
  if (is_operator || is("user_annotation")) {
    if (name.starts_with("gloo:")) return Category::kHostCollective;
    // Before there was a category for labels, they were written as operators.
    const bool is_label = !is_operator || name.starts_with("ProfilerStep#") ||
                          name.starts_with("Optimizer.") || name.starts_with("enumerate(");
    return is_label ? Category::kLabel : Category::kOperator;
  }
  if (category.ends_with("_runtime") || category.ends_with("_driver") || is("runtime")) {
    return Category::kCall;
  }
  if (is("kernel")) {
    if (name.starts_with("void ")) name.remove_prefix(name.find(' ') + 1);
    const bool collective = StartsWithInAnyCase(name, "nccl") || StartsWithInAnyCase(name, "rccl");
    return collective ? Category::kCollective : Category::kKernel;
  }
  if (is("gpu_memcpy") || is("gpu_memset") || is("memcpy") || is("memset")) return Category::kCopy;
  return std::nullopt;
}

bool IsOtherDeviceWork(std::string_view category) {
  return category == "mtia_ccp_events" || category == "hpu_op" ||
         category == "cuda_profiler_range" || category == "CUDA functions";
}

struct EventFields {
  explicit EventFields(simdjson::dom::element event) {
    for (const auto [key, value] : simdjson::dom::object(event)) {
      if (key == "ph") {
        phase = value;
      } else if (key == "cat") {
        category = value;
      } else if (key == "name") {
        name = value;
      } else if (key == "pid") {
        process = value;
      } else if (key == "tid") {
        thread = value;
      } else if (key == "ts") {
        start = value;
      } else if (key == "dur") {
        duration = value;
      } else if (key == "args") {
        arguments = value;
      }
    }
  }

  JsonField phase, category, name, process, thread, start, duration, arguments;
};

class KinetoReader {
 public:
  explicit KinetoReader(Input& input)
      : input_(input), is_array_(input.window().starts_with('[')), json_(input) {}

  absl::StatusOr<RankProfile> Read() && {
    if (is_array_) {
      EAGERVM_TRY(ReadEvents());
      json_.ExpectEnd();
    }
    while (!is_array_ && json_.NextKey()) {
      if (json_.key() == "traceEvents") {
        EAGERVM_TRY(ReadEvents());
      } else if (json_.ReadValue()) {
        ReadProperty();
      }
    }
    EAGERVM_TRY(json_.status());
    if (json_.stopped_early() && events_ == 0) {
      return input_.Error(input_.Line(), "the file stops before its first complete event");
    }
    if (!has_events_) return input_.FileError("not a Kineto profile: it has no \"traceEvents\"");
    if (json_.stopped_early()) {
      input_.Warn(input_.Line(),
                  fmt::format("the file stops early; kept every complete event ({})", events_));
    } else if (input_.cut_short()) {
      input_.Warn(0, "the gzip data stops early, so its checksum was not verified");
    }
    EAGERVM_TRY(CountFromFirstEvent());
    WarnOfSeveralProcesses();
    profile_.names = std::move(names_).Texts();
    return std::move(profile_);
  }

 private:
  // Twice this fits 64 bits of nanoseconds.
  static constexpr double kLargestMicroseconds = 4.5e15;

  void ReadProperty() {
    if (json_.key() == "distributedInfo") {
      const std::optional<uint64_t> rank = CountOf(Member(json_.value(), "rank"));
      if (rank && *rank <= INT_MAX) profile_.rank = static_cast<int>(*rank);
    } else if (json_.key() == "baseTimeNanoseconds") {
      const uint64_t base = CountOf(json_.value()).value_or(0);
      if (static_cast<double>(base) < 1000 * kLargestMicroseconds) profile_.origin = base;
    }
  }

  absl::Status ReadEvents() {
    if (std::exchange(has_events_, true)) {
      return input_.Error(json_.line(), "\"traceEvents\" appears twice");
    }
    if (!is_array_ && !json_.EnterArray()) return absl::OkStatus();
    for (; json_.NextElement(); ++events_) {
      const EventFields fields(json_.value());
      if (TextOf(fields.phase) != "X") continue;
      std::string_view category = TextOf(fields.category);
      // Without Kineto, torch.autograd.profiler writes no categories.
      if (category.empty()) category = TextOf(fields.process);
      if (category == "cuda_sync") {
        ReadSyncRecord(fields);
      } else if (IsOtherDeviceWork(category)) {
        input_.Warn(json_.line(),
                    "left out device work that is not recorded as kernels and copies, so its time "
                    "counts as the host's");
      } else if (const std::optional<Category> known = CategoryOf(category, TextOf(fields.name))) {
        EAGERVM_TRY(ReadEvent(fields, *known));
      }
    }
    return absl::OkStatus();
  }

  absl::Status ReadEvent(const EventFields& fields, Category category) {
    if (!fields.name || !fields.name->is_string()) {
      return input_.Error(json_.line(), "in an event: \"name\" is missing or is not a string");
    }
    if (!fields.duration || fields.duration->is_null()) {
      input_.Warn(json_.line(), "left out an event that has no duration");
      return absl::OkStatus();
    }
    // An end before the start, subtracted without a sign, gives centuries.
    if (double us = 0; fields.duration->get(us) == simdjson::SUCCESS &&
                       us > Microseconds(static_cast<double>(kLongestProfile)) && us <= 0x1p64) {
      input_.Warn(json_.line(), "left out an event that lasts for years");
      return absl::OkStatus();
    }
    if (profile_.events.size() >= input_.limits().max_events) {
      return input_.Error(json_.line(),
                          fmt::format("the profile has more events than the limit of {}, which is "
                                      "as many as fit in memory",
                                      input_.limits().max_events),
                          absl::StatusCode::kResourceExhausted);
    }
    ProfileEvent event = {.name = names_.Number(TextOf(fields.name)), .category = category};
    EAGERVM_TRY(ReadTime(fields, "ts", fields.start, event.start));
    EAGERVM_TRY(ReadTime(fields, "dur", fields.duration, event.end));
    if (event.end < 0) input_.Warn(json_.line(), "took an event's negative duration for 0");
    event.end = event.start + std::max<Nanoseconds>(event.end, 0);
    event.track = TrackOf(event.on_device(), IdOf(fields.process), IdOf(fields.thread));

    if (event.on_device() || category == Category::kCall) {
      event.id = CountOf(MemberOf(fields.arguments, "correlation")).value_or(ProfileEvent::kNoId);
    } else {
      const uint64_t id = CountOf(MemberOf(fields.arguments, "Record function id")).value_or(0);
      if (id != 0) event.id = id;
      if (const JsonField shapes = MemberOf(fields.arguments, "Input Dims")) {
        event.shapes = ShapesFingerprint(*shapes);
      }
    }
    if (category == Category::kCollective) {
      const std::string_view group = TextOf(MemberOf(fields.arguments, "Process Group Name"));
      if (!group.empty()) profile_.groups.emplace_back(event.id, names_.Number(group));
    }
    profile_.events.push_back(event);
    return absl::OkStatus();
  }

  void ReadSyncRecord(const EventFields& fields) {
    const std::optional<uint64_t> call = CountOf(MemberOf(fields.arguments, "correlation"));
    if (!call) return;
    const std::string_view kind = TextOf(fields.name);
    const int64_t device = IdOf(fields.process);
    SyncRecord record = {.call = *call};
    if (kind == "Stream Sync") {
      record.awaited_stream = TrackOf(true, device, IdOf(fields.thread));
    } else {
      const auto stream = CountOf(MemberOf(fields.arguments, "wait_on_stream"));
      const auto by = CountOf(MemberOf(fields.arguments, "wait_on_cuda_event_record_corr_id"));
      if (!stream || !by) return;
      record.awaited_stream = TrackOf(true, device, static_cast<int64_t>(*stream));
      record.recorded_by = *by;
      if (kind == "Stream Wait Event") {
        record.waiting_stream = TrackOf(true, device, IdOf(fields.thread));
      }
    }
    profile_.syncs.push_back(record);
  }

  uint32_t TrackOf(bool on_device, int64_t process, int64_t thread) {
    const auto [known, is_new] =
        tracks_.try_emplace({on_device, process, thread}, profile_.tracks.size());
    if (is_new) {
      profile_.tracks.push_back({on_device ? fmt::format("device {} stream {}", process, thread)
                                           : fmt::format("thread {}", thread),
                                 process});
    }
    return known->second;
  }

  absl::Status ReadTime(const EventFields& fields, std::string_view key, const JsonField& json,
                        Nanoseconds& time) {
    double us = 0;
    if (!json || json->get(us) != simdjson::SUCCESS || std::abs(us) > kLargestMicroseconds) {
      return input_.Error(
          json_.line(),
          fmt::format("in event {}: \"{}\" is missing or is not a time in microseconds",
                      Excerpt(TextOf(fields.name)), key));
    }
    // Multiplied as one double, a time since 1970 would lose its last digits.
    const double whole = std::floor(us);
    time = static_cast<int64_t>(whole) * 1000 + std::llround((us - whole) * 1000);
    return absl::OkStatus();
  }

  absl::Status CountFromFirstEvent() {
    std::vector<ProfileEvent>& events = profile_.events;
    if (events.empty()) return absl::OkStatus();
    SortEvents(events);
    // CUPTI gives the time 0 to work that it could not time.
    constexpr Nanoseconds kHour = 3'600'000'000'000;
    const auto timed = std::ranges::upper_bound(events, 0, {}, &ProfileEvent::start);
    if (timed != events.end() && timed->start > kHour &&
        std::erase_if(events, [](const ProfileEvent& event) { return event.start == 0; }) > 0) {
      input_.Warn(0, "left out the events whose time is 0");
    }
    const Nanoseconds first = events[0].start;
    for (ProfileEvent& event : events) {
      if (event.end > first + kLongestProfile) {
        return input_.FileError("the events span more than the limit of two years",
                                absl::StatusCode::kResourceExhausted);
      }
      event.start -= first;
      event.end -= first;
    }
    profile_.origin += first;
    return absl::OkStatus();
  }

  void WarnOfSeveralProcesses() {
    std::optional<int64_t> first;
    for (const ProfileEvent& event : profile_.events) {
      if (event.category != Category::kCall) continue;
      const int64_t process = profile_.tracks[event.track].process;
      if (!first) first = process;
      if (process == *first) continue;
      return input_.Warn(0,
                         "several processes use a device, and are taken for one; give each rank's "
                         "own profile instead");
    }
  }

  Input& input_;
  const bool is_array_;  // The file holds the events and nothing else.
  JsonStream json_;
  RankProfile profile_;
  Numbering names_;
  std::map<std::tuple<bool, int64_t, int64_t>, uint32_t> tracks_;
  uint64_t events_ = 0;
  bool has_events_ = false;
};

}  // namespace

absl::StatusOr<RankProfile> ReadKinetoProfile(Input& input) { return KinetoReader(input).Read(); }

}  // namespace eagervm::trace
