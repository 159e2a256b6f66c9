// The Context, which puts the library's layers together.
#include <eagervm/comm/transport.h>
#include <eagervm/tensor/ops.h>
#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <exception>
#include <thread>
#include <vector>

#include "keep.h"
#include "status_macros.h"
#include "tensor/comm/collective_call.h"
#include "tensor/ops/dispatch.h"
#include "tensor/ops/layout.h"
#include "tensor/ops/out_of_memory.h"
#include "tensor/ops/recording.h"
#include "tensor/ops/storage.h"

namespace eagervm {
namespace internal {
namespace {

// Whether this thread was started by a Context's destructor, and so is none of the embedder's.
thread_local bool is_closer = false;

absl::Status CheckComm(const ContextOptions& options) {
  const CommOptions& comm = options.comm;
  if (comm.timeout.count() <= 0) return absl::InvalidArgumentError("comm.timeout must be positive");
  if (std::ranges::count(comm.transports, nullptr) + std::ranges::count(options.graphs, nullptr) !=
      0) {
    return absl::InvalidArgumentError("a transport or a graph back end is null");
  }
  if (comm.network == nullptr || comm.network->rank() == options.vm.rank) return absl::OkStatus();
  return absl::InvalidArgumentError(fmt::format("vm.rank is {}, but this is rank {} of the network",
                                                options.vm.rank, comm.network->rank()));
}

absl::StatusOr<std::shared_ptr<Runtime>> NewRuntime(ContextOptions& options) {
  EAGERVM_TRY(CheckComm(options));
  if (auto& hook = options.vm.around_block) {
    hook = [embedders = std::move(hook)](BlockFn block) {
      if (!is_closer) return embedders(block);
      block({});
      return absl::OkStatus();
    };
  }
  EAGERVM_ASSIGN(std::unique_ptr<Vm> vm, Vm::Create(options.vm));
  return std::make_shared<Runtime>(std::move(vm), options, CallCollective);
}

// Finishes the work, and then frees all that no tensor holds.
void Finish(const std::shared_ptr<Runtime>& runtime) {
  // The block hook cannot end this wait, and may refuse at once each time.
  while (!runtime->vm->Shutdown().ok()) {
    // A simulation that can go no further has work that still names the memory.
    if (runtime->simulated) return KeepForever(runtime);
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  runtime->Close();
}

// For a step or callback, which cannot wait for itself. Returns false if there can be no thread.
bool FinishOnNewThread(const std::shared_ptr<Runtime>& runtime) {
  if (runtime->simulated) return false;
  try {
    std::thread([runtime] {
      is_closer = true;
      Finish(runtime);
    }).detach();
  } catch (const std::exception&) {
    return false;
  }
  return true;
}

// For a tensor whose allocation was left to a step. Until then the data waits on the heap.
absl::Status FillInStep(const Tensor& tensor, const Stream& stream, absl::Span<const char> data) {
  Storage& storage = StorageOf(tensor);
  EAGERVM_ASSIGN(DeferredTurn turn, storage.allocator().PrepareDeferred());
  absl::InlinedVector<ObjectRef, 2> overwrites = {storage.object()};
  if (turn.order.id() != 0) overwrites.push_back(turn.order);
  return storage.runtime().vm->Submit(
      stream,
      {.name = "from_host", .overwrites = overwrites, .bytes = data.size(), .initializes = true},
      [&allocator = storage.allocator(), state = storage.As<Storage::Deferred>()->state,
       copy = std::vector(data.begin(), data.end()), turn = std::move(turn.until_finished)] {
        EAGERVM_TRY(allocator.AllocateDeferred(copy.size(), state->grant));
        std::ranges::copy(copy, state->grant.block->data);
        state->data.store(state->grant.block->data);
        return absl::OkStatus();
      });
}

absl::StatusOr<Tensor> CopyFromHost(Runtime& runtime, DType type, const void* data, size_t count,
                                    DimSpan shape, Device device) {
  EAGERVM_ASSIGN(const uint64_t bytes, CheckedBytes(type, shape));
  if (count != bytes / SizeOf(type) || (data == nullptr && count != 0)) {
    return absl::InvalidArgumentError(fmt::format("FromHost: {} elements do not make the shape {}",
                                                  data != nullptr ? count : 0, ToString(shape)));
  }
  EAGERVM_ASSIGN(DeviceState * host, runtime.StateOf(device.is_cpu() ? device : Device()));
  EAGERVM_ASSIGN(DeviceState * target, runtime.StateOf(device));
  Allocator& allocator = device.is_cpu() ? host->allocator : target->pinned;
  Tensor tensor = Unallocated(type, shape);
  EAGERVM_TRY(
      runtime.sink().Allocate(tensor, *host, allocator, bytes, {}, Timing::kAtCallOrInStep));
  if (TensorAccess::HasDeferredLayout(tensor)) {
    EAGERVM_TRY(
        FillInStep(tensor, runtime.CurrentStream(*host), {static_cast<const char*>(data), bytes}));
    return device.is_cpu() ? tensor : ops::To(tensor, device);
  }
  if (count != 0) std::memcpy(StorageOf(tensor).base(), data, bytes);
  if (!device.is_cpu()) return ops::To(tensor, device);
  // As the first writer this sets the metadata, and fails if the Vm has stopped.
  EAGERVM_TRY(runtime.vm->Submit(
      runtime.CurrentStream(*host),
      {.name = "from_host", .overwrites = {OperandOf(tensor)}, .brief = true, .initializes = true},
      [] {}));
  return tensor;
}

}  // namespace

}  // namespace internal

using internal::DeviceState;

absl::StatusOr<std::unique_ptr<Context>> Context::Create(ContextOptions options) {
  return internal::CatchOutOfMemory([&]() -> absl::StatusOr<std::unique_ptr<Context>> {
    EAGERVM_ASSIGN(auto runtime, internal::NewRuntime(options));
    std::unique_ptr<Context> context(new Context(std::move(runtime)));
    for (OperatorDef& definition : options.operators)
      EAGERVM_TRY(context->Register(std::move(definition)));
    return context;
  });
}

Context::~Context() {
  if (!vm().InForkedChild() && !vm().InStepOrCallback()) {
    internal::Finish(runtime_);
  } else if (vm().InForkedChild() || !internal::FinishOnNewThread(runtime_)) {
    internal::KeepForever(runtime_);  // Work may still be using the memory.
  }
}

Vm& Context::vm() { return *runtime_->vm; }

absl::Status Context::Register(OperatorDef definition) {
  EAGERVM_TRY(runtime_->CheckOpen());
  return internal::CatchOutOfMemory(
      [&] { return runtime_->registry.Register(std::move(definition)); });
}

std::vector<const OperatorDef*> Context::Operators() const {
  if (runtime_->vm->InForkedChild()) return {};
  return runtime_->registry.List();
}

absl::StatusOr<Tensors> Context::Call(std::string_view name, const OperatorCall& call, Site site) {
  Tensors outputs;
  EAGERVM_TRY(Dispatch(*runtime_, name, call, site, outputs));
  return outputs;
}

absl::StatusOr<Tensor> Context::FromHost(DType type, const void* data, size_t count, DimSpan shape,
                                         Device device) {
  ops::Result tensor = internal::CatchOutOfMemory([&] {
    const internal::EagerScope eager(*runtime_);
    return internal::CopyFromHost(*runtime_, type, data, count, shape, device);
  });
  // In a program it is a constant, and each run gets a copy that it may write.
  if (tensor.ok() && runtime_->sink().records()) return ops::Clone(*tensor);
  return tensor;
}

absl::StatusOr<Stream> Context::CurrentStream(Device device) {
  EAGERVM_ASSIGN(const DeviceState* state, runtime_->StateOf(device));
  return runtime_->CurrentStream(*state);
}

MemoryStats Context::memory_stats(Device device) const {
  const DeviceState* state = runtime_->FindState(device);
  return state != nullptr ? state->allocator.stats() : MemoryStats();
}

MemoryStats Context::pinned_memory_stats(Device device) const {
  const DeviceState* state = runtime_->FindState(device);
  return state != nullptr ? state->pinned.stats() : MemoryStats();
}

absl::Status Context::TrimMemory(Device device) {
  const internal::EagerScope eager(*runtime_);
  return internal::CatchOutOfMemory([&] { return runtime_->Trim(device); });
}

}  // namespace eagervm
