#include "backend/cpu/openblas.h"

#include <cblas.h>
#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <charconv>
#include <condition_variable>
#include <cstdlib>
#include <mutex>
#include <new>
#include <string_view>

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
    const std::lock_guard lock(mutex_);
    return callers_ != 0 ? own_threads_ : openblas_get_num_threads();
  }
  bool uses_openmp() const { return parallelism_ == OPENBLAS_OPENMP; }

  void BeforeFork();
  void AfterForkInParent();
  // The threads that were waiting do not exist in the child, so it starts afresh.
  void AfterForkInChild() { new (this) Gate(buffers_); }
  void Close();

 private:
  struct Waiter {
    std::condition_variable wake;
    bool admitted = false;
    Waiter* next = nullptr;
  };

  bool HasRoom() const { return pauses_ == 0 && callers_ < buffers_; }
  bool HasRoomForLine() const { return HasRoom() && from_line_ < max_from_line_; }
  void Admit();
  void AdmitFromLine();
  // Keeps new callers out until Resume, and waits for the others to leave.
  void Pause(std::unique_lock<std::mutex>& lock);
  void Resume();
  void MapBuffers(int count, std::unique_lock<std::mutex>& lock);

  const int parallelism_ = openblas_get_parallel();
  const int max_callers_ = MaxCallers();
  const int max_from_line_ = std::max(max_callers_ - 1, 1);

  std::mutex mutex_;  // Guards all that follows.
  int buffers_;
  int callers_ = 0;
  int from_line_ = 0;  // Of the callers, those with Ticket::kInLine.
  int own_threads_ = 1;
  int pauses_ = 0;
  bool closed_ = false;
  Waiter* first_ = nullptr;  // The line is served in order, so that no stream starves.
  Waiter* last_ = nullptr;
  std::condition_variable room_;  // For short calls, which do not stand in line.
  std::condition_variable left_;  // For Pause.
};

Gate::Ticket Gate::Enter(bool is_short, int parts) {
  std::unique_lock lock(mutex_);
  const int useful = is_short ? max_callers_ : max_from_line_;
  const int wanted = std::min(std::max(parts, callers_ + 1), useful);
  if (buffers_ < wanted && pauses_ == 0) {
    MapBuffers(std::clamp(2 * buffers_, wanted, useful), lock);
  }
  if (closed_ || buffers_ == 0) return Ticket::kRefused;
  if (is_short && buffers_ > max_from_line_) {
    room_.wait(lock, [this] { return closed_ || HasRoom(); });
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
  waiter.wake.wait(lock, [&] { return closed_ || waiter.admitted; });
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
  const std::lock_guard lock(mutex_);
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

void Gate::Pause(std::unique_lock<std::mutex>& lock) {
  ++pauses_;
  // A signal's handler may fork or exit on a thread that is itself a caller.
  left_.wait(lock, [this] { return callers_ <= (is_caller ? 1 : 0); });
}

void Gate::Resume() {
  --pauses_;
  AdmitFromLine();
  room_.notify_all();
}

// OpenBLAS never unmaps a buffer, and maps one only if all that it has are in use. So once `count`
// have been held together, that many callers need no new memory.
void Gate::MapBuffers(int count, std::unique_lock<std::mutex>& lock) {
  if (!CanMapBuffer()) return;
  Pause(lock);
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
  std::unique_lock lock(mutex_);
  Pause(lock);
  lock.release();
}

void Gate::AfterForkInParent() {
  const std::lock_guard lock(mutex_, std::adopt_lock);
  Resume();
}

void Gate::Close() {
  std::unique_lock lock(mutex_);
  closed_ = true;
  own_threads_ = 1;
  for (; first_ != nullptr; first_ = first_->next) first_->wake.notify_one();
  room_.notify_all();
  Pause(lock);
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
