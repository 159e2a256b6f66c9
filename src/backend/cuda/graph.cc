// A plan's executable graphs, and their kernels' failure flags.
#include "backend/cuda/graph.h"

#include <algorithm>
#include <list>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "backend/cuda/device.h"
#include "backend/cuda/graph_capture.h"
#include "reworded.h"
#include "status_macros.h"

namespace eagervm::cuda {
namespace {

// A graph keeps its kernels' arguments, but each launch has its own failure flags. So the kernels
// set these words on the device, which are cleared before a launch and copied out after it. All
// launches are on one stream, so they can share them.
class FlagWords {
 public:
  // Each capture asks for them in order, from 0.
  absl::StatusOr<int*> Provide(size_t index, cudaStream_t stream) {
    if (index == pages_.size() * kWordsInPage) {
      void* page = nullptr;
      EAGERVM_TRY(Check(cudaMallocAsync(&page, kPageBytes, stream), "cudaMallocAsync"));
      pages_.push_back(static_cast<int*>(page));
    }
    return At(index);
  }
  int* At(size_t index) const { return pages_[index / kWordsInPage] + index % kWordsInPage; }

  absl::Status Clear(cudaStream_t stream) const {
    for (int* page : pages_)
      EAGERVM_TRY(Check(cudaMemsetAsync(page, 0, kPageBytes, stream), "cudaMemsetAsync"));
    return absl::OkStatus();
  }

  bool empty() const { return pages_.empty(); }
  // For memory from cudaMallocAsync, cudaFree does not wait for the device.
  void Free() {
    for (int* page : std::exchange(pages_, {})) Check(cudaFree(page), "cudaFree").IgnoreError();
  }

 private:
  static constexpr size_t kWordsInPage = 128;
  static constexpr size_t kPageBytes = kWordsInPage * sizeof(int);

  std::vector<int*> pages_;
};

struct CapturedFlags final : FlagSource {
  CapturedFlags(FlagWords& graph_words, cudaStream_t launch_stream)
      : words(graph_words), stream(launch_stream) {}

  absl::StatusOr<int*> NewFlag(absl::Status error) override {
    EAGERVM_ASSIGN(int* word, words.Provide(errors.size(), stream));
    errors.push_back(
        internal::Reworded(error, std::string(node.view()) + ": " + std::string(error.message())));
    return word;
  }

  FlagWords& words;
  const cudaStream_t stream;
  Name node;  // That is being captured.
  std::vector<absl::Status> errors;
};

class CudaGraph final : public DeviceGraph {
 public:
  CudaGraph(int device, std::vector<GraphNode> nodes) : device_(device), nodes_(std::move(nodes)) {}
  ~CudaGraph() override;

  absl::Status Launch(const StepContext& context, absl::Span<const uint64_t> key,
                      Enqueue enqueue) override;

 private:
  struct Executable {
    std::vector<uint64_t> key;
    Owned<cudaGraphExec_t> graph;
    std::vector<absl::Status> errors;  // By flag word.
  };

  absl::StatusOr<Executable> Build(const StepContext& context, Enqueue enqueue);
  absl::StatusOr<Owned<cudaGraphExec_t>> Instantiate(cudaGraph_t graph);

  const int device_;
  const std::vector<GraphNode> nodes_;
  std::list<Executable> cache_;  // The most recently used first.
  FlagWords words_;
};

CudaGraph::~CudaGraph() {
  if (cache_.empty() && words_.empty()) return;
  const DeviceScope scope(device_);
  if (scope.status().ok()) {
    cache_.clear();
    words_.Free();
  }
  // What is left, CUDA must not be called for.
  for (Executable& executable : cache_) std::ignore = executable.graph.release();
}

absl::Status CudaGraph::Launch(const StepContext& context, absl::Span<const uint64_t> key,
                               Enqueue enqueue) {
  const auto found =
      std::ranges::find_if(cache_, [key](const Executable& cached) { return cached.key == key; });
  if (found != cache_.end()) {
    cache_.splice(cache_.begin(), cache_, found);
  } else {
    EAGERVM_ASSIGN(Executable built, Build(context, enqueue));
    built.key.assign(key.begin(), key.end());
    cache_.push_front(std::move(built));
  }
  const Executable& executable = cache_.front();
  cudaStream_t stream = StreamOf(context);
  EAGERVM_TRY(words_.Clear(stream));
  EAGERVM_TRY(Check(cudaGraphLaunch(executable.graph.get(), stream), "cudaGraphLaunch"));
  for (size_t i = 0; i < executable.errors.size(); ++i) {
    EAGERVM_ASSIGN(int* flag, FailureFlag(executable.errors[i]));
    EAGERVM_TRY(
        Check(cudaMemcpyAsync(flag, words_.At(i), sizeof(int), cudaMemcpyDeviceToHost, stream),
              "cudaMemcpyAsync"));
  }
  return absl::OkStatus();
}

absl::StatusOr<CudaGraph::Executable> CudaGraph::Build(const StepContext& context,
                                                       Enqueue enqueue) {
  CapturedFlags flags(words_, StreamOf(context));
  const auto enqueue_with_flags = [&](int node, const StepContext& lane) {
    flags.node = nodes_[node].name;
    return enqueue(node, lane);
  };
  EAGERVM_ASSIGN(const Owned<cudaGraph_t> graph,
                 CaptureGraph(context.device, nodes_, enqueue_with_flags));
  EAGERVM_ASSIGN(Owned<cudaGraphExec_t> executable, Instantiate(graph.get()));
  return Executable{{}, std::move(executable), std::move(flags.errors)};
}

// Makes room in the cache too. Neither updating nor destroying a graph affects its queued launches.
absl::StatusOr<Owned<cudaGraphExec_t>> CudaGraph::Instantiate(cudaGraph_t graph) {
  if (cache_.size() == kMaxExecutableGraphs) {
    Owned<cudaGraphExec_t> oldest = std::move(cache_.back().graph);
    cache_.pop_back();
    // Much the cheaper way, but CUDA may refuse it: for a custom kernel's memory nodes, say.
    cudaGraphExecUpdateResultInfo info = {};
    if (Check(cudaGraphExecUpdate(oldest.get(), graph, &info), "cudaGraphExecUpdate").ok())
      return oldest;
  }
  cudaGraphExec_t executable = nullptr;
  EAGERVM_TRY(Check(cudaGraphInstantiate(&executable, graph, 0), "cudaGraphInstantiate"));
  return Owned<cudaGraphExec_t>(executable);
}

class CudaGraphBackend final : public GraphBackend {
 public:
  Name device_type() const override { return Device::Cuda().type(); }
  std::unique_ptr<DeviceGraph> NewGraph(int device_index, std::vector<GraphNode> nodes) override {
    return std::make_unique<CudaGraph>(device_index, std::move(nodes));
  }
};

}  // namespace

std::shared_ptr<GraphBackend> NewGraphBackend() { return std::make_shared<CudaGraphBackend>(); }

}  // namespace eagervm::cuda
