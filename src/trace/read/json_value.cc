#include "trace/read/json_value.h"

#include <cmath>
#include <limits>
#include <string>

namespace eagervm::trace {
namespace {

template <class Integer>
bool GetWholeAs(simdjson::dom::element json, Integer& out) {
  if (json.get(out) == simdjson::SUCCESS) return true;
  constexpr double kExactUpTo = 0x1p53;
  double number = 0;
  if (json.get(number) != simdjson::SUCCESS || number != std::floor(number)) return false;
  if (number > kExactUpTo || number < (std::numeric_limits<Integer>::is_signed ? -kExactUpTo : 0)) {
    return false;
  }
  out = static_cast<Integer>(number);
  return true;
}

}  // namespace

bool GetWhole(simdjson::dom::element json, int64_t& out) { return GetWholeAs(json, out); }
bool GetWhole(simdjson::dom::element json, uint64_t& out) { return GetWholeAs(json, out); }

bool GetWholeList(simdjson::dom::element json, std::vector<int64_t>& out) {
  simdjson::dom::array list;
  if (json.get(list) != simdjson::SUCCESS) return false;
  out.clear();
  out.reserve(list.size());
  for (const simdjson::dom::element item : list) {
    if (!GetWhole(item, out.emplace_back())) return false;
  }
  return true;
}

bool GetAttribute(simdjson::dom::element json, Supplement::Attribute& out) {
  using Double = std::numeric_limits<double>;
  if (json.is_bool()) {
    out.value = json.get_bool().value_unsafe();
  } else if (json.is_int64()) {
    out.value = json.get_int64().value_unsafe();
  } else if (json.is_number()) {
    out.value = json.get_double().value_unsafe();
  } else if (std::string_view text; json.get(text) != simdjson::SUCCESS) {
    return GetWholeList(json, out.value.emplace<std::vector<int64_t>>());
  } else if (text == "inf" || text == "-inf") {
    out.value = text == "inf" ? Double::infinity() : -Double::infinity();
  } else if (text == "nan") {
    out.value = Double::quiet_NaN();
  } else {
    out.value = std::string(text);
  }
  return true;
}

uint32_t ShapesFingerprint(simdjson::dom::element shapes) {
  constexpr uint64_t kPrime = 0x100000001b3;
  simdjson::dom::array arguments;
  if (shapes.get(arguments) != simdjson::SUCCESS) return 0;
  uint64_t fingerprint = 0;
  uint64_t position = 0;
  for (const simdjson::dom::element argument : arguments) {
    ++position;
    simdjson::dom::array shape;
    if (argument.get(shape) != simdjson::SUCCESS) continue;
    for (const simdjson::dom::element dimension : shape) {
      // The two kinds of file disagree about lists of tensors, so those are left out.
      if (uint64_t size = 0; GetWhole(dimension, size)) {
        fingerprint = ((fingerprint ^ position) * kPrime ^ size) * kPrime;
      }
    }
  }
  return static_cast<uint32_t>(fingerprint ^ fingerprint >> 32);
}

}  // namespace eagervm::trace
