#include "trace/read/native_reader.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "status_macros.h"
#include "trace/native_format.h"
#include "trace/rank_profile.h"
#include "trace/read/json_lines.h"
#include "trace/read/json_value.h"
#include "trace/read/native_fields.h"
#include "trace/read/numbering.h"
#include "trace/read/supplement_table.h"
#include "trace/text.h"

namespace eagervm::trace {
namespace {

// The order of an instruction's accesses, whatever that of its keys.
constexpr std::array<Use, 5> kUseOrder = {Use::kRead, Use::kWrite, Use::kOverwrite, Use::kResolve,
                                          Use::kAfter};

class NativeReader {
 public:
  explicit NativeReader(Input& input) : input_(input), lines_(input) {}

  absl::StatusOr<Trace> Read() && {
    uint64_t records = 0;
    for (; lines_.Next(); ++records) {
      if (records > input_.limits().max_records) {
        return input_.Error(lines_.line(),
                            fmt::format("the trace has more records than the limit of {}, which is "
                                        "as many as fit in memory",
                                        input_.limits().max_records),
                            absl::StatusCode::kResourceExhausted);
      }
      EAGERVM_TRY(ReadLine(/*is_first=*/records == 0));
    }
    EAGERVM_TRY(lines_.status());
    if (records == 0) return input_.Error(lines_.line(), "the file stops inside its first line");
    if (lines_.stopped_early() || input_.cut_short()) {
      input_.Warn(lines_.line(), "the file stops early; kept every whole line");
    }
    if (trace_.instructions.empty()) input_.Warn(0, "the trace holds no instructions");

    NumberSteps();
    trace_.num_storages = static_cast<uint32_t>(objects_.size());
    trace_.storage_bytes.resize(objects_.size());
    trace_.storage_names = std::move(objects_).Texts();
    trace_.names = std::move(names_).Texts();
    trace_.supplements = std::move(supplements_).Supplements();
    return std::move(trace_);
  }

 private:
  absl::Status ReadLine(bool is_first) {
    simdjson::dom::object json;
    if (lines_.value().get(json) != simdjson::SUCCESS) {
      return input_.Error(lines_.line(),
                          "expected a JSON object at " + Excerpt(simdjson::minify(lines_.value())));
    }
    NativeFields fields(json, fault_);
    if (is_first) {
      EAGERVM_TRY(ReadHeader(fields));
    } else {
      ReadRecord(fields);
    }
    return fault_.empty() ? absl::OkStatus() : input_.Error(lines_.line(), fault_);
  }

  absl::Status ReadHeader(NativeFields& fields) {
    if (fields.Has("op") || !fields.Has("format")) {
      return input_.Error(
          lines_.line(),
          fmt::format(R"(the header is missing; start with {{"format": "{}", "version": {}}})",
                      kNativeFormat, kNativeVersion));
    }
    if (const auto format = fields.Text("format"); format && *format != kNativeFormat) {
      fields.Fail("format", fmt::format("is {}, not '{}'", Excerpt(*format), kNativeFormat));
    }
    fields.Require("version");
    const std::optional<simdjson::dom::element> version = fields.Any("version");
    if (!fault_.empty()) return absl::OkStatus();
    double number = 0;
    if (version->get(number) == simdjson::SUCCESS && number > kNativeVersion) {
      return input_.Error(lines_.line(),
                          fmt::format("{} version {} is newer than {}, the newest supported",
                                      kNativeFormat, number, kNativeVersion),
                          absl::StatusCode::kUnimplemented);
    }
    if (number != kNativeVersion) {
      fields.Wanted("version", fmt::format("the number {}", kNativeVersion), *version);
    }
    trace_.format = fmt::format("{}, version {}", kNativeFormat, kNativeVersion);
    if (const auto rank = fields.Count("rank", INT_MAX)) trace_.rank = static_cast<int>(*rank);
    trace_.origin_us = fields.Integer("origin_us");
    trace_.unattributed_device_us = fields.Duration("unattributed_device_us");
    return absl::OkStatus();
  }

