// What travels from Submit to the thread that runs it: a header, then in the same block the step,
// the operands, their ranges and the extras.
#pragma once

#include <eagervm/internal/step.h>

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "vm/base/byte_budget.h"
#include "vm/base/range_tree.h"
#include "vm/base/sink.h"
#include "vm/base/tuning.h"

namespace eagervm::internal {

enum class Use : uint8_t { kRead, kAfter, kWrite, kOverwrite, kResolve };

inline constexpr uint32_t kSlotMask = (1U << kSlotBits) - 1;
inline uint32_t SlotOf(uint64_t id) { return id & kSlotMask; }

// One use of an object, or of a range of it that is not empty.
struct Operand {
  // A message packs it into a word: slot | use << kSlotBits | marks.
  enum Marks : uint32_t {
    kPlanned = 1U << 29,      // A schedule has found its waits already.
    kInitializes = 1U << 30,  // See Instruction::initializes.
    kRanged = 1U << 31,
  };

  Operand(uint32_t packed, const Range* range) : word(packed), part(range) {}
  Operand(uint32_t slot, Use use, const Range* range = nullptr, uint32_t marks = 0)
      : word(slot | (static_cast<uint32_t>(use) << kSlotBits | marks) | (range ? kRanged : 0U)),
        part(range) {}

  uint32_t slot() const { return word & kSlotMask; }
  Use use() const { return static_cast<Use>(word >> kSlotBits & 7); }
  Range range() const { return part != nullptr ? *part : Range{}; }
  bool reads() const { return use() == Use::kRead || use() == Use::kWrite; }
  bool writes() const { return use() >= Use::kWrite; }
  bool initializes() const { return (word & kInitializes) != 0; }

  uint32_t word;
  const Range* part;  // Null for the whole object.
};

// An object or a range of one, outside a message.
struct Target {
  explicit Target(const ObjectRef& ref)
      : slot(SlotOf(ref.id())), range{ref.range_begin(), ref.range_end()} {}
  Target(uint32_t of, Range part) : slot(of), range(part) {}
  bool empty() const { return range.begin == range.end; }
  Operand As(Use use, uint32_t marks = 0) const {
    return {slot, use, range.whole() ? nullptr : &range, marks};
  }

  uint32_t slot;
  Range range;
};

// What few messages have, so that the others do not carry it.
struct Extras {
  uint64_t bytes = 0;  // They go back to `budget` when the message retires.
  ByteBudget* budget = nullptr;
  Tag tag = {};
  Tracing tracing = {};
  int priority = 0;
  // These follow, in words of 8 bytes. The name is there only if it is not a literal or a Name.
  uint32_t supplement_words = 0;
  uint32_t name_words = 0;
};

struct MessageStart {
  uint32_t stamp;  // The intake's, which publishes the message by writing it.
  uint16_t num_operands;
  uint16_t num_ranges;
};

struct Message : MessageStart, Header {
  enum Flags : uint8_t {
    kBrief = 1,
    kNamesEmptyRange = 2,  // Which is not among its operands.
    kResolves = 4,
    kHasExtras = 8,
    kTraced = 16,      // Implies kHasExtras.
    kOnVmThread = 32,  // A request that a caller who helps must leave to the VM thread.
    kRunsSteps = 64,   // A request that may run brief steps.
    kTakesError = kTakesErrorFlag,  // A poisoned input does not skip its compute step.
  };

  static constexpr size_t SizeWithoutExtras(size_t step_bytes, size_t operands, size_t ranges) {
    return sizeof(Message) + step_bytes + (operands + 1) / 2 * 8 + ranges * sizeof(Range);
  }
  size_t size() const {
    const size_t bytes = SizeWithoutExtras(ops->size, num_operands, num_ranges);
    if ((flags & kHasExtras) == 0) [[likely]] {
      return bytes;
    }
    return bytes + sizeof(Extras) + 8 * size_t{extras()->supplement_words + extras()->name_words};
  }
  bool brief() const { return (flags & kBrief) != 0; }
  // A source instruction is for the control stream and names no object, so it has no dependencies.
  bool IsSource() const {
    return stream == 0 && num_operands == 0 && (flags & kNamesEmptyRange) == 0 && !ops->defers;
  }
  bool MayRunStep() const { return flags & (kind == Kind::kRequest ? kRunsSteps : kBrief); }
  bool NeedsVmThread() const {
    return kind == Kind::kRequest ? flags & kOnVmThread : stream == 0 || ops->infer != nullptr;
  }

  void* step() { return this + 1; }
  absl::Span<uint32_t> words() const { return {At<uint32_t>(0, 0), num_operands}; }
  Range* ranges() const { return At<Range>(num_operands, 0); }
  Extras* extras() const {
    return flags & kHasExtras ? At<Extras>(num_operands, num_ranges) : nullptr;
  }
  absl::Span<int64_t> supplement() const {
    return {reinterpret_cast<int64_t*>(extras() + 1), extras()->supplement_words};
  }
  char* own_name() const { return reinterpret_cast<char*>(supplement().end()); }
  Tracing* tracing() const { return flags & kTraced ? &extras()->tracing : nullptr; }

