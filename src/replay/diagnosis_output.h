// A diagnosis for a terminal, and as JSON.
#pragma once

#include <string>
#include <vector>

#include "replay/diagnosis.h"
#include "trace/json_writer.h"

namespace eagervm::replay {

std::string DiagnosisText(const Diagnosis& diagnosis);

// One sentence for each trial that helps, the greatest gain first.
std::vector<std::string> AdviceLines(const Diagnosis& diagnosis);

// Adds the member "profile".
void AddDiagnosis(const Diagnosis& diagnosis, trace::JsonWriter& json);

// Adds the members "late_rank" and "late_us".
void AddLateRank(const trace::ObservedJob& job, trace::JsonWriter& json);

}  // namespace eagervm::replay
