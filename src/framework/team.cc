#include "team.h"

#include <eagervm/comm/transport.h>
#ifdef TRAINING_MPI
#include <eagervm/mpi.h>
#endif
#ifdef TRAINING_NCCL
#include <eagervm/nccl.h>
#endif

#include <map>
#include <stdexcept>
#include <utility>
#include <vector>

#include "check.h"
#include "engine.h"
#include "launcher.h"

namespace training {
namespace {

using eagervm::Device;
using eagervm::Member;

std::vector<Member> Members(const eagervm::Network* network, Device first, int count) {
  std::vector<Member> members;
  std::map<int, int> gpus_taken;  // By machine.
  for (int rank = 0; rank < (network ? network->size() : 1); ++rank) {
    for (int i = 0; i < count; ++i) {
      const int offset = network && !first.is_cpu() ? gpus_taken[network->MachineOf(rank)]++ : i;
      members.push_back({rank, Device(first.type(), first.index() + offset)});
    }
  }
  return members;
}

}  // namespace

Team JoinTeam(Device first, int count) {
  eagervm::ContextOptions options = {.operators = Operators()};
  if (!LauncherRank().empty()) {
#ifdef TRAINING_MPI
    Check(eagervm::mpi::AddTo(options));
#else
    throw std::runtime_error("a launcher has started this process, but this build has no MPI");
#endif
  }
  const std::vector<Member> members = Members(options.comm.network.get(), first, count);
  Configure(members[static_cast<size_t>(options.vm.rank) * count].device, count, options);
#ifdef TRAINING_NCCL
  // Without it, GPUs exchange their gradients through host memory.
  if (!first.is_cpu() && members.size() > 1) Check(eagervm::nccl::AddTo(options));
#endif
  auto context = Check(eagervm::Context::Create(std::move(options)));
  eagervm::Group group = Check(eagervm::Group::Create(*context, members));
  return {std::move(context), std::move(group)};
}

}  // namespace training
