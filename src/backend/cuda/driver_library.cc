#include "backend/cuda/driver_library.h"

#include <dlfcn.h>

namespace eagervm::cuda {

void* FindDriverFunction(const char* name) {
  static void* const kLibrary = dlopen("libcuda.so.1", RTLD_NOW);
  return kLibrary != nullptr ? dlsym(kLibrary, name) : nullptr;
}

}  // namespace eagervm::cuda
