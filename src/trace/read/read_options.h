#pragma once

#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>

#include "trace/native_format.h"

namespace eagervm::trace {

// How many records of a native trace fit in this machine's memory, at about 250 bytes each.
inline uint64_t RecordsThatFitInMemory() {
  const uint64_t bytes = static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
  return std::min<uint64_t>(bytes / 250, kNone / 2);
}

// Input past a limit is refused with ResourceExhausted. docs/trace-format.md states the defaults,
// which admit every file that our writers make and that fits in memory.
struct Limits {
  // After decompression. A training step of a ResNet takes 4 MB.
  uint64_t max_bytes = uint64_t{1024} << 30;
  // This stops a gzip bomb, which expands up to 1,032 times, long before `max_bytes` would. Real
  // traces expand about 30 times, and no text more than 230 times at the level that Output uses.
  uint64_t max_expansion = 256;
  // Up to this size any expansion is allowed, since it costs a fraction of a second. A file that
  // is on course to pass it, and to expand too much, is refused at an eighth of it.
  uint64_t expansion_grace_bytes = uint64_t{128} << 20;
  // One node, any other single value, or one run of blank space. Real nodes reach 20 KB.
  // This bounds the reader's memory, so the lines of PyTorch's files may be of any length.
  size_t max_value_bytes = size_t{16} << 20;
  // One line of a native trace. An optimizer's update of 300 tensors takes 20 KB.
  size_t max_line_bytes = kMaxNativeLineBytes;
  // The lines of a native trace after its header.
  uint64_t max_records = RecordsThatFitInMemory();
  // The events that are kept of a profile. With its analysis, each takes about as much as a record.
  uint64_t max_events = RecordsThatFitInMemory();
  // Arrays and objects within one node or line. Real nodes reach 6.
  int max_depth = 64;
};

struct ReadOptions {
  Limits limits{};
  // These three are for PyTorch traces. A native trace is read as it is.
  std::string profile{};     // The run's Kineto profile. With a native trace, an error.
  bool byte_ranges = false;  // Each tensor touches its own bytes, not its whole storage.
  bool supplements = false;  // Keeps the names, types and shapes of the operators' inputs.
  // Called after each block with the bytes of the file consumed and its size (0 for a pipe).
  // A profile is read after its trace, and counts from 0 again.
  std::function<void(uint64_t done, uint64_t total)> progress{};
};

}  // namespace eagervm::trace
