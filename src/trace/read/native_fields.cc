#include "trace/read/native_fields.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "trace/native_format.h"
#include "trace/read/json_value.h"
#include "trace/text.h"

namespace eagervm::trace {

NativeFields::NativeFields(simdjson::dom::object json, std::string& fault, std::string_view within)
    : fault_(fault), within_(within) {
  for (const auto [key, value] : json) entries_.push_back({key, value});
}

bool NativeFields::Has(std::string_view key) const {
  return std::ranges::any_of(
      entries_, [&](const Entry& entry) { return entry.key == key && !entry.value.is_null(); });
}

void NativeFields::Require(std::string_view key) {
  if (!Has(key)) Fail(key, "is missing");
}

std::optional<simdjson::dom::element> NativeFields::Any(std::string_view key) {
  const Entry* found = nullptr;
  for (const Entry& entry : entries_) {
    if (entry.key != key) continue;
    if (found != nullptr) {
      Fail(key, "appears twice");
      return std::nullopt;
    }
    found = &entry;
  }
  if (found == nullptr || found->value.is_null()) return std::nullopt;
  return found->value;
}

template <class T>
std::optional<T> NativeFields::Typed(std::string_view key, std::string_view kind) {
  const auto json = Any(key);
  if (!json) return std::nullopt;
  T value{};
  if (json->get(value) != simdjson::SUCCESS) return Wanted(key, kind, *json);
  return value;
}

std::optional<std::string_view> NativeFields::Text(std::string_view key) {
  return Typed<std::string_view>(key, "a string");
}

std::optional<bool> NativeFields::Flag(std::string_view key) {
  return Typed<bool>(key, "true or false");
}

std::optional<simdjson::dom::array> NativeFields::List(std::string_view key) {
  return Typed<simdjson::dom::array>(key, "a list");
}

std::optional<simdjson::dom::object> NativeFields::Object(std::string_view key) {
  return Typed<simdjson::dom::object>(key, "an object");
}

std::optional<int64_t> NativeFields::Integer(std::string_view key) {
  const auto json = Any(key);
  if (!json) return std::nullopt;
  if (int64_t value = 0; GetWhole(*json, value)) return value;
  return Wanted(key, "a whole number", *json);
}

std::optional<uint64_t> NativeFields::Count(std::string_view key, uint64_t most) {
  const auto json = Any(key);
  if (!json) return std::nullopt;
  if (uint64_t value = 0; GetWhole(*json, value) && value <= most) return value;
  return Wanted(key, fmt::format("a whole number from 0 to {}", most), *json);
}

std::optional<double> NativeFields::Time(std::string_view key) {
  const std::optional<double> value = Typed<double>(key, "a number");
  if (value && std::abs(*value) > kMaxNativeMicroseconds) {
    return Wanted(key, "within 1e18 of 0", *Any(key));
  }
  return value;
}

std::optional<double> NativeFields::Duration(std::string_view key) {
  const std::optional<double> value = Time(key);
  if (!value) return std::nullopt;
  if (*value >= 0) return std::abs(*value);  // Not -0.
  Fail(key, fmt::format("is negative ({})", *value));
  return std::nullopt;
}

std::optional<std::vector<int64_t>> NativeFields::Integers(std::string_view key) {
  const auto json = Any(key);
  if (!json) return std::nullopt;
  if (std::vector<int64_t> values; GetWholeList(*json, values)) return values;
  return Wanted(key, "a list of whole numbers", *json);
}

void NativeFields::Fail(std::string_view key, std::string_view what) {
  if (!fault_.empty()) return;
  if (!within_.empty()) fault_ = fmt::format("in \"{}\": ", within_);
  fault_ += fmt::format("\"{}\" {}", key, what);
}

std::nullopt_t NativeFields::Wanted(std::string_view key, std::string_view kind,
                                    simdjson::dom::element found) {
  if (fault_.empty()) {
    Fail(key, fmt::format("must be {}, not {}", kind, Excerpt(simdjson::minify(found))));
  }
  return std::nullopt;
}

}  // namespace eagervm::trace
