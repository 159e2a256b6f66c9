// A run's inputs and parameters, gathered into spans of memory that do not overlap.
#pragma once

#include "tensor/ops/layout.h"
#include "tensor/program/program.h"

namespace eagervm::internal {

struct RunOperands {
  struct Operand {
    const Tensor* tensor;
    ObjectRef object;
    ByteRange range;  // In its storage.
    int span = 0;
    int64_t begin = 0;  // Of that range, in its span.
  };
  struct Span {
    ObjectRef object;
    int first;  // An operand in it.
    int64_t bytes;
  };

  // Refuses an input that cannot be used, and waits for one whose memory is not there yet.
  absl::Status Gather(const ProgramData& program, absl::Span<const Tensor> inputs);
  // All that a plan depends on.
  PlanCache::Key Key(const Runtime& runtime, const RunOptions& options) const;
  char* AddressOf(const Span& span) const;

  absl::InlinedVector<Operand, 8> operands;  // The inputs, then the parameters.
  absl::InlinedVector<Span, 8> spans;        // In the order of their first operands.

 private:
  bool FindSpans(uint64_t alignment);
};

absl::Status CheckInputCount(const ProgramData& program, size_t count);

}  // namespace eagervm::internal
