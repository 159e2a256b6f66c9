// A call that has a plan is submitted, and returns tensors whose values are yet to come. Any other
// waits for its operands and runs on the caller, which gives it a plan for next time if it can.
#include "call.h"

#include <c10/core/DefaultDtype.h>
#include <c10/util/ScopeExit.h>
#include <eagervm/error.h>
#include <eagervm/profiler.h>
#include <torch/csrc/autograd/graph_task.h>

#include <bit>

#include "device.h"
#include "runtime.h"
#include "step.h"
#include "storage.h"

namespace eagervm::pytorch {
namespace {

// While this is set, an operator that only fills its arguments does nothing.
thread_local bool inferring_layouts = false;
// Whether this thread is calling the parts of a foreach operator.
thread_local bool splitting_foreach = false;

template <class Base>
struct InPlanMemory final : Base {
  using Base::Base;
  static void* operator new(size_t bytes) { return PlanMemory()->allocate(bytes); }
  static void operator delete(void* self) { PlanMemory()->deallocate(self, sizeof(InPlanMemory)); }
};

at::Tensor LayoutOf(const at::Tensor& tensor) {
  c10::Storage memory(c10::make_intrusive<InPlanMemory<c10::StorageImpl>>(
      c10::StorageImpl::use_byte_size_t(), tensor.storage().sym_nbytes(), c10::DataPtr(), nullptr,
      /*resizable=*/false));
  at::Tensor layout = at::detail::make_tensor<InPlanMemory<c10::TensorImpl>>(
      c10::TensorImpl::VIEW, std::move(memory), c10::DispatchKeySet(kKernelKey), tensor.dtype());
  CopyLayout(tensor, layout);
  return layout;
}

// Whether only PyTorch's C++ code has seen this storage, as while one_hot is filling its result.
bool IsTemporary(const at::Tensor& tensor) {
  return tensor.storage().use_count() == 1 &&
         tensor.unsafeGetTensorImpl()->pyobj_slot()->load_pyobj() == nullptr;
}

class Call {
 public:
  Call(Operator& op, c10::Stack& stack)
      : op_(op), stack_(stack), first_(stack.size() - op.parameters.size()), waits_(op.waits) {
    signature_.push_back(static_cast<int64_t>(c10::get_default_dtype_as_scalartype()));
    for (size_t i = 0; i < op.parameters.size(); ++i) Describe(argument(i), op.parameters[i]);
  }

  void Run() {
    std::shared_ptr<Plan> plan = waits_ ? nullptr : op_.FindPlan(signature_);
    if (plan == nullptr && !waits_ && op_.is_structured) plan = InferPlan();
    plan != nullptr ? Submit(std::move(plan)) : WaitAndRun();
  }

 private:
  struct Operand {
    at::Tensor tensor;
    Access access;
    at::Tensor for_kernel = {};
  };
  struct Objects {
    c10::SmallVector<ObjectRef, 6> reads = {}, writes = {}, overwrites = {};
    bool initializes = true;
    uint64_t bytes = 0;  // All that the instruction may keep alive.
  };

  c10::IValue& argument(size_t index) { return stack_[first_ + index]; }

  // Adds an argument to the signature, and its tensors on the device to the operands.
  void Describe(const c10::IValue& value, const Operator::Parameter& parameter) {
    if (value.isTensor() && value.toTensor().defined()) {
      DescribeTensor(value.toTensor(), parameter);
    } else if (value.isList()) {
      signature_.append({'[', static_cast<int64_t>(value.toListRef().size())});
      for (const c10::IValue& element : value.toListRef()) Describe(element, parameter);
    } else if (value.isInt() || value.isBool()) {
      const int64_t number = value.isInt() ? value.toInt() : value.toBool();
      signature_.append({value.isInt() ? 'i' : 'b', parameter.decides_sizes ? number : 0});
    } else if (value.isDouble()) {
      signature_.append(
          {'f', parameter.decides_sizes ? std::bit_cast<int64_t>(value.toDouble()) : 0});
    } else if (value.isString()) {
      signature_.append({'s', static_cast<int64_t>(value.toStringView().size())});
      signature_.append(value.toStringView().begin(), value.toStringView().end());
    } else if (value.isComplexDouble()) {
      signature_.push_back('c');
    } else {
      signature_.push_back('-');
      waits_ |= !value.isNone() && !value.isTensor() && !value.isDevice();
    }
  }

