#include "profile/decoder.h"

#include <absl/container/flat_hash_map.h>
#include <fmt/format.h>

#include <bit>
#include <utility>

namespace eagervm::trace {
namespace {

using internal::Event;
using internal::Ticks;

static_assert(static_cast<int>(Use::kResolve) == static_cast<int>(internal::Use::kResolve) &&
              static_cast<int>(Kind::kBarrier) == static_cast<int>(internal::Kind::kBarrier));

class Decoder {
 public:
  Decoder(Trace& trace, Ticks origin) : trace_(trace), origin_(origin) {}

  void Add(Event& event, bool finished) {
    Instruction& instruction = trace_.instructions.emplace_back();
    instruction.name = NameOf(event.name);
    instruction.kind = static_cast<Kind>(event.kind);
    instruction.brief = event.brief;
    if (*event.file != '\0') {
      instruction.site = Number(event.file, event.line,
                                [&] { return fmt::format("{}:{}", event.file, event.line); });
    }
    if (instruction.kind == Kind::kInstruction) {
      instruction.launched = !event.device->is_cpu();
      instruction.stream = Number(event.device, event.stream, [&] {
        return event.stream == 0 ? "control"
                                 : fmt::format("{}/{}", event.device->ToString(), event.stream);
      });
    }
    AddOperands(event, instruction);
    AddSupplement({event.supplement(), event.supplement_words}, instruction);
    instruction.times = {.submit = TimeOf(event.submit), .dispatch = TimeOf(event.dispatch)};
    if (finished) AddLaterTimes(event, instruction);
  }

  void Add(internal::Annotation& annotation) {
    if (annotation.end == 0) {
      trace_.counters.push_back(
          {NameOf(annotation.name.c_str()), *TimeOf(annotation.start), annotation.value});
    } else {
      trace_.spans.push_back({annotation.name.c_str(), std::move(annotation.detail),
                              annotation.value, *TimeOf(annotation.start), *TimeOf(annotation.end),
                              annotation.role});
    }
  }

 private:
  static double Microseconds(Ticks ticks) { return static_cast<double>(ticks) / 1000; }
  std::optional<double> TimeOf(Ticks ticks) const {
    return ticks != 0 ? std::optional(Microseconds(ticks - origin_)) : std::nullopt;
  }

  // The index of the name that this key stands for, which `text` gives the first time.
  template <class F>
  uint32_t Number(const void* address, int number, F text) {
    const auto [known, is_new] = names_.try_emplace({address, number}, trace_.names.size());
    if (is_new) trace_.names.emplace_back(text());
    return known->second;
  }
  uint32_t NameOf(const char* text) {
    const auto [known, is_new] = texts_.try_emplace(text, trace_.names.size());
    if (is_new) trace_.names.emplace_back(text);
    return known->second;
  }

  void AddOperands(Event& event, Instruction& instruction) {
    const uint64_t* range = event.ranges();
    instruction.accesses.reserve(event.num_operands);
    for (const auto& [word, generation] : absl::MakeSpan(event.operands(), event.num_operands)) {
      const internal::Operand operand(word, nullptr);
      const uint32_t slot = operand.slot();
      const auto [known, is_new] = storages_.try_emplace({slot, generation}, trace_.num_storages);
      if (is_new) {
        ++trace_.num_storages;
        trace_.storage_bytes.push_back(0);
        trace_.storage_names.push_back(generation == 0 ? fmt::format("o{}", slot)
                                                       : fmt::format("o{}.{}", slot, generation));
      }
      Access& access =
          instruction.accesses.emplace_back(Access{known->second, static_cast<Use>(operand.use())});
      if ((word & internal::Operand::kRanged) == 0) continue;
      access.begin = *range++;
      access.end = *range++;
    }
  }

  void AddSupplement(absl::Span<const int64_t> words, Instruction& instruction) {
    using Item = internal::SupplementAccess::Item;
    const auto text = [](int64_t word) { return reinterpret_cast<const char*>(word); };
    Supplement supplement;
    while (!words.empty()) {
      const char* const name = text(words[1]);
      const int64_t value = words[2];
      std::vector<int64_t> list(words.begin() + 3, words.begin() + 3 + (words[0] >> 8));
      const auto item = static_cast<Item>(words[0] & 0xff);
      words.remove_prefix(3 + list.size());
      switch (item) {
        case Item::kInput:
          supplement.inputs.push_back({name, text(value), std::move(list)});
          break;
        case Item::kBool:
          supplement.attributes.push_back({name, value != 0});
          break;
        case Item::kInt:
          supplement.attributes.push_back({name, value});
          break;
        case Item::kNumber:
          supplement.attributes.push_back({name, std::bit_cast<double>(value)});
          break;
        case Item::kName:
          supplement.attributes.push_back({name, std::string(text(value))});
          break;
        case Item::kInts:
          supplement.attributes.push_back({name, std::move(list)});
          break;
        case Item::kCollective:
          instruction.collective = true;
          if (*name != '\0') instruction.group = NameOf(name);
          break;
      }
    }
    if (supplement == Supplement()) return;
    instruction.supplement = trace_.supplements.size();
    trace_.supplements.push_back(std::move(supplement));
  }

  void AddLaterTimes(const Event& event, Instruction& instruction) {
    if (event.error != absl::StatusCode::kOk) {
      instruction.error = NameOf(absl::StatusCodeToString(event.error).c_str());
    }
    const Ticks start = event.start != 0 ? event.start : event.end;
    instruction.skipped = event.start == 0 && instruction.kind != Kind::kBarrier;
    instruction.duration_us = Microseconds(
        event.device_end != 0 ? event.device_end - event.device_start : event.end - start);
    Times& times = instruction.times;
    times.infer = TimeOf(event.infer);
    times.start = TimeOf(start);
    times.end = TimeOf(event.end);
    times.device_start = TimeOf(event.device_start);
    times.device_end = TimeOf(event.device_end);
  }

  Trace& trace_;
  const Ticks origin_;
  absl::flat_hash_map<std::pair<const void*, int>, uint32_t> names_;
  absl::flat_hash_map<std::string, uint32_t> texts_;
  absl::flat_hash_map<std::pair<uint32_t, uint32_t>, StorageId> storages_;
};

}  // namespace

Trace Decode(internal::Recorder& recorder, int rank, bool all) {
  Trace trace;
  trace.rank = rank;
  trace.origin_us = recorder.origin_us;
  Decoder decoder(trace, recorder.origin);
  recorder.Drain(all, [&](Event& event, bool finished) { decoder.Add(event, finished); });
  for (internal::Annotation& annotation : recorder.TakeAnnotations()) decoder.Add(annotation);
  trace.dropped = recorder.TakeDropped();
  return trace;
}

}  // namespace eagervm::trace
