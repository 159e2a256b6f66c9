// What Vm::Submit is given, and what a step receives. Plain values, but for Completion, which is
// for one thread at a time.
#pragma once

#include <absl/status/status.h>
#include <absl/types/span.h>
#include <eagervm/export.h>
#include <eagervm/name.h>
#include <eagervm/object.h>
#include <eagervm/stream.h>
#include <eagervm/supplement.h>

#include <any>
#include <concepts>
#include <cstdint>
#include <memory>
#include <type_traits>
#include <utility>

namespace eagervm {
namespace internal {
class Deferral;
}

// A braced list or a span. It is a view: a braced list lasts only until the end of the statement,
// so write it inside the call to Submit.
using Operands = absl::Span<const ObjectRef>;

// Any copyable value. Unlike a std::any, an empty one costs Submit nothing.
class Tag {
 public:
  Tag() = default;
  template <class T>
    requires(!std::same_as<std::decay_t<T>, Tag>)
  Tag(T&& value) : value_(std::make_shared<const std::any>(std::forward<T>(value))) {}

  bool has_value() const { return value_ != nullptr; }
  std::any value() const { return has_value() ? *value_ : std::any(); }

 private:
  std::shared_ptr<const std::any> value_;
};

// An object may appear any number of times; its accesses merge.
struct Instruction {
  Label name = {};
  Operands reads = {};       // Reads the value.
  Operands writes = {};      // Reads and changes the value.
  Operands overwrites = {};  // Replaces the value without reading it.
  Operands resolves = {};    // Overwrites, and sets the metadata in the compute step.
  // The compute step is short and never blocks, so in its stream's turn the VM thread may run it,
  // or a thread that is blocked in a wait.
  bool brief = false;
  Operands after = {};  // Starts after their last write, but neither reads them nor takes poison.
  uint64_t bytes = 0;   // See VmOptions::max_bytes_in_flight.
  Tag tag = {};         // Yours: a stack, a node id. It comes back in this instruction's ErrorInfo.
  const Supplement* supplement = nullptr;  // Submit copies it, if the profiler is on.
  // What it overwrites or resolves is new memory, which holds no value yet. If the step does not
  // succeed, ClearError cannot expose that memory. In a trace, a whole object begins a new storage.
  bool initializes = false;
  // On a pool on the host, ready work of higher priority starts first. Each level lets it overtake
  // max_in_flight earlier instructions, so none starves. It has no effect elsewhere, and may have
  // none among steps of under 2 us.
  int priority = 0;
  // The compute step is short and never blocks. If it has nothing to wait for, it runs inside
  // Submit, on the calling thread. Otherwise it is queued as usual. See docs/model.md.
  bool on_caller = false;

  [[gnu::always_inline]] ~Instruction() = default;  // See Label.
};

// What a compute step may take as its argument. Valid during the step.
struct StepContext {
  Device device;
  void* native_stream = nullptr;  // Null on the host.
};

// A compute step on a host stream that takes a Completion finishes only when that is used, on any
// thread. Until then it holds its captures and its stream, but no worker, and no part of a pool.
class EAGERVM_API Completion {
 public:
  Completion() = default;
  Completion(Completion&&) noexcept = default;
  Completion& operator=(Completion&& other) noexcept;
  ~Completion();  // If still unused, fails the step with Aborted.

  void Finish(absl::Status status = absl::OkStatus());  // Only the first call counts.

 private:
  friend class internal::Deferral;
  explicit Completion(std::shared_ptr<internal::Deferral> step) : step_(std::move(step)) {}

  std::shared_ptr<internal::Deferral> step_;
};

// Steps and callbacks return void or absl::Status. They may be move-only and of any size.
// A compute step on a host stream that takes a status is not skipped if an input is poisoned. It
// receives the first such error, or OK.
template <class F>
concept InferStep = std::invocable<std::decay_t<F>&>;
template <class F>
concept ComputeStep =
    InferStep<F> || std::invocable<std::decay_t<F>&, StepContext&> ||
    std::invocable<std::decay_t<F>&, Completion> || std::invocable<std::decay_t<F>&, absl::Status>;
template <class F>
concept Callback = std::invocable<std::decay_t<F>&, absl::Status>;

}  // namespace eagervm
