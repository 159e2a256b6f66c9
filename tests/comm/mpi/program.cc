// The program that process_test.cc launches, and its embedders that join and fail.
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "embedder.h"

namespace eagervm::testing {

void Say(const std::string& text) {
  std::printf("%s\n", text.c_str());
  std::fflush(stdout);
}

void Say(const absl::Status& status) {
  Say(status.ToString(absl::StatusToStringMode::kWithNoExtraData));
}

std::unique_ptr<Context> Join(MPI_Comm comm, std::chrono::milliseconds timeout) {
  ContextOptions options;
  ThrowIfError(mpi::AddTo(options, comm));
  options.comm.timeout = timeout;
  return Context::Create(std::move(options)).value();
}

int WorldRank() {
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  return rank;
}

void AllReduce(Context& context) {
  const Tensor x = ops::Full(context, {100000}, WorldRank() + 1, {DType::kI32}).value();
  ThrowIfError(ops::AllReduceInPlace({x}, Group::OfAllRanks(context).value()));
  const absl::StatusOr<std::vector<int32_t>> sums = x.Read<int32_t>();
  if (!sums.ok()) return Say(sums.status());
  Say("rank " + std::to_string(context.vm().rank()) + " of " + std::to_string(NumRanks(context)) +
      " has " + std::to_string(sums->back()));
}

void InitializeMpi(int level) { MPI_Init_thread(nullptr, nullptr, level, &level); }

namespace {

using namespace std::chrono_literals;

void Plain() { AllReduce(*Join()); }

void OwnInitialisation() {
  InitializeMpi(MPI_THREAD_SERIALIZED);
  // A message of the embedder's that is open throughout, and would match any tag.
  int received = 0;
  const int sent = 7;
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Irecv(&received, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &request);
  Plain();
  Plain();
  MPI_Send(&sent, 1, MPI_INT, 1 - WorldRank(), 0, MPI_COMM_WORLD);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  Say("received " + std::to_string(received));
  MPI_Finalize();
}

void OwnCommunicator() {
  InitializeMpi(MPI_THREAD_MULTIPLE);
  MPI_Comm part = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, WorldRank() % 2, -WorldRank(), &part);
  const std::unique_ptr<Context> context = Join(part);
  MPI_Comm_free(&part);
  AllReduce(*context);
  MPI_Barrier(MPI_COMM_WORLD);
  MPI_Finalize();  // Before the Context is destroyed.
}

void Refusals() {
  InitializeMpi(MPI_THREAD_FUNNELED);
  ContextOptions options;
  Say(mpi::AddTo(options, MPI_COMM_NULL));
  Say(mpi::AddTo(options));
  MPI_Finalize();
  Say(mpi::AddTo(options));
}

void Killed() {
  const std::unique_ptr<Context> context = Join();
  if (WorldRank() == 1) std::raise(SIGKILL);
  AllReduce(*context);
}

void Exits() {
  const std::unique_ptr<Context> context = Join();
  if (WorldRank() == 1) std::exit(3);  // NOLINT(concurrency-mt-unsafe)
  AllReduce(*context);
}

void Absent() {
  const std::unique_ptr<Context> context = Join(MPI_COMM_WORLD, 50ms);
  if (WorldRank() == 0) AllReduce(*context);
}

// The late rank learns that its peer has given up, and its own last word is never received.
void Late() {
  const std::unique_ptr<Context> context = Join(MPI_COMM_WORLD, 50ms);
  if (WorldRank() == 1) MPI_Barrier(MPI_COMM_WORLD);
  AllReduce(*context);
  if (WorldRank() == 0) MPI_Barrier(MPI_COMM_WORLD);
}

void NeverJoins() {
  InitializeMpi(MPI_THREAD_MULTIPLE);
  if (WorldRank() == 1) pause();
  ContextOptions options = {.comm = {.timeout = 50ms}};
  Say(mpi::AddTo(options));
  std::exit(4);  // NOLINT(concurrency-mt-unsafe)
}

}  // namespace
}  // namespace eagervm::testing

int main(int argc, char** argv) {
  using namespace eagervm::testing;
  Embedders embedders = {{"plain", Plain},
                         {"own-initialisation", OwnInitialisation},
                         {"own-communicator", OwnCommunicator},
                         {"refusals", Refusals},
                         {"killed", Killed},
                         {"exits", Exits},
                         {"absent", Absent},
                         {"late", Late},
                         {"never-joins", NeverJoins}};
  embedders.merge(ExitingEmbedders());
  embedders.merge(NetworkEmbedders());
  embedders.at(argc == 2 ? argv[1] : "")();
}
