// Where a thread's operator calls go. The same code checks every call and works out its
// instruction, and then gives the result to a sink. This class is the eager sink, which allocates
// memory and submits to the Vm. During a capture a RecordingSink takes its place.
#pragma once

#include <eagervm/tensor/context.h>

#include "tensor/memory/allocator.h"
#include "tensor/ops/registry.h"

namespace eagervm::internal {

struct DeviceState;

// An instruction that runs one kernel on tensors whose layouts and memory are all known.
struct KernelCall {
  const Stream& stream;
  const Instruction& instruction;
  Site site;
  const KernelDef& kernel;
  absl::Span<const Tensor* const> tensors;  // The inputs, and then the outputs.
  size_t num_inputs;
  absl::Span<const Attribute> attributes;
};

// The eager sink is thread-safe. Runtime::sink gives the calling thread's.
class CallSink {
 public:
  explicit CallSink(Runtime& runtime, bool records = false)
      : runtime_(runtime), records_(records) {}
  CallSink(const CallSink&) = delete;
  virtual ~CallSink() = default;

  Runtime& runtime() const { return runtime_; }
  bool records() const { return records_; }

  // Checks a call, and turns it into calls of the methods below.
  virtual absl::Status Call(const Operator& op, const OperatorCall& call, Site site,
                            Tensors& outputs);

  // Gives `tensor` a new storage of `bytes`, whose first use will be on `stream`.
  virtual absl::Status Allocate(Tensor& tensor, DeviceState& device, Allocator& allocator,
                                uint64_t bytes, const Stream& stream, Timing timing);
  virtual absl::Status Submit(const KernelCall& call);
  // `submit_now` submits the call to the Vm, in its place in the group's order.
  virtual absl::Status SubmitCollective(const KernelCall& /*call*/, const GroupInfo& /*group*/,
                                        absl::FunctionRef<absl::Status()> submit_now) {
    return submit_now();
  }
  // Must be asked before `what` is done, if that cannot be recorded for the reason `why`.
  virtual absl::Status RequireEager(std::string_view /*what*/, std::string_view /*why*/) {
    return absl::OkStatus();
  }

 private:
  Runtime& runtime_;
  const bool records_;
};

// What the profiler records of a call. `args.inputs` is empty if their shapes are not known yet.
// The result belongs to the calling thread, and lasts until that calls this again.
const Supplement* SupplementOf(const OperatorDef& op, const OperatorArgs& args);

}  // namespace eagervm::internal
