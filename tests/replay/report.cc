#include "replay/report.h"

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "support/catch.h"
#include "trace/files.h"

namespace eagervm::testing {

ToolResult RunReplay(std::vector<std::string> arguments) {
  return RunTool(EAGERVM_REPLAY_EXE, std::move(arguments));
}

Json::Json(const std::string& text)
    : parser_(std::make_unique<simdjson::dom::parser>()), root_(parser_->parse(text)) {}

double Json::operator[](const std::string& member) const {
  return double(root_.at_pointer("/" + member));
}

std::string Json::Text(const std::string& member) const {
  std::string text = simdjson::minify(root_.at_pointer("/" + member).value());
  std::replace(text.begin(), text.end(), '"', '\'');
  return text;
}

size_t Json::Size(const std::string& array) const {
  return simdjson::dom::array(root_.at_pointer("/" + array)).size();
}

Json RunJson(std::vector<std::string> arguments) {
  arguments.emplace_back("--json");
  const ToolResult result = RunReplay(std::move(arguments));
  if (result.status != 0 || !result.err.empty()) {
    throw std::runtime_error("status " + std::to_string(result.status) + ": " + result.err);
  }
  return Json(result.out);
}

std::string Example(const std::string& name) {
  return EAGERVM_SOURCE_ROOT "/docs/examples/traces/" + name + ".et.json.gz";
}

std::string Native(const std::vector<std::string>& lines) {
  std::string text = "{'format': 'eagervm-trace', 'version': 1}\n";
  for (const std::string& line : lines) text += "{" + line + "}\n";
  return ReplaceAll(text, "'", "\"");
}

}  // namespace eagervm::testing
