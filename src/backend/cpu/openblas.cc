#include "backend/cpu/openblas.h"

#include <cblas.h>
#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <charconv>
#include <cstdlib>
#include <new>
#include <string_view>

#include "mutex.h"

// NOLINTBEGIN(readability-identifier-naming): these belong to other libraries.
extern "C" {
// OpenBLAS exports its pool of work buffers, but no installed header declares it.
void* blas_memory_alloc(int position);
void blas_memory_free(void* buffer);
// Present whenever OpenBLAS was built with OpenMP.
[[gnu::weak]] int omp_get_max_threads();
[[gnu::weak]] void omp_set_num_threads(int count);
}
// NOLINTEND(readability-identifier-naming)

namespace eagervm::cpu {
namespace {

// The largest work buffer of OpenBLAS's usual builds, with room for its padding.
constexpr size_t kBufferBytes = size_t{129} << 20;
// OpenBLAS has max(50, 2 * MAX_THREADS) buffers, and its own threads hold up to MAX_THREADS.
constexpr int kFewestSpareBuffers = 25;
constexpr int kMostBuffers = 256;
// A call of up to this many multiplications takes microseconds. It may be a brief step, which
// should not wait for a long call, so one buffer is kept for such calls.
constexpr int64_t kShortCall = 1 << 16;

int MaxCallers() {
  // A build without threads usually has no locks either.
  if (openblas_get_parallel() == OPENBLAS_SEQUENTIAL) return 1;
  constexpr std::string_view kKey = "MAX_THREADS=";
  const std::string_view config = openblas_get_config();
  const size_t at = config.find(kKey);
  int built_for = 0;
  if (at != std::string_view::npos)
    std::from_chars(config.data() + at + kKey.size(), config.data() + config.size(), built_for);
  return std::min(openblas_get_num_procs() + 1,
                  std::clamp(built_for, kFewestSpareBuffers, kMostBuffers));
}

bool CanMapBuffer() {
  void* const space =
      mmap(nullptr, kBufferBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (space == MAP_FAILED) return false;
  munmap(space, kBufferBytes);
  return true;
}

thread_local bool is_caller = false;

// Admits no more callers at once than there are buffers known to be mapped. While there are
// callers, OpenBLAS is set to one thread; the embedder's own setting returns when the last leaves.
class Gate {
 public:
  enum class Ticket { kRefused, kShort, kInLine };

  explicit Gate(int buffers = 0) : buffers_(buffers) {}

  Ticket Enter(bool is_short, int parts);
  void Leave(Ticket ticket);
  int threads() {
    const internal::Lock lock(mutex_);
    return callers_ != 0 ? own_threads_ : openblas_get_num_threads();
  }
  bool uses_openmp() const { return parallelism_ == OPENBLAS_OPENMP; }

  void BeforeFork()
      ABSL_NO_THREAD_SAFETY_ANALYSIS;  // It keeps the mutex until one of the next two.
  void AfterForkInParent() ABSL_NO_THREAD_SAFETY_ANALYSIS;
  // The threads that were waiting do not exist in the child, so it starts afresh.
  void AfterForkInChild() ABSL_NO_THREAD_SAFETY_ANALYSIS { new (this) Gate(buffers_); }
  void Close();

 private:
  struct Waiter {
    internal::Condition wake;
    bool admitted = false;
    Waiter* next = nullptr;
  };

  bool HasRoom() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return pauses_ == 0 && callers_ < buffers_;
  }
  bool HasRoomForLine() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return HasRoom() && from_line_ < max_from_line_;
  }
  void Admit() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void AdmitFromLine() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Keeps new callers out until Resume, and waits for the others to leave.
  void Pause() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Resume() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void MapBuffers(int count) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const int parallelism_ = openblas_get_parallel();
  const int max_callers_ = MaxCallers();
  const int max_from_line_ = std::max(max_callers_ - 1, 1);

