// The devices that train one model together, in this process and in others.
#pragma once

#include <eagervm/comm/group.h>

#include <memory>

namespace training {

struct Team {
  std::unique_ptr<eagervm::Context> context;
  eagervm::Group group;
};

// Each process brings `count` devices, from `first` on. The ranks on one machine take its GPUs in
// turn. Initialises MPI only if a launcher has started this process. Throws if it cannot be done.
Team JoinTeam(eagervm::Device first, int count);

}  // namespace training