  template <class F>
  void ForEachOperand(F visit) const {
    const Range* range = ranges();
    for (const uint32_t word : words()) {
      visit(Operand(word, word & Operand::kRanged ? range++ : nullptr));
    }
  }

  // Leaves nothing here to destroy. `bytes` is size().
  void MoveTo(Message* to, size_t bytes, bool runs_at_once = false) {
    CopyWords(this, to, bytes);
    if (ops->move == nullptr && (flags & kHasExtras) == 0) [[likely]] {
      return;
    }
    if (ops->move != nullptr) ops->move(step(), to->step());
    if (ops->destroy != nullptr) ops->destroy(step());
    if (Extras* own = extras()) {
      if (!runs_at_once) own->tracing.taken = 0;
      new (to->extras()) Extras(std::move(*own));
      if (own->name_words != 0) to->name = to->own_name();
      own->~Extras();
    }
  }

  // Destroys the captures and gives back the bytes. Only then may the message count as finished.
  // The header and the operands stay readable.
  [[gnu::always_inline]] void Retire() {
    if (ops->destroy != nullptr) ops->destroy(step());
    if (flags & kHasExtras) [[unlikely]] {
      RetireExtras();
    }
  }

  // Most copies are so short that a call to memcpy would cost more than the copying.
  [[gnu::always_inline]] static void CopyWords(const void* from, void* to, size_t bytes) {
    if (bytes <= 16) return CopyBothEnds<8>(from, to, bytes);
    if (bytes <= 32) return CopyBothEnds<16>(from, to, bytes);
    if (bytes <= 64) return CopyBothEnds<32>(from, to, bytes);
    if (bytes <= 128) return CopyBothEnds<64>(from, to, bytes);
    std::memcpy(to, from, bytes);
  }

 private:
  template <size_t kEnd>
  [[gnu::always_inline]] static void CopyBothEnds(const void* from, void* to, size_t bytes) {
    std::memcpy(to, from, kEnd);
    std::memcpy(static_cast<char*>(to) + bytes - kEnd,
                static_cast<const char*>(from) + bytes - kEnd, kEnd);
  }
  [[gnu::noinline]] void RetireExtras() {
    Extras& own = *extras();
    if (flags & kTraced) own.tracing.Finish();
    own.tag = {};
    if (own.bytes != 0) own.budget->Return(own.bytes);
    own.~Extras();
  }
  template <class T>
  T* At(size_t operands, size_t ranges) const {
    return reinterpret_cast<T*>(reinterpret_cast<char*>(const_cast<Message*>(this)) +
                                SizeWithoutExtras(ops->size, operands, ranges));
  }
};
static_assert(sizeof(Message) == 40, "one cache line holds a pointer-sized step and four operands");

// A message that has yet to be written. This is the only encoder. Its functions are inlined, so a
// sender pays nothing for the fields that it leaves out. It lasts no longer than what it refers to.
struct Draft {
  const Header& header;
  void* const& step;                      // It is moved from.
  absl::Span<const uint32_t> words = {};  // Packed operands. One more word must be readable.
  absl::Span<const Range> ranges = {};
  // The extras.
  uint64_t bytes = 0;
  ByteBudget* budget = nullptr;
  const Tag* tag = nullptr;
  Ticks submit = 0;  // Set if it is traced.
  absl::Span<const int64_t> supplement = {};
  int priority = 0;
  bool copies_name = false;

  [[gnu::always_inline]] bool has_extras() const {
    return bytes != 0 || tag != nullptr || submit != 0 || priority != 0 || copies_name;
  }
  uint32_t name_words() const { return copies_name ? std::strlen(header.name) / 8 + 1 : 0; }
  [[gnu::always_inline]] size_t size() const {
    return Message::SizeWithoutExtras(header.ops->size, words.size(), ranges.size()) +
           (has_extras() ? sizeof(Extras) + 8 * (supplement.size() + name_words()) : 0);
  }

  [[gnu::always_inline]] void WriteTo(Message& message) const {
    const StepOps& ops = *header.ops;
    static_cast<Header&>(message) = header;
    message.num_operands = words.size();
    message.num_ranges = ranges.size();
    char* const to = static_cast<char*>(message.step()) + ops.size;
    if (!words.empty()) Message::CopyWords(words.data(), to, (words.size() + 1) / 2 * 8);
    if (!ranges.empty()) std::ranges::copy(ranges, message.ranges());
    if (ops.move != nullptr) {
      ops.move(step, message.step());
    } else {
      Message::CopyWords(step, message.step(), ops.size);
    }
    if (!has_extras()) return;
    message.flags |= Message::kHasExtras | (submit != 0 ? Message::kTraced : 0);
    new (message.extras()) Extras{bytes,       budget,   tag != nullptr ? *tag : Tag(),
                                  {submit},    priority, static_cast<uint32_t>(supplement.size()),
                                  name_words()};
    std::ranges::copy(supplement, message.supplement().begin());
    if (copies_name) message.name = std::strcpy(message.own_name(), header.name);
  }
};

}  // namespace eagervm::internal
