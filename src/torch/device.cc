// A device made of the host's cores and PyTorch's own CPU kernels.
#include "device.h"

#include <ATen/Parallel.h>
#include <c10/core/CPUAllocator.h>
#include <c10/util/ScopeExit.h>
#include <dlfcn.h>
#include <eagervm/error.h>

#include <algorithm>
#include <cstdlib>
#include <thread>

namespace eagervm::pytorch {
namespace {

// A kernel with less work gets one thread. In training that leaves the other cores to independent
// kernels, which use them better. Inference is mostly one chain, so more threads are all that
// helps.
constexpr size_t kLargeInTraining = 1 << 20;
constexpr size_t kLargeInInference = 256 << 10;
// Operators with these words in their names do at least this much more work for each byte.
constexpr std::pair<std::string_view, size_t> kDenseWork[] = {
    {"conv", 16}, {"attention", 8}, {"transformer", 8}, {"linalg", 8},    {"dist", 8},
    {"pool", 8},  {"upsample", 8},  {"batch_norm", 4},  {"group_norm", 4}};
// Handing a kernel to a worker costs both threads some microseconds, and moves its data between
// cores. A higher limit would keep the caller from running ahead.
constexpr std::chrono::microseconds kCheapTime{10};
// In a chain, a worker gains only the time that Python takes, and the chain's end waits for a
// wake-up. A kernel that uses every core leaves none for Python, and wakes OpenMP's helpers too.
constexpr std::chrono::microseconds kCheapInInference{50};
constexpr std::chrono::microseconds kCheapInParallel{1000};
// Most kernels take less than kCheapTime on this much data.
constexpr size_t kSmallBytes = 32 << 10;

// Small kernels run side by side. Large ones take turns, since each uses every core.
constinit Stream small_kernels, large_kernels;  // NOLINT(bugprone-throwing-static-initialization)

// at::set_num_threads is global and slow, so this asks PyTorch's own OpenMP and MKL. A build may
// have neither.
template <class Function>
Function* FindInPyTorch(const char* name) noexcept {
  return reinterpret_cast<Function*>(
      dlsym(dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD), name));
}
auto* const set_openmp_threads = FindInPyTorch<void(int)>("omp_set_num_threads");
auto* const exchange_mkl_threads = FindInPyTorch<int(int)>("MKL_Set_Num_Threads_Local");
auto* const set_openmp_spin_ms = FindInPyTorch<void(int)>("kmp_set_blocktime");

// After a kernel, LLVM's and Intel's OpenMP keep this thread's helpers spinning for 200 ms, on the
// cores that the workers need.
void LimitSpinning(int ms) {
  if (set_openmp_spin_ms != nullptr && std::getenv("KMP_BLOCKTIME") == nullptr)
    set_openmp_spin_ms(ms);
}

// A worker's heap holds only results, so it empties after each step of training, and glibc would
// give its pages back only to fault them in again. It keeps twice the largest block that was freed,
// so this frees one, of a size that lets all the workers' heaps keep half the budget.
void KeepSomeFreeMemory(uint64_t budget) {
  const unsigned cores = std::max(std::thread::hardware_concurrency(), 1U);
  KernelAllocator()->allocate(std::min<uint64_t>(16 << 20, budget / 4 / cores));
}

}  // namespace

c10::Allocator* KernelAllocator() { return c10::GetCPUAllocator(); }

std::unique_ptr<Vm> OpenDevice(VmOptions options) {
  const auto value = [](auto result) { return ThrowIfError(result.status()), *std::move(result); };
  KeepSomeFreeMemory(options.max_bytes_in_flight);
  LimitSpinning(1);  // Enough for the program's own CPU operators to follow one another.
  options.on_thread_start = [](const std::string& /*name*/) { LimitSpinning(0); };
  std::unique_ptr<Vm> vm = value(Vm::Create(std::move(options)));
  small_kernels = value(vm->NewPool(Device::Cpu()));
  large_kernels = value(vm->NewPool(Device::Cpu(), {.workers = 1}));
  return vm;
}

size_t WorkOf(std::string_view operator_name, size_t bytes) {
  for (const auto& [family, factor] : kDenseWork) {
    if (operator_name.find(family) != std::string_view::npos) return bytes * factor;
  }
  return bytes;
}

int ThreadsFor(size_t work, bool in_training) {
  return work < (in_training ? kLargeInTraining : kLargeInInference) ? 1 : at::get_num_threads();
}

Stream StreamFor(int threads) { return threads == 1 ? small_kernels : large_kernels; }

bool IsCheap(std::chrono::nanoseconds time, int threads, bool in_training) {
  return time < (in_training ? kCheapTime : threads == 1 ? kCheapInInference : kCheapInParallel);
}

bool IsSmall(size_t bytes) { return bytes < kSmallBytes; }

void RunKernel(const c10::OperatorHandle& op, c10::Stack& stack, int threads) {
  // The caller has already applied autograd, autocast and its modes.
  const c10::impl::ForceDispatchKeyGuard plain(
      c10::default_included_set,
      c10::default_excluded_set | c10::autograd_dispatch_keyset_with_ADInplaceOrView);
  const int outer = at::get_num_threads();
  const bool changes = threads != outer && set_openmp_threads != nullptr;
  if (changes) set_openmp_threads(threads);
  const int outer_mkl = exchange_mkl_threads != nullptr ? exchange_mkl_threads(threads) : 0;
  const auto restore = c10::make_scope_exit([&] {
    if (changes) set_openmp_threads(outer);
    if (exchange_mkl_threads != nullptr) exchange_mkl_threads(outer_mkl);
  });
  op.redispatchBoxed(c10::DispatchKeySet(kKernelKey), &stack);
}

}  // namespace eagervm::pytorch
