#include <dlpack/dlpack.h>
#include <eagervm/tensor/dlpack.h>
#include <fmt/format.h>

#include <memory>
#include <optional>

#include "status_macros.h"
#include "tensor/ops/borrowed.h"
#include "tensor/ops/layout.h"
#include "tensor/ops/out_of_memory.h"
#include "tensor/ops/recording.h"
#include "tensor/ops/storage.h"

#ifndef DLPACK_MAJOR_VERSION
// DLPack's header has this only from 1.0. The layout is the same throughout version 1.
struct DLManagedTensorVersioned {
  struct {
    uint32_t major;
    uint32_t minor;
  } version;
  void* manager_ctx;
  void (*deleter)(DLManagedTensorVersioned* self);
  uint64_t flags;
  DLTensor dl_tensor;
};
#endif

namespace eagervm {
namespace {

using namespace internal;

constexpr uint32_t kMajorVersion = 1;
constexpr uint64_t kReadOnlyFlag = 1;
constexpr uint8_t kBoolCode = 6;  // kDLBool, which DLPack's header has only from 0.8.
constexpr uint8_t kCodes[kNumDTypes] = {kDLFloat, kDLFloat, kDLFloat, kDLBfloat,
                                        kDLInt,   kDLInt,   kDLUInt,  kBoolCode};

absl::Status Refuse(const std::string& why) {
  return absl::InvalidArgumentError("FromDLPack: " + why);
}

absl::StatusOr<Layout> LayoutOf(const DLTensor& tensor) {
  if (tensor.device.device_type != kDLCPU) return Refuse("the tensor is not on the CPU");
  size_t type = 0;
  while (type < kNumDTypes && (kCodes[type] != tensor.dtype.code ||
                               SizeOf(static_cast<DType>(type)) * 8 != tensor.dtype.bits)) {
    ++type;
  }
  if (type == kNumDTypes || tensor.dtype.lanes != 1) {
    return Refuse(fmt::format("there is no type of code {}, {} bits and {} lanes",
                              tensor.dtype.code, tensor.dtype.bits, tensor.dtype.lanes));
  }
  if (tensor.ndim < 0 || tensor.ndim > int{kMaxRank} || (tensor.ndim > 0 && !tensor.shape)) {
    return Refuse("the shape is missing, or has more than 8 axes");
  }
  Layout layout = {static_cast<DType>(type), Dims(tensor.shape, tensor.shape + tensor.ndim), {}, 0};
  const absl::StatusOr<uint64_t> bytes = CheckedBytes(layout.dtype, layout.shape);
  if (!bytes.ok()) return Refuse(std::string(bytes.status().message()));
  if (*bytes != 0 && tensor.data == nullptr) return Refuse("the data pointer is null");
  SetContiguousStrides(layout);
  for (int axis = 0; tensor.strides != nullptr && *bytes != 0 && axis < tensor.ndim; ++axis) {
    if (layout.shape[axis] == 1) continue;  // Its stride means nothing.
    const int64_t most = kMaxTensorBytes / SizeOf(layout.dtype) / layout.shape[axis];
    if (tensor.strides[axis] > most || tensor.strides[axis] < -most) {
      return Refuse("a stride is too large");
    }
    layout.strides[axis] = tensor.strides[axis];
  }
  return layout;
}

// `Managed` is either of DLPack's two structs, here and below.
template <class Managed>
struct Export {
  static void Delete(Managed* self) {
    const std::unique_ptr<Export> done(static_cast<Export*>(self->manager_ctx));
    if (done->entry) StorageOf(done->tensor).runtime().foreign_memory.DropExport(*done->entry);
  }

