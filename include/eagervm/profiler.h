// What Vm::StartProfiler records, and ranges of your own. See docs/profiler.md.
#pragma once

#include <absl/status/status.h>
#include <absl/types/span.h>
#include <eagervm/export.h>
#include <eagervm/name.h>
#include <eagervm/vm.h>

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace eagervm {
namespace internal {
struct ProfileAccess;
}
namespace trace {
struct Trace;
}

// Of one operator's calls, in microseconds: on the device, where its back end can time them.
struct OperatorTimes {
  std::string name;
  uint64_t calls = 0;
  double total_us = 0;
  double min_us = 0;
  double max_us = 0;
  double queued_us = 0;  // In all, from submission to start.
};

// Immutable, cheap to copy and thread-safe. May outlive its Vm.
class EAGERVM_API Profile {
 public:
  uint64_t instructions() const;  // With the callbacks and barriers.
  uint64_t dropped() const;       // Instructions, events and counter values that found no room.

  std::vector<OperatorTimes> operators() const;  // The largest total first.
  std::string Table() const;                     // The same, for a person.

  // A name that ends in ".gz" is compressed. After an error an existing file is as it was.
  absl::Status WriteTrace(const std::string& path) const;     // For eagervm-replay.
  absl::Status WriteTimeline(const std::string& path) const;  // For Perfetto.
  static absl::Status WriteTimeline(absl::Span<const Profile> ranks, const std::string& path);

 private:
  friend class Vm;
  friend struct internal::ProfileAccess;
  explicit Profile(std::shared_ptr<const trace::Trace> trace) : trace_(std::move(trace)) {}

  std::shared_ptr<const trace::Trace> trace_;
};

// Records its own lifetime as a range on its thread's track, if the profiler runs throughout. For
// any thread, steps included, and may nest. Must not outlive the Vm.
class EAGERVM_API RecordEvent {
 public:
  RecordEvent(Vm& vm, const Label& name, std::string_view detail = {}) {
    if (vm.profiling()) [[unlikely]] {
      Begin(vm, name, detail);
    }
  }
  RecordEvent(const RecordEvent&) = delete;
  RecordEvent& operator=(const RecordEvent&) = delete;
  ~RecordEvent() { End(); }

  // Ends the range early. Only the first call counts.
  void End() {
    if (vm_ != nullptr) [[unlikely]] {
      Finish();
    }
  }

 private:
  void Begin(Vm& vm, const Label& name, std::string_view detail);
  void Finish();

  Vm* vm_ = nullptr;
  Label name_;
  int64_t start_ = 0;
  std::string detail_;
};

// A range that is one step of a training loop. What is submitted during it belongs to that step.
class RecordStep : public RecordEvent {
 public:
  RecordStep(Vm& vm, uint32_t number)
      : RecordEvent(vm,
                    vm.profiling() ? Label("ProfilerStep#" + std::to_string(number)) : Label()) {}
};

// A range in which the program fetches its input, or waits for it.
class RecordInput : public RecordEvent {
 public:
  explicit RecordInput(Vm& vm, std::string_view detail = {})
      : RecordEvent(vm, "DataLoader", detail) {}
};

}  // namespace eagervm
