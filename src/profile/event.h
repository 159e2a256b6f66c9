// What a recording keeps of one instruction, callback or barrier.
#pragma once

#include "vm/base/message.h"

namespace eagervm::internal {

// Followed in memory by its operands, their ranges and its supplement, all in words of 8 bytes.
struct Event : Times {
  // A message's packed operand, and how many objects have had the slot before.
  struct Operand {
    uint32_t word;
    uint32_t generation;
  };

  Operand* operands() { return reinterpret_cast<Operand*>(this + 1); }
  uint64_t* ranges() { return reinterpret_cast<uint64_t*>(operands() + num_operands); }
  int64_t* supplement() { return reinterpret_cast<int64_t*>(ranges() + 2 * num_ranges); }

  uint32_t size;
  const char* name;  // Interned, or at the end of this event.
  const char* file;
  const Device* device;
  Ticks submit;
  Ticks dispatch;
  int32_t line;
  uint32_t supplement_words;
  uint16_t stream;
  uint16_t num_operands;
  uint16_t num_ranges;
  Kind kind;
  bool brief;
};

}  // namespace eagervm::internal
