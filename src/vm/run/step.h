// The one place that calls a step.
#pragma once

#include <eagervm/instruction.h>

#include "vm/errors/error.h"

namespace eagervm::internal {

// `argument` is a StepArgument, a Completion or a callback's status.
[[gnu::always_inline]] inline absl::Status CallStep(Message& message, const void* argument) {
  if (const Tracing* tracing = message.tracing()) [[unlikely]] {
    tracing->Note(&Times::start, tracing->taken != 0 ? tracing->taken : NowInTicks());
  }
  return Guarded([&] { return message.ops->run(message.step(), const_cast<void*>(argument)); });
}

}  // namespace eagervm::internal