  void DescribeTensor(const at::Tensor& tensor, const Operator::Parameter& parameter) {
    const bool written =
        parameter.written ||
        (parameter.written_in_training && (op_.training < 0 || argument(op_.training).toBool()));
    if (!tensor.is_privateuseone()) {
      TORCH_CHECK(tensor.is_cpu() && (parameter.may_be_on_host || (tensor.dim() == 0 && !written)),
                  "Expected all tensors to be on the same device, but ", op_.name.view(),
                  " got one on evm and one on ", tensor.device());
      host_bytes_ += tensor.nbytes();
      // The program may change host memory as soon as this returns. A copy to the device would
      // gain nothing from a snapshot, which is a copy too.
      waits_ |= written || (tensor.dim() != 0 && op_.parameters[0].overwritten);
    } else if (!written) {
      operands_.push_back({tensor, Access::kRead});
    } else {
      const bool all = parameter.overwritten && tensor.is_non_overlapping_and_dense() &&
                       tensor.nbytes() == BufferOf(tensor.storage()).memory.nbytes();
      operands_.push_back({tensor, all ? Access::kOverwrite : Access::kWrite});
    }
    if (tensor.is_privateuseone()) CheckForValue(operands_.back());
    const at::ScalarType type = tensor.scalar_type();
    waits_ |= op_.is_index && &parameter == &op_.parameters[1] &&
              (type == at::kBool || type == at::kByte);
    signature_.append({'t', tensor.dim(),
                       static_cast<int64_t>(type) << 4 | tensor.is_cpu() << 3 |
                           tensor.is_conj() << 2 | tensor.is_neg() << 1 |
                           tensor.unsafeGetTensorImpl()->is_wrapped_number()});
    signature_.append(tensor.sizes().begin(), tensor.sizes().end());
    signature_.append(tensor.strides().begin(), tensor.strides().end());
    bytes_ += tensor.nbytes();
    in_training_ = in_training_ || (written && !op_.has_out) ||
                   (tensor.requires_grad() && at::GradMode::is_enabled());
  }

  void CheckForValue(const Operand& operand) {
    const char* const failed_operator = BufferOf(operand.tensor.storage()).lost_to;
    if (failed_operator == nullptr) return;
    if (operand.access == Access::kOverwrite) {
      waits_ = true;  // It has a value only once this has succeeded.
    } else if (operand.access == Access::kWrite && op_.name.view() == "aten::add_.Tensor" &&
               torch::autograd::get_current_graph_task_id() >= 0) {
      BytesOf(operand.tensor.storage()).zero_();  // A gradient that a failed pass began is none.
    } else {
      RaiseNoValue(failed_operator);
    }
  }

  std::shared_ptr<Plan> NewPlan(size_t bytes) const {
    auto plan = std::allocate_shared<Plan>(std::pmr::polymorphic_allocator<>(PlanMemory()));
    plan->signature.assign(signature_.begin(), signature_.end());
    plan->bytes = bytes;
    plan->work = WorkOf(op_.name.view(), bytes);
    return plan;
  }

  // Returns null for bad arguments, so that the kernel itself says what is wrong with them.
  std::shared_ptr<Plan> InferPlan() try {
    c10::Stack results(stack_.begin() + first_, stack_.end());
    inferring_layouts = true;
    const auto reset = c10::make_scope_exit([] { inferring_layouts = false; });
    op_.handle.callBoxedForDispatchKey(c10::DispatchKey::CompositeExplicitAutogradNonFunctional,
                                       results);
    size_t bytes = bytes_;
    for (c10::IValue& result : results) {
      MapTensors(result, [&](const at::Tensor& tensor) {
        bytes += tensor.nbytes();
        return LayoutOf(tensor);
      });
    }
    std::shared_ptr<Plan> plan = NewPlan(bytes);
    plan->results.assign(results.begin(), results.end());
    op_.AddPlan(plan);
    return plan;
  } catch (const c10::Error&) {
    return nullptr;
  }

