// A tensor's metadata, its place in the Vm, and reads from the host. Views are in views.cc.
#include <eagervm/error.h>
#include <eagervm/tensor/ops.h>
#include <fmt/format.h>

#include "status_macros.h"
#include "tensor/ops/deferred_call.h"
#include "tensor/ops/layout.h"
#include "tensor/ops/out_of_memory.h"
#include "tensor/ops/recording.h"
#include "tensor/ops/storage.h"

namespace eagervm {

using internal::Storage;
using internal::TensorAccess;

Device Tensor::device() const {
  if (value_ >= 0) NoteRead(Property::kDevice);
  return storage_ != nullptr ? storage_->device().device : Device();
}

bool Tensor::is_read_only() const {
  const auto* imported = storage_ != nullptr ? storage_->As<Storage::Imported>() : nullptr;
  return read_only_ || (imported != nullptr && imported->read_only);
}

absl::Status Tensor::TryAllocating(absl::FunctionRef<void()> allocate) {
  return internal::CatchOutOfMemory([&] {
    allocate();
    return absl::OkStatus();
  });
}

bool Tensor::has_metadata() const {
  return storage_ != nullptr && TensorAccess::KnownLayout(*this) != nullptr;
}

absl::Status Tensor::WaitMetadata(Deadline deadline) const {
  if (storage_ == nullptr) return absl::InvalidArgumentError("the handle names no tensor");
  if (has_metadata()) return absl::OkStatus();
  const internal::EagerScope eager(storage_->runtime());
  EAGERVM_TRY(storage_->runtime().vm->WaitMetadata(storage_->object(), deadline));
  internal::DeferredState& state = storage_->deferred_state();
  if (state.resolved) state.known = true;
  if (state.known) return absl::OkStatus();
  return absl::FailedPreconditionError("the tensor's error was cleared, but it never got a shape");
}

const internal::Layout& Tensor::AwaitLayout() const {
  ThrowIfError(WaitMetadata());
  return storage_->deferred_state().layout;
}

ObjectRef Tensor::object() const {
  if (storage_ == nullptr || internal::IsPlaceholder(*this)) return {};
  storage_->NoteUse({});  // The allocator cannot see what it is used for.
  return internal::OperandOf(*this);
}

absl::Status Tensor::ReadInto(DType type, void* out, size_t count, Deadline deadline) const try {
  EAGERVM_TRY(internal::CheckReadable(*this, "Read"));
  EAGERVM_TRY(WaitMetadata(deadline));
  if (type != dtype() || count != static_cast<size_t>(numel()) || (out == nullptr && count != 0)) {
    return absl::InvalidArgumentError(fmt::format("cannot read {} as {} elements of {}",
                                                  internal::Describe(ViewOf(layout(), nullptr)),
                                                  out != nullptr ? count : 0, ToString(type)));
  }
  if (!device().is_cpu()) {
    EAGERVM_ASSIGN(const Tensor copy, ops::To(*this, Device::Cpu()));
    return copy.ReadInto(type, out, count, deadline);
  }
  const internal::DeferredView source(*this);
  // The lease ends before this returns, so it need not keep the block from its stream.
  EAGERVM_ASSIGN(const Lease lease, storage_->runtime().vm->Acquire(internal::OperandOf(*this),
                                                                    Access::kRead, deadline));
  if (count == 0) return absl::OkStatus();
  EAGERVM_ASSIGN(const TensorView view, source.Get(/*with_data=*/true));
  internal::CopyRowMajor(view, out);
  return absl::OkStatus();
} catch (const std::bad_alloc&) {
  return internal::HeapExhausted();
}

absl::Status Tensor::ReadAsync(absl::AnyInvocable<void(absl::StatusOr<TensorView>)> reader,
                               Site site) const try {
  if (!reader) return absl::InvalidArgumentError("ReadAsync: the reader is empty");
  EAGERVM_TRY(internal::CheckReadable(*this, "ReadAsync"));
  internal::Runtime& runtime = storage_->runtime();
  EAGERVM_TRY(runtime.CheckOpen());
  // The reader gets a copy, so that a slow one holds up no later writer. The copy is dropped here,
  // and so is pending until the reader has returned.
  Tensors copy;
  if (device().is_cpu()) {
    EAGERVM_TRY(runtime.sink().Call(runtime.snapshot, {{*this}}, site, copy));
  } else {
    EAGERVM_ASSIGN(copy.emplace_back(), ops::To(*this, Device::Cpu(), site));
  }
  return runtime.vm->ReadWhenReady(
      copy[0].object(),
      [source = internal::DeferredView(copy[0]),
       reader = std::move(reader)](const absl::Status& error) mutable {
        reader(error.ok() ? source.Get(/*with_data=*/true) : error);
      },
      site);
} catch (const std::bad_alloc&) {
  return internal::HeapExhausted();
}

}  // namespace eagervm
