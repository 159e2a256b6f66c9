#include "comm/party.h"

#include <eagervm/comm/transport.h>

#include <algorithm>
#include <thread>

#include "support/rig.h"

namespace eagervm::testing {

std::string Describe(const Members& members) {
  std::string text;
  for (const Member& member : members) text += (text.empty() ? "" : ", ") + member.ToString();
  return "{" + text + "}";
}

Party::Party(ContextOptions options, Members available)
    : network(options.comm.network),
      context(Must(Context::Create(std::move(options)))),
      vm(context->vm()),
      rank(vm.rank()),
      members(std::move(available)) {}

Members Party::First(size_t most) const {
  Members first = members;
  first.resize(std::min(most, members.size()));
  return first;
}

std::vector<Members> Party::Selections() const {
  std::vector<Members> all;
  const auto add = [&all](Members selection) {
    selection.resize(std::min<size_t>(selection.size(), 4));
    if (std::ranges::count(all, selection) == 0) all.push_back(std::move(selection));
  };
  for (size_t count = 1; count <= 4; ++count) add(First(count));
  add({members.rbegin(), members.rend()});
  if (members.size() > 2) {
    add({members[1], members[2], members[0]});
    add({members.back(), members[members.size() - 3]});
  }
  add({members.back()});
  return all;
}

Group Party::GroupOf(const Members& selection) const {
  return Must(Group::Create(*context, selection));
}

Tensor Party::Make(const Array& array, DType type, Device device) const {
  Tensor tensor = Must(context->FromHost<double>(array.values, array.shape));
  if (type != DType::kF64) tensor = Must(ops::Cast(tensor, type));
  return tensor.device() == device ? tensor : Must(ops::To(tensor, device));
}

Tensors Party::Pieces(const Members& selection, const std::vector<Array>& arrays,
                      DType type) const {
  Tensors pieces;
  for (size_t i = 0; i < selection.size(); ++i) {
    if (IsLocal(selection[i])) pieces.push_back(Make(arrays[i], type, selection[i].device));
  }
  return pieces;
}

void Party::Expect(const Tensors& pieces, const Members& selection,
                   const std::vector<Array>& arrays, DType type, Site site) const {
  size_t next = 0;
  for (size_t i = 0; i < selection.size(); ++i) {
    if (!IsLocal(selection[i]) || next++ >= pieces.size()) continue;
    const Tensor& piece = pieces[next - 1];
    check::Equal(piece.device().ToString(), selection[i].device.ToString(), site);
    check::Equal(ToString(piece.dtype()), ToString(type), site);
    check::Holds(piece, arrays[i], site);
  }
  check::Equal(pieces.size(), next, site);
}

Lease Party::Hold(const Tensor& tensor) const {
  return Must(vm.Acquire(tensor.object(), Access::kWrite));
}

bool Party::IsPending(const Tensor& tensor) const {
  return absl::IsDeadlineExceeded(vm.WaitValue(tensor.object(), Deadline::Clock::now()));
}

void Party::Meet() const {
  if (network == nullptr) return;
  std::vector<Network::Message> empty;
  for (int peer = 0; peer < network->size(); ++peer) {
    if (peer != rank) empty.push_back({peer, nullptr, 0});
  }
  ThrowIfError(network->Exchange(/*tag=*/0, empty, empty, kPeerTimeout));
}

void Play(World world, absl::FunctionRef<void(Party&)> body) {
  const auto play = [&](size_t i) {
    try {
      Party party(std::move(world.ranks[i]), world.members);
      body(party);
    } catch (const std::exception& error) {
      check::That(false, error.what());
    }
  };
  {
    std::vector<std::jthread> others;
    for (size_t i = 1; i < world.ranks.size(); ++i) others.emplace_back(play, i);
    play(0);
  }
  check::Report();
}

}  // namespace eagervm::testing
