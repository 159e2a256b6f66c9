// Replaying a program on placeholders for a run's operands, to learn the instructions that eager
// calls would submit. Until memory is planned, every storage is a region of its own.
#pragma once

#include "tensor/program/plan.h"

namespace eagervm::internal {

struct Lowered {
  // One for each of the plan's steps. An operand's `object` is the number of a region.
  std::vector<ScheduledInstruction> instructions;
  ProgramPlan plan;
};

absl::StatusOr<Lowered> Lower(const ProgramData& program, const RunOperands& operands, bool keep);

}  // namespace eagervm::internal
