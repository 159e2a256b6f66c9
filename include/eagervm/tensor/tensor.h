// A strided view of shared storage, whose value may still be being computed. Copies share the
// storage. Const methods are thread-safe. May outlive its Context, after which calls fail.
#pragma once

#include <absl/functional/any_invocable.h>
#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>
#include <eagervm/deadline.h>
#include <eagervm/object.h>
#include <eagervm/tensor/types.h>

#include <algorithm>
#include <memory>
#include <type_traits>
#include <vector>

namespace eagervm {
namespace internal {

class Storage;
struct TensorAccess;

struct Layout {
  DType dtype = DType::kF32;
  Dims shape;
  Dims strides;
  int64_t offset = 0;

  friend bool operator==(const Layout&, const Layout&) = default;
};

// What a caller can learn of a tensor without its value.
enum class Property : uint8_t {
  kDevice,
  kDType,
  kShape,
  kRank,
  kNumel,
  kStrides,
  kContiguity,
  kOffset
};

}  // namespace internal

class EAGERVM_API Tensor {
 public:
  Tensor() = default;  // Names no tensor; using it is an error.
  explicit operator bool() const { return storage_ != nullptr; }

  Device device() const;

  // After an operator with a data-dependent shape, the metadata is unknown for a while.
  bool has_metadata() const;
  absl::Status WaitMetadata(Deadline deadline = {}) const;
  // These call WaitMetadata if they must, and throw its error as ThrowIfError does.
  DType dtype() const { return LayoutFor(Property::kDType).dtype; }
  const Dims& shape() const { return LayoutFor(Property::kShape).shape; }
  // In elements, as is the offset.
  const Dims& strides() const { return LayoutFor(Property::kStrides).strides; }
  int64_t offset() const { return LayoutFor(Property::kOffset).offset; }
  int rank() const { return static_cast<int>(LayoutFor(Property::kRank).shape.size()); }
  int64_t numel() const {
    return TensorView{nullptr, {}, LayoutFor(Property::kNumel).shape}.numel();
  }
  bool is_contiguous() const {
    const internal::Layout& own = LayoutFor(Property::kContiguity);
    return TensorView{nullptr, own.dtype, own.shape, own.strides}.is_contiguous();
  }

  // True for memory that was imported as read-only, and its views. They cannot be written.
  bool is_read_only() const;

  // Views submit nothing and never copy. A negative axis or index counts from the end.

  absl::StatusOr<Tensor> Reshape(DimSpan shape) const;  // One size may be -1.
  absl::StatusOr<Tensor> Slice(int axis, int64_t begin, int64_t end, int64_t step = 1) const;
  absl::StatusOr<Tensor> Transpose(int axis0 = -2, int axis1 = -1) const;
  absl::StatusOr<Tensor> Expand(DimSpan shape) const;  // Broadcasts; the result cannot be written.

  // Reads see the value as of the call, in row-major order, or the error that poisons it.

  absl::Status ReadInto(DType type, void* out, size_t count, Deadline deadline = {}) const;
  template <class T>
  absl::StatusOr<std::vector<T>> Read(Deadline deadline = {}) const {
    if (absl::Status status = WaitMetadata(deadline); !status.ok()) return status;
    // A vector<bool> has no array to read into.
    std::vector<std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>> values;
    absl::Status status = TryAllocating([&] { values.resize(numel()); });
    if (status.ok()) status = ReadInto(kDTypeOf<T>, values.data(), values.size(), deadline);
    if (!status.ok()) return status;
    if constexpr (std::is_same_v<T, bool>) {
      std::vector<bool> bits;
      status = TryAllocating([&] { bits.assign(values.begin(), values.end()); });
      if (!status.ok()) return status;
      return bits;
    } else {
      return values;
    }
  }
  template <class T>
  absl::StatusOr<T> Item(Deadline deadline = {}) const {
    T value{};
    if (absl::Status status = ReadInto(kDTypeOf<T>, &value, 1, deadline); !status.ok())
      return status;
    return value;
  }
  // Does not wait for the value. `reader` runs as an OnReady callback, with a contiguous copy on
  // the host that is valid until it returns. Until then the copy counts as pending memory.
  absl::Status ReadAsync(absl::AnyInvocable<void(absl::StatusOr<TensorView>)> reader,
                         Site site = Site::Current()) const;

  // The bytes that the view spans, as an operand for the Vm's own calls: Wait, Acquire, ClearError.
  // Valid while the storage is. A placeholder from a capture has none.
  ObjectRef object() const;

 private:
  friend struct internal::TensorAccess;
  using Property = internal::Property;

  // Tells the captures in progress that their function may depend on this placeholder's property.
  void NoteRead(Property property) const;
  const internal::Layout& LayoutFor(Property property) const {
    if (value_ >= 0) NoteRead(property);
    return layout();
  }
  const internal::Layout& layout() const {
    return deferred_layout_ || !storage_ ? AwaitLayout() : layout_;
  }
  const internal::Layout& AwaitLayout() const;
  // Calls `allocate`, and turns std::bad_alloc into ResourceExhausted.
  static absl::Status TryAllocating(absl::FunctionRef<void()> allocate);

  std::shared_ptr<internal::Storage> storage_;
  internal::Layout layout_;
  bool deferred_layout_ = false;  // A step supplies the layout, through the storage.
  bool read_only_ = false;        // Though its storage may be writable through other views.
  int value_ = -1;                // If a placeholder: its number in the capture.
};

}  // namespace eagervm
