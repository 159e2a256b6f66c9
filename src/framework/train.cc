#include "train.h"

#include <eagervm/program.h>

#include <algorithm>
#include <atomic>
#include <memory>
#include <stdexcept>
#include <string>

#include "check.h"

namespace training {
namespace {

constexpr int64_t kReports = 100;

// Shared with the callbacks, which outlive Train if it throws.
struct Log {
  std::vector<float> losses;
  std::atomic<float> latest = 0;
};

// The weights are used but not passed in, so they become the program's parameters.
eagervm::Program CaptureStep(eagervm::Context& context, Mlp& model, const Examples& batch,
                             double learning_rate) {
  const auto step = [&](absl::Span<const Tensor> inputs) {
    return eagervm::Tensors{model.Step({inputs[0], inputs[1]}, learning_rate)};
  };
  return Check(eagervm::Program::Capture(context, {batch.images, batch.labels}, step,
                                         {.name = "training_step"}));
}

}  // namespace

std::vector<float> Train(eagervm::Context& context, Mlp& model, const Examples& examples,
                         const Schedule& schedule, const Progress& progress) {
  if (schedule.batch < 1 || schedule.batch > examples.size()) {
    throw std::invalid_argument("cannot take a batch of " + std::to_string(schedule.batch) +
                                " from " + std::to_string(examples.size()) + " examples");
  }
  eagervm::Vm& vm = context.vm();
  const auto log = std::make_shared<Log>();
  log->losses.resize(schedule.steps);
  const int64_t batches = examples.size() / schedule.batch;
  const int64_t steps_per_report = std::max<int64_t>(schedule.steps / kReports, 1);

  eagervm::Program program;
  for (int64_t step = 0; step < schedule.steps; ++step) {
    const int64_t begin = step % batches * schedule.batch;
    const int64_t end = begin + schedule.batch;
    const Examples batch = {Check(examples.images.Slice(0, begin, end)),
                            Check(examples.labels.Slice(0, begin, end))};
    if (schedule.as_program && !program) {
      program = CaptureStep(context, model, batch, schedule.learning_rate);
    }
    const Tensor loss =
        program ? Check(eagervm::ops::RunProgram(program, {batch.images, batch.labels}))[0]
                : model.Step(batch, schedule.learning_rate);

    // Both callbacks leave errors to Synchronize.
    Check(loss.ReadAsync([log, step](const absl::StatusOr<eagervm::TensorView>& value) {
      if (value.ok()) log->latest = log->losses[step] = *value->As<float>();
    }));
    if (progress && (step + 1) % steps_per_report == 0) {
      Check(vm.SubmitComputeCallback(0, [log, step, progress](const absl::Status& status) {
        if (status.ok()) progress(step + 1, log->latest);
      }));
    }
  }
  Check(vm.Synchronize());
  return std::move(log->losses);
}

}  // namespace training
