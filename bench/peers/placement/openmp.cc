// OpenMP `task depend`. The producer is one of the threads.
#include <memory>

#include "peers/placement/harness.h"

namespace eagervm::bench::placement {
namespace {

[[maybe_unused]] Variable keys[kGraphVariables];  // Only their addresses matter.

struct OpenMp {
  using Tensor = std::shared_ptr<Buffer>;

  // clang-format off
  static void Submit(const Task& task) {
    const Task* const t = &task;
    [[maybe_unused]] const int* const reads = task.reads.data();
    [[maybe_unused]] const int count = task.reads.size();
#pragma omp task depend(inout : keys[t->write]) depend(iterator(i = 0 : count), in : keys[reads[i]])
    RunGraphStep(*t);
  }
  static void Wait() {
#pragma omp taskwait
  }

  static Tensor Leaf() { return std::make_shared<Buffer>(); }
  static Tensor Op(const Tensor& a, const Tensor& b, uint64_t seed) {
    Tensor out = Leaf();
    [[maybe_unused]] Buffer *o = out.get(), *x = a.get(), *y = b.get();
    const Attributes<2> more = {seed};
#pragma omp task depend(out : o[0]) depend(in : x[0], y[0]) firstprivate(out, a, b, more)
    Kernel(*out, *a, *b, more[0]);
    return out;
  }
  // clang-format on
  static uint64_t Read(const Tensor& tensor) {
    Wait();
    return tensor->values[0];
  }
};

}  // namespace
}  // namespace eagervm::bench::placement

int main(int argc, char** argv) {
  using namespace eagervm::bench::placement;
  [[maybe_unused]] const int threads = SetUp(argc, argv);
  OpenMp engine;
  int status = 0;
#pragma omp parallel num_threads(threads)
#pragma omp master
  status = Measure(engine);
  return status;
}