  Managed managed;
  Tensor tensor;
  Layout layout;
  std::optional<ForeignMemory::Exports::iterator> entry;
};

// The storage of `runtime` that `managed` is a view of, if there is one.
template <class Managed>
std::shared_ptr<Storage> FindOwnStorage(Runtime& runtime, const Managed& managed,
                                        Interval addresses) {
  if (managed.deleter == &Export<Managed>::Delete) {
    // Otherwise each round trip of an import would wrap the one before.
    const auto& storage =
        TensorAccess::StorageOf(static_cast<Export<Managed>*>(managed.manager_ctx)->tensor);
    const auto* imported = storage->template As<Storage::Imported>();
    if (imported != nullptr && &storage->runtime() == &runtime) {
      const Interval held = AddressesOf(*imported->import);
      const uintptr_t distance = addresses.begin - reinterpret_cast<uintptr_t>(storage->base());
      if (held.begin <= addresses.begin && addresses.end <= held.end &&
          distance % (managed.dl_tensor.dtype.bits / 8) == 0) {
        return storage;
      }
    }
  }
  return runtime.foreign_memory.FindExport(addresses);
}

template <class Managed>
absl::StatusOr<Tensor> ImportTensor(Runtime& runtime, Managed* managed, bool read_only) {
  EAGERVM_TRY(runtime.CheckOpen());
  EAGERVM_ASSIGN(Layout layout, LayoutOf(managed->dl_tensor));
  const uintptr_t address =
      reinterpret_cast<uintptr_t>(managed->dl_tensor.data) + managed->dl_tensor.byte_offset;
  const int size = SizeOf(layout.dtype);
  if (address % size != 0) return Refuse("the data is not aligned to its type");
  const ByteRange range = BoundingRange(layout);
  const Interval addresses = {address + range.begin, address + range.end};
  if (addresses.end < addresses.begin) return Refuse("the strides reach outside the address space");

  const EagerScope eager(runtime);
  const auto deleter = [managed] {
    if (managed->deleter != nullptr) managed->deleter(managed);
  };
  std::shared_ptr<Storage> storage = FindOwnStorage(runtime, *managed, addresses);
  if (storage != nullptr) {
    layout.offset =
        static_cast<int64_t>(address - reinterpret_cast<uintptr_t>(storage->base())) / size;
    deleter();  // The storage itself is held now.
  } else {
    EAGERVM_ASSIGN(DeviceState * device, runtime.StateOf(Device::Cpu()));
    storage = std::make_shared<Storage>(runtime.shared_from_this(), *device, device->allocator);
    EAGERVM_TRY(runtime.foreign_memory.AddImport(*storage, reinterpret_cast<char*>(address),
                                                 addresses, read_only, deleter));
  }
  Tensor tensor = TensorAccess::Make(std::move(storage), std::move(layout));
  TensorAccess::IsReadOnlyView(tensor) = read_only;
  return tensor;
}

template <class Managed>
absl::StatusOr<Managed*> ExportTensor(const Tensor& tensor, Deadline deadline) {
  EAGERVM_TRY(CheckReadable(tensor, "ToDLPack"));
  EAGERVM_TRY(tensor.WaitMetadata(deadline));
  if (!tensor.device().is_cpu()) {
    return absl::InvalidArgumentError("ToDLPack: the tensor is not on the CPU");
  }
  const std::shared_ptr<Storage>& storage = TensorAccess::StorageOf(tensor);
  Runtime& runtime = storage->runtime();
  EAGERVM_TRY(runtime.CheckOpen());
  if (!tensor.is_read_only()) EAGERVM_TRY(MakeWritable(tensor, Site::Current()));
  EAGERVM_TRY(runtime.vm->Wait(tensor.object(), deadline));

  std::unique_ptr<Export<Managed>> own(
      // NOLINTNEXTLINE(bugprone-invalid-enum-default-initialization): the device is set later.
      new Export<Managed>{{}, tensor, *TensorAccess::KnownLayout(tensor), {}});
  if (!storage->As<Storage::Imported>() && storage->base() != nullptr)
    own->entry = runtime.foreign_memory.AddExport(storage);
  DLTensor& out = own->managed.dl_tensor;
  out.data = ViewOf(own->layout, storage->base()).data;
  out.device = {kDLCPU, 0};
  out.ndim = tensor.rank();
  out.dtype = {kCodes[static_cast<size_t>(tensor.dtype())],
               static_cast<uint8_t>(8 * SizeOf(tensor.dtype())), 1};
  out.shape = own->layout.shape.data();
  out.strides = own->layout.strides.data();
  own->managed.manager_ctx = own.get();
  own->managed.deleter = &Export<Managed>::Delete;
  return &own.release()->managed;
}

}  // namespace

absl::StatusOr<Tensor> FromDLPack(Context& context, DLManagedTensor* managed) {
  return CatchOutOfMemory([&]() -> absl::StatusOr<Tensor> {
    if (managed == nullptr) return Refuse("the tensor is null");
    return ImportTensor(TensorAccess::RuntimeOf(context), managed, /*read_only=*/false);
  });
}

absl::StatusOr<Tensor> FromDLPackVersioned(Context& context, DLManagedTensorVersioned* managed) {
  return CatchOutOfMemory([&]() -> absl::StatusOr<Tensor> {
    if (managed == nullptr) return Refuse("the tensor is null");
    if (managed->version.major != kMajorVersion) {
      return Refuse(
          fmt::format("the major version is {}, not {}", managed->version.major, kMajorVersion));
    }
    return ImportTensor(TensorAccess::RuntimeOf(context), managed,
                        (managed->flags & kReadOnlyFlag) != 0);
  });
}

absl::StatusOr<DLManagedTensor*> ToDLPack(const Tensor& tensor, Deadline deadline) {
  return CatchOutOfMemory([&]() -> absl::StatusOr<DLManagedTensor*> {
    if (!tensor.is_read_only()) return ExportTensor<DLManagedTensor>(tensor, deadline);
    return absl::InvalidArgumentError(
        "ToDLPack: the tensor is read-only, which only ToDLPackVersioned can say");
  });
}

absl::StatusOr<DLManagedTensorVersioned*> ToDLPackVersioned(const Tensor& tensor,
                                                            Deadline deadline) {
  return CatchOutOfMemory([&]() -> absl::StatusOr<DLManagedTensorVersioned*> {
    const bool read_only = tensor.is_read_only();
    EAGERVM_ASSIGN(DLManagedTensorVersioned * managed,
                   ExportTensor<DLManagedTensorVersioned>(tensor, deadline));
    managed->version = {kMajorVersion, 0};
    managed->flags =
        read_only || MayOverlapItself(*TensorAccess::KnownLayout(tensor)) ? kReadOnlyFlag : 0;
    return managed;
  });
}

}  // namespace eagervm