  internal::Mutex mutex_;
  int buffers_ ABSL_GUARDED_BY(mutex_);
  int callers_ ABSL_GUARDED_BY(mutex_) = 0;
  int from_line_ ABSL_GUARDED_BY(mutex_) = 0;  // Of the callers, those with Ticket::kInLine.
  int own_threads_ ABSL_GUARDED_BY(mutex_) = 1;
  int pauses_ ABSL_GUARDED_BY(mutex_) = 0;
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
  Waiter* first_ ABSL_GUARDED_BY(mutex_) =
      nullptr;  // The line is served in order, so that no stream starves.
  Waiter* last_ ABSL_GUARDED_BY(mutex_) = nullptr;
  internal::Condition room_;  // For short calls, which do not stand in line.
  internal::Condition left_;  // For Pause.
};

Gate::Ticket Gate::Enter(bool is_short, int parts) {
  const internal::Lock lock(mutex_);
  const int useful = is_short ? max_callers_ : max_from_line_;
  const int wanted = std::min(std::max(parts, callers_ + 1), useful);
  if (buffers_ < wanted && pauses_ == 0) {
    MapBuffers(std::clamp(2 * buffers_, wanted, useful));
  }
  if (closed_ || buffers_ == 0) return Ticket::kRefused;
  if (is_short && buffers_ > max_from_line_) {
    while (!closed_ && !HasRoom()) room_.Wait(mutex_);
    if (closed_) return Ticket::kRefused;
    Admit();
    return Ticket::kShort;
  }
  if (first_ == nullptr && HasRoomForLine()) {
    ++from_line_;
    Admit();
    return Ticket::kInLine;
  }
  Waiter waiter;
  (first_ == nullptr ? first_ : last_->next) = &waiter;
  last_ = &waiter;
  while (!closed_ && !waiter.admitted) waiter.wake.Wait(mutex_);
  return waiter.admitted ? Ticket::kInLine : Ticket::kRefused;
}

void Gate::Admit() {
  if (callers_++ != 0) return;
  own_threads_ = openblas_get_num_threads();
  if (parallelism_ == OPENBLAS_THREAD && own_threads_ != 1) openblas_set_num_threads(1);
}

void Gate::AdmitFromLine() {
  for (; first_ != nullptr && HasRoomForLine(); first_ = first_->next) {
    ++from_line_;
    Admit();
    first_->admitted = true;
    first_->wake.notify_one();
  }
}

void Gate::Leave(Ticket ticket) {
  const internal::Lock lock(mutex_);
  if (ticket == Ticket::kInLine) --from_line_;
  // A number other than 1 was set by the embedder in the meantime, and stays.
  if (--callers_ == 0 && own_threads_ != 1 && parallelism_ == OPENBLAS_THREAD &&
      openblas_get_num_threads() == 1) {
    openblas_set_num_threads(own_threads_);
  }
  AdmitFromLine();
  room_.notify_one();
  if (pauses_ != 0) left_.notify_all();
}

void Gate::Pause() {
  ++pauses_;
  // A signal's handler may fork or exit on a thread that is itself a caller.
  while (callers_ > (is_caller ? 1 : 0)) left_.Wait(mutex_);
}

void Gate::Resume() {
  --pauses_;
  AdmitFromLine();
  room_.notify_all();
}

// OpenBLAS never unmaps a buffer, and maps one only if all that it has are in use. So once `count`
// have been held together, that many callers need no new memory.
void Gate::MapBuffers(int count) {
  if (!CanMapBuffer()) return;
  Pause();
  std::array<void*, kMostBuffers> held;
  int taken = 0;
  for (; taken < count && !closed_ && CanMapBuffer(); ++taken) {
    held[taken] = blas_memory_alloc(0);
    if (held[taken] == nullptr) break;
  }
  std::for_each_n(held.begin(), taken, blas_memory_free);
  buffers_ = std::max(buffers_, taken);
  Resume();
}

void Gate::BeforeFork() {
  mutex_.lock();
  Pause();
}

void Gate::AfterForkInParent() {
  Resume();
  mutex_.unlock();
}

void Gate::Close() {
  const internal::Lock lock(mutex_);
  closed_ = true;
  own_threads_ = 1;
  for (; first_ != nullptr; first_ = first_->next) first_->wake.notify_one();
  room_.notify_all();
  Pause();
}

// It is never destroyed, since steps may run while the process exits.
alignas(Gate) std::byte gate_storage[sizeof(Gate)];
std::atomic<Gate*> gate = nullptr;

Gate& TheGate() {
  // pthread_once, unlike a static's guard, survives a fork in the middle of it.
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, [] {
    gate = new (gate_storage) Gate;
    // OpenBLAS registered its handler when it was loaded, so this one runs before it.
    pthread_atfork([] { gate.load()->BeforeFork(); }, [] { gate.load()->AfterForkInParent(); },
                   [] { gate.load()->AfterForkInChild(); });
  });
  return *gate.load();
}

// This runs after the program's static destructors, which may still wait for products, and before
// OpenBLAS's destructor, which unmaps the buffers.
[[gnu::destructor]] void CloseGate() {
  if (Gate* const opened = gate.load()) opened->Close();
}

template <class T, class F>
bool Call(F gemm, const Gemm<T>& call, int parts) {
  Gate& entrance = TheGate();
  const Gate::Ticket ticket =
      entrance.Enter(int64_t{call.m} * call.k * call.n <= kShortCall, parts);
  if (ticket == Gate::Ticket::kRefused) return false;
  is_caller = true;
  // With OpenMP the number of threads belongs to the calling thread.
  const int openmp_threads =
      entrance.uses_openmp() && omp_get_max_threads != nullptr ? omp_get_max_threads() : 1;
  if (openmp_threads != 1) omp_set_num_threads(1);
  const auto order = [](const BlasMatrix<T>& matrix) {
    return matrix.layout.by_columns ? CblasTrans : CblasNoTrans;
  };
  gemm(CblasRowMajor, order(call.a), order(call.b), call.m, call.n, call.k, 1, call.a.data,
       call.a.layout.leading, call.b.data, call.b.layout.leading, call.adds ? 1 : 0, call.out,
       call.out_leading);
  if (openmp_threads != 1) omp_set_num_threads(openmp_threads);
  is_caller = false;
  entrance.Leave(ticket);
  return true;
}

}  // namespace

bool TryGemm(const Gemm<float>& call, int parts) { return Call(cblas_sgemm, call, parts); }
bool TryGemm(const Gemm<double>& call, int parts) { return Call(cblas_dgemm, call, parts); }

int ThreadsPerProduct() { return TheGate().threads(); }

void PrepareOpenBlas() { TheGate(); }

}  // namespace eagervm::cpu
