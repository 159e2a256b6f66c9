// A function of tensors that is captured once and run many times, as one operator. Part of
// eagervm-tensor.
#pragma once

#include <absl/functional/function_ref.h>
#include <eagervm/tensor.h>

#include <memory>
#include <string>
#include <vector>

namespace eagervm {
namespace internal {
struct ProgramData;
}

struct CaptureOptions {
  Label name = "program";  // For errors.
  size_t max_plans = 16;   // The least recently used goes first.
};

struct RunOptions {
  // Also returns, after the outputs, the tensors that the function gave to Keep.
  bool keep = false;
  // As one instruction that launches a graph, if every operator is on one GPU. See
  // docs/programs.md.
  bool as_graph = false;
};

struct PlanStats {
  uint64_t hits = 0;
  uint64_t misses = 0;
  size_t plans = 0;  // In the cache now.
};

struct PlanSummary {
  int instructions = 0;
  int waits = 0;               // Between streams.
  uint64_t scratch_bytes = 0;  // What a run needs besides its outputs.
  std::string text;            // A line for each instruction, with its stream and its waits.
};

// Immutable and thread-safe. Copies share the parameters and the plans. May outlive its Context,
// after which runs fail.
class EAGERVM_API Program {
 public:
  using Function = absl::FunctionRef<absl::StatusOr<Tensors>(absl::Span<const Tensor> inputs)>;

  // Calls `function` once, on this thread, and records its operators and views without running
  // them. It is given placeholders with the types, shapes, strides and devices of `examples`. Any
  // other tensor that it uses is a parameter, which the program holds, and reads or writes at each
  // run. If it reads a placeholder's shape, type, layout or device, a run in which that differs is
  // refused.
  static absl::StatusOr<Program> Capture(Context& context, absl::Span<const Tensor> examples,
                                         Function function, const CaptureOptions& options = {});

  Program() = default;  // Names no program; running it is an error.
  explicit operator bool() const { return data_ != nullptr; }

  int num_inputs() const;
  int num_outputs() const;
  absl::Span<const Tensor> parameters() const;
  // The placeholders that were given to Keep. Where they are examples of another capture, its
  // function may go on using them, as a tape does, and they stand for those inputs.
  absl::Span<const Tensor> kept() const;

  std::string ToString() const;
  PlanStats plan_stats() const;
  // Plans a run, or finds its plan, and runs nothing.
  absl::StatusOr<PlanSummary> PlanFor(absl::Span<const Tensor> inputs,
                                      const RunOptions& options = {}) const;

 private:
  friend struct internal::ProgramData;
  std::shared_ptr<internal::ProgramData> data_;
};

// In a captured function: a backward pass will need this value. Elsewhere it does nothing.
EAGERVM_API absl::Status Keep(const Tensor& tensor);

namespace ops {

// The operator run_program. Returns at once. In a captured function its operators become that
// program's.
EAGERVM_API absl::StatusOr<Tensors> RunProgram(const Program& program,
                                               absl::Span<const Tensor> inputs,
                                               const RunOptions& options = {},
                                               Site site = Site::Current());

}  // namespace ops
}  // namespace eagervm
