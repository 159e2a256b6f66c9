#include "backend/cuda/graph_capture.h"

#include <algorithm>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "backend/cuda/last_error.h"
#include "status_macros.h"

namespace eagervm::cuda {
namespace {

absl::StatusOr<Owned<cudaEvent_t>> Mark(cudaStream_t stream) {
  cudaEvent_t handle = nullptr;
  EAGERVM_TRY(
      Check(cudaEventCreateWithFlags(&handle, cudaEventDisableTiming), "cudaEventCreateWithFlags"));
  Owned<cudaEvent_t> event(handle);
  EAGERVM_TRY(Check(cudaEventRecord(handle, stream), "cudaEventRecord"));
  return event;
}

absl::Status Wait(cudaStream_t stream, const Owned<cudaEvent_t>& event) {
  return Check(cudaStreamWaitEvent(stream, event.get(), 0), "cudaStreamWaitEvent");
}

// It has streams of its own: other threads wait for the events of the step's stream, which a
// capture there would forbid. It begins and ends on lane 0.
class Capture {
 public:
  Capture() = default;
  Capture(const Capture&) = delete;
  ~Capture() {
    if (open_) End().IgnoreError();
    TakeLastError();  // That of a kernel that threw.
  }

  absl::Status Begin(int num_lanes);
  absl::StatusOr<Owned<cudaGraph_t>> End();

  cudaStream_t lane(int index) const { return lanes_[index].get(); }
  bool IsInvalidated() const;

 private:
  absl::Status Join();

  std::vector<Owned<cudaStream_t>> lanes_;
  int entered_ = 0;  // How many lanes are in the capture.
  bool open_ = false;
};

absl::Status Capture::Begin(int num_lanes) {
  lanes_.resize(num_lanes);
  for (Owned<cudaStream_t>& owned : lanes_) {
    cudaStream_t stream = nullptr;
    EAGERVM_TRY(Check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking),
                      "cudaStreamCreateWithFlags"));
    owned.reset(stream);
  }
  // Relaxed, since the first use of cuBLAS or of a memory pool allocates.
  EAGERVM_TRY(Check(cudaStreamBeginCapture(lane(0), cudaStreamCaptureModeRelaxed),
                    "cudaStreamBeginCapture"));
  open_ = true;
  EAGERVM_ASSIGN(const Owned<cudaEvent_t> fork, Mark(lane(0)));
  for (entered_ = 1; entered_ < num_lanes; ++entered_) EAGERVM_TRY(Wait(lane(entered_), fork));
  return absl::OkStatus();
}

absl::Status Capture::Join() {
  for (int i = 1; i < entered_; ++i) {
    EAGERVM_ASSIGN(const Owned<cudaEvent_t> end, Mark(lane(i)));
    EAGERVM_TRY(Wait(lane(0), end));
  }
  return absl::OkStatus();
}

absl::StatusOr<Owned<cudaGraph_t>> Capture::End() {
  absl::Status status = Join();
  open_ = false;
  cudaGraph_t handle = nullptr;
  status.Update(Check(cudaStreamEndCapture(lane(0), &handle), "cudaStreamEndCapture"));
  Owned<cudaGraph_t> graph(handle);
  if (!status.ok()) return status;
  return graph;
}

bool Capture::IsInvalidated() const {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  return Check(cudaStreamIsCapturing(lane(0), &status), "cudaStreamIsCapturing").ok() &&
         status == cudaStreamCaptureStatusInvalidated;
}

// A kernel may have ignored the error of its call, so `status` alone does not tell.
absl::Status Outcome(const Capture& capture, Name node, absl::Status status) {
  const std::string name(node.view());
  status.Update(Check(TakeLastError(), (name + ": a CUDA call of the step failed").c_str()));
  if (!capture.IsInvalidated()) return status;
  return absl::FailedPreconditionError(
      name +
      " cannot be captured in a CUDA Graph: its kernel waits for the device or for work "
      "outside the graph, or another thread synchronised the device" +
      (status.ok() ? "" : "; " + std::string(status.message())));
}

}  // namespace

absl::StatusOr<Owned<cudaGraph_t>> CaptureGraph(Device device, absl::Span<const GraphNode> nodes,
                                                DeviceGraph::Enqueue enqueue) {
  int num_lanes = 0;
  std::map<int, Owned<cudaEvent_t>> ends;  // Of the nodes that others wait for.
  for (const GraphNode& node : nodes) {
    num_lanes = std::max(num_lanes, node.lane + 1);
    for (const int earlier : node.waits) ends.try_emplace(earlier);
  }
  Capture capture;
  EAGERVM_TRY(capture.Begin(num_lanes));
  for (int i = 0; i < std::ssize(nodes); ++i) {
    cudaStream_t stream = capture.lane(nodes[i].lane);
    for (const int earlier : nodes[i].waits) EAGERVM_TRY(Wait(stream, ends[earlier]));
    EAGERVM_TRY(Outcome(capture, nodes[i].name, enqueue(i, {device, stream})));
    if (!ends.contains(i)) continue;
    EAGERVM_ASSIGN(ends[i], Mark(stream));
  }
  return capture.End();
}

}  // namespace eagervm::cuda
