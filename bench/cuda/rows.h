// The families of GPU benchmarks, and what they share.
#pragma once

#include <eagervm/cuda/backend.h>

#include "benchmark.h"
#include "rig.h"

namespace eagervm::bench {

void AddLaunchRows(Benchmarks& all);
void AddThroughputRows(Benchmarks& all);
void AddTensorRows(Benchmarks& all);  // Only in a build with the tensor library.

VmOptions GpuOptions();

inline void RequireCuda(cudaError_t error, const char* what) {
  if (error != cudaSuccess) Require(cuda::Check(error, what));
}

// A stream on the current GPU that no Vm knows of.
class BareStream {
 public:
  BareStream() {
    RequireCuda(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking),
                "cudaStreamCreateWithFlags");
  }
  BareStream(const BareStream&) = delete;
  BareStream& operator=(const BareStream&) = delete;
  ~BareStream() { cuda::Check(cudaStreamDestroy(stream_), "cudaStreamDestroy").IgnoreError(); }

  cudaStream_t get() const { return stream_; }
  void Synchronize() const { RequireCuda(cudaStreamSynchronize(stream_), "cudaStreamSynchronize"); }

 private:
  cudaStream_t stream_ = nullptr;
};

}  // namespace eagervm::bench
