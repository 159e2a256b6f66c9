// What runs on the GPUs. A kernel holds its stream until its peers' kernels have met all that it
// does, and the last to arrive moves the data.
#include <algorithm>
#include <cstring>
#include <tuple>

#include "cuda/nccl/sim/state.h"

namespace eagervm::sim::nccl {
namespace {

using Bytes = std::vector<char>;
using ByRank = std::vector<Operation*>;

template <class T, class Wide = T>
void Reduce(const ByRank& ops, Bytes& result) {
  const ncclRedOp_t how = ops[0]->reduction;
  for (size_t i = 0; i < result.size() / sizeof(T); ++i) {
    const auto value = [i](const Operation* op) {
      return static_cast<Wide>(static_cast<const T*>(op->in)[i]);
    };
    Wide total = value(ops[0]);
    for (size_t rank = 1; rank < ops.size(); ++rank) {
      const Wide next = value(ops[rank]);
      total = how == ncclMax    ? std::max(total, next)
              : how == ncclMin  ? std::min(total, next)
              : how == ncclProd ? static_cast<Wide>(total * next)
                                : static_cast<Wide>(total + next);
    }
    const auto element = static_cast<T>(
        how == ncclAvg ? static_cast<Wide>(total / static_cast<Wide>(ops.size())) : total);
    std::memcpy(&result[i * sizeof(T)], &element, sizeof(T));
  }
}

struct Type {
  size_t size;
  void (*reduce)(const ByRank&, Bytes&);
};

Type TypeOf(ncclDataType_t type) {
  switch (type) {
    case ncclUint8:
      return {1, Reduce<uint8_t>};
    case ncclInt32:
      return {4, Reduce<int32_t, int64_t>};
    case ncclInt64:
      return {8, Reduce<int64_t>};
    case ncclFloat16:
      return {2, Reduce<__half, float>};
    case ncclBfloat16:
      return {2, Reduce<__nv_bfloat16, float>};
    case ncclFloat32:
      return {4, Reduce<float>};
    case ncclFloat64:
      return {8, Reduce<double>};
    default:
      return {0, nullptr};
  }
}

void Spoil(const Operation& op, size_t rank, size_t ranks) {
  const bool has_output = op.kind != Operation::kReduce || static_cast<size_t>(op.peer) == rank;
  const size_t bytes = op.count * SizeOf(op.type) * (op.kind == Operation::kAllGather ? ranks : 1);
  if (!op.abandoned && has_output && bytes != 0) std::memset(op.out, kGarbageByte, bytes);
}

void Perform(const ByRank& ops) {
  const auto call = [](const Operation* op) {
    return std::tie(op->kind, op->count, op->type, op->reduction, op->peer);
  };
  for (Operation* op : ops) op->done = true;
  const bool differ =
      std::ranges::any_of(ops, [&](const Operation* op) { return call(op) != call(ops[0]); });
  if (differ) ++TheState().counters.mismatches;
  if (differ || std::ranges::any_of(ops, &Operation::abandoned)) {
    for (size_t rank = 0; rank < ops.size(); ++rank) Spoil(*ops[rank], rank, ops.size());
    return;
  }
  const Operation& first = *ops[0];
  const size_t part = first.count * SizeOf(first.type);
  if (part == 0) return;
  const bool gathers = first.kind == Operation::kAllGather,
             scatters = first.kind == Operation::kReduceScatter;
  Bytes result(gathers || scatters ? part * ops.size() : part);
  if (gathers) {
    for (size_t rank = 0; rank < ops.size(); ++rank)
      std::memcpy(&result[rank * part], ops[rank]->in, part);
  } else if (first.kind == Operation::kBroadcast) {
    std::memcpy(result.data(), ops[first.peer]->in, part);
  } else {
    TypeOf(first.type).reduce(ops, result);
  }
  if (ops.size() == 1 && first.reduction == ncclAvg && part > (16 << 10) &&
      TheState().version < NCCL_VERSION(2, 29, 7)) {
    std::memcpy(first.out, result.data(), part - SizeOf(first.type));
    return;
  }
  for (int rank = 0; rank < std::ssize(ops); ++rank) {
    if (first.kind == Operation::kReduce && rank != first.peer) continue;
    std::memcpy(ops[rank]->out, &result[scatters ? rank * part : 0],
                scatters ? part : result.size());
  }
}

void Deliver(Operation& send, Operation& receive) {
  send.done = receive.done = true;
  const bool differ = send.count != receive.count || send.type != receive.type;
  if (differ) ++TheState().counters.mismatches;
  if (differ || send.abandoned || receive.abandoned) return Spoil(receive, 0, 1);
  if (send.count != 0) std::memmove(receive.out, send.in, send.count * SizeOf(send.type));
}

// A rank's first unfinished operation of a sort. After an asynchronous error its kernels do no
// more, but one that was merely queued at an abort still runs and sends.
template <class Matches>
Operation* Next(const World& world, int rank, Matches matches) {
  const bool failed = world.comms[rank]->error != ncclSuccess;
  for (const auto& [owner, op] : world.posted) {
    if (owner == rank && !op->done && (!failed || op->abandoned) && matches(*op)) return op;
  }
  return nullptr;
}

void Advance(const World& world) {
  const int size = static_cast<int>(world.comms.size());
  for (ByRank ops(size);; Perform(ops)) {
    for (int rank = 0; rank < size; ++rank) {
      ops[rank] = Next(world, rank, [](const Operation& op) { return op.is_collective(); });
    }
    if (std::ranges::count(ops, nullptr) != 0) break;
  }
  const auto next = [&](int rank, Operation::Kind kind, int peer) {
    return Next(world, rank,
                [&](const Operation& op) { return op.kind == kind && op.peer == peer; });
  };
  for (const auto& [from, send] : world.posted) {
    if (send->kind != Operation::kSend || send != next(from, Operation::kSend, send->peer))
      continue;
    if (Operation* receive = next(send->peer, Operation::kRecv, from)) Deliver(*send, *receive);
  }
}

void Run(const std::shared_ptr<Kernel>& self) {
  Kernel& kernel = *self;
  State& state = TheState();
  Lock lock(state.mutex);
  ncclComm& comm = *kernel.comm;
  auto& queue = state.gpus[comm.device].kernels;
  // A GPU's fault drops kernels, whose communicators are then aborted.
  if (!comm.kernels_leave && !comm.world->shares_gpu &&
      *std::ranges::find_if(queue, [](const auto& k) { return !k->comm->kernels_leave; }) != self) {
    Breach("NCCL: nothing orders two kernels on one GPU");
  }
  World& world = *comm.world;
  for (Operation& op : kernel.operations) world.posted.emplace_back(comm.rank, &op);
  Advance(world);
  state.changed.notify_all();
  ++state.counters.waiting_kernels;
  state.changed.wait(lock, [&] {
    return comm.kernels_leave || std::ranges::all_of(kernel.operations, &Operation::done);
  });
  --state.counters.waiting_kernels;
  for (Operation& op : kernel.operations) {
    world.posted.remove({comm.rank, &op});
    if (op.done || !comm.gone) continue;
    Operation& left = world.abandoned.emplace_back(op);
    left.abandoned = true;
    world.posted.emplace_back(comm.rank, &left);
  }
  Advance(world);
  state.changed.notify_all();
  std::erase(queue, self);
  --comm.unfinished;
}

}  // namespace

size_t SizeOf(ncclDataType_t type) { return TypeOf(type).size; }

void Enqueue(Kernel given) {
  const auto kernel = std::make_shared<Kernel>(std::move(given));
  ncclComm& comm = *kernel->comm;
  if (sim::Enqueue("an NCCL kernel", kernel->stream, [kernel] { Run(kernel); },
                   {.uses = kernel->uses, .may_block = true, .any_device = true}) != cudaSuccess) {
    comm.error = ncclUnhandledCudaError;
    return;
  }
  TheState().gpus[comm.device].kernels.push_back(kernel);
  ++comm.unfinished;
}

}  // namespace eagervm::sim::nccl
