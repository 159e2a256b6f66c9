// The simulated NCCL notices each breach.
#include <array>
#include <thread>

#include "cuda/nccl/scenes.h"
#include "cuda/sim/sim.h"

namespace eagervm::testing {
namespace {

// Two GPUs, each with two streams, some memory and a communicator of each of two ids.
struct Scene {
  Scene() {
    for (int gpu = 1; gpu >= 0; --gpu) {
      cudaSetDevice(gpu);
      for (cudaStream_t& stream : streams[gpu])
        cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
      cudaMalloc(&memory[gpu], 64);
    }
  }
  ~Scene() {
    for (ncclComm_t comm : {one[0], one[1], two[0], two[1]}) {
      if (comm != nullptr) ncclCommAbort(comm);
    }
    for (const int gpu : {0, 1}) {
      for (cudaStream_t stream : streams[gpu]) {
        cudaStreamSynchronize(stream);
        cudaStreamDestroy(stream);
      }
      cudaFree(memory[gpu]);
    }
  }

  ncclResult_t Sum(ncclComm_t comm, int gpu, size_t count = 1, int stream = 0) const {
    return ncclAllReduce(memory[gpu], memory[gpu], count, ncclUint8, ncclSum, comm,
                         streams[gpu][stream]);
  }
  // Makes the call in a group, and polls it to its end.
  static void Launch(ncclComm_t comm, absl::FunctionRef<void()> call) {
    ncclGroupStart();
    call();
    for (ncclResult_t state = ncclGroupEnd(); state == ncclInProgress;)
      ncclCommGetAsyncError(comm, &state);
  }
  void LaunchSum(ncclComm_t comm, int gpu, size_t count = 1, int stream = 0) const {
    Launch(comm, [&] { Sum(comm, gpu, count, stream); });
  }
  unsigned char FirstByte(int gpu) const {
    cudaStreamSynchronize(streams[gpu][0]);
    return *memory[gpu];
  }
  void Expect(std::string_view part, Site site = Site::Current()) {
    ExpectContains(catcher.Take(), part, site);
  }

  sim::BreachCatcher catcher;
  std::vector<ncclComm_t> one = NewComms(2), two = NewComms(2);
  std::array<std::array<cudaStream_t, 2>, 2> streams = {};
  std::array<char*, 2> memory = {};
};

TEST_CASE_METHOD(Scene, "ranks must issue in one order across communicators", "[rules]") {
  LaunchSum(one[0], 0);
  LaunchSum(two[1], 1);
  Expect("different orders");
}

TEST_CASE_METHOD(Scene, "calls that do not match give garbage and no error", "[rules]") {
  const int before = fake::Count().mismatches;
  LaunchSum(one[0], 0, 1);
  LaunchSum(one[1], 1, 2);
  CHECK(FirstByte(0) == fake::kGarbageByte);
  CHECK(fake::Count().mismatches == before + 1);
}

TEST_CASE_METHOD(Scene, "the peer of an aborted kernel gets garbage and no error", "[rules]") {
  LaunchSum(one[0], 0);
  AwaitKernels(1);
  ncclCommAbort(std::exchange(one[0], nullptr));
  AwaitKernels(0);
  LaunchSum(one[1], 1);
  CHECK(FirstByte(1) == fake::kGarbageByte);
  ncclResult_t state = ncclInternalError;
  ncclCommGetAsyncError(one[1], &state);
  CHECK(state == ncclSuccess);
}

TEST_CASE_METHOD(Scene, "communicators that share a GPU need an order on it", "[rules]") {
  LaunchSum(one[0], 0);
  LaunchSum(two[0], 0, 1, /*stream=*/1);
  AwaitKernels(2);
  Expect("nothing orders");
}

TEST_CASE_METHOD(Scene, "a thread that drives several ranks needs a group", "[rules]") {
  Sum(one[0], 0);
  Expect("needs a group");
}

TEST_CASE_METHOD(Scene, "no other thread may issue or abort during a call", "[rules]") {
  Launch(one[0], [&] {
    Sum(one[0], 0);
    std::thread([&] { LaunchSum(two[0], 0); }).join();
    Expect("another thread is issuing");
    std::thread([&] { ncclCommAbort(one[0]); }).join();
    Expect("under way");
  });
}

TEST_CASE_METHOD(Scene, "nothing is enqueued until it has been polled to success", "[rules]") {
  ncclGroupStart();
  Sum(one[0], 0);
  CHECK(ncclGroupEnd() == ncclInProgress);
  CHECK(cudaStreamQuery(streams[0][0]) == cudaSuccess);
  LaunchSum(one[0], 0);
  Expect("has not been polled");
}

TEST_CASE_METHOD(Scene, "buffers must be on the GPU, and apart or exactly in place", "[rules]") {
  char* data = memory[1];
  cudaStream_t stream = streams[1][0];
  Launch(one[1], [&] {
    ncclAllReduce(data, data + 1, 4, ncclUint8, ncclSum, one[1], stream);
    Expect("not in place");
    ncclAllGather(data, data, 4, ncclUint8, one[1], stream);
    Expect("not in place");
    ncclReduceScatter(data, data, 4, ncclUint8, ncclSum, one[1], stream);
    Expect("not in place");
    CHECK(ncclAllGather(data + 4, data, 4, ncclUint8, one[1], stream) == ncclSuccess);
    CHECK(ncclReduceScatter(data, data + 4, 4, ncclUint8, ncclSum, one[1], stream) == ncclSuccess);
    ncclSend(memory[0], 4, ncclUint8, 0, one[1], stream);
    Expect("not on the communicator's GPU");
    ncclSend(data, 4, ncclNumTypes, 0, one[1], stream);
    Expect("no such type");
  });
}

TEST_CASE_METHOD(Scene, "an error needs an abort, and nothing may follow that", "[rules]") {
  fake::FailCommunicators(0, ncclSystemError);
  ncclCommDestroy(one[0]);
  Expect("needs an abort");
  ncclComm_t comm = std::exchange(one[0], nullptr);
  CHECK(ncclCommAbort(comm) == ncclSuccess);
  ncclResult_t state = ncclSuccess;
  ncclCommGetAsyncError(comm, &state);
  Expect("has begun");
}

TEST_CASE_METHOD(Scene, "a GPU takes one rank, and a blocking one no abort", "[rules]") {
  ncclComm_t comms[2] = {};
  const int devices[] = {0, 0};
  ncclCommInitAll(comms, 2, devices);
  Expect("two ranks are on one GPU");
  ncclCommAbort(comms[0]);
  Expect("non-blocking");
  ncclCommDestroy(comms[0]);
}

}  // namespace
}  // namespace eagervm::testing
