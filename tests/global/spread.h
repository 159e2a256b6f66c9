// Global tensors of known values, and checks of their shards.
#pragma once

#include "comm/model.h"
#include "comm/party.h"

namespace eagervm::testing {

using global::Distribution;
using global::Layout;

inline constexpr Layout kWhole = Layout::Broadcast(), kSum = Layout::Partial();
inline constexpr Layout kRows = Layout::Split(0), kColumns = Layout::Split(1);

struct Known {
  GlobalTensor tensor;
  Array value;
  Arrays shards;  // Of every member.
};

// A partial tensor gets a different value on each member.
Known DrawGlobal(const Party& party, Dice& dice, const Dims& shape, const Distribution& where,
                 DType type = DType::kF32);
// Checks each shard, or the reduction of partial ones. Every rank must call it.
void ExpectGlobal(const Party& party, const GlobalTensor& tensor, const Array& value,
                  Site site = Site::Current());

// A copy, to be changed and registered again.
OperatorDef OperatorNamed(const Party& party, std::string_view name);

}  // namespace eagervm::testing
