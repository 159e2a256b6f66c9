// The life of a communicator.
#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <utility>

#include "cuda/nccl/sim/state.h"

namespace eagervm::sim::nccl {
namespace {

ncclResult_t CheckLive(const char* function, ncclComm_t comm) {
  if (comm == nullptr) return Refuse(function, "the communicator is null", ncclInvalidArgument);
  return comm->gone ? Refuse(function, "its abort or destruction has begun") : ncclSuccess;
}

ncclResult_t Add(ncclComm_t* made, const ncclUniqueId& id, int size, int rank, int device,
                 bool blocking) {
  State& state = TheState();
  World& world = state.worlds[std::string(id.internal, sizeof id.internal)];
  if (id.internal[0] == 0) return Refuse("ncclCommInit", "ncclGetUniqueId did not make this id");
  if (world.comms.empty()) world.comms.resize(size);
  if (std::ssize(world.comms) != size || rank < 0 || rank >= size || world.comms[rank] != nullptr) {
    return Refuse("ncclCommInit", "the size or the rank does not fit the other ranks'");
  }
  if (std::ranges::any_of(world.comms, [&](ncclComm_t c) { return c && c->device == device; })) {
    const char* enabled =
        std::getenv("NCCL_MULTI_RANK_GPU_ENABLE");  // NOLINT(concurrency-mt-unsafe)
    if (enabled == nullptr || *enabled != '1' || state.version < NCCL_VERSION(2, 30, 0)) {
      return Refuse("ncclCommInit", "two ranks are on one GPU");
    }
    world.shares_gpu = true;
  }
  *made = world.comms[rank] = &state.comms.emplace_back(ncclComm{&world, rank, device, blocking});
  ++state.counters.live;
  return ncclSuccess;
}

ncclResult_t Start(ncclComm_t comm) {
  if (comm->blocking) return ncclSuccess;
  comm->polls_left = kPolls;
  if (open_group.depth == 0) return ncclInProgress;
  open_group.in_progress = true;
  return ncclSuccess;
}

void Leave(ncclComm_t comm) {
  comm->gone = comm->world->deserted = true;
  comm->pending.clear();
  for (auto& [device, gpu] : TheState().gpus) {
    for (auto& [other, worlds] : gpu.ahead) std::erase(worlds, comm->world);
  }
}

ncclResult_t Ask(const char* function, ncclComm_t comm, int* answer, int (*get)(const ncclComm&)) {
  const Lock lock(TheState().mutex);
  if (const ncclResult_t error = CheckReady(function, comm)) return error;
  *answer = get(*comm);
  return ncclSuccess;
}

}  // namespace

State& TheState() {
  static auto* const kState = new State;  // Never destroyed: an abort may outlive main.
  return *kState;
}

ncclResult_t Refuse(const char* function, const std::string& why, ncclResult_t error) {
  Breach(function + (": " + why));
  return error;
}

ncclResult_t CheckReady(const char* function, ncclComm_t comm) {
  if (const ncclResult_t error = CheckLive(function, comm)) return error;
  if (comm->error != ncclSuccess) return comm->error;
  return comm->polls_left == 0 ? ncclSuccess
                               : Refuse(function, "an earlier call has not been polled to success");
}

void SetFaults(int device, const Faults& faults) {
  const Lock lock(TheState().mutex);
  TheState().gpus[device].faults = faults;
  TheState().changed.notify_all();
}

void FailCommunicators(int device, ncclResult_t error, bool kernels_leave) {
  const Lock lock(TheState().mutex);
  for (ncclComm& comm : TheState().comms) {
    if (comm.device != device || comm.gone) continue;
    comm.error = error;
    comm.kernels_leave = kernels_leave;
  }
  TheState().changed.notify_all();
}

int SetVersion(int version) {
  const Lock lock(TheState().mutex);
  return std::exchange(TheState().version, version);
}

Counters Count() {
  const Lock lock(TheState().mutex);
  Counters counters = TheState().counters;
  for (const ncclComm& comm : TheState().comms) {
    counters.connecting += static_cast<int>(comm.pending.size());
  }
  return counters;
}

}  // namespace eagervm::sim::nccl

using namespace eagervm::sim::nccl;

