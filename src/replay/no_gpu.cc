#include <fmt/format.h>

#include "replay/gpu.h"

namespace eagervm::replay {

absl::StatusOr<VmOptions> UseGpu(int index) {
  return absl::UnimplementedError(
      fmt::format("cuda:{} cannot be used: this build has no CUDA", index));
}

absl::StatusOr<std::unique_ptr<GpuChecksum>> GpuChecksum::Create(const ChecksumLayout& /*layout*/) {
  return absl::UnimplementedError("this build has no CUDA");
}

}  // namespace eagervm::replay