  // Takes the arguments off the stack, in the form that the kernel needs. What stays is those
  // that are also results, in the results' places.
  c10::Stack TakeArguments(bool snapshots_host_tensors) {
    c10::Stack arguments(std::make_move_iterator(stack_.begin() + first_),
                         std::make_move_iterator(stack_.end()));
    stack_.resize(first_);
    for (const int index : op_.returned)
      stack_.push_back(index < 0 ? c10::IValue() : arguments[index]);
    Operand* next = operands_.begin();
    for (c10::IValue& value : arguments) {
      if (value.isDevice()) value = c10::Device(c10::dispatchKeyToDeviceType(kKernelKey));
      MapTensors(value, [&](const at::Tensor& tensor) {
        if (tensor.is_privateuseone()) return ForKernel(*next++);
        if (!snapshots_host_tensors || tensor.unsafeGetTensorImpl()->is_wrapped_number())
          return tensor;
        const at::Tensor snapshot = tensor.clone();
        return KernelTensor(snapshot.storage(), snapshot);
      });
    }
    return arguments;
  }

  at::Tensor ForKernel(Operand& operand) {
    // A kernel can tell that `out` is also an input only if both are one tensor.
    if (op_.has_out && operand.access != Access::kRead) {
      for (const Operand* other = operands_.begin(); other != &operand; ++other) {
        if (other->tensor.is_same(operand.tensor)) return operand.for_kernel = other->for_kernel;
      }
    }
    const c10::Storage& memory = BufferOf(operand.tensor.storage()).memory;
    return operand.for_kernel = KernelTensor(memory, operand.tensor);
  }

  // The first write to a storage initializes it, so if that is skipped the storage has no value.
  Objects DeclareOperands() {
    Objects objects = {.bytes = host_bytes_};
    for (const Operand& operand : operands_) {
      Buffer& buffer = BufferOf(operand.tensor.storage());
      const bool is_new = !buffer.used.load() && !buffer.used.exchange(true);
      objects.initializes &= is_new || operand.access != Access::kOverwrite;
      (operand.access == Access::kRead               ? objects.reads
       : operand.access == Access::kWrite && !is_new ? objects.writes
                                                     : objects.overwrites)
          .push_back(buffer.object);
      objects.bytes += buffer.memory.nbytes();
    }
    return objects;
  }

  template <class F>
  void SubmitInstruction(const Objects& objects, int threads, bool on_caller, F&& step) {
    Vm& vm = GetVm();
    Supplement supplement;
    if (vm.profiling()) {
      for (const Operand& operand : operands_) {
        supplement.AddInput("", operand.tensor.dtype().name(), operand.tensor.sizes());
      }
    }
    Check(vm.Submit(StreamFor(threads),
                    {.name = op_.name,
                     .reads = objects.reads,
                     .writes = objects.writes,
                     .overwrites = objects.overwrites,
                     .bytes = objects.bytes,
                     .supplement = &supplement,
                     .initializes = objects.initializes,
                     .on_caller = on_caller},
                    std::forward<F>(step)));
  }

