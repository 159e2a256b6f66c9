#include "backend/cuda/nccl/rendezvous.h"

#include <eagervm/cuda/backend.h>
#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <map>

#include "backend/cuda/nccl/clique.h"
#include "keep.h"
#include "status_macros.h"

namespace eagervm::nccl {
namespace {

// What a member tells the other ranks.
struct Card {
  ncclUniqueId id;  // Member 0's counts.
  cudaUUID_t gpu;   // An index would not do: each process may see other GPUs.
  bool may_share_gpu;
  char failure[111];
};

// NCCL allows it as an experiment.
bool MayShareGpu() {
  const char* enabled = std::getenv("NCCL_MULTI_RANK_GPU_ENABLE");  // NOLINT(concurrency-mt-unsafe)
  int version = 0;
  return enabled != nullptr && std::string_view(enabled) == "1" &&
         ncclGetVersion(&version) == ncclSuccess && version >= NCCL_VERSION(2, 30, 0);
}

absl::Status Fill(Card& card, int member, int device) {
  cudaDeviceProp properties = {};
  EAGERVM_TRY(cuda::Check(cudaGetDeviceProperties(&properties, device), "cudaGetDeviceProperties"));
  card.gpu = properties.uuid;
  card.may_share_gpu = MayShareGpu();
  return member == 0 ? Check(ncclGetUniqueId(&card.id), "ncclGetUniqueId") : absl::OkStatus();
}

absl::Status Exchange(const ChannelOptions& options, std::vector<Card>& cards, Deadline deadline) {
  const GroupInfo& group = options.group;
  Network& network = *options.network;
  std::vector<Network::Message> sends, receives;
  std::vector<bool> told(network.size());
  for (int member = 0; member < group.size(); ++member) {
    const int rank = group.members[member].rank;
    if (rank == network.rank()) continue;
    receives.push_back({rank, &cards[member], sizeof(Card)});
    if (told[rank]) continue;
    told[rank] = true;
    for (const int own : group.local) sends.push_back({rank, &cards[own], sizeof(Card)});
  }
  absl::Status status = network.Exchange(options.tag, sends, receives, deadline);
  if (!status.ok() && network.stuck()) internal::KeepForever(std::move(cards));
  return status;
}

absl::Status Compare(const ChannelOptions& options, const std::vector<Card>& cards) {
  const std::vector<Member>& members = options.group.members;
  const auto machine = [&](size_t i) {
    return options.network != nullptr ? options.network->MachineOf(members[i].rank) : 0;
  };
  const bool may_share = std::ranges::all_of(cards, &Card::may_share_gpu);
  std::map<std::pair<int, std::string_view>, size_t> first_on_gpu;
  for (size_t i = 0; i < cards.size(); ++i) {
    const std::string_view failure(cards[i].failure,
                                   strnlen(cards[i].failure, sizeof Card::failure));
    if (!failure.empty()) {
      return absl::UnavailableError(
          fmt::format("member {} failed: {}", members[i].ToString(), failure));
    }
    const std::string_view gpu(cards[i].gpu.bytes, sizeof cards[i].gpu.bytes);
    const auto [first, added] = first_on_gpu.try_emplace({machine(i), gpu}, i);
    if (added || may_share) continue;
    return absl::InvalidArgumentError(
        fmt::format("members {} and {} are the same GPU, and NCCL needs one for each",
                    members[first->second].ToString(), members[i].ToString()));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<ncclUniqueId> Rendezvous(const ChannelOptions& options, Deadline deadline) {
  std::vector<Card> cards(options.group.size());
  absl::Status status;
  for (const int member : options.group.local) {
    const absl::Status own =
        Fill(cards[member], member, options.group.members[member].device.index());
    own.message().copy(cards[member].failure, sizeof Card::failure);
    status.Update(own);
  }
  if (options.network != nullptr) status.Update(Exchange(options, cards, deadline));
  if (status.ok()) status = Compare(options, cards);
  if (!status.ok()) return status;
  return cards[0].id;
}

}  // namespace eagervm::nccl
