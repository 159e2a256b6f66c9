// What bounds an observed run, and what would help. Both `analyze` and `report` show this.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "trace/analysis/observed_path.h"

namespace eagervm::replay {

// A change that was tried. Times are in microseconds, and text is printable.
struct Trial {
  std::string change;
  std::vector<std::string> options;  // With which `whatif` predicts it, if it can.
  double predicted_us = 0;
  double gain_us = 0;
};

struct Diagnosis {
  // `job` must outlive this. `trace` is the trace of its one rank, or null.
  Diagnosis(const trace::ObservedJob& observed, const trace::Trace* trace);

  // Whether a trial gains enough to be advice.
  bool Helps(const Trial& trial) const;

  const trace::ObservedJob& job;
  const trace::TaskGraph graph;
  const trace::ObservedPath path;
  const double observed_us;
  std::vector<Trial> trials;  // The greatest gain first.
};

// "Bound by the host: ...", as a sentence.
std::string VerdictText(const trace::ObservedJob& job);
// Says so if much of what the breakdown gives to the host is probably the device's, or else is
// empty.
std::string UnseenWorkText(const Diagnosis& diagnosis);
// A sentence about the late rank, which the job must have.
std::string LateRankText(const trace::ObservedJob& job);
// What a part of the breakdown stands for.
std::string_view ResourceMeaning(const trace::ObservedRank& rank, trace::Resource resource);
// As NameText, but a long name first loses the words with which most of PyTorch's kernels begin.
std::string KernelText(std::string_view name, size_t most);
// The options as they would be typed into a shell.
std::string OptionsText(const Trial& trial);

std::string NanosecondsText(trace::Nanoseconds time);
std::string ShareText(trace::Nanoseconds part, trace::Nanoseconds whole);

}  // namespace eagervm::replay
