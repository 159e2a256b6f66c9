// A Vm with two streams on one device, and one object for each variable of a workload.
#pragma once

#include <eagervm/eagervm.h>

#include <array>
#include <memory>
#include <utility>
#include <vector>

#include "benchmark.h"
#include "workload.h"

namespace eagervm::bench {

// Cheaper than ThrowIfError alone, which is a call into the library.
inline void Require(const absl::Status& status) {
  if (!status.ok()) ThrowIfError(status);
}
template <class T>
T Require(absl::StatusOr<T> result) {
  Require(result.status());
  return *std::move(result);
}

// Where steps run: marked brief, so that the VM thread may run them, or always on workers.
struct Mode {
  const char* name;
  bool brief;
};
inline constexpr Mode kBrief = {"brief", true};
inline constexpr Mode kWorkers = {"workers", false};

// The streams and objects that a workload does not use have each been used once, and are then idle.
// Those that it uses are scattered among them.
struct Layout {
  size_t streams = kStreams;
  size_t objects = kVariables;
  StreamOptions stream_options = {};
  bool pool = false;  // One pool, with a worker for each stream, takes the place of them all.
};

// Its destructor finishes what an exception left in flight, so declare it after all that the steps
// use.
class Rig {
 public:
  Rig(Workload& workload, Device device, VmOptions options = {}, const Layout& layout = {});

  // Changes the workload, while nothing is in flight.
  void Use(Workload& workload) { workload_ = &workload; }

  Vm& vm() { return *vm_; }
  const Stream& stream(const Task& task) const { return streams_[task.stream]; }
  const std::array<Stream, kStreams>& streams() const { return streams_; }
  ObjectRef object(int variable) const { return objects_[variable]; }

  // Submits `step` with the task's operands. `operand` says what stands for a variable.
  template <class Step, class Operand>
  void Submit(const Task& task, Mode mode, Step&& step, Operand operand) {
    std::array<ObjectRef, kMaxReads> reads;
    for (int i = 0; i < task.num_reads; ++i) reads[i] = operand(task.reads[i]);
    Require(vm_->Submit(stream(task),
                        {.name = "task",
                         .reads = Operands(reads.data(), task.num_reads),
                         .writes = {operand(task.write)},
                         .brief = mode.brief},
                        std::forward<Step>(step)));
  }
  template <class Step>
  void Submit(const Task& task, Mode mode, Step&& step) {
    Submit(task, mode, std::forward<Step>(step), [this](int variable) { return object(variable); });
  }
  void Submit(const Task& task, Mode mode) { Submit(task, mode, StepFor(task)); }

  // The step that only runs the task.
  struct PlainStep {
    void operator()() const { workload->Run(*task); }
    Workload* workload;
    const Task* task;
  };
  PlainStep StepFor(const Task& task) { return {workload_, &task}; }

  // Calls `submit` on every task, waits for all the work, and verifies it. Returns the time from
  // the first call to the end of the wait, for each task.
  template <class F>
  double NsPerTask(F submit) {
    const double ns = UnverifiedNsPerTask(submit);
    workload_->VerifyAndReset();
    return ns;
  }
  template <class F>
  double UnverifiedNsPerTask(F submit) {
    const double ns = TimeNs([&] {
      for (const Task& task : workload_->tasks()) submit(task);
      Require(vm_->Synchronize());
    });
    return ns / static_cast<double>(workload_->tasks().size());
  }

  // The same with nothing but the tasks.
  double PlainNsPerTask(Mode mode);

 private:
  Workload* workload_;
  std::unique_ptr<Vm> vm_;
  std::array<Stream, kStreams> streams_;
  std::vector<Object> objects_;  // The workload uses the first kVariables.
};

}  // namespace eagervm::bench