  void Submit(std::shared_ptr<Plan> planned) {
    const Plan& plan = *planned;
    // An empty `out` takes the sizes that the kernel gave it the first time.
    for (size_t i = 0; op_.has_out && i < op_.returned.size(); ++i) {
      if (op_.returned[i] < 0 || !argument(op_.returned[i]).isTensor()) continue;
      const at::Tensor& out = argument(op_.returned[i]).toTensor();
      if (out.numel() != 0) continue;
      const at::Tensor& layout = plan.results[i].toTensor();
      SetLayout(out, layout.sizes(), layout.strides(), out.storage_offset());
    }
    Step step = {&op_, std::move(planned), ThreadsFor(plan.work, in_training_),
                 TakeArguments(/*snapshots_host_tensors=*/true)};
    Objects objects = DeclareOperands();
    for (const auto& [tensor, access, for_kernel] : operands_) {
      if (access == Access::kOverwrite) step.overwritten.push_back(for_kernel.storage());
      if (access != Access::kRead && !IsTemporary(tensor))
        step.kept.push_back(BufferOf(tensor.storage()).object);
    }
    for (size_t i = 0; i < op_.returned.size(); ++i) {
      if (op_.returned[i] >= 0) {
        ForEachTensor(plan.results[i], [&](const at::Tensor&) { step.results.emplace_back(); });
        continue;
      }
      MapTensors(stack_[first_ + i] = plan.results[i], [&](const at::Tensor& layout) {
        const size_t bytes = layout.storage().nbytes();
        c10::Storage storage = NewStorage(step.results.emplace_back(UnallocatedMemory(bytes)));
        Buffer& buffer = BufferOf(storage);
        buffer.used = true;
        objects.overwrites.push_back(buffer.object);
        objects.bytes += bytes;
        return DeviceTensor(std::move(storage), layout);
      });
    }
    const int threads = step.threads;
    const std::chrono::nanoseconds time = plan.shortest_time;
    const bool cheap =
        time.count() != 0 ? IsCheap(time, threads, in_training_) : IsSmall(plan.bytes);
    // In a simulation the seed alone decides the order.
    SubmitInstruction(objects, threads, cheap && !Simulated(), std::move(step));
  }

  // Returns whether an operand that is to be overwritten is poisoned.
  bool WaitForOperands() {
    bool poisoned = false;
    for (const Operand& operand : operands_) {
      const Buffer& buffer = BufferOf(operand.tensor.storage());
      if (!buffer.used) continue;
      const absl::Status status = operand.access == Access::kRead ? GetVm().WaitValue(buffer.object)
                                                                  : GetVm().Wait(buffer.object);
      if (operand.access == Access::kOverwrite && GetErrorInfo(status) != nullptr) {
        EnsureAllocated(buffer.memory);
        poisoned = true;
      } else {
        Check(status);
      }
    }
    return poisoned;
  }

  // Returns the device's storage for a kernel's tensor, if that is in an operand's memory.
  const c10::Storage* FindStorage(const at::Tensor& tensor) const {
    for (const Operand& operand : operands_) {
      const c10::Storage& storage = operand.tensor.storage();
      if (BufferOf(storage).memory.is_alias_of(tensor.storage())) return &storage;
    }
    return nullptr;
  }

  at::Tensor ToDevice(const at::Tensor& result) {
    TORCH_CHECK_NOT_IMPLEMENTED(
        result.layout() == at::kStrided && !result.is_nested() && !result.is_quantized(),
        op_.name.view(), " cannot run on evm, which has no sparse, nested or quantized tensors.");
    if (const c10::Storage* storage = FindStorage(result)) {
      waits_ = true;  // It is a view.
      return DeviceTensor(*storage, result);
    }
    const at::Tensor own = OwnsItsMemory(result) ? result : result.clone();
    at::Tensor tensor = DeviceTensor(NewStorage(own.storage()), own);
    BufferOf(tensor.storage()).used = true;
    return tensor;
  }

  // Follows a kernel that has resized an operand.
  void UpdateLayout(const Operand& operand) {
    const auto& [tensor, access, for_kernel] = operand;
    if (access == Access::kRead || (SameLayout(tensor, for_kernel) && FindStorage(for_kernel)))
      return;
    // A plan can only give sizes and strides to an empty `out`.
    waits_ |= !op_.has_out || tensor.numel() != 0 || tensor.is_conj() != for_kernel.is_conj() ||
              tensor.is_neg() != for_kernel.is_neg();
    if (!BufferOf(tensor.storage()).memory.is_alias_of(for_kernel.storage())) {
      const at::Tensor replacement = ToDevice(for_kernel);
      waits_ = true;
      tensor.unsafeGetTensorImpl()->set_storage_keep_dtype(replacement.storage());
      return CopyLayout(replacement, tensor);
    }
    if (for_kernel.storage().nbytes() != tensor.storage().nbytes()) {
      ReplaceMemory(tensor.storage(), for_kernel.storage());
    }
    CopyLayout(for_kernel, tensor);
  }

