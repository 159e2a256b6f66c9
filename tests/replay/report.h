// Runs the eagervm-replay executable.
#pragma once

#include <simdjson.h>

#include <memory>
#include <string>
#include <vector>

#include "support/tool.h"

namespace eagervm::testing {

ToolResult RunReplay(std::vector<std::string> arguments);

// Members are named by JSON pointers without the first slash: "why/hazard". A missing one throws.
class Json {
 public:
  explicit Json(const std::string& text);

  double operator[](const std::string& member) const;
  // As compact JSON, with ' for ".
  std::string Text(const std::string& member) const;
  size_t Size(const std::string& array) const;

 private:
  std::unique_ptr<simdjson::dom::parser> parser_;
  simdjson::dom::element root_;
};

// Adds --json. Throws unless the tool succeeds, prints JSON and leaves standard error empty.
Json RunJson(std::vector<std::string> arguments);

// The path of a bundled PyTorch trace.
std::string Example(const std::string& name);

// The text of a native trace with these lines, which have ' for ".
std::string Native(const std::vector<std::string>& lines);

}  // namespace eagervm::testing
