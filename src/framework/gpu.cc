#include "gpu.h"

#include <eagervm/cuda/backend.h>
#include <eagervm/cuda/tensor.h>

#include <stdexcept>
#include <string>

#include "check.h"
#include "relu_backward_launch.h"

namespace training {
namespace {

namespace cuda = eagervm::cuda;

absl::Status ReluBackwardKernel(const eagervm::KernelArgs& args) {
  return cuda::Check(LaunchReluBackward(cuda::StreamOf(args.context), args.inputs[0].As<float>(),
                                        args.inputs[1].As<float>(), args.outputs[0].As<float>(),
                                        args.outputs[0].numel()),
                     "relu_backward");
}

}  // namespace

void UseGpus(int first, int count, eagervm::ContextOptions& options) {
  for (int i = 0; i < count; ++i) {
    const absl::Status status = cuda::CheckDevice(first + i);
    if (!status.ok()) throw std::runtime_error(std::string(status.message()));
  }
  // A thread starts on GPU 0, which would get a context of some hundred MiB for nothing.
  Check(cuda::Check(cudaSetDevice(first), "cudaSetDevice"));
  options.vm.on_thread_start = [first](const std::string&) {
    cuda::Check(cudaSetDevice(first), "cudaSetDevice").IgnoreError();
  };

  cuda::AddTo(options);
  for (eagervm::OperatorDef& op : options.operators) {
    if (op.name == "relu_backward") {
      op.kernels.push_back({"cuda", {eagervm::DType::kF32}, ReluBackwardKernel});
    }
  }
}

}  // namespace training
