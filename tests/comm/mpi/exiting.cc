// Embedders that exit, finalise MPI or fork while collectives are unfinished.
#include <eagervm/comm/transport.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <functional>
#include <thread>

#include "embedder.h"

namespace eagervm::testing {
namespace {

// Holds a step until it is opened. It has no destructor, so it lasts until the process is gone.
constinit std::atomic<bool> gate_is_open = false;

void OpenGate() {
  gate_is_open = true;
  gate_is_open.notify_all();
}

// As a framework would keep it. It is destroyed after the exit handlers that joining registers.
struct Framework {
  ~Framework() {
    OpenGate();
    if (last_call != nullptr) last_call(*context);
  }

  std::unique_ptr<Context> context;
  void (*last_call)(Context&) = nullptr;
} framework;

[[noreturn]] void Exit(int status) {
  std::exit(status);  // NOLINT(concurrency-mt-unsafe)
}

// Rank 0 returns with its broadcast queued behind the gate. Rank 1 waits for the value.
void BroadcastBehindGate(Context& context) {
  const bool is_root = context.vm().rank() == 0;
  const Tensor x = ops::Full(context, {100000}, is_root ? 7 : 0, {DType::kI32}).value();
  if (is_root) {
    ThrowIfError(context.vm().Submit(context.CurrentStream().value(), {.writes = {x.object()}},
                                     [] { gate_is_open.wait(false); }));
  }
  ThrowIfError(ops::BroadcastInPlace({x}, Group::OfAllRanks(context).value(), 0));
  if (is_root) return;
  const absl::StatusOr<std::vector<int32_t>> values = x.Read<int32_t>();
  values.ok() ? Say("rank 1 got " + std::to_string(values->back())) : Say(values.status());
}

void GlobalContext() {
  framework.context = Join();
  BroadcastBehindGate(*framework.context);
}

void ExitWithContext() {
  const std::unique_ptr<Context> context = Join();
  BroadcastBehindGate(*context);
  Exit(0);
}

void ExitOnAnotherThread() {
  const std::unique_ptr<Context> context = Join();
  BroadcastBehindGate(*context);
  std::thread(Exit, 0).join();
}

void ExitInStep() {
  const std::unique_ptr<Context> context = Join();
  AllReduce(*context);
  ThrowIfError(context->vm().Submit(context->CurrentStream().value(), {}, [] { Exit(0); }));
  for (;;) pause();
}

void JoinedOnAnotherThread() { std::thread(GlobalContext).join(); }

void FinalizeWithContext() {
  InitializeMpi(MPI_THREAD_MULTIPLE);
  const std::unique_ptr<Context> context = Join();
  BroadcastBehindGate(*context);
  OpenGate();
  MPI_Finalize();
}

void CollectiveInDestructor() {
  framework.context = Join();
  framework.last_call = AllReduce;
}

template <int kStatus>
void ExitDuringCollectives() {
  const std::unique_ptr<Context> context = Join();
  const Group group = Group::OfAllRanks(*context).value();
  std::atomic<int> rounds = 0;
  std::thread([&] {
    for (const Tensor x = ops::Full(*context, {100000}, 1).value();; rounds.notify_all()) {
      const auto sums = ops::AllReduce({x}, group);
      const auto values = sums.ok() ? sums->front().Read<float>() : sums.status();
      if (!values.ok()) return;
      if (values->front() != 2 || values->back() != 2) Say("a sum is wrong");
      ++rounds;
    }
  }).detach();
  for (int seen = 0; (seen = rounds) < 3;) rounds.wait(seen);
  Say("rank " + std::to_string(context->vm().rank()) + " exits");
  Exit(kStatus);
}

// Rank 1 holds back its call, so rank 0 is polling MPI for as long as it forks.
void Forks() {
  ContextOptions options;
  ThrowIfError(mpi::AddTo(options));
  std::shared_ptr<Network> network = options.comm.network;
  framework.context = Context::Create(std::move(options)).value();
  std::thread caller;
  if (network->rank() == 0) {
    caller = std::thread(AllReduce, std::ref(*framework.context));
    constexpr int kChildren = 10;
    int exited = 0;
    for (int i = 0; i < kChildren; ++i) {
      const pid_t child = fork();
      if (child == 0) {
        ContextOptions own;
        if (!absl::IsFailedPrecondition(mpi::AddTo(own))) _exit(1);
        if (!absl::IsFailedPrecondition(network->Exchange(0, {}, {}, {}))) _exit(1);
        Exit(0);
      }
      int status = -1;
      waitpid(child, &status, 0);
      if (status == 0) ++exited;
    }
    Say(std::to_string(exited) + " of " + std::to_string(kChildren) +
        " children were refused and exited");
  }
  MPI_Barrier(MPI_COMM_WORLD);
  caller.joinable() ? caller.join() : AllReduce(*framework.context);
}

void PeerDestroysContext() {
  std::unique_ptr<Context> context = Join();
  if (WorldRank() == 0) AllReduce(*context);
  context = nullptr;
  MPI_Barrier(MPI_COMM_WORLD);
}

void PeerExits() {
  const std::unique_ptr<Context> context = Join();
  if (WorldRank() == 1) Exit(0);
  AllReduce(*context);
}

}  // namespace

Embedders ExitingEmbedders() {
  return {{"global-context", GlobalContext},
          {"exit-with-context", ExitWithContext},
          {"exit-on-another-thread", ExitOnAnotherThread},
          {"joined-on-another-thread", JoinedOnAnotherThread},
          {"finalize-with-context", FinalizeWithContext},
          {"collective-in-destructor", CollectiveInDestructor},
          {"exit-during-collectives", ExitDuringCollectives<0>},
          {"fail-during-collectives", ExitDuringCollectives<3>},
          {"exit-in-step", ExitInStep},
          {"forks", Forks},
          {"peer-destroys-context", PeerDestroysContext},
          {"peer-exits", PeerExits}};
}

}  // namespace eagervm::testing
