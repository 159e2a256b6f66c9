// Writes the native format. Thread-safe.
#pragma once

#include <string>

#include "trace/json_writer.h"
#include "trace/output.h"
#include "trace/trace.h"

namespace eagervm::trace {

// The first line of a file.
void WriteNativeHeader(const Trace& trace, Output& output);
// The others. A file may have the records of several traces, whose storages go by their names.
void WriteNativeRecords(const Trace& trace, Output& output);

absl::Status WriteNativeTrace(const Trace& trace, const std::string& path);

// These add an instruction's members to `json`, under the keys of the native format.
void AddTimes(const Times& times, JsonWriter& json);
void AddSupplement(const Supplement& supplement, JsonWriter& json);

}  // namespace eagervm::trace
