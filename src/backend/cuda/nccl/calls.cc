#include "backend/cuda/nccl/calls.h"

#include <algorithm>
#include <functional>

#include "backend/cuda/nccl/clique.h"
#include "status_macros.h"

namespace eagervm::nccl {
namespace {

using Kind = Collective::Kind;

ncclDataType_t TypeOf(DType type) {
  constexpr ncclDataType_t kTypes[kNumDTypes] = {ncclFloat32,  ncclFloat64, ncclFloat16,
                                                 ncclBfloat16, ncclInt32,   ncclInt64,
                                                 ncclUint8,    ncclUint8};
  return kTypes[static_cast<size_t>(type)];
}

ncclRedOp_t OperationOf(ReduceType type, int members) {
  switch (type) {
    case ReduceType::kSum:
      return ncclSum;
    case ReduceType::kProduct:
      return ncclProd;
    case ReduceType::kAverage:
      // Before NCCL 2.29.7 an average over one rank may leave its last elements unwritten.
      return members == 1 ? ncclSum : ncclAvg;
    case ReduceType::kMax:
    case ReduceType::kAny:
      return ncclMax;
    case ReduceType::kMin:
    case ReduceType::kAll:
      return ncclMin;
  }
  return ncclNumOps;  // NCCL refuses it.
}

absl::Status Transfer(const Collective& collective, int member, ncclComm_t comm,
                      cudaStream_t stream) {
  for (const auto& [from, to, in, out, bytes] : collective.transfers) {
    if (bytes == 0) continue;
    if (from == member)
      EAGERVM_TRY(Check(ncclSend(in, bytes, ncclUint8, to, comm, stream), "ncclSend"));
    if (to == member)
      EAGERVM_TRY(Check(ncclRecv(out, bytes, ncclUint8, from, comm, stream), "ncclRecv"));
  }
  return absl::OkStatus();
}

}  // namespace

bool TakesPart(const Collective& collective, int member) {
  if (collective.kind != Kind::kTransfers) return collective.count != 0;
  return std::ranges::any_of(collective.transfers, [member](const Collective::Transfer& transfer) {
    return transfer.bytes != 0 && (transfer.from == member || transfer.to == member);
  });
}

absl::Status Call(const Collective& collective, int member, int members, ncclComm_t comm,
                  cudaStream_t stream) {
  if (collective.kind == Kind::kTransfers) return Transfer(collective, member, comm, stream);
  const auto piece = std::ranges::find(collective.pieces, member, &Collective::Piece::member);
  const auto* in = static_cast<const char*>(piece->in);
  auto* out = static_cast<char*>(piece->out);
  const ncclDataType_t type = TypeOf(collective.dtype);
  const ncclRedOp_t op = OperationOf(collective.reduce, members);
  const auto reduce = [&](const void* from, size_t count, int root) {
    return Check(
        ncclReduce(from, root == member ? out : nullptr, count, type, op, root, comm, stream),
        "ncclReduce");
  };
  const auto broadcast = [&](void* to, size_t count, int root) {
    return Check(ncclBroadcast(root == member ? in : to, to, count, type, root, comm, stream),
                 "ncclBroadcast");
  };
  if (collective.kind == Kind::kReduce) return reduce(in, collective.count, collective.root);
  if (collective.kind == Kind::kBroadcast) return broadcast(out, collective.count, collective.root);
  if (collective.kind == Kind::kAllReduce) {
    return Check(ncclAllReduce(in, out, collective.count, type, op, comm, stream), "ncclAllReduce");
  }

  const bool gathers = collective.kind == Kind::kAllGather;
  const std::vector<int64_t>& counts = collective.counts;
  if (std::ranges::adjacent_find(counts, std::not_equal_to()) == counts.end()) {
    return gathers ? Check(ncclAllGather(in, out, counts[0], type, comm, stream), "ncclAllGather")
                   : Check(ncclReduceScatter(in, out, counts[0], type, op, comm, stream),
                           "ncclReduceScatter");
  }
  // Those two take one count, so each member is the root of its own part.
  int64_t offset = 0;
  for (int root = 0; root < std::ssize(counts); ++root) {
    if (counts[root] == 0) continue;
    EAGERVM_TRY(gathers ? broadcast(out + offset, counts[root], root)
                        : reduce(in + offset, counts[root], root));
    offset += counts[root] * SizeOf(collective.dtype);
  }
  return absl::OkStatus();
}

}  // namespace eagervm::nccl
