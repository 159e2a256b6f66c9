// Products and the process around them: OpenBLAS's threads and buffers, fork and exit. Each case
// needs a process to itself, and the argument names one. Exit status 77 means that it cannot run.
#include <cblas.h>
#include <dlfcn.h>
#include <eagervm/tensor.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <functional>
#include <latch>
#include <string_view>
#include <vector>

#include "support/sanitizers.h"

namespace eagervm::testing {
namespace {

constexpr int kSkipped = 77;
constexpr unsigned kWatchdogSeconds = 100;

// These watch the library's calls of cblas_sgemm, which this program intercepts.
std::atomic<int> calls = 0, inside = 0, most_inside = 0;
std::function<void()>* on_call = nullptr;

void Require(bool condition, Site site = Site::Current()) {
  if (condition) return;
  std::fprintf(stderr, "%s:%d: failed\n", site.file, site.line);
  std::_Exit(1);
}

Tensor Ones(Context& context, int64_t side) { return ops::Full(context, {side, side}, 1).value(); }
Tensor Square(const Tensor& ones) { return ops::MatMul(ones, ones).value(); }
Tensor SquareOnNewStream(Context& context, const Tensor& ones) {
  const StreamGuard guard(context, context.vm().NewStream(Device::Cpu()).value());
  return Square(ones);
}
bool IsSquareOfOnes(const Tensor& product) {
  return product.Read<float>().value() ==
         std::vector(product.numel(), static_cast<float>(product.shape()[0]));
}

// Two calls are inside OpenBLAS together, each on one thread, whether they are two streams'
// products or the halves of a large one. The embedder's setting is then as it was.
int SideBySide() {
  if (openblas_get_num_procs() < 2 || openblas_get_parallel() == OPENBLAS_SEQUENTIAL)
    return kSkipped;
  openblas_set_num_threads(2);
  const auto context = Context::Create().value();
  Require(IsSquareOfOnes(Square(Ones(*context, 256))));  // This maps a buffer for each half.
  for (const bool large : {false, true}) {
    std::latch both(2);
    std::function<void()> meet = [&] {
      Require(openblas_get_parallel() == OPENBLAS_OPENMP || openblas_get_num_threads() == 1);
      both.arrive_and_wait();
    };
    on_call = &meet;
    const Tensor ones = Ones(*context, large ? 256 : 128);
    const Tensor first = SquareOnNewStream(*context, ones);
    const Tensor second = large ? first : SquareOnNewStream(*context, ones);
    Require(IsSquareOfOnes(first) && IsSquareOfOnes(second));
    on_call = nullptr;
    Require(openblas_get_num_threads() == 2);
  }
  return 0;
}

int ManyStreams() {
  const auto context = Context::Create().value();
  const Tensor ones = Ones(*context, 128);
  Lease lease = context->vm().Acquire(ones.object(), Access::kWrite).value();
  std::function<void()> give_way = [] { sched_yield(); };
  on_call = &give_way;
  std::vector<Tensor> products(Scaled(800));
  for (Tensor& product : products) product = SquareOnNewStream(*context, ones);
  lease.Release();
  for (const Tensor& product : products) Require(IsSquareOfOnes(product));
  Require(calls == std::ssize(products) && most_inside <= openblas_get_num_procs());
  return 0;
}

void QueueProductsAndAwaitOne(const Tensor& ones, Tensor& last) {
  const int before = calls;
  for (int i = 0; i < 10; ++i) last = Square(ones);
  calls.wait(before);
}

int Fork() {
  const auto context = Context::Create().value();
  const Tensor ones = Ones(*context, 512);
  for (int round = 0; round < 5; ++round) {
    Tensor last;
    QueueProductsAndAwaitOne(ones, last);
    const pid_t child = fork();
    if (child == 0) {
      alarm(kWatchdogSeconds / 2);
      Require(inside == 0);
      if (kSanitized) std::_Exit(0);  // Sanitizers do not support new threads after a fork.
      Require(IsSquareOfOnes(Square(Ones(*Context::Create().value(), 256))));
      std::exit(0);
    }
    int status = -1;
    Require(waitpid(child, &status, 0) == child && status == 0);
    Require(IsSquareOfOnes(last));
  }
  return 0;
}

// The Context is never destroyed, so its workers are still multiplying when OpenBLAS is unloaded.
int Exit() {
  static Context* const context = Context::Create().value().release();
  static auto* const last = new Tensor;
  QueueProductsAndAwaitOne(Ones(*context, 1024), *last);
  std::exit(0);
}

// With too little address space for a work buffer, the product is computed without OpenBLAS.
int NoBuffer() {
  if (kSanitized) return kSkipped;
  const auto context = Context::Create().value();
  const Tensor ones = Ones(*context, 100);
  Require(ops::Sum(ones).value().Item<float>().ok());
  rlim_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  rlimit limit = {};
  Require(getrlimit(RLIMIT_AS, &limit) == 0);
  const rlimit tight = {pages * getpagesize() + (24 << 20), limit.rlim_max};
  Require(setrlimit(RLIMIT_AS, &tight) == 0);
  Require(IsSquareOfOnes(Square(ones)) && calls == 0);
  Require(setrlimit(RLIMIT_AS, &limit) == 0);
  Require(IsSquareOfOnes(Square(ones)) && calls == 1);
  return 0;
}

int64_t PeakBytes() {
  rusage usage = {};
  getrusage(RUSAGE_SELF, &usage);
  return int64_t{usage.ru_maxrss} << 10;
}

// A copy of the product's expanded operand, or a double for each sum, would take 64 MiB.
int Scratch() {
  if (kSanitized) return kSkipped;
  const auto context = Context::Create().value();
  const Tensor row = ops::Full(*context, {1, 4096}, 1).value();
  Require(IsSquareOfOnes(Square(Ones(*context, 256))));
  const int64_t before = PeakBytes();
  const Tensor product =
      ops::MatMul(row.Expand({4096, 4096}).value(), row.Transpose().value()).value();
  Require(product.Read<float>().value() == std::vector<float>(4096, 4096));
  const Tensor pairs = Ones(*context, 1).Expand({2, 8 << 20}).value();
  const Tensor sums = ops::Sum(pairs, {0}).value();  // These take 32 MiB.
  Require(sums.Slice(0, -1, 8 << 20).value().Item<float>().value() == 2);
  Require(PeakBytes() - before < 60 << 20);
  return 0;
}

}  // namespace
}  // namespace eagervm::testing

