#pragma once

namespace eagervm::testing {

// Checks that data moves between two ranks, on two GPUs if the machine has `gpus` > 1 and otherwise
// on one. Returns false, having checked nothing, if NCCL is too old to let ranks share a GPU.
bool ShowTraffic(int gpus);

}  // namespace eagervm::testing
