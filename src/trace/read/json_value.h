// Turns parsed JSON into the values of a trace.
#pragma once

#include <simdjson.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "trace/trace.h"

namespace eagervm::trace {

// Empty if `parent` is not an object or lacks the key.
inline std::optional<simdjson::dom::element> Member(simdjson::dom::element parent,
                                                    std::string_view key) {
  simdjson::dom::element child;
  if (parent[key].get(child) != simdjson::SUCCESS) return std::nullopt;
  return child;
}

// Walks a list beside another that should be as long. Anything else counts as an empty list.
class ListCursor {
 public:
  explicit ListCursor(std::optional<simdjson::dom::element> json) {
    if (simdjson::dom::array list; json && json->get(list) == simdjson::SUCCESS) {
      next_ = list.begin();
      left_ = list.size();
    }
  }

  std::optional<simdjson::dom::element> Next() {
    if (left_ == 0) return std::nullopt;
    --left_;
    return *next_++;
  }

 private:
  simdjson::dom::array::iterator next_;
  size_t left_ = 0;
};

// These also accept 2.0, which is how some JSON writers spell every number.
bool GetWhole(simdjson::dom::element json, int64_t& out);
bool GetWhole(simdjson::dom::element json, uint64_t& out);
bool GetWholeList(simdjson::dom::element json, std::vector<int64_t>& out);

// Sets the attribute's value. The strings "inf", "-inf" and "nan" are numbers.
bool GetAttribute(simdjson::dom::element json, Supplement::Attribute& out);

// Stands for the shapes of an operator's tensor arguments, given one list for each argument as
// both execution traces and profiles do. 0 if none has a dimension.
uint32_t ShapesFingerprint(simdjson::dom::element shapes);

}  // namespace eagervm::trace
