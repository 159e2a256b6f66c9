#include "global/spread.h"

#include <cmath>

namespace eagervm::testing {
namespace {

Arrays ShardsOf(const Array& value, Layout layout, size_t size) {
  return layout.kind() == Layout::Kind::kSplit ? Split(value, layout.axis(), size)
                                               : Arrays(size, value);
}

}  // namespace

Known DrawGlobal(const Party& party, Dice& dice, const Dims& shape, const Distribution& where,
                 DType type) {
  const auto& [placement, layout] = where;
  Known known;
  if (layout.kind() == Layout::Kind::kPartial) {
    known.shards = dice.DrawEach(placement.size(), shape, type, layout.reduce_type());
    known.value = Reduced(known.shards, layout.reduce_type());
  } else {
    known.value = dice.Draw(shape, type);
    known.shards = ShardsOf(known.value, layout, placement.size());
  }
  known.tensor =
      Must(GlobalTensor::FromShards(*party.context, party.Pieces(placement, known.shards, type),
                                    {type, shape}, placement, layout));
  return known;
}

void ExpectGlobal(const Party& party, const GlobalTensor& tensor, const Array& value, Site site) {
  const Members& placement = tensor.placement();
  const Layout layout = tensor.layout();
  check::Equal(ToString(tensor.shape()), ToString(value.shape), site);
  if (layout.kind() != Layout::Kind::kPartial) {
    party.Expect(tensor.shards(), placement, ShardsOf(value, layout, placement.size()),
                 tensor.dtype(), site);
    return;
  }
  Tensors rows;
  for (const Tensor& shard : tensor.shards()) {
    check::That(shard.shape() == value.shape && shard.dtype() == tensor.dtype(), "a wrong shard",
                site);
    rows.push_back(Must(Must(ops::Clone(shard)).Reshape({1, shard.numel()})));
  }
  const Tensors gathered = Must(ops::AllGather(rows, party.GroupOf(placement)), site);
  if (gathered.empty()) return;
  Array total = Reduced(Split(Read(gathered[0]), 0, placement.size()), layout.reduce_type());
  total.shape = value.shape;
  for (double& sum : total.values) sum = tensor.dtype() == DType::kU8 ? std::fmod(sum, 256) : sum;
  check::Holds(party.Make(total, DType::kF64), value, site);
}

OperatorDef OperatorNamed(const Party& party, std::string_view name) {
  const std::vector<const OperatorDef*> all = party.context->Operators();
  return **std::ranges::find(all, name, [](const OperatorDef* def) { return def->name.view(); });
}

}  // namespace eagervm::testing
