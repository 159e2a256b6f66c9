// A Vm with tensors on top: the operator registry, and each device's allocator and default stream.
// Every method is thread-safe.
#pragma once

#include <absl/container/inlined_vector.h>
#include <absl/status/statusor.h>
#include <eagervm/tensor/memory.h>
#include <eagervm/tensor/operator.h>
#include <eagervm/tensor/tensor.h>
#include <eagervm/vm.h>

#include <memory>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

namespace eagervm {
namespace internal {
class Runtime;
struct RuntimeStreamGuard;
}  // namespace internal

class Generator;
class GraphBackend;

struct ContextOptions {
  VmOptions vm = {};
  MemoryOptions memory = {};  // For each device that is not in `device_memory`.
  std::vector<std::pair<Device, MemoryOptions>> device_memory = {};
  std::vector<OperatorDef> operators = BuiltinOperators();
  // By device type: where memory comes from when a device's MemoryOptions name no resource.
  std::vector<std::pair<Name, std::shared_ptr<MemoryResource>>> resources = {};
  // For each device but the CPU: the host memory that it copies to and from. The resource is told
  // that device. With no resource it is the C++ heap.
  MemoryOptions pinned_memory = {};
  CommOptions comm = {};
  // For programs that run as one graph on a device; see <eagervm/program/graph.h>.
  std::vector<std::shared_ptr<GraphBackend>> graphs = {};
};

// An argument of a call: a tensor that the caller keeps alive until the call returns.
struct TensorArg {
  TensorArg(const Tensor& argument) : tensor(&argument) {}
  const Tensor* tensor;
};

struct NamedAttribute {
  std::string_view name;
  Attribute value;
};

// Like Instruction, a view: write it inside the call.
struct OperatorCall {
  absl::Span<const TensorArg> inputs = {};
  absl::Span<const NamedAttribute> attributes = {};
  // Of the outputs. By default that of the first input, or cpu:0.
  std::optional<Device> device = {};
  // For a random operator, whose last attribute must be the integer `position`. Once the call is
  // accepted, that is taken from here, which advances by the first output's elements.
  Generator* generator = nullptr;
};

using Tensors = absl::InlinedVector<Tensor, 1>;

class EAGERVM_API Context {
 public:
  static absl::StatusOr<std::unique_ptr<Context>> Create(ContextOptions options = {});
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  // Finishes all work and frees the caches. In a step or callback it only begins to.
  ~Context();

  Vm& vm();

  absl::Status Register(OperatorDef definition);
  // By name, in-place twins too. They last as long as the Context.
  std::vector<const OperatorDef*> Operators() const;

  // Submits an operator on the current stream of its device, and returns its outputs at once. An
  // in-place twin returns the inputs that it changes. On an error nothing has been changed.
  absl::StatusOr<Tensors> Call(std::string_view name, const OperatorCall& call,
                               Site site = Site::Current());

  // Copies `count` contiguous elements before it returns.
  absl::StatusOr<Tensor> FromHost(DType type, const void* data, size_t count, DimSpan shape,
                                  Device device = {});
  template <class T>
  absl::StatusOr<Tensor> FromHost(absl::Span<const T> data, DimSpan shape, Device device = {}) {
    return FromHost(kDTypeOf<T>, data.data(), data.size(), shape, device);
  }

  // That of this thread's innermost StreamGuard for the device, or else the device's default.
  absl::StatusOr<Stream> CurrentStream(Device device = {});

  MemoryStats memory_stats(Device device = {}) const;
  MemoryStats pinned_memory_stats(Device device) const;
  // Waits for queued work that uses cached or dropped memory, and gives that memory back, along
  // with the device's cached fillers. For the CPU that is all pinned memory too, so it may wait for
  // a GPU.
  absl::Status TrimMemory(Device device = {});

 private:
  friend class StreamGuard;
  friend struct internal::TensorAccess;
  explicit Context(std::shared_ptr<internal::Runtime> runtime) : runtime_(std::move(runtime)) {}

  const std::shared_ptr<internal::Runtime> runtime_;
};

// Makes `stream` this thread's current stream for its device, until the end of the scope. Belongs
// to the thread that made it.
class EAGERVM_API StreamGuard {
 public:
  StreamGuard(Context& context, Stream stream);
  StreamGuard(const StreamGuard&) = delete;
  StreamGuard& operator=(const StreamGuard&) = delete;
  ~StreamGuard();

 private:
  friend class internal::Runtime;
  friend struct internal::RuntimeStreamGuard;
  StreamGuard(const internal::Runtime& runtime, Stream stream);
  bool AppliesTo(const internal::Runtime& runtime) const;

  const internal::Runtime* const runtime_;
  const bool made_inside_;  // In a step or callback.
  const Stream stream_;
  StreamGuard* outer_;
};

}  // namespace eagervm