const char* ncclGetErrorString(ncclResult_t result) {
  constexpr const char* kTexts[] = {"no error",
                                    "unhandled cuda error",
                                    "unhandled system error",
                                    "internal error",
                                    "invalid argument",
                                    "invalid usage",
                                    "remote process exited or there was a network error",
                                    "NCCL operation in progress"};
  return result < ncclNumResults ? kTexts[result] : "unknown result code";
}

ncclResult_t ncclGetVersion(int* version) {
  const Lock lock(TheState().mutex);
  *version = TheState().version;
  return ncclSuccess;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  static std::atomic<int> made = 0;
  *id = {};
  std::to_string(++made).copy(id->internal, sizeof id->internal);
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  int device = 0;
  if (cudaGetDevice(&device) != cudaSuccess) return ncclUnhandledCudaError;
  if (config == nullptr || config->blocking != 0) {
    return Refuse(__func__, "a blocking communicator would wait for its peers with no timeout");
  }
  const Lock lock(TheState().mutex);
  if (const ncclResult_t error = Add(comm, id, size, rank, device, /*blocking=*/false))
    return error;
  return Start(*comm);
}

ncclResult_t ncclCommInitAll(ncclComm_t* comms, int size, const int* devices) {
  ncclUniqueId id;
  ncclGetUniqueId(&id);
  const Lock lock(TheState().mutex);
  for (int rank = 0; rank < size; ++rank) {
    const int device = devices != nullptr ? devices[rank] : rank;
    if (const ncclResult_t error = Add(&comms[rank], id, size, rank, device, /*blocking=*/true))
      return error;
  }
  return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state) {
  const Lock lock(TheState().mutex);
  if (const ncclResult_t error = CheckLive(__func__, comm)) return error;
  const bool advances = comm->error == ncclSuccess && comm->polls_left > 0 &&
                        !TheState().gpus[comm->device].faults.never_ready &&
                        std::ranges::count(comm->world->comms, nullptr) == 0;
  if (advances && --comm->polls_left == 0) {
    for (Kernel& kernel : std::exchange(comm->pending, {})) Enqueue(std::move(kernel));
  }
  *state = comm->error == ncclSuccess && comm->polls_left > 0 ? ncclInProgress : comm->error;
  return ncclSuccess;
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  const Lock lock(TheState().mutex);
  if (const ncclResult_t error = CheckReady(__func__, comm)) return error;
  if (std::exchange(comm->finalized, true)) return Refuse(__func__, "it has been finalised");
  return Start(comm);
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  State& state = TheState();
  const Lock lock(state.mutex);
  if (comm != nullptr && comm->error != ncclSuccess)
    return Refuse(__func__, "an error needs an abort");
  if (const ncclResult_t error = CheckReady(__func__, comm)) return error;
  if (comm->unfinished != 0) return Refuse(__func__, "this would wait for a kernel");
  Leave(comm);
  --state.counters.live;
  ++state.counters.destroyed;
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  State& state = TheState();
  Lock lock(state.mutex);
  if (const ncclResult_t error = CheckLive(__func__, comm)) return error;
  if (comm->blocking) return Refuse(__func__, "this is safe only if it is non-blocking");
  if (comm->in_group) return Refuse(__func__, "a call on it is under way");
  Leave(comm);
  const Faults& faults = state.gpus[comm->device].faults;
  state.changed.wait(lock, [&] { return faults.abort != Faults::Abort::kBlocksWithKernels; });
  comm->kernels_leave = true;
  state.changed.notify_all();
  state.changed.wait(lock, [&] { return faults.abort == Faults::Abort::kWorks; });
  --state.counters.live;
  ++state.counters.aborted;
  return ncclSuccess;
}

ncclResult_t ncclCommCount(ncclComm_t comm, int* count) {
  return Ask(__func__, comm, count,
             [](const ncclComm& c) { return static_cast<int>(c.world->comms.size()); });
}

ncclResult_t ncclCommCuDevice(ncclComm_t comm, int* device) {
  return Ask(__func__, comm, device, [](const ncclComm& c) { return c.device; });
}

ncclResult_t ncclCommUserRank(ncclComm_t comm, int* rank) {
  return Ask(__func__, comm, rank, [](const ncclComm& c) { return c.rank; });
}

// Only the transport needs this of the runtime, and only for the GPU's identity.
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  *properties = {};
  properties->uuid.bytes[0] = static_cast<char>(1 + device);
  return cudaSuccess;
}
