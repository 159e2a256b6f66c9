// What the hardware decides: where memory comes from, which streams there are, and how a kernel is
// run. To adapt the back end to an accelerator, replace device.cc. Thread-safe.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <eagervm/vm.h>

#include <chrono>

namespace eagervm::pytorch {

inline c10::Device TheDevice() { return {c10::DeviceType::PrivateUse1, 0}; }

// Kernels see their operands as tensors of this dispatch key, in memory from this allocator.
inline constexpr c10::DispatchKey kKernelKey = c10::DispatchKey::CPU;
c10::Allocator* KernelAllocator();

// Creates the Vm with `options`, and its streams. Called once.
std::unique_ptr<Vm> OpenDevice(VmOptions options);

// A rough measure of a kernel's work, if its tensors hold `bytes`.
size_t WorkOf(std::string_view operator_name, size_t bytes);
// Rounding depends on a kernel's threads, so they follow from the call alone, and never from
// timing.
int ThreadsFor(size_t work, bool in_training);
Stream StreamFor(int threads);
// Whether a kernel is better run by its caller: by its time, or until that is known by its data.
bool IsCheap(std::chrono::nanoseconds time, int threads, bool in_training);
bool IsSmall(size_t bytes);

// Replaces the arguments on `stack` with the results.
void RunKernel(const c10::OperatorHandle& op, c10::Stack& stack, int threads);

}  // namespace eagervm::pytorch
