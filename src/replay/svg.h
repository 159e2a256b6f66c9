#pragma once

#include <absl/status/status.h>

#include <span>
#include <string>

#include "trace/chrome_writer.h"

namespace eagervm::replay {

struct Caption {
  std::string title;
  std::string source;   // Of the times.
  bool is_time = true;  // If not, the axis counts instructions.
};

// Draws a lane for each stream, of the instructions that have a start and an end. The file's size
// is bounded, however long the traces are.
absl::Status WriteSvg(std::span<const trace::RankTimeline> ranks, const Caption& caption,
                      const std::string& path);

// The same for the streams of profiles, and for the outermost operators of their threads.
absl::Status WriteSvg(std::span<const trace::ProfileTimeline> ranks, const Caption& caption,
                      const std::string& path);

}  // namespace eagervm::replay
