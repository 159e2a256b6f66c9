// The step of a call whose tensors are all known: its arguments as words inside the Vm's message.
// It owns nothing, because the allocator keeps memory valid until the instruction has finished.
#include <array>
#include <bit>
#include <cstring>
#include <vector>

#include "tensor/ops/signature.h"
#include "tensor/ops/storage.h"

namespace eagervm::internal {
namespace {

// The words: the kernel; the three counts; for each tensor its data, rank and type, shape and
// strides; for each attribute its bytes, and a list's items.
constexpr size_t kAttributeWords = sizeof(Attribute) / sizeof(int64_t);
static_assert(std::is_trivially_copyable_v<Attribute> && sizeof(Attribute) % sizeof(int64_t) == 0);

DimSpan ListOf(const Attribute& attribute) {
  return attribute.type() == Attribute::Type::kInts ? attribute.AsInts() : DimSpan();
}

[[gnu::always_inline]] inline void Pack(const KernelCall& call, int64_t* word) {
  *word++ = std::bit_cast<int64_t>(&call.kernel);
  *word++ = static_cast<int64_t>(call.tensors.size() << 42 | call.num_inputs << 21 |
                                 call.attributes.size());
  for (const Tensor* tensor : call.tensors) {
    const Layout& layout = *TensorAccess::KnownLayout(*tensor);
    const size_t rank = layout.shape.size();
    *word++ =
        std::bit_cast<int64_t>(StorageOf(*tensor).base() + layout.offset * SizeOf(layout.dtype));
    *word++ = static_cast<int64_t>(rank << 8 | static_cast<size_t>(layout.dtype));
    const int64_t *shape = layout.shape.data(), *strides = layout.strides.data();
    for (size_t axis = 0; axis < rank; ++axis) {
      word[axis] = shape[axis];
      word[rank + axis] = strides[axis];
    }
    word += 2 * rank;
  }
  for (const Attribute& attribute : call.attributes) {
    std::memcpy(word, &attribute, sizeof attribute);
    word += kAttributeWords;
    for (const int64_t item : ListOf(attribute)) *word++ = item;
  }
}

absl::Status Run(const int64_t* word, const StepContext& context) {
  const auto* kernel = std::bit_cast<const KernelDef*>(*word++);
  const auto counts = static_cast<uint64_t>(*word++);
  constexpr uint64_t kCountMask = (1 << 21) - 1;
  Views tensors;
  for (size_t left = counts >> 42; left > 0; --left) {
    const size_t rank = word[1] >> 8;
    tensors.push_back({std::bit_cast<void*>(word[0]),
                       static_cast<DType>(word[1] & 0xff),
                       {word + 2, rank},
                       {word + 2 + rank, rank}});
    word += 2 + 2 * rank;
  }
  Attributes attributes;
  for (size_t left = counts & kCountMask; left > 0; --left) {
    Attribute& attribute = attributes.emplace_back();
    std::memcpy(static_cast<void*>(&attribute), word, sizeof attribute);
    word += kAttributeWords;
    if (attribute.type() != Attribute::Type::kInts) continue;
    attribute = DimSpan(word, attribute.AsInts().size());
    word += attribute.AsInts().size();
  }
  const absl::Span<const TensorView> all = tensors;
  const size_t num_inputs = counts >> 21 & kCountMask;
  return kernel->run(
      {{all.first(num_inputs), attributes}, all.subspan(num_inputs), context, RefuseToResolve});
}

template <class Words>
struct PackedStep {
  absl::Status operator()(const StepContext& context) const { return Run(words.data(), context); }
  Words words;
};

}  // namespace

absl::Status CallSink::Submit(const KernelCall& call) {
  size_t size = 2;
  for (const Tensor* tensor : call.tensors)
    size += 2 + 2 * TensorAccess::KnownLayout(*tensor)->shape.size();
  for (const Attribute& attribute : call.attributes)
    size += kAttributeWords + ListOf(attribute).size();
  const auto submit = [&](auto&& step) {
    Pack(call, step.words.data());
    return runtime_.vm->Submit(call.stream, call.instruction, std::forward<decltype(step)>(step),
                               call.site);
  };
  // A few sizes, so that a small call does not pay to copy a large one's room.
  if (size <= 14) return submit(PackedStep<std::array<int64_t, 14>>{});
  if (size <= 20) return submit(PackedStep<std::array<int64_t, 20>>{});
  if (size <= 33) return submit(PackedStep<std::array<int64_t, 33>>{});
  if (size <= 97) return submit(PackedStep<std::array<int64_t, 97>>{});
  return submit(PackedStep<std::vector<int64_t>>{std::vector<int64_t>(size)});
}

}  // namespace eagervm::internal
