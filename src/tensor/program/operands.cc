#include "tensor/program/operands.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <numeric>

#include "status_macros.h"
#include "tensor/ops/dispatch.h"
#include "tensor/ops/storage.h"

namespace eagervm::internal {

absl::Status CheckInputCount(const ProgramData& program, size_t count) {
  if (count == static_cast<size_t>(program.num_inputs)) return absl::OkStatus();
  return absl::InvalidArgumentError(
      fmt::format("it takes {} inputs, not {}", program.num_inputs, count));
}

absl::Status RunOperands::Gather(const ProgramData& program, absl::Span<const Tensor> inputs) {
  EAGERVM_TRY(CheckInputCount(program, inputs.size()));
  for (const absl::Span<const Tensor> list : {inputs, absl::MakeConstSpan(program.parameters)}) {
    for (const Tensor& tensor : list) {
      if (!IsUsable(tensor, program.runtime->sink())) {
        return absl::InvalidArgumentError(
            fmt::format("input {} {}", operands.size(), WhyUnusable(tensor)));
      }
      EAGERVM_TRY(AwaitMemory(tensor));
      operands.push_back(
          {&tensor, OperandOf(tensor), BoundingRange(*TensorAccess::KnownLayout(tensor))});
    }
  }
  EAGERVM_TRY(program.assumptions.CheckOffsets(inputs));
  // Each operand must be a whole number of its elements into its span. Only where types are mixed
  // can that fail, and then spans begin where the widest type could.
  if (!FindSpans(1)) FindSpans(sizeof(int64_t));
  return absl::OkStatus();
}

bool RunOperands::FindSpans(uint64_t alignment) {
  absl::InlinedVector<int, 8> order(operands.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int i) {
    return std::tuple(operands[i].object.id(), operands[i].object.range_begin(), i);
  });
  absl::InlinedVector<Span, 8> found;
  int last = -1;  // The latest span that is not empty. An empty one overlaps nothing.
  for (const int i : order) {
    Operand& operand = operands[i];
    const ObjectRef& own = operand.object;
    const bool empty = own.range_begin() == own.range_end();
    const uint64_t start = own.range_begin() - (empty ? 0 : own.range_begin() & (alignment - 1));
    if (empty || last < 0 || found[last].object.id() != own.id() ||
        found[last].object.range_end() <= start) {
      if (!empty) last = static_cast<int>(found.size());
      found.push_back({own.Range(start, own.range_end()), i, 0});
    }
    Span& span = empty ? found.back() : found[last];
    span.object =
        own.Range(span.object.range_begin(), std::max(span.object.range_end(), own.range_end()));
    span.first = std::min(span.first, i);
    operand.span = static_cast<int>(&span - found.data());
    operand.begin = static_cast<int64_t>(own.range_begin() - span.object.range_begin());
    span.bytes = std::max(span.bytes, operand.begin + operand.range.end - operand.range.begin);
    if (operand.begin % SizeOf(operand.tensor->dtype()) != 0) return false;
  }
  // By address they would come in another order each time.
  for (size_t i = 0; i < operands.size(); ++i) {
    const Span& span = found[operands[i].span];
    const bool first = span.first == static_cast<int>(i);
    operands[i].span = first ? static_cast<int>(spans.size()) : operands[span.first].span;
    if (first) spans.push_back(span);
  }
  return true;
}

PlanCache::Key RunOperands::Key(const Runtime& runtime, const RunOptions& options) const {
  PlanCache::Key key = {options.keep, options.as_graph};
  for (const Operand& operand : operands) {
    Storage& storage = StorageOf(*operand.tensor);
    const Layout& layout = *TensorAccess::KnownLayout(*operand.tensor);
    // An allocator stands for the device, and for whether the memory is pinned.
    key.insert(key.end(),
               {std::bit_cast<int64_t>(&storage.allocator()), storage.device().device.index(),
                storage.As<Storage::Imported>() != nullptr, operand.span, operand.begin,
                static_cast<int64_t>(layout.dtype), std::ssize(layout.shape)});
    key.insert(key.end(), layout.shape.begin(), layout.shape.end());
    key.insert(key.end(), layout.strides.begin(), layout.strides.end());
  }
  for (const Stream& stream : runtime.Guards()) key.push_back(stream.id());
  return key;
}

char* RunOperands::AddressOf(const Span& span) const {
  const Operand& operand = operands[span.first];
  char* const base = StorageOf(*operand.tensor).base();
  return base != nullptr ? base + (operand.range.begin - operand.begin) : nullptr;
}

}  // namespace eagervm::internal