  void WaitAndRun() {
    const bool heals = WaitForOperands();
    std::shared_ptr<Plan> plan = NewPlan(bytes_);
    c10::Stack results = TakeArguments(/*snapshots_host_tensors=*/false);
    {
      const RecordEvent event(GetVm(), op_.name);
      RunAndTime(op_, results, ThreadsFor(plan->work, in_training_), *plan);
    }
    for (const Operand& operand : operands_) {
      UpdateLayout(operand);
      if (operand.access == Access::kOverwrite)
        BufferOf(operand.tensor.storage()).lost_to = nullptr;
    }
    Objects objects = DeclareOperands();
    for (size_t i = 0; i < results.size(); ++i) {
      if (op_.returned[i] >= 0) continue;
      MapTensors(stack_[first_ + i] = std::move(results[i]), [&](const at::Tensor& result) {
        at::Tensor tensor = ToDevice(result);
        objects.overwrites.push_back(BufferOf(tensor.storage()).object);
        return tensor;
      });
    }
    // The work is done. This only tells the Vm what has been read and written.
    if (heals || GetVm().profiling()) SubmitInstruction(objects, 1, /*on_caller=*/true, [] {});
    if (waits_) return;
    plan->results.assign(stack_.begin() + first_, stack_.end());
    for (c10::IValue& result : plan->results) MapTensors(result, LayoutOf);
    op_.AddPlan(std::move(plan));
  }

  Operator& op_;
  c10::Stack& stack_;
  const size_t first_;  // Where on the stack the arguments begin, and then the results.
  bool waits_;
  // Whether this looks like part of a forward pass, a backward pass or an optimiser's update.
  bool in_training_ = splitting_foreach || torch::autograd::get_current_graph_task_id() >= 0;
  size_t bytes_ = 0;  // Of all the tensors among the arguments.
  size_t host_bytes_ = 0;
  Signature signature_;
  c10::SmallVector<Operand, 6> operands_;
};

// A foreach operator is one instruction if its tensors are small. Otherwise each part is one, so
// that they can run side by side.
void CallForeach(Operator& op, c10::Stack& stack) {
  const c10::ArrayRef<c10::IValue> arguments = torch::jit::last(stack, op.parameters.size());
  size_t count = 0, bytes = 0;
  bool on_device = true;
  for (const c10::IValue& argument : arguments) {
    ForEachTensor(argument, [&](const at::Tensor& tensor) {
      ++count;
      bytes += tensor.nbytes();
      on_device &= tensor.is_privateuseone();
    });
  }
  if (count == 0 || !on_device || !IsSmall(bytes / count)) {
    splitting_foreach = true;
    const auto reset = c10::make_scope_exit([] { splitting_foreach = false; });
    return op.handle.callBoxedForDispatchKey(c10::DispatchKey::CompositeExplicitAutograd, stack);
  }
  // PyTorch leaves it to a foreach kernel to tell autograd what has changed.
  if (op.parameters[0].written) {
    ForEachTensor(arguments[0],
                  [](const at::Tensor& tensor) { tensor.unsafeGetTensorImpl()->bump_version(); });
  }
  Call(op, stack).Run();
}

}  // namespace

void CallOperator(Operator& op, c10::Stack& stack) {
  if (inferring_layouts && op.has_out) {
    stack.erase(stack.end() - op.parameters.size(), stack.end() - op.returned.size());
  } else if (inferring_layouts && op.parameters[0].overwritten) {
    stack.resize(stack.size() - op.parameters.size() + op.returned.size());
  } else if (op.is_foreach) {
    CallForeach(op, stack);
  } else {
    Call(op, stack).Run();
  }
}

}  // namespace eagervm::pytorch
