// Metadata: runs each infer step once its operands' metadata is known. Nearly always that is at
// intake, and nothing is stored. Otherwise the instruction is still dispatched at once, with one
// more wait that holds its compute step. VM thread only, except where stated.
#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <memory>

#include "vm/base/holds.h"
#include "vm/base/intake.h"
#include "vm/errors/outcomes.h"
#include "vm/run/inference.h"

namespace eagervm::internal {

class Inferrer {
 public:
  Inferrer(Intake& intake, Outcomes& outcomes, Holds& holds)
      : intake_(intake), outcomes_(outcomes), holds_(holds) {}

  // Infers the instruction, if that takes no infer step and no wait.
  [[gnu::always_inline]] bool TryTakeSimple(const Message& message) {
    if (message.ops->infer != nullptr || message.flags & Message::kResolves) return false;
    const absl::Span<const uint32_t> words = message.words();
    const absl::Span<const uint8_t> states = states_;
    unsigned seen = 0;
    for (const uint32_t word : words)
      seen |= (word & kSlotMask) < states.size() ? states[word & kSlotMask] : unsigned{kTracked};
    if (seen == 0) return true;
    if (seen & kTracked && !AllSettled(words)) [[unlikely]] {
      return false;
    }
    uint8_t* const state_of = states_.data();
    for (const uint32_t word : words) {
      if (Operand(word, nullptr).writes()) state_of[word & kSlotMask] = 0;
    }
    return true;
  }
  // For any other instruction. Null if the instruction is inferred now. Otherwise the caller owns
  // the result, and must queue the instruction with it and call NoteQueued.
  Inference* Take(Turn turn);
  void NoteQueued(Inference& inference, Message& message, Point finished);

  std::shared_ptr<Metadata> Find(uint32_t slot) const;  // Null if it is known and good.
  // Adds the points at which the instructions taken since the last call are inferred.
  void TakeUninferred(Waits& waits);

  void NoteWritten(uint32_t slot);
  void ClearError(uint32_t slot, uint64_t order);  // Unless a writer after `order` has come.
  void Forget(uint32_t slot);
  void Clear() { tracked_.clear(); }

 private:
  enum StateBits : uint8_t { kUnwritten = 1, kTracked = 2 };  // The second: it is in `tracked_`.

  uint8_t& State(uint32_t slot);
  bool AllSettled(absl::Span<const uint32_t> operands);  // If so, each has a state.
  std::shared_ptr<Metadata> FindUnsettled(uint32_t slot);
  absl::Status Infer(const Inference& inference, Message& message);
  static void SetOutputs(Inference& inference);

  Intake& intake_;
  Outcomes& outcomes_;
  Holds& holds_;
  Vector<uint8_t> states_;  // By slot.
  // Objects whose metadata was not known, or had failed, when last looked at.
  Map<uint32_t, std::shared_ptr<Metadata>> tracked_;
  Vector<Point> uninferred_;
  size_t prune_at_ = 0;
};

}  // namespace eagervm::internal
