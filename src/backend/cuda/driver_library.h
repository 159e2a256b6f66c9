// NVIDIA's driver is not linked, so that a program starts on a machine without one.
#pragma once

namespace eagervm::cuda {

// The driver's function of exactly this name, or null. The simulated runtime defines it too.
void* FindDriverFunction(const char* name);

}  // namespace eagervm::cuda
