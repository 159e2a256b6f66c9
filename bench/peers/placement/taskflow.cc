// Taskflow's dependent async tasks, with the edges worked out by the producer.
#include <memory>
#include <taskflow/taskflow.hpp>

#include "peers/placement/harness.h"

namespace eagervm::bench::placement {
namespace {

class Taskflow {
 public:
  struct Tensor {
    std::shared_ptr<Buffer> buffer;
    tf::AsyncTask writer;
  };

  explicit Taskflow(size_t threads) : executor_(threads) {}

  void Submit(const Task& task) {
    auto& before = edges_.Predecessors(task);
    edges_.Record(task, executor_.silent_dependent_async([&task] { RunGraphStep(task); },
                                                         before.begin(), before.end()));
  }
  void Wait() { executor_.wait_for_all(); }

  static Tensor Leaf() { return {std::make_shared<Buffer>(), {}}; }
  Tensor Op(const Tensor& a, const Tensor& b, uint64_t seed) {
    Tensor out = Leaf();
    std::array<tf::AsyncTask, 2> before;
    auto end = before.begin();
    for (const Tensor* input : {&a, &b}) {
      if (!input->writer.empty()) *end++ = input->writer;
    }
    out.writer = executor_.silent_dependent_async(
        [out = out.buffer, a = a.buffer, b = b.buffer, more = Attributes<2>{seed}] {
          Kernel(*out, *a, *b, more[0]);
        },
        before.begin(), end);
    return out;
  }
  uint64_t Read(const Tensor& tensor) {
    Wait();
    return tensor.buffer->values[0];
  }

 private:
  tf::Executor executor_;
  GraphEdges<tf::AsyncTask> edges_;
};

}  // namespace
}  // namespace eagervm::bench::placement

int main(int argc, char** argv) {
  using namespace eagervm::bench::placement;
  Taskflow engine(SetUp(argc, argv));
  return Measure(engine);
}
