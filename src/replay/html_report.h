#pragma once

#include <absl/status/status.h>

#include <string>
#include <vector>

#include "replay/diagnosis.h"

namespace eagervm::replay {

// Writes one page that loads nothing else.
absl::Status WriteHtmlReport(const Diagnosis& diagnosis, const std::string& title,
                             const std::vector<std::string>& warnings, const std::string& path);

}  // namespace eagervm::replay
