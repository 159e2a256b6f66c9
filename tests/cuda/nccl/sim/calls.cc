// Collectives, sends and receives as they are issued, and groups of them.
#include <algorithm>
#include <utility>

#include "cuda/nccl/sim/state.h"

// The simulated runtime has it with any toolkit, but only the headers of 12.8 and later declare it.
// NOLINTNEXTLINE(readability-redundant-declaration, readability-identifier-naming)
extern "C" cudaError_t cudaStreamGetDevice(cudaStream_t, int*);

namespace eagervm::sim::nccl {
namespace {

// Notes the memory that the operation uses, and checks the rules for working in place.
ncclResult_t CheckMemory(const char* function, const Operation& op, Kernel& kernel) {
  const ncclComm& comm = *kernel.comm;
  const size_t part = op.count * SizeOf(op.type), whole = part * comm.world->comms.size();
  const bool is_root = op.peer == comm.rank;
  Range in = {op.in, op.kind == Operation::kReduceScatter ? whole : part};
  Range out = {op.out, op.kind == Operation::kAllGather ? whole : part};
  if (op.kind == Operation::kRecv || (op.kind == Operation::kBroadcast && !is_root)) in.bytes = 0;
  if (op.kind == Operation::kSend || (op.kind == Operation::kReduce && !is_root)) out.bytes = 0;
  for (const Range& range : {in, out}) {
    if (range.bytes == 0) continue;
    const MemoryInfo memory = Describe(range.begin, range.bytes);
    if (memory.kind != MemoryKind::kDevice || memory.device != comm.device) {
      return Refuse(function, "a buffer is not on the communicator's GPU", ncclInvalidArgument);
    }
    kernel.uses.push_back(range);
  }
  const auto from = reinterpret_cast<uintptr_t>(op.in), to = reinterpret_cast<uintptr_t>(op.out);
  if (in.bytes == 0 || out.bytes == 0 || from >= to + out.bytes || to >= from + in.bytes)
    return ncclSuccess;
  const size_t own = part * comm.rank;
  const bool in_place = op.kind == Operation::kAllGather       ? from == to + own
                        : op.kind == Operation::kReduceScatter ? to == from + own
                                                               : from == to;
  return in_place
             ? ncclSuccess
             : Refuse(function, "the buffers overlap, but are not in place", ncclInvalidArgument);
}

// Any two GPUs must issue the collectives that they share in one order.
void CheckOrder(const ncclComm& comm) {
  if (comm.world->deserted || comm.world->shares_gpu) return;
  std::map<int, Gpu>& gpus = TheState().gpus;
  for (const ncclComm* other : comm.world->comms) {
    if (other == &comm) continue;
    std::deque<World*>& theirs = gpus[other->device].ahead[comm.device];
    if (theirs.empty()) {
      gpus[comm.device].ahead[other->device].push_back(comm.world);
      continue;
    }
    if (theirs.front() != comm.world)
      Breach("NCCL: two ranks use their communicators in different orders");
    theirs.pop_front();
  }
}

ncclResult_t AddToGroup(const char* function, const Operation& op, ncclComm_t comm,
                        cudaStream_t stream) {
  if (const ncclResult_t error = CheckReady(function, comm)) return error;
  if (comm->finalized) return Refuse(function, "the communicator has been finalised");
  Gpu& gpu = TheState().gpus[comm->device];
  if (const ncclResult_t error = std::exchange(gpu.faults.next_call, ncclSuccess)) {
    if (error != ncclInvalidArgument || !comm->blocking) comm->error = error;
    return error;
  }
  if (SizeOf(op.type) == 0 || op.reduction >= ncclNumOps || op.peer < 0 ||
      op.peer >= std::ssize(comm->world->comms)) {
    return Refuse(function, "no such type, reduction or rank", ncclInvalidArgument);
  }
  const std::thread::id self = std::this_thread::get_id();
  if (gpu.issuer != std::thread::id() && gpu.issuer != self && !comm->world->shares_gpu)
    return Refuse(function, "another thread is issuing on the GPU");
  const auto drives = [&](ncclComm_t c) { return c != comm && c->maker == comm->maker; };
  const bool alone = open_group.depth == 1 && open_group.implicit;
  if (alone && (std::ranges::any_of(comm->world->comms, drives) ||
                (!op.is_collective() && op.peer == comm->rank))) {
    return Refuse(function, "this waits for a later call of the same thread, so it needs a group");
  }
  if (int device = 0; cudaStreamGetDevice(stream, &device) != cudaSuccess) {
    return comm->error = ncclUnhandledCudaError;
  } else if (device != comm->device) {
    return Refuse(function, "the stream is not on the communicator's GPU", ncclInvalidArgument);
  }
  std::vector<Kernel>& kernels = open_group.kernels;
  auto kernel = std::ranges::find(kernels, comm, &Kernel::comm);
  if (kernel == kernels.end()) kernel = kernels.insert(kernel, {comm, stream});
  gpu.issuer = self;
  comm->in_group = true;
  if (kernel->stream != stream)
    return Refuse(function, "a group gives one communicator two streams");
  kernel->operations.push_back(op);
  return CheckMemory(function, op, *kernel);
}

ncclResult_t Issue(const char* function, const Operation& op, ncclComm_t comm,
                   cudaStream_t stream) {
  if (open_group.depth++ == 0) open_group.implicit = true;
  Lock lock(TheState().mutex);
  const ncclResult_t error = AddToGroup(function, op, comm, stream);
  lock.unlock();
  if (open_group.error == ncclSuccess) open_group.error = error;
  const ncclResult_t end = ncclGroupEnd();
  return error != ncclSuccess ? error : end;
}

}  // namespace
}  // namespace eagervm::sim::nccl

