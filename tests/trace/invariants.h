// What must hold for anything that the readers return, whatever the input. Shared with the fuzzer.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "trace/read/read_options.h"
#include "trace/trace.h"

namespace eagervm::testing {

// The trace in the native format. Two traces that give the same text mean the same.
std::string NativeText(const trace::Trace& trace);

// Empty if `result` is a printable error, or a consistent trace that survives being converted.
std::string BrokenInvariant(const absl::StatusOr<trace::Trace>& result);

// The same for a profile or a recorded run: its figures add up, and it replays as it was observed.
std::string BrokenProfileInvariant(const std::string& path, const trace::ReadOptions& options = {});

}  // namespace eagervm::testing