  void ReadRecord(NativeFields& fields) {
    if (fields.Has("op")) {
      ReadInstruction(fields);
    } else if (fields.Has("event")) {
      ReadSpan(fields);
    } else if (fields.Has("counter")) {
      ReadCounter(fields);
    } else if (fields.Has("object")) {
      ReadSize(fields);
    } else if (fields.Has("dropped")) {
      trace_.dropped += std::min(fields.Count("dropped").value_or(0), UINT64_MAX - trace_.dropped);
    } else if (fields.Has("format")) {
      fault_ = "this is a second header; a file holds one trace";
    } else {
      // Skipping the line would let a misspelt key lose an instruction.
      fields.Require("op");
    }
  }

  void ReadInstruction(NativeFields& fields) {
    Instruction& instruction = trace_.instructions.emplace_back();
    instruction.name = names_.Number(fields.Text("op").value_or(""));
    if (const auto kind = fields.Text("kind")) instruction.kind = KindNamed(*kind, fields);
    for (const auto& [key, member] : kTextFields) {
      if (const auto text = fields.Text(key)) instruction.*member = names_.Number(*text);
    }
    for (const auto& [key, member] : kFlagFields) {
      instruction.*member = fields.Flag(key).value_or(false);
    }
    if (instruction.group != kNone) instruction.collective = true;
    instruction.step = static_cast<uint32_t>(fields.Count("step", kNone - 1).value_or(kNone));
    if (const auto error = LaterKey<std::string_view>(fields, "error")) {
      instruction.error = names_.Number(*error);
    }
    instruction.peer =
        std::min<uint64_t>(LaterKey<uint64_t>(fields, "peer").value_or(kNone), kNone);
    instruction.duration_us = fields.Duration("duration_us");
    for (const auto& [key, member] : kTimeFields) instruction.times.*member = fields.Time(key);
    accesses_.clear();
    for (const Use use : kUseOrder) ReadOperands(fields, use);
    instruction.accesses = accesses_;
    instruction.supplement = supplements_.Add({ReadInputs(fields), ReadAttributes(fields)});
  }

  // Release 0.1 ignored these keys, so a file may use them for values of any other type.
  template <class T>
  static std::optional<T> LaterKey(NativeFields& fields, std::string_view key) {
    const std::optional<simdjson::dom::element> json = fields.Any(key);
    if (T value{}; json && json->get(value) == simdjson::SUCCESS) return value;
    return std::nullopt;
  }

  // A step's range is written when it ends, which may be long after its instructions.
  void NumberSteps() {
    std::vector<const Span*> steps;
    for (const Span& span : trace_.spans) {
      if (ProfilerStepNumber(span.name)) steps.push_back(&span);
    }
    std::ranges::sort(steps, {}, &Span::start_us);
    for (Instruction& each : trace_.instructions) {
      if (each.step != kNone || !each.times.submit) continue;
      const auto next = std::ranges::upper_bound(steps, *each.times.submit, {}, &Span::start_us);
      if (next != steps.begin() && *each.times.submit < next[-1]->end_us) {
        each.step = *ProfilerStepNumber(next[-1]->name);
      }
    }
  }

  static Kind KindNamed(std::string_view name, NativeFields& fields) {
    const auto* kind = std::ranges::find(kKindNames, name);
    if (kind != kKindNames.end()) return static_cast<Kind>(kind - kKindNames.begin());
    fields.Fail("kind", fmt::format("must be {}, {}, {} or {}, not {}", kKindNames[0],
                                    kKindNames[1], kKindNames[2], kKindNames[3], Excerpt(name)));
    return Kind::kInstruction;
  }

  void ReadOperands(NativeFields& fields, Use use) {
    const std::string_view key = kUseKeys[static_cast<size_t>(use)];
    const std::optional<simdjson::dom::array> operands = fields.List(key);
    if (!operands) return;
    for (const simdjson::dom::element operand : *operands) {
      Access& access = accesses_.emplace_back(Access{.use = use});
      if (simdjson::dom::object json; operand.get(json) == simdjson::SUCCESS) {
        NativeFields range(json, fault_, key);
        access.storage = ObjectOf(range);
        access.begin = range.Count("begin").value_or(0);
        access.end = range.Count("end").value_or(Access::kEnd);
        if (access.end < access.begin) {
          range.Fail("end", fmt::format("({}) is before \"begin\" ({})", access.end, access.begin));
        }
      } else if (!NumberObject(operand, access.storage)) {
        fields.Wanted(key, "a list of names and ranges", operand);
      }
    }
  }

