// What the embedders that process_test.cc launches have in common. Each prints what it has seen.
#pragma once

#include <eagervm/comm.h>
#include <eagervm/mpi.h>

#include <chrono>
#include <map>
#include <memory>
#include <string>

namespace eagervm::testing {

using Embedders = std::map<std::string, void (*)()>;
Embedders ExitingEmbedders();
Embedders NetworkEmbedders();

void Say(const std::string& text);
void Say(const absl::Status& status);

void InitializeMpi(int level);
int WorldRank();
std::unique_ptr<Context> Join(MPI_Comm comm = MPI_COMM_WORLD,
                              std::chrono::milliseconds timeout = std::chrono::minutes(10));
// Prints the sum of the world ranks plus one, over the Context's ranks.
void AllReduce(Context& context);

}  // namespace eagervm::testing
