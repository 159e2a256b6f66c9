// oneTBB's task_group dependencies. The producer is one of the threads.
#define TBB_PREVIEW_TASK_GROUP_EXTENSIONS 1
#include <tbb/global_control.h>
#include <tbb/task_arena.h>
#include <tbb/task_group.h>

#include <memory>
#include <utility>

#include "peers/placement/harness.h"

namespace eagervm::bench::placement {
namespace {

class Tbb {
 public:
  struct Tensor {
    std::shared_ptr<Buffer> buffer;
    tbb::task_completion_handle writer;
  };

  void Submit(const Task& task) {
    tbb::task_handle handle = group_.defer([&task] { RunGraphStep(task); });
    for (auto& before : edges_.Predecessors(task)) tbb::task_group::set_task_order(before, handle);
    edges_.Record(task, tbb::task_completion_handle(handle));
    group_.run(std::move(handle));
  }
  void Wait() { group_.wait(); }

  static Tensor Leaf() { return {std::make_shared<Buffer>(), {}}; }
  Tensor Op(Tensor& a, Tensor& b, uint64_t seed) {
    Tensor out = Leaf();
    tbb::task_handle handle =
        group_.defer([out = out.buffer, a = a.buffer, b = b.buffer, more = Attributes<2>{seed}] {
          Kernel(*out, *a, *b, more[0]);
        });
    for (Tensor* input : {&a, &b}) {
      if (input->writer) tbb::task_group::set_task_order(input->writer, handle);
    }
    out.writer = handle;
    group_.run(std::move(handle));
    return out;
  }
  uint64_t Read(const Tensor& tensor) {
    Wait();
    return tensor.buffer->values[0];
  }

 private:
  tbb::task_group group_;
  GraphEdges<tbb::task_completion_handle> edges_;
};

}  // namespace
}  // namespace eagervm::bench::placement

int main(int argc, char** argv) {
  using namespace eagervm::bench::placement;
  const int threads = SetUp(argc, argv);
  const tbb::global_control limit(tbb::global_control::max_allowed_parallelism, threads);
  return tbb::task_arena(threads).execute([] {
    Tbb engine;
    return Measure(engine);
  });
}
