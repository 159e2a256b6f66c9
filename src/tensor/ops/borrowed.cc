#include "tensor/ops/borrowed.h"

#include <vector>

#include "status_macros.h"
#include "tensor/ops/layout.h"
#include "tensor/ops/signature.h"

namespace eagervm::internal {

absl::StatusOr<Tensor> Borrow(const Tensor& lender, DimSpan shape, Operands reads, Operands after,
                              Site site) {
  EAGERVM_TRY(AwaitMemory(lender));
  Storage& lent = StorageOf(lender);
  Runtime& runtime = lent.runtime();
  Allocator& allocator = lent.device().allocator;
  auto storage = std::make_shared<Storage>(runtime.shared_from_this(), lent.device(), allocator);
  auto& loan = storage->Init<Storage::Borrowed>();
  const auto state = loan.state = std::make_shared<DeferredState>();
  SetContiguous(state->layout, lender.dtype(), shape);
  state->known = state->resolved = true;
  state->data = lent.base();
  loan.object = runtime.vm->NewObject(
      {.on_release = [&allocator, state, keep = lender] { allocator.FreeDeferred(state->grant); }});
  std::vector<ObjectRef> inputs(reads.begin(), reads.end());
  inputs.push_back(lender.object());
  EAGERVM_TRY(runtime.vm->Submit(
      runtime.CurrentStream(lent.device()),
      {.name = "borrow",
       .reads = inputs,
       .overwrites = {loan.object},
       .brief = true,
       .after = after,
       .initializes = true},
      [] {}, site));
  return TensorAccess::Make(std::move(storage), state->layout);
}

absl::Status StopBorrowing(const Tensor& tensor, Site site) {
  Storage& storage = StorageOf(tensor);
  auto& loan = *storage.As<Storage::Borrowed>();
  DeferredState& state = *loan.state;
  Runtime& runtime = storage.runtime();
  const Runtime::CallScope call(runtime);
  EAGERVM_TRY(runtime.CheckOpen());
  const Lock lock(loan.mutex);
  if (!loan.borrowing.load()) return absl::OkStatus();
  const Operator* clone = runtime.registry.Find("clone");
  const KernelDef* kernel =
      clone != nullptr ? clone->FindKernel(storage.device().device, state.layout.dtype) : nullptr;
  if (kernel == nullptr) return absl::FailedPreconditionError("a filler needs a `clone` kernel");
  const uint64_t bytes = *CheckedBytes(state.layout.dtype, state.layout.shape);
  if (state.grant.block == nullptr)
    EAGERVM_TRY(storage.allocator().AllocateAtCall(bytes, state.grant));
  // As a range, since in a trace this goes on being the storage that was borrowed.
  const ObjectRef all = ObjectRef(loan.object).Range(0, bytes);
  char* const own = state.grant.block->data;
  EAGERVM_TRY(runtime.vm->Submit(
      runtime.CurrentStream(storage.device()),
      {.name = "clone", .reads = {all}, .overwrites = {all}, .initializes = true},
      [kernel, layout = state.layout, lent = state.data.load(), own](const StepContext& context) {
        return kernel->run(
            {{{ViewOf(layout, lent)}, {}}, {ViewOf(layout, own)}, context, RefuseToResolve});
      },
      site));
  state.data.store(own);  // This comes last, so that whoever sees it is ordered after the copy.
  loan.borrowing.store(false);
  return absl::OkStatus();
}

}  // namespace eagervm::internal
