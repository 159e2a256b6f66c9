#include "trace/native_writer.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <variant>

#include "trace/native_format.h"
#include "trace/text.h"

namespace eagervm::trace {
namespace {

void WriteLine(JsonWriter& json, Output& output) {
  const std::string line = json.Finish();
  if (line.size() > kMaxNativeLineBytes) {
    return output.Fail("a record is longer than the limit of " + ByteCount(kMaxNativeLineBytes));
  }
  output.Write(line);
  output.Write("\n");
}

void AddAttributes(const std::vector<Supplement::Attribute>& attributes, JsonWriter& json) {
  // The reader refuses a key that appears twice, so a repeated name gets a number.
  std::map<std::string, size_t> uses;
  for (const auto& [name, value] : attributes) {
    std::string key = ValidUtf8(name);
    for (size_t count = 0; (count = ++uses[key]) > 1;) key += fmt::format("#{}", count);
    const double* const real = std::get_if<double>(&value);
    if (real == nullptr) {
      std::visit([&](const auto& held) { json.Add(key, held); }, value);
    } else if (std::isfinite(*real)) {
      json.AddReal(key, *real);
    } else {
      json.Add(key, std::isnan(*real) ? "nan" : *real > 0 ? "inf" : "-inf");
    }
  }
}

void AddOperands(const Trace& trace, const Instruction& instruction, Use use, JsonWriter& json) {
  if (std::ranges::count(instruction.accesses, use, &Access::use) == 0) return;
  json.AddList(kUseKeys[static_cast<size_t>(use)], [&] {
    for (const Access& access : instruction.accesses) {
      if (access.use != use) continue;
      const std::string name = trace.StorageName(access.storage);
      if (access.whole()) {
        json.Value(name);
      } else {
        json.Value(
            [&] { json.Add("object", name).Add("begin", access.begin).Add("end", access.end); });
      }
    }
  });
}

void AddInstruction(const Trace& trace, const Instruction& instruction, JsonWriter& json) {
  json.Add("op", trace.names[instruction.name]);
  if (instruction.kind != Kind::kInstruction) {
    json.Add("kind", kKindNames[static_cast<size_t>(instruction.kind)]);
  }
  for (const auto& [key, member] : kTextFields) {
    if (instruction.*member != kNone) json.Add(key, trace.names[instruction.*member]);
  }
  for (const Use use : {Use::kRead, Use::kWrite, Use::kOverwrite, Use::kResolve, Use::kAfter}) {
    AddOperands(trace, instruction, use, json);
  }
  for (const auto& [key, member] : kFlagFields) {
    if (instruction.*member) json.Add(key, true);
  }
  if (instruction.error != kNone) json.Add("error", trace.names[instruction.error]);
  if (instruction.peer != kNone) json.Add("peer", instruction.peer);
  if (instruction.step != kNone) json.Add("step", instruction.step);
  // A back end supplies the device's times, and the reader refuses a duration out of range.
  if (instruction.duration_us) {
    json.Add("duration_us", std::clamp(*instruction.duration_us, 0.0, kMaxNativeMicroseconds));
  }
  AddTimes(instruction.times, json);
  if (instruction.supplement != kNone) {
    AddSupplement(trace.supplements[instruction.supplement], json);
  }
}

}  // namespace

void AddTimes(const Times& times, JsonWriter& json) {
  for (const auto& [key, member] : kTimeFields) {
    if (times.*member) json.Add(key, times.*member);
  }
}

void AddSupplement(const Supplement& supplement, JsonWriter& json) {
  if (!supplement.inputs.empty()) {
    json.AddList("inputs", [&] {
      for (const Supplement::Input& input : supplement.inputs) {
        json.Value([&] {
          json.Add("name", input.name).Add("dtype", input.dtype).Add("shape", input.shape);
        });
      }
    });
  }
  if (!supplement.attributes.empty()) {
    json.Add("attributes", [&] { AddAttributes(supplement.attributes, json); });
  }
}

void WriteNativeHeader(const Trace& trace, Output& output) {
  JsonWriter json;
  json.Add("format", kNativeFormat).Add("version", kNativeVersion);
  if (trace.rank) json.Add("rank", trace.rank);
  if (trace.origin_us) json.Add("origin_us", trace.origin_us);
  if (const std::optional<double> us = trace.unattributed_device_us) {
    json.Add("unattributed_device_us", std::min(*us, kMaxNativeMicroseconds));
  }
  WriteLine(json, output);
}

void WriteNativeRecords(const Trace& trace, Output& output) {
  JsonWriter json;
  for (StorageId storage = 0; storage < trace.storage_bytes.size(); ++storage) {
    const uint64_t bytes = trace.storage_bytes[storage];
    if (bytes == 0) continue;
    WriteLine(json.Add("object", trace.StorageName(storage)).Add("bytes", bytes), output);
  }
  for (const Instruction& instruction : trace.instructions) {
    AddInstruction(trace, instruction, json);
    WriteLine(json, output);
  }
  for (const Span& span : trace.spans) {
    json.Add("event", span.name);
    if (span.role != Span::Role::kRange)
      json.Add("role", kRoleNames[static_cast<size_t>(span.role)]);
    if (!span.detail.empty()) json.Add("detail", span.detail);
    json.Add("thread", span.thread).Add("start_us", span.start_us).Add("end_us", span.end_us);
    WriteLine(json, output);
  }
  for (const auto& [name, time, value] : trace.counters) {
    json.Add("counter", trace.names[name]).Add("time_us", time).Add("value", value);
    WriteLine(json, output);
  }
  if (trace.dropped != 0) WriteLine(json.Add("dropped", trace.dropped), output);
}

absl::Status WriteNativeTrace(const Trace& trace, const std::string& path) {
  Output output(path);
  WriteNativeHeader(trace, output);
  WriteNativeRecords(trace, output);
  return output.Close();
}

}  // namespace eagervm::trace