using namespace eagervm::sim::nccl;

ncclResult_t ncclGroupStart() {
  ++open_group.depth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  if (open_group.depth == 0) return Refuse(__func__, "no group is open");
  if (--open_group.depth > 0) return ncclSuccess;
  OpenGroup group = std::exchange(open_group, {});
  const Lock lock(TheState().mutex);
  for (Kernel& kernel : group.kernels) {
    ncclComm& comm = *kernel.comm;
    comm.in_group = false;
    TheState().gpus[comm.device].issuer = {};
    if (group.error != ncclSuccess) continue;  // One error drops the whole group.
    for (const Operation& op : kernel.operations) {
      if (op.is_collective()) CheckOrder(comm);
    }
    if (comm.blocking) {
      Enqueue(std::move(kernel));
      continue;
    }
    comm.pending.push_back(std::move(kernel));
    comm.polls_left = kPolls;
    group.in_progress = true;
  }
  return group.error == ncclSuccess && group.in_progress ? ncclInProgress : group.error;
}

ncclResult_t ncclAllReduce(const void* in, void* out, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  return Issue(__func__, {Operation::kAllReduce, in, out, count, type, op}, comm, stream);
}

ncclResult_t ncclReduce(const void* in, void* out, size_t count, ncclDataType_t type,
                        ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream) {
  return Issue(__func__, {Operation::kReduce, in, out, count, type, op, root}, comm, stream);
}

ncclResult_t ncclBroadcast(const void* in, void* out, size_t count, ncclDataType_t type, int root,
                           ncclComm_t comm, cudaStream_t stream) {
  return Issue(__func__, {Operation::kBroadcast, in, out, count, type, ncclSum, root}, comm,
               stream);
}

ncclResult_t ncclAllGather(const void* in, void* out, size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream) {
  return Issue(__func__, {Operation::kAllGather, in, out, count, type}, comm, stream);
}

ncclResult_t ncclReduceScatter(const void* in, void* out, size_t count, ncclDataType_t type,
                               ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  return Issue(__func__, {Operation::kReduceScatter, in, out, count, type, op}, comm, stream);
}

ncclResult_t ncclSend(const void* in, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return Issue(__func__, {Operation::kSend, in, nullptr, count, type, ncclSum, peer}, comm, stream);
}

ncclResult_t ncclRecv(void* out, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return Issue(__func__, {Operation::kRecv, nullptr, out, count, type, ncclSum, peer}, comm,
               stream);
}
