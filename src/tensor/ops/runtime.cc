#include "tensor/ops/runtime.h"

#include <fmt/format.h>

#include <algorithm>

#include "status_macros.h"
#include "tensor/ops/layout.h"

namespace eagervm::internal {
namespace {

OperatorDef DeclareSnapshot() {
  const auto infer = [](const OperatorArgs& args, absl::Span<TensorSpec> outputs) {
    const TensorView& x = args.inputs[0];
    outputs[0] = {x.dtype, Dims(x.shape.begin(), x.shape.end())};
    return absl::OkStatus();
  };
  const auto copy = [](const KernelArgs& args) {
    CopyRowMajor(args.inputs[0], args.outputs[0].data);
    return absl::OkStatus();
  };
  return {.name = "read",
          .inputs = {{"x"}},
          .outputs = {{"out"}},
          .infer = infer,
          .kernels = {{"cpu", {}, copy}}};
}

std::pair<std::string_view, int> KeyOf(Device device) {
  return {device.type().view(), device.index()};
}

}  // namespace

Runtime::Runtime(std::unique_ptr<Vm> own_vm, const ContextOptions& options, CollectiveFn collective)
    : vm(std::move(own_vm)),
      simulated(options.vm.simulation_seed.has_value()),
      snapshot{DeclareSnapshot()},
      foreign_memory(*vm),
      graphs(options.graphs),
      call_collective(collective),
      comm_(options.comm),
      memory_(options.memory),
      device_memory_(options.device_memory),
      resources_(options.resources),
      pinned_memory_(options.pinned_memory) {}

DeviceState* Runtime::FindState(Device device) {
  if (vm->InForkedChild()) return nullptr;
  const Lock lock(mutex_);
  const auto found = devices_.find(KeyOf(device));
  return found != devices_.end() ? &found->second : nullptr;
}

absl::StatusOr<DeviceState*> Runtime::StateOf(Device device) {
  if (vm->InForkedChild()) return Refusal();
  const Lock lock(mutex_);
  if (const auto found = devices_.find(KeyOf(device)); found != devices_.end())
    return &found->second;
  const auto own =
      std::ranges::find(device_memory_, device, &std::pair<Device, MemoryOptions>::first);
  MemoryOptions options = own != device_memory_.end() ? own->second : memory_;
  for (const auto& [type, resource] : resources_) {
    if (type == device.type() && options.resource == nullptr) options.resource = resource;
  }
  if (!device.is_cpu() && options.resource == nullptr) {
    return absl::NotFoundError(
        fmt::format("no MemoryResource for {} was given in ContextOptions", device.ToString()));
  }
  EAGERVM_ASSIGN(const Stream stream, vm->NewStream(device));
  return &devices_.try_emplace(KeyOf(device), *vm, stream, options, pinned_memory_, simulated)
              .first->second;
}

absl::StatusOr<const Stream*> Runtime::CopyStream(const Stream& compute, Direction direction) {
  if (compute.is_pool()) return &compute;
  const Lock lock(mutex_);
  auto& [owner, stream] = copy_streams_[{compute.id(), direction}];
  owner = compute;
  if (stream) return &stream;
  EAGERVM_ASSIGN(stream, vm->NewStream(compute.device()));
  return &stream;
}

void Runtime::ReleaseUnusedCopyStreams() {
  const Lock lock(mutex_);
  std::erase_if(copy_streams_, [this](const auto& entry) {
    const auto& [compute, copies] = entry.second;
    // Making a schedule submits nothing, and is refused if its stream has been released.
    const ScheduledInstruction probe = {"probe", compute};
    return absl::IsInvalidArgument(vm->NewSchedule(0, {&probe, 1}).status()) &&
           vm->ReleaseStream(copies).ok();
  });
}

// An allocator calls the embedder's MemoryResource under its own lock, and that may call this
// Runtime. So the mutex is not held during a visit.
void Runtime::ForEachAllocator(absl::FunctionRef<void(Allocator&)> visit) {
  mutex_.lock();
  for (auto& [key, state] : devices_) {
    mutex_.unlock();
    visit(state.allocator);
    visit(state.pinned);
    mutex_.lock();
  }
  mutex_.unlock();
}

void Runtime::Abandon(const void* address) {
  ForEachAllocator([address](Allocator& allocator) { allocator.Abandon(address); });
}

absl::Status Runtime::Trim(Device device) {
  EAGERVM_TRY(CheckOpen());
  ReleaseUnusedCopyStreams();
  std::vector<std::shared_ptr<Extension>> extensions;
  std::vector<Allocator*> allocators;
  {
    const Lock lock(mutex_);
    for (const auto& [type, extension] : extensions_) extensions.push_back(extension);
    for (auto& [key, state] : devices_) {
      if (state.device == device) allocators.push_back(&state.allocator);
      // With the host's, since freeing it may wait for a whole device.
      if (device.is_cpu() && !state.is_cpu) allocators.push_back(&state.pinned);
    }
  }
  for (const auto& extension : extensions) extension->Trim(device);
  for (Allocator* allocator : allocators) EAGERVM_TRY(allocator->Trim());
  return absl::OkStatus();
}

void Runtime::Close() {
  const CallScope last(*this);
  decltype(extensions_) extensions;
  {
    const Lock lock(mutex_);
    closed_ = true;
    extensions.swap(extensions_);
  }
  extensions.clear();  // They may call this Runtime, so no lock is held.
  comm_ = {};
  ForEachAllocator([](Allocator& allocator) { allocator.Close(); });
}

void Runtime::DropOperators() {
  if (!operators_dropped_.exchange(true)) registry.DropFunctions();
}

absl::Status Runtime::Refusal() const {
  return absl::FailedPreconditionError(
      closed_ ? "the Context has been destroyed"
              : "the Context belongs to the parent of this forked process");
}

}  // namespace eagervm::internal
