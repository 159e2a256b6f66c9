// Runs an executable, and collects what it prints.
#pragma once

#include <string>
#include <vector>

namespace eagervm::testing {

struct ToolResult {
  int status = -1;  // -1 if it was killed by a signal.
  std::string out;
  std::string err;
};

ToolResult RunTool(const std::string& executable, std::vector<std::string> arguments);

void CheckOneLineError(const ToolResult& result, int status, const std::string& cause);

}  // namespace eagervm::testing
