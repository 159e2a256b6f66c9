// The training loop.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "mlp.h"

namespace training {

struct Schedule {
  int64_t batch = 64;
  double learning_rate = 0.1;
  int64_t steps = 937;
  bool as_program = false;  // Captures the step once, and submits each as one operator.
};

// Is told how many steps have finished, and a recent loss. Runs on a thread of rank 0's Vm.
using Progress = std::function<void(int64_t steps, float loss)>;

// Takes whole batches in order, again and again, and returns each step's loss. Waits once, at the
// end.
std::vector<float> Train(eagervm::Context& context, Mlp& model, const Examples& examples,
                         const Schedule& schedule, const Progress& progress = nullptr);

}  // namespace training
