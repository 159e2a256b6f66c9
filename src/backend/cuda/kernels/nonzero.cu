// nonzero: the one kernel whose step waits for the device, to learn the output's shape.
#include <thrust/iterator/counting_iterator.h>

#include <cub/device/device_select.cuh>
#include <numeric>
#include <vector>

#include "backend/cuda/kernels/kernels.h"
#include "backend/cuda/kernels/launch.cuh"
#include "backend/cuda/watch.h"

namespace eagervm::cuda {
namespace {

struct IsSet {
  __device__ bool operator()(int position) const { return mask[position] != 0; }
  const uint8_t* mask;
};

// From positions in a chunk to rows of indices.
struct Unravel {
  __device__ void operator()(int64_t row) const {
    int64_t position = chunk_begin + positions[row];
    for (int axis = rank - 1; axis >= 0; --axis) {
      out[row * rank + axis] = position % shape[axis];
      position /= shape[axis];
    }
  }
  int64_t* out;
  const int* positions;
  int64_t chunk_begin;
  int rank;
  int64_t shape[kMaxRank];
};

// Unlike a copy to pageable memory, this neither spins nor waits inside the driver's lock.
absl::Status Drain(cudaStream_t stream) {
  cudaEvent_t event = nullptr;
  absl::Status status =
      Check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming | cudaEventBlockingSync),
            "cudaEventCreateWithFlags");
  if (!status.ok()) return status;
  status = Check(cudaEventRecord(event, stream), "cudaEventRecord");
  if (status.ok()) status = Await(event);
  status.Update(Check(cudaEventDestroy(event), "cudaEventDestroy"));
  return status;
}

int64_t ChunksOf(int64_t size) { return (size + kNonzeroChunk - 1) / kNonzeroChunk; }

// The chunk of a mask that begins at `begin`.
struct Chunk {
  Chunk(void* mask, int64_t mask_size, int64_t begin)
      : data(static_cast<uint8_t*>(mask) + begin),
        size(std::min(int64_t{kNonzeroChunk}, mask_size - begin)) {}

  TensorView view() const { return {data, DType::kBool, DimSpan(&size, 1), DimSpan(&stride, 1)}; }

  uint8_t* data;
  int64_t size;
  int64_t stride = 1;
};

// CUB tells its need only with a device current. It keeps a few words for each tile of some hundred
// elements, so this is ample.
size_t MaxSelectBytes(int64_t size) { return 4096 + size / 4; }

// Counts the hits of each chunk into `counters`, which are on the device, and waits for them.
absl::StatusOr<std::vector<int64_t>> Count(const Step& step, void* mask, int64_t size,
                                           int64_t* counters) {
  std::vector<int64_t> hits(ChunksOf(size));
  absl::Status status;
  for (int64_t i = 0; i < ChunksOf(size) && status.ok(); ++i) {
    status = Sum(step, counters + i, Chunk(mask, size, i * kNonzeroChunk).view(), {});
  }
  if (status.ok()) status = Drain(step.stream());
  if (status.ok()) {
    status = Check(cudaMemcpyAsync(hits.data(), counters, hits.size() * sizeof(int64_t),
                                   cudaMemcpyDefault, step.stream()),
                   "cudaMemcpyAsync");
  }
  if (status.ok()) status = Check(cudaStreamSynchronize(step.stream()), "cudaStreamSynchronize");
  if (!status.ok()) return status;
  return hits;
}

absl::Status Select(Step step, int* positions, const Chunk& chunk, int64_t* counter) {
  size_t bytes = 0;
  const auto select = [&](void* storage) {
    return Check(
        cub::DeviceSelect::If(storage, bytes, thrust::counting_iterator<int>(0), positions, counter,
                              static_cast<int>(chunk.size), IsSet{chunk.data}, step.stream()),
        "cub::DeviceSelect::If");
  };
  if (absl::Status status = select(nullptr); !status.ok()) return status;  // Only sets `bytes`.
  const absl::StatusOr<char*> storage = step.Scratch<char>(bytes);
  return storage.ok() ? select(*storage) : storage.status();
}

// It works on a contiguous mask, so that CUB's large kernel is compiled once and not for each type.
absl::Status Nonzero(const KernelArgs& args) {
  Step step(args);
  const TensorView& x = args.inputs[0];
  const int64_t size = x.numel();
  if (size == 0) return args.resolve(0, {0, x.rank()});
  const absl::StatusOr<void*> mask = CopyToScratch(step, x, DType::kBool);
  if (!mask.ok()) return mask.status();
  const absl::StatusOr<int64_t*> counters = step.Scratch<int64_t>(ChunksOf(size));
  if (!counters.ok()) return counters.status();
  const absl::StatusOr<int*> positions = step.Scratch<int>(Chunk(*mask, size, 0).size);
  if (!positions.ok()) return positions.status();
  const absl::StatusOr<std::vector<int64_t>> hits = Count(step, *mask, size, *counters);
  if (!hits.ok()) return hits.status();
  absl::Status status = args.resolve(0, {std::reduce(hits->begin(), hits->end()), x.rank()});
  if (!status.ok() || args.outputs[0].numel() == 0) return status;

  Unravel unravel = {args.outputs[0].As<int64_t>(), *positions, 0, x.rank(), {}};
  std::copy(x.shape.begin(), x.shape.end(), unravel.shape);
  for (const int64_t count : *hits) {
    if (count != 0)
      status = Select(step, *positions, Chunk(*mask, size, unravel.chunk_begin), *counters);
    if (status.ok()) status = ForEachIndex(step.stream(), count, unravel);
    if (!status.ok()) break;
    unravel.out += count * x.rank();
    unravel.chunk_begin += kNonzeroChunk;
  }
  return status;
}

}  // namespace

size_t NonzeroScratch(const OperatorArgs& args) {
  const int64_t size = args.inputs[0].numel();
  if (size == 0) return 0;
  const Chunk largest(nullptr, size, 0);
  const size_t borrowed =
      std::max(SumOrMaxScratch(largest.view(), {}), ScratchBytes(MaxSelectBytes(largest.size)));
  return ScratchBytes(size) + ScratchBytes(ChunksOf(size) * sizeof(int64_t)) +
         ScratchBytes(largest.size * sizeof(int)) + borrowed;
}

void AddNonzeroKernels(KernelTable& kernels) {
  kernels.Add("nonzero", AllTypes(), []<class T>(const KernelArgs& args) { return Nonzero(args); });
}

}  // namespace eagervm::cuda
