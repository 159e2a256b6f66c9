// Steps as a framework writes them: large, and with captures to move and destroy.
#include <fmt/format.h>

#include "rig.h"

namespace eagervm::bench::large_steps {
namespace {

// The destructor reports the output, so the sum is right only if each step is destroyed once, after
// it has run.
template <size_t Bytes>
class Step {
 public:
  Step(Workload& workload, const Task& task, uint64_t& sum) : workload_(&workload), sum_(&sum) {
    payload_.fill(task.id);
  }
  Step(Step&& other) noexcept
      : workload_(other.workload_),
        sum_(std::exchange(other.sum_, nullptr)),
        output_(other.output_),
        payload_(other.payload_) {}
  ~Step() {
    if (sum_ != nullptr) *sum_ += output_;
  }

  // Finds its task by the last word, which a short copy would lose.
  void operator()() { output_ = workload_->Run(workload_->tasks().at(payload_.back())); }

 private:
  Workload* workload_;
  uint64_t* sum_;  // Needs no lock in a chain: a step is destroyed before it counts as finished.
  uint64_t output_ = 0;
  std::array<uint64_t, (Bytes - 2 * sizeof(void*)) / sizeof(uint64_t) - 1> payload_;
};

template <size_t Bytes>
Samples Measure(const Effort& effort, Mode mode) {
  static_assert(sizeof(Step<Bytes>) == Bytes);
  Workload workload(kChain, effort.tasks);
  uint64_t seen = 0;
  Rig rig(workload, effort.device);
  return Repeat(effort, [&] {
    const double ns = rig.NsPerTask(
        [&](const Task& task) { rig.Submit(task, mode, Step<Bytes>(workload, task, seen)); });
    workload.VerifyOutputSum(std::exchange(seen, 0));
    return ns;
  });
}

template <size_t Bytes>
void AddSize(Benchmarks& all) {
  for (const Mode mode : {kBrief, kWorkers}) {
    all.push_back({fmt::format("step/{}_bytes/{}", Bytes, mode.name), "ns/task",
                   [=](const Effort& effort) { return Measure<Bytes>(effort, mode); }});
  }
}

}  // namespace

void Add(Benchmarks& all) {
  AddSize<64>(all);
  AddSize<512>(all);
}

}  // namespace eagervm::bench::large_steps
