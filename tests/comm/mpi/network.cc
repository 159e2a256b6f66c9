// Embedders that use the Network itself, or watch how it uses MPI.
#include <eagervm/comm/transport.h>

#include <algorithm>
#include <atomic>
#include <stdexcept>
#include <thread>
#include <vector>

#include "embedder.h"

namespace eagervm::testing {
namespace {

using namespace std::chrono_literals;

std::atomic<int> calls_in_progress = 0;
std::atomic<int> overlapping_calls = 0;
std::atomic<int> polls = 0;

// Notes whether two threads are inside the calls that the end of this file intercepts.
struct CallScope {
  CallScope() { overlapping_calls += calls_in_progress++ > 0 ? 1 : 0; }
  ~CallScope() { --calls_in_progress; }
};

std::shared_ptr<Network> NewNetwork(MPI_Comm comm = MPI_COMM_WORLD) {
  ContextOptions options;
  ThrowIfError(mpi::AddTo(options, comm));
  return options.comm.network;
}

// Rank 0 sends the bytes, and rank 1 receives them.
absl::Status Pass(Network& network, void* data, size_t bytes, Deadline deadline = {}) {
  const std::vector<Network::Message> message = {{1 - network.rank(), data, bytes}};
  return network.rank() == 0 ? network.Exchange(0, message, {}, deadline)
                             : network.Exchange(0, {}, message, deadline);
}

void WrongLengths() {
  const std::shared_ptr<Network> network = NewNetwork();
  const std::vector<std::pair<int, int>> lengths = {{0, 8},           {4, 8},           {9, 8},
                                                    {100000, 900000}, {900000, 100000}, {8, 8}};
  for (const auto& [sent, expected] : lengths) {
    std::vector<char> data(900000, network->rank() == 0 ? 's' : 'r');
    const absl::Status status = Pass(*network, data.data(), network->rank() == 0 ? sent : expected);
    if (network->rank() == 0) continue;
    const bool overran = std::find(data.begin() + expected, data.end(), 's') != data.end();
    if (overran) throw std::runtime_error("a message has overrun its receive");
    Say(std::to_string(sent) + " for " + std::to_string(expected) + ": " + status.ToString());
  }
}

void UnreceivedTransfer() {
  static char data[8 << 20];  // MPI reads it until rank 1 discards it, as that rank exits.
  const std::shared_ptr<Network> network = NewNetwork();
  if (network->rank() == 0) {
    Say(Pass(*network, data, sizeof data, 50ms));
    Say(Pass(*network, data, 1));
  }
  MPI_Barrier(MPI_COMM_WORLD);
}

// An attribute that MPI copies with its communicator counts the copies.
void ManyNetworks() {
  static int copies = 0;
  InitializeMpi(MPI_THREAD_MULTIPLE);
  const auto on_copy = [](MPI_Comm, int, void*, void* value, void* copy, int* is_copied) -> int {
    *static_cast<void**>(copy) = value;
    *is_copied = 1;
    ++copies;
    return MPI_SUCCESS;
  };
  const auto on_free = [](MPI_Comm comm, int, void*, void*) -> int {
    if (comm != MPI_COMM_WORLD) --copies;
    return MPI_SUCCESS;
  };
  int key = MPI_KEYVAL_INVALID;
  MPI_Comm_create_keyval(on_copy, on_free, &key, nullptr);
  MPI_Comm_set_attr(MPI_COMM_WORLD, key, nullptr);

  constexpr int kRounds = 50;
  const int rank = WorldRank();
  int stale = 0;
  for (int round = 0; round < kRounds; ++round) {
    const std::shared_ptr<Network> network = NewNetwork();
    if (copies == 0) Say("the copies are not counted");
    int value = round;
    ThrowIfError(Pass(*network, &value, sizeof value));
    if (value != round) ++stale;
    if (rank == 0) ThrowIfError(Pass(*network, &value, sizeof value));  // Never received.
  }
  const int left = copies;
  MPI_Finalize();
  if (rank == 0) return;
  Say(std::to_string(stale) + " of " + std::to_string(kRounds) + " messages were stale");
  Say((left <= 3 ? "few" : std::to_string(left)) + " copies are left");
  Say(std::to_string(copies) + " copies outlive MPI");
}

void JoinsDuringExchange() {
  InitializeMpi(MPI_THREAD_SERIALIZED);
  const std::shared_ptr<Network> network = NewNetwork();
  const int polls_before = polls;
  std::thread waiter;
  std::vector<char> data(100000);  // A wait for this much never sleeps.
  const std::vector<Network::Message> message = {{1 - network->rank(), data.data(), data.size()}};
  if (network->rank() == 0) {
    waiter = std::thread([&] { ThrowIfError(network->Exchange(0, {}, message, {})); });
    polls.wait(polls_before);
  }
  for (int i = 0; i < 5; ++i) NewNetwork();
  waiter.joinable() ? waiter.join() : ThrowIfError(network->Exchange(0, message, {}, {}));
  Say("rank " + std::to_string(network->rank()) + " saw " + std::to_string(overlapping_calls) +
      " calls overlap");
  MPI_Finalize();
}

// For a slow link that is cut after the first all-reduce, while the second is under way.
void LongTransfer() {
  constexpr auto kTimeout = 4s;
  const std::unique_ptr<Context> context = Join(MPI_COMM_WORLD, kTimeout);
  AllReduce(*context);
  const Tensor x = ops::Full(*context, {2 << 20}, 1).value();
  ThrowIfError(context->vm().Synchronize());
  const Deadline limit = 4 * kTimeout;
  ThrowIfError(ops::AllReduceInPlace({x}, Group::OfAllRanks(*context).value()));
  const absl::Status status = context->vm().Wait(x.object());
  Say("rank " + std::to_string(context->vm().rank()) + (status.ok() ? " ended" : " failed") +
      (limit.expired() ? " late: " : " in time: ") + status.ToString());
}

}  // namespace

Embedders NetworkEmbedders() {
  return {{"wrong-lengths", WrongLengths},
          {"unreceived-transfer", UnreceivedTransfer},
          {"many-networks", ManyNetworks},
          {"joins-during-exchange", JoinsDuringExchange},
          {"long-transfer", LongTransfer}};
}

}  // namespace eagervm::testing

// These replace MPI's own functions, as its profiling interface allows.

extern "C" int MPI_Iprobe(int source, int tag, MPI_Comm comm, int* flag, MPI_Status* status) {
  const eagervm::testing::CallScope scope;
  ++eagervm::testing::polls;
  eagervm::testing::polls.notify_all();
  return PMPI_Iprobe(source, tag, comm, flag, status);
}

extern "C" int MPI_Comm_idup(MPI_Comm comm, MPI_Comm* newcomm, MPI_Request* request) {
  const eagervm::testing::CallScope scope;
  // Gives a thread that is not held back by a lock the time to come in.
  std::this_thread::sleep_for(std::chrono::milliseconds(2));
  return PMPI_Comm_idup(comm, newcomm, request);
}
