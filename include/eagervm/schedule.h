// Instructions whose order is worked out once, to be submitted many times over different objects.
// Plain values, and a Schedule, which is thread-safe.
#pragma once

#include <absl/functional/any_invocable.h>
#include <eagervm/instruction.h>

#include <memory>
#include <vector>

namespace eagervm {
namespace internal {
struct ScheduleData;
}  // namespace internal

class Vm;

struct ScheduledOperand {
  int object;  // An index among those that a run is given.
  Access access;
  // By default all of what is given. Otherwise counted from its beginning, and within it.
  uint64_t begin = 0;
  uint64_t end = ObjectRef::kEnd;
};

struct ScheduledInstruction {
  Label name;
  Stream stream;  // Not the control stream.
  std::vector<ScheduledOperand> operands = {};
  bool brief = false;
  Site site = {};
  Supplement supplement = {};
};

// The compute steps of one run, by index. It is called on several threads at once.
using ScheduledSteps = absl::AnyInvocable<absl::Status(int index, const StepContext&) const>;

// Made by Vm::NewSchedule. Immutable, and cheap to copy.
class EAGERVM_API Schedule {
 public:
  int size() const;
  // The earlier instructions of other streams that this one waits for, but for those that it
  // already follows through its stream or another wait.
  absl::Span<const int> waits(int index) const;

 private:
  friend class Vm;
  std::shared_ptr<const internal::ScheduleData> data_;
};

}  // namespace eagervm
