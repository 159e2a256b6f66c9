// Registers the device's kernels: a few that touch no value, and CallOperator for all the others.
#include <ATen/EmptyTensor.h>
#include <ATen/native/Resize.h>
#include <ATen/native/transformers/attention.h>
#include <ATen/ops/_fused_sdp_choice_native.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/view_native.h>
#include <torch/library.h>

#include "call.h"
#include "device.h"
#include "storage.h"

namespace eagervm::pytorch {
namespace {

using std::optional;

constexpr c10::DispatchKeySet kDeviceKeys(c10::DispatchKey::PrivateUse1);

void CheckOptions(optional<at::Device> device, optional<bool> pin_memory) {
  TORCH_CHECK(!device || device->index() <= 0, "There is one evm device, and no ", *device);
  TORCH_CHECK(!pin_memory.value_or(false), "Only dense CPU tensors can be pinned");
}

bool FillsNewMemory() {
  return at::globalContext().deterministicAlgorithms() &&
         at::globalContext().deterministicFillUninitializedMemory();
}

at::Tensor Filled(at::Tensor tensor) {
  if (FillsNewMemory()) at::native::fill_empty_deterministic_(tensor);
  return tensor;
}

at::Tensor Empty(at::IntArrayRef sizes, optional<at::ScalarType> dtype,
                 optional<at::Layout> /*layout*/, optional<at::Device> device,
                 optional<bool> pin_memory, optional<at::MemoryFormat> format) {
  CheckOptions(device, pin_memory);
  return Filled(at::detail::empty_generic(sizes, DeviceAllocator(), kDeviceKeys,
                                          c10::dtype_or_default(dtype), format));
}

at::Tensor EmptyStrided(at::IntArrayRef sizes, at::IntArrayRef strides,
                        optional<at::ScalarType> dtype, optional<at::Layout> /*layout*/,
                        optional<at::Device> device, optional<bool> pin_memory) {
  CheckOptions(device, pin_memory);
  return Filled(at::detail::empty_strided_generic(sizes, strides, DeviceAllocator(), kDeviceKeys,
                                                  c10::dtype_or_default(dtype)));
}

const at::Tensor& Resize(const at::Tensor& self, at::IntArrayRef sizes,
                         optional<at::MemoryFormat> format) {
  const auto old_bytes = static_cast<int64_t>(self.storage().nbytes());
  if (self.sizes() != sizes) SetLayout(self, sizes, {}, self.storage_offset());
  if (format) self.unsafeGetTensorImpl()->empty_tensor_restride(*format);
  if (FillsNewMemory()) at::native::fill_resize_deterministic_(self, old_bytes);
  return self;  // NOLINT(bugprone-return-const-ref-from-parameter): the schema demands it.
}

at::Tensor& SetStorage(at::Tensor& self, at::Storage storage, int64_t offset, at::IntArrayRef sizes,
                       at::IntArrayRef strides) {
  at::native::checkSetStorage(self, std::move(storage), offset, sizes, strides);
  SetLayout(self, sizes, strides, offset);
  return self;
}

at::Tensor& SetEmpty(at::Tensor& self) {
  return SetStorage(self, NewStorage(UnallocatedMemory(0)), 0, {0}, {});
}

// Module.to keeps a parameter's identity, and so its ties, only if it may be given the other
// device's storage.
bool CanShallowCopy(const at::Tensor& self, const at::Tensor& from) {
  const auto is_plain = [](const at::Tensor& tensor) {
    return tensor.key_set().has(c10::DispatchKey::Dense) && !tensor.is_meta();
  };
  return is_plain(self) && is_plain(from);
}

// Every stream's work is ordered by its operands, and memory lasts until its last use.
void RecordStream(at::Tensor& /*self*/, at::Stream /*stream*/) {}

// For CPU kernels that only look at layouts and call other operators.
void CallCpuKernel(const c10::OperatorHandle& op, c10::Stack* stack) {
  op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), stack);
}

// Other libraries' operators come and go, so nothing is kept of them.
void Fallback(const c10::OperatorHandle& handle, c10::Stack* stack) {
  TORCH_CHECK_NOT_IMPLEMENTED(handle.hasComputedKernelForDispatchKey(kKernelKey),
                              handle.operator_name(), " cannot run on evm: it has no CPU kernel.");
  Operator op(handle);
  op.waits = true;
  CallOperator(op, *stack);
}

class AtenKernel final : public c10::OperatorKernel {
 public:
  void operator()(const c10::OperatorHandle& handle, c10::DispatchKeySet /*keys*/,
                  c10::Stack* stack) {
    std::call_once(once_, [&] { op_.emplace(handle); });
    CallOperator(*op_, *stack);
  }

 private:
  std::once_flag once_;
  optional<Operator> op_;  // Most are never called, and `import torch` should stay quick.
};

}  // namespace

TORCH_LIBRARY_IMPL(_, PrivateUse1, library) {
  library.fallback(torch::CppFunction::makeFromBoxedFunction<Fallback>());
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("empty.memory_format", TORCH_FN(Empty));
  library.impl("empty_strided", TORCH_FN(EmptyStrided));
  library.impl("resize_", TORCH_FN(Resize));
  library.impl("set_", TORCH_FN(SetEmpty));
  library.impl("set_.source_Storage_storage_offset", TORCH_FN(SetStorage));
  library.impl("_has_compatible_shallow_copy_type", TORCH_FN(CanShallowCopy));
  library.impl("record_stream", TORCH_FN(RecordStream));
  library.impl("view", TORCH_FN(at::native::view));
  library.impl("as_strided", TORCH_FN(at::native::as_strided_tensorimpl));
  library.impl("_reshape_alias", TORCH_FN(at::native::_reshape_alias));
  for (const char* name :
       {"unfold", "view_as_real", "view_as_complex", "is_set_to", "set_.source_Storage",
        "set_.source_Tensor", "native_dropout", "_fused_sdp_choice"}) {
    library.impl(name, torch::CppFunction::makeFromBoxedFunction<CallCpuKernel>());
  }
  at::native::_fused_sdp_choice_stub.set_privateuse1_dispatch_ptr(
      at::native::_fused_sdp_choice_cpp);

  // A fallback would not do, since PyTorch prefers an operator's composite kernel to it.
  for (const c10::OperatorName& name : c10::Dispatcher::singleton().getAllOpNames()) {
    const auto op = c10::Dispatcher::singleton().findSchema(name);
    if (op && name.getNamespace() == "aten" &&
        !op->hasKernelForDispatchKey(c10::DispatchKey::PrivateUse1) && Operator::RunsWhole(*op)) {
      library.impl(c10::toString(name).c_str(),
                   torch::CppFunction::makeFromBoxedFunctor(std::make_unique<AtenKernel>()));
    }
  }
}

}  // namespace eagervm::pytorch
