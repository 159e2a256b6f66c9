// The check that a random program gives the same bits captured as eager, on any devices.
#pragma once

#include <eagervm/program.h>

#include <string>
#include <vector>

namespace eagervm::testing {

struct Outcomes {
  int healthy = 0;
  int poisoned = 0;
};

struct RandomProgramOptions {
  // With one, every operator of the program is on it. With more there are copies between them.
  std::vector<Device> devices = {Device::Cpu(0), Device::Cpu(1)};
  RunOptions run = {};
  bool collectives = true;  // And global tensors, if there are several devices.
  int length = 30;          // In steps, each of a few operators.
  int runs = 6;             // Some repeat the inputs of the one before.
  int64_t large_side = 48;  // Of the largest inputs, on which few operators are brief.
  bool pools = false;       // Whether the extra streams are pools.
  // If set, some operators fail, the same results must be poisoned, and results are counted here.
  Outcomes* failures = nullptr;
};

// Calls a function again and again, between other eager work, on inputs of changing sizes, strides
// and overlap, and does the same with its program. Returns the first difference and the program's
// text, or nothing. Throws if a call fails.
std::string CompareRandomProgram(Context& context, unsigned seed,
                                 const RandomProgramOptions& options = {});

}  // namespace eagervm::testing
