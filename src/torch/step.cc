#include "step.h"

#include "device.h"
#include "runtime.h"
#include "storage.h"

namespace eagervm::pytorch {
namespace {

using Clock = std::chrono::steady_clock;

void ExpectAsPlanned(const Step& step, bool as_planned) {
  TORCH_CHECK(as_planned, step.op->name.view(), " cannot run on evm: the sizes of its results ",
              "differ between calls with the same sizes of arguments.");
}

// Moves the kernel's result into the memory of the tensor that the caller already has.
void Deliver(const Step& step, const at::Tensor& result, const at::Tensor& layout,
             const c10::Storage& memory) {
  ExpectAsPlanned(step, result.sizes() == layout.sizes() && result.dtype() == layout.dtype());
  if (!memory)
    return ExpectAsPlanned(step, result.strides() == layout.strides() &&
                                     result.is_conj() == layout.is_conj() &&
                                     result.is_neg() == layout.is_neg());
  if (OwnsItsMemory(result) && SameLayout(result, layout) &&
      result.storage().nbytes() >= memory.nbytes()) {
    return memory.set_data_ptr_noswap(std::move(result.storage().mutable_data_ptr()));
  }
  EnsureAllocated(memory);
  static const auto copy = c10::Dispatcher::singleton().findSchemaOrThrow("aten::copy_", "");
  c10::Stack arguments = {KernelTensor(memory, layout), result, /*non_blocking=*/false};
  RunKernel(copy, arguments, step.threads);
}

}  // namespace

void Step::operator()() try {
  for (const c10::Storage& memory : overwritten) EnsureAllocated(memory);
  RunAndTime(*op, stack, threads, *plan);
  c10::SmallVector<const at::Tensor*, 4> layouts;
  for (const c10::IValue& result : plan->results) {
    ForEachTensor(result, [&](const at::Tensor& layout) { layouts.push_back(&layout); });
  }
  size_t count = 0;
  for (const c10::IValue& result : stack) {
    ForEachTensor(result, [&](const at::Tensor& tensor) {
      if (count < layouts.size()) Deliver(*this, tensor, *layouts[count], results[count]);
      ++count;
    });
  }
  ExpectAsPlanned(*this, count == layouts.size());
} catch (...) {
  NoteFailure({std::current_exception(), order, {kept.begin(), kept.end()}});
  throw;
}

bool OwnsItsMemory(const at::Tensor& result) {
  return result.use_count() == 1 && result.storage().use_count() == 1 &&
         result.storage().resizable() && !result._is_zerotensor();
}

void RunAndTime(const Operator& op, c10::Stack& stack, int threads, Plan& plan) try {
  const std::chrono::nanoseconds shortest = plan.shortest_time;
  if (shortest.count() != 0 && IsCheap(shortest, threads, /*in_training=*/true))
    return RunKernel(op.handle, stack, threads);
  const Clock::time_point start = Clock::now();
  RunKernel(op.handle, stack, threads);
  const std::chrono::nanoseconds time = Clock::now() - start;
  if (shortest.count() == 0 || time < shortest) plan.shortest_time = time;
} catch (c10::Error& error) {
  error.add_context(c10::str("in ", op.name.view(), " on evm"));
  throw;
} catch (const std::exception& error) {
  if (op.waits) throw;  // It may be a Python exception.
  TORCH_CHECK(false, error.what(), " (in ", op.name.view(), " on evm)");
}

}  // namespace eagervm::pytorch
