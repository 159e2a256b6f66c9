// Reads what the profiler writes, as its user would.
#pragma once

#include <eagervm/profiler.h>

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "support/rig.h"
#include "trace/trace.h"

namespace eagervm::testing {

inline constexpr ProfilerOptions kRoomy = {.max_bytes = 4 << 20};

// Removed with this object.
class TempFolder {
 public:
  TempFolder();
  TempFolder(const TempFolder&) = delete;
  ~TempFolder();

  std::string operator/(std::string_view name) const { return path_ / name; }
  std::string Listing() const;  // Sorted, and separated by spaces.

 private:
  std::filesystem::path path_;
};

struct Recording : trace::Trace {
  // Each also checks the order of every instruction's times, and that of the whole run.
  explicit Recording(const std::string& path);
  explicit Recording(const Profile& profile);
  static Recording Stop(Vm& vm) { return Recording(vm.StopProfiler().value()); }

  std::string Ops() const;                                          // Separated by spaces.
  const trace::Instruction& operator[](std::string_view op) const;  // The first of that name.
  std::string Text(uint32_t name) const { return name != trace::kNone ? names[name] : ""; }
  std::string SupplementOf(std::string_view op) const;  // "x:f32[2,3] axes=[1]"
  const trace::Span& Range(std::string_view name) const;

  std::vector<trace::Span> waits, leases;  // These are taken out of `spans`.

 private:
  void Load(const std::string& path);
};

inline bool Within(const trace::Span& inner, const trace::Span& outer) {
  return inner.thread == outer.thread && outer.start_us <= inner.start_us &&
         inner.end_us <= outer.end_us;
}

}  // namespace eagervm::testing