// NOLINTNEXTLINE(readability-identifier-naming): it stands in for OpenBLAS's.
extern "C" void cblas_sgemm(CBLAS_ORDER order, CBLAS_TRANSPOSE a_order, CBLAS_TRANSPOSE b_order,
                            blasint m, blasint n, blasint k, float alpha, const float* a,
                            blasint lda, const float* b, blasint ldb, float beta, float* c,
                            blasint ldc) {
  using namespace eagervm::testing;
  static auto* const real =
      reinterpret_cast<decltype(&cblas_sgemm)>(dlsym(RTLD_NEXT, "cblas_sgemm"));
  const int now = ++inside;
  for (int most = most_inside; most < now && !most_inside.compare_exchange_weak(most, now);) {
  }
  ++calls;
  calls.notify_all();
  if (on_call != nullptr) (*on_call)();
  real(order, a_order, b_order, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc);
  --inside;
}

int main(int argc, char** argv) {
  using namespace eagervm::testing;
  alarm(kWatchdogSeconds);
  const std::string_view name = argc == 2 ? argv[1] : "";
  if (name == "side-by-side") return SideBySide();
  if (name == "many-streams") return ManyStreams();
  if (name == "fork") return Fork();
  if (name == "exit") return Exit();
  if (name == "no-buffer") return NoBuffer();
  if (name == "scratch") return Scratch();
  return 2;
}
