// Errors, and whether a device can be used.
#include "backend/cuda/device.h"

#include <fmt/format.h>

#include <utility>

#include "backend/cuda/last_error.h"

namespace eagervm::cuda {
namespace {

thread_local FlagSource* flag_source = nullptr;

absl::StatusCode CodeOf(cudaError_t error) {
  switch (error) {
    case cudaErrorMemoryAllocation:
      return absl::StatusCode::kResourceExhausted;
    case cudaErrorInvalidValue:
    case cudaErrorInvalidConfiguration:
    case cudaErrorInvalidResourceHandle:
      return absl::StatusCode::kInvalidArgument;
    default:
      return absl::StatusCode::kInternal;
  }
}

}  // namespace

absl::Status Check(cudaError_t error, const char* what) {
  if (error == cudaSuccess) return absl::OkStatus();
  TakeLastError();
  return {CodeOf(error),
          fmt::format("{}: {} ({})", what, cudaGetErrorString(error), cudaGetErrorName(error))};
}

absl::Status CheckDevice(int index) {
  const CallScope calls;
  if (!calls.status().ok()) return calls.status();
  int count = 0;
  const cudaError_t error = cudaGetDeviceCount(&count);
  WatchExit();
  if (error == cudaSuccess && index >= 0 && index < count) return absl::OkStatus();
  const absl::Status failure = Check(error, "cudaGetDeviceCount");
  const auto say = [index](const std::string& why) {
    return fmt::format("cuda:{} cannot be used: {}", index, why);
  };
  if (error == cudaSuccess || error == cudaErrorNoDevice) {
    return absl::NotFoundError(
        say(count == 1 ? "there is only cuda:0" : fmt::format("there are {} GPUs", count)));
  }
  if (error == cudaErrorInsufficientDriver || error == cudaErrorStubLibrary) {
    return absl::UnavailableError(
        say(fmt::format("there is no NVIDIA driver, or none for CUDA {}", CUDART_VERSION / 1000)));
  }
  return absl::UnavailableError(say(std::string(failure.message())));
}

FlagSource* FlagSource::Current() { return flag_source; }
FlagSource::FlagSource() : outer_(std::exchange(flag_source, this)) {}
FlagSource::~FlagSource() { flag_source = outer_; }

}  // namespace eagervm::cuda
