// eagervm through its public API, on two host streams, or with POOL=1 on a pool of two workers.
// BRIEF=0 leaves every step to the workers. The first never is brief, so a run also shows how soon
// the others get back to their fast path.
#include <eagervm/eagervm.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <vector>

#include "peers/harness.h"

namespace eagervm::bench {
namespace {

class EagerVm final : public Contender {
 public:
  EagerVm() {
    if (Setting("POOL", 0) != 0) {
      streams_.fill(vm_->NewPool(Device::Cpu(), {.workers = kStreams}).value());
    } else {
      for (Stream& stream : streams_) stream = vm_->NewStream(Device::Cpu()).value();
    }
    for (Object& object : objects_) object = vm_->NewObject();
  }

  void Submit(std::span<const Task> tasks) override {
    for (const Task& task : tasks) {
      std::array<ObjectRef, kMaxReads> reads;
      for (int i = 0; i < task.num_reads; ++i) reads[i] = objects_[task.reads[i]];
      ExitOnError(vm_->Submit(streams_[task.stream],
                              {.name = "task",
                               .reads = Operands(reads.data(), task.num_reads),
                               .writes = {objects_[task.write]},
                               .brief = brief_ && task.id != 0},
                              [&task] { RunStep(task); }));
    }
  }
  void Wait() override { ExitOnError(vm_->Synchronize()); }

 private:
  // Unwinding would destroy the tasks that are in flight.
  static void ExitOnError(const absl::Status& status) {
    if (status.ok()) return;
    std::fprintf(stderr, "%s\n", status.ToString().c_str());
    std::_Exit(1);
  }

  const bool brief_ = Setting("BRIEF", 1) != 0;
  const std::unique_ptr<Vm> vm_ = Vm::Create().value();
  std::array<Stream, kStreams> streams_;
  std::vector<Object> objects_ = std::vector<Object>(kVariables);
};

}  // namespace
}  // namespace eagervm::bench

int main(int argc, char** argv) {
  eagervm::bench::EagerVm contender;
  return MeasureContender(contender, argc, argv);
}