  bool NumberObject(simdjson::dom::element name, StorageId& storage) {
    if (std::string_view text; name.get(text) == simdjson::SUCCESS) {
      storage = objects_.Number(text);
    } else if (uint64_t number = 0; GetWhole(name, number)) {
      storage = objects_.Number(std::to_string(number));
    } else if (int64_t negative = 0; GetWhole(name, negative)) {
      storage = objects_.Number(std::to_string(negative));
    } else {
      return false;
    }
    return true;
  }

  StorageId ObjectOf(NativeFields& fields) {
    fields.Require("object");
    StorageId storage = 0;
    if (const auto name = fields.Any("object"); name && !NumberObject(*name, storage)) {
      fields.Wanted("object", "a string or a whole number", *name);
    }
    return storage;
  }

  std::vector<Supplement::Input> ReadInputs(NativeFields& fields) {
    std::vector<Supplement::Input> inputs;
    const std::optional<simdjson::dom::array> list = fields.List("inputs");
    if (!list) return inputs;
    inputs.reserve(list->size());
    for (const simdjson::dom::element item : *list) {
      simdjson::dom::object json;
      if (item.get(json) != simdjson::SUCCESS) {
        fields.Wanted("inputs", "a list of objects", item);
        break;
      }
      NativeFields input(json, fault_, "inputs");
      inputs.push_back({std::string(input.Text("name").value_or("")),
                        std::string(input.Text("dtype").value_or("")),
                        input.Integers("shape").value_or(std::vector<int64_t>())});
    }
    return inputs;
  }

  static std::vector<Supplement::Attribute> ReadAttributes(NativeFields& fields) {
    std::vector<Supplement::Attribute> attributes;
    const std::optional<simdjson::dom::object> members = fields.Object("attributes");
    if (!members) return attributes;
    std::vector<std::string_view> names;
    for (const auto [name, value] : *members) {
      names.push_back(name);
      if (value.is_null()) continue;
      Supplement::Attribute& attribute = attributes.emplace_back();
      attribute.name = name;
      if (!GetAttribute(value, attribute)) {
        fields.Wanted("attributes", "flags, numbers, strings or lists of whole numbers", value);
      }
    }
    std::ranges::sort(names);
    if (const auto twice = std::ranges::adjacent_find(names); twice != names.end()) {
      fields.Fail("attributes", fmt::format("has {} twice", Excerpt(*twice)));
    }
    return attributes;
  }

  void ReadSpan(NativeFields& fields) {
    fields.Require("start_us");
    fields.Require("end_us");
    Span span = {.name = std::string(fields.Text("event").value_or("")),
                 .detail = std::string(fields.Text("detail").value_or("")),
                 .thread = fields.Integer("thread").value_or(0),
                 .start_us = fields.Time("start_us").value_or(0),
                 .end_us = fields.Time("end_us").value_or(0)};
    const auto* role =
        std::ranges::find(kRoleNames, LaterKey<std::string_view>(fields, "role").value_or(""));
    if (role != kRoleNames.end()) span.role = static_cast<Span::Role>(role - kRoleNames.begin());
    if (span.end_us < span.start_us) {
      fields.Fail("end_us",
                  fmt::format("({}) is before \"start_us\" ({})", span.end_us, span.start_us));
    }
    trace_.spans.push_back(std::move(span));
  }

  void ReadCounter(NativeFields& fields) {
    fields.Require("time_us");
    fields.Require("value");
    trace_.counters.push_back({.name = names_.Number(fields.Text("counter").value_or("")),
                               .time_us = fields.Time("time_us").value_or(0),
                               .value = fields.Integer("value").value_or(0)});
  }

  void ReadSize(NativeFields& fields) {
    fields.Require("bytes");
    const StorageId storage = ObjectOf(fields);
    const uint64_t bytes = fields.Count("bytes").value_or(0);
    if (storage >= trace_.storage_bytes.size()) trace_.storage_bytes.resize(storage + 1);
    trace_.storage_bytes[storage] = std::max(trace_.storage_bytes[storage], bytes);
  }

  Input& input_;
  JsonLines lines_;
  Trace trace_;
  Numbering names_;
  Numbering objects_;
  SupplementTable supplements_;
  std::vector<Access> accesses_;  // Of the current line, so that its copy is allocated once.
  std::string fault_;             // Of the current line.
};

}  // namespace

absl::StatusOr<Trace> ReadNativeTrace(Input& input) { return NativeReader(input).Read(); }

}  // namespace eagervm::trace
