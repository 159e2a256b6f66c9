// The collectives in which every member takes part.
#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <numeric>

#include "status_macros.h"
#include "tensor/comm/combine.h"
#include "tensor/comm/communicator.h"
#include "tensor/comm/host_collective.h"
#include "tensor/comm/operators.h"
#include "tensor/ops/layout.h"

namespace eagervm::internal {
namespace {

using Kind = Collective::Kind;
using Outputs = absl::Span<TensorSpec>;
using Args = absl::Span<const Attribute>;

absl::Status Refusal(const char* why) { return absl::InvalidArgumentError(why); }
const GroupInfo& GroupOf(const OperatorArgs& args) { return args.attributes[0].AsGroup(); }

// Tensors as rows of axis 0.

int64_t RowSize(const TensorView& x) { return TensorView{nullptr, {}, x.shape.subspan(1)}.numel(); }

TensorSpec WithRows(const TensorView& x, int64_t rows) {
  TensorSpec spec = {x.dtype, {x.shape.begin(), x.shape.end()}};
  spec.shape[0] = rows;
  return spec;
}

absl::Status CheckAlike(const OperatorArgs& args, bool but_for_rows = false) {
  const TensorView& first = args.inputs[0];
  for (const TensorView& x : args.inputs) {
    if (x.dtype != first.dtype || x.rank() != first.rank() ||
        x.shape.subspan(but_for_rows && x.rank() > 0) !=
            first.shape.subspan(but_for_rows && x.rank() > 0)) {
      return Refusal("the members' types or shapes differ");
    }
  }
  return absl::OkStatus();
}

// `rows` is empty, or has `per_member` entries for each member, which add up to its rows.
absl::Status CheckRows(const OperatorArgs& args, DimSpan rows, size_t per_member) {
  const GroupInfo& group = GroupOf(args);
  EAGERVM_TRY(CheckAlike(args, !rows.empty()));
  if (args.inputs[0].rank() == 0) return Refusal("a scalar has no axis 0");
  const int64_t most =
      kMaxTensorBytes / group.size() / std::max<int64_t>(RowSize(args.inputs[0]), 1);
  if (rows.empty())
    return args.inputs[0].shape[0] <= most ? absl::OkStatus() : Refusal("it is too large");
  if (rows.size() != per_member * group.size() ||
      std::ranges::any_of(rows, [most](int64_t count) { return count < 0 || count > most; })) {
    return absl::InvalidArgumentError(
        fmt::format("`rows` must be {} counts", per_member * group.size()));
  }
  for (size_t i = 0; i < args.inputs.size(); ++i) {
    const DimSpan own = rows.subspan(group.local[i] * per_member, per_member);
    if (std::reduce(own.begin(), own.end()) != args.inputs[i].shape[0]) {
      return Refusal("`rows` does not match a tensor's length");
    }
  }
  return absl::OkStatus();
}

int64_t GatheredRows(const OperatorArgs& args, int member) {
  const DimSpan rows = args.attributes[1].AsInts();
  return rows.empty() ? args.inputs[0].shape[0] : rows[member];
}

int64_t ExchangedRows(const OperatorArgs& args, int from, int to) {
  const DimSpan rows = args.attributes[1].AsInts();
  const int size = GroupOf(args).size();
  return rows.empty() ? Share(args.inputs[0].shape[0], size, to).size : rows[from * size + to];
}

// Which members have tensors.

absl::StatusOr<PieceMembers> EachLocal(Args attributes) {
  const std::vector<int>& local = attributes[0].AsGroup().local;
  return PieceMembers{local, local};
}

absl::StatusOr<PieceMembers> FromRoot(Args attributes) {
  EAGERVM_TRY(CheckMember(attributes[0].AsGroup(), "root", attributes[1].AsInt()));
  return EachLocal(attributes);
}

absl::StatusOr<PieceMembers> ToRoot(Args attributes) {
  EAGERVM_ASSIGN(PieceMembers members, FromRoot(attributes));
  std::erase_if(members.outputs, [&](int i) { return i != attributes[1].AsInt(); });
  return members;
}

// Infer functions.

absl::Status InferAlike(const OperatorArgs& args, Outputs outputs) {
  const TensorView& x = args.inputs[0];
  std::ranges::fill(outputs, TensorSpec{x.dtype, {x.shape.begin(), x.shape.end()}});
  return CheckAlike(args);
}

absl::Status InferReduction(const OperatorArgs& args, Outputs outputs) {
  EAGERVM_TRY(CheckReduction(args.attributes.back().AsReduceType(), args.inputs[0].dtype));
  return InferAlike(args, outputs);
}

absl::Status InferReduceScatter(const OperatorArgs& args, Outputs outputs) {
  EAGERVM_TRY(InferReduction(args, outputs));
  EAGERVM_TRY(CheckRows(args, {}, 1));
  const GroupInfo& group = GroupOf(args);
  for (size_t i = 0; i < outputs.size(); ++i) {
    outputs[i].shape[0] = Share(outputs[i].shape[0], group.size(), group.local[i]).size;
  }
  return absl::OkStatus();
}

absl::Status InferAllGather(const OperatorArgs& args, Outputs outputs) {
  EAGERVM_TRY(CheckRows(args, args.attributes[1].AsInts(), 1));
  int64_t rows = 0;
  for (int i = 0; i < GroupOf(args).size(); ++i) rows += GatheredRows(args, i);
  std::ranges::fill(outputs, WithRows(args.inputs[0], rows));
  return absl::OkStatus();
}

absl::Status InferAllToAll(const OperatorArgs& args, Outputs outputs) {
  const GroupInfo& group = GroupOf(args);
  EAGERVM_TRY(CheckRows(args, args.attributes[1].AsInts(), group.size()));
  for (size_t i = 0; i < outputs.size(); ++i) {
    int64_t rows = 0;
    for (int from = 0; from < group.size(); ++from)
      rows += ExchangedRows(args, from, group.local[i]);
    outputs[i] = WithRows(args.inputs[0], rows);
  }
  return absl::OkStatus();
}

// Kernels. Each fills in what is particular to its collective.

using Detail = void (*)(const OperatorArgs& args, Collective& collective);

void AllReduce(const OperatorArgs& args, Collective& collective) {
  collective.kind = Kind::kAllReduce;
  collective.reduce = args.attributes.back().AsReduceType();
}

void Reduce(const OperatorArgs& args, Collective& collective) {
  AllReduce(args, collective);
  collective.kind = Kind::kReduce;
  collective.root = static_cast<int>(args.attributes[1].AsInt());
  // The one output, which came with the first piece, belongs to the root.
  void* const out = collective.pieces.empty() ? nullptr : collective.pieces[0].out;
  for (Collective::Piece& piece : collective.pieces) {
    piece.out = piece.member == collective.root ? out : nullptr;
  }
}

void BroadcastFromRoot(const OperatorArgs& args, Collective& collective) {
  collective.kind = Kind::kBroadcast;
  collective.root = static_cast<int>(args.attributes[1].AsInt());
}

void ReduceScatter(const OperatorArgs& args, Collective& collective) {
  AllReduce(args, collective);
  collective.kind = Kind::kReduceScatter;
  const TensorView& x = args.inputs[0];
  for (int i = 0, size = GroupOf(args).size(); i < size; ++i) {
    collective.counts.push_back(Share(x.shape[0], size, i).size * RowSize(x));
  }
}

void AllGather(const OperatorArgs& args, Collective& collective) {
  collective.kind = Kind::kAllGather;
  for (int i = 0; i < GroupOf(args).size(); ++i) {
    collective.counts.push_back(GatheredRows(args, i) * RowSize(args.inputs[0]));
  }
  collective.count = std::reduce(collective.counts.begin(), collective.counts.end());
}

void AllToAll(const OperatorArgs& args, Collective& collective) {
  const int size = GroupOf(args).size();
  const int64_t row_bytes = RowSize(args.inputs[0]) * SizeOf(collective.dtype);
  std::vector<const char*> in(size);
  std::vector<char*> out(size);
  std::vector<bool> local(size);
  for (const Collective::Piece& piece : std::exchange(collective.pieces, {})) {
    in[piece.member] = static_cast<const char*>(piece.in);
    out[piece.member] = static_cast<char*>(piece.out);
    local[piece.member] = true;
  }
  std::vector<int> all(size);
  std::iota(all.begin(), all.end(), 0);
  for (int from = 0; from < size; ++from) {
    for (const int to : local[from] ? all : GroupOf(args).local) {
      const size_t bytes = ExchangedRows(args, from, to) * row_bytes;
      if (bytes == 0) continue;
      collective.transfers.push_back({from, to, in[from], out[to], bytes});
      if (local[from]) in[from] += bytes;
      if (local[to]) out[to] += bytes;
    }
  }
}

// The same on every rank that makes the same call: "reduce(f32[2, 3], 0, sum)".
std::string DescribeCall(Name name, const OperatorArgs& args) {
  const TensorView& x = args.inputs[0];
  std::string tensor = Describe(x), rest;
  for (const Attribute& attribute : args.attributes.subspan(1)) {
    if (attribute.type() == Attribute::Type::kInt) {
      rest += fmt::format(", root {}", attribute.AsInt());
    } else if (attribute.type() == Attribute::Type::kReduceType) {
      rest += fmt::format(", {}", ToString(attribute.AsReduceType()));
    } else if (!attribute.AsInts().empty()) {
      tensor = "rows of " + Describe({nullptr, x.dtype, x.shape.subspan(1)});
      rest += ", " + ToString(attribute.AsInts());
    }
  }
  return fmt::format("{}({}{})", name.view(), tensor, rest);
}

uint64_t StagingBytesOf(Detail detail, const OperatorArgs& args, bool in_place) {
  Collective collective = {.dtype = args.inputs[0].dtype, .count = args.inputs[0].numel()};
  detail(args, collective);
  return StagingBytes(GroupState::Of(GroupOf(args)), collective, in_place);
}

absl::Status Run(Name name, Detail detail, size_t num_outputs, const KernelArgs& args) {
  GroupState& group = GroupState::Of(GroupOf(args));
  Collective collective = {.dtype = args.inputs[0].dtype, .count = args.inputs[0].numel()};
  for (size_t i = 0; i < args.inputs.size(); ++i) {
    collective.pieces.push_back(
        {group.local[i], args.inputs[i].data, i < num_outputs ? args.outputs[i].data : nullptr});
  }
  detail(args, collective);
  GroupState::Descriptions descriptions;
  if (group.has_peers()) descriptions.push_back(DescribeCall(name, args));
  void* const staging = args.outputs.size() > num_outputs ? args.outputs.back().data : nullptr;
  return group.Run(name, /*whole=*/true, collective, std::move(descriptions),
                   static_cast<char*>(staging), args.context);
}

}  // namespace

absl::Status CheckMember(const GroupInfo& group, const char* role, int64_t member) {
  if (member >= 0 && member < group.size()) return absl::OkStatus();
  return absl::InvalidArgumentError(
      fmt::format("`{}` is {}, and the group has {} members", role, member, group.size()));
}

void DeclareCollectives(std::vector<OperatorDef>& all) {
  using Type = Attribute::Type;
  const AttributeDef root = {"root", Type::kInt};
  const AttributeDef reduction = {"reduce_type", Type::kReduceType, ReduceType::kSum};
  const AttributeDef rows = {"rows", Type::kInts, DimSpan()};
  const auto add = [&all](Name name, std::vector<AttributeDef> attributes, auto members, auto infer,
                          Detail detail) -> OperatorDef& {
    BuiltinPieces pieces = {.members = members, .from_root = detail == BroadcastFromRoot};
    if (attributes.back().type == Type::kReduceType) {
      pieces.staging_bytes = std::bind_front(StagingBytesOf, detail);
    }
    const auto run = [name, detail, members](const KernelArgs& args) {
      return Run(name, detail, members(args.attributes)->outputs.size(), args);
    };
    attributes.insert(attributes.begin(), {"group", Type::kGroup});
    return all.emplace_back(OperatorDef{.name = name,
                                        .inputs = {{"x"}},
                                        .outputs = {{"out"}},
                                        .attributes = std::move(attributes),
                                        .infer = infer,
                                        .kernels = {{{}, {}, run}},
                                        .pieces = std::move(pieces)});
  };
  add("all_reduce", {reduction}, EachLocal, InferReduction, AllReduce).outputs[0].may_reuse = 0;
  add("broadcast", {root}, FromRoot, InferAlike, BroadcastFromRoot).outputs[0].may_reuse = 0;
  add("reduce", {root, reduction}, ToRoot, InferReduction, Reduce);
  add("reduce_scatter", {reduction}, EachLocal, InferReduceScatter, ReduceScatter);
  add("all_gather", {rows}, EachLocal, InferAllGather, AllGather);
  add("all_to_all", {rows}, EachLocal, InferAllToAll, AllToAll);
}

}  // namespace eagervm::internal
