#include <stdexcept>
#include <string>

#include "gpu.h"

namespace training {

void UseGpus(int first, int /*count*/, eagervm::ContextOptions& /*options*/) {
  throw std::runtime_error("cuda:" + std::to_string(first) +
                           " cannot be used: this build has no CUDA");
}

}  // namespace training
