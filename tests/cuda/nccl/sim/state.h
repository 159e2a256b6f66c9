// The simulated NCCL's state. One mutex guards all of it, and is held in the functions here.
#pragma once

#include <condition_variable>
#include <deque>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "cuda/nccl/sim/sim.h"
#include "cuda/sim/sim.h"

namespace eagervm::sim::nccl {

using Lock = std::unique_lock<std::mutex>;

inline constexpr int kPolls = 2;

struct Operation {
  enum Kind { kAllReduce, kReduce, kBroadcast, kAllGather, kReduceScatter, kSend, kRecv };

  bool is_collective() const { return kind < kSend; }

  Kind kind;
  const void* in;
  void* out;
  size_t count;
  ncclDataType_t type;
  ncclRedOp_t reduction = ncclSum;
  int peer = 0;  // Or the root.
  bool done = false;
  // Its kernel has been aborted, and has marked its slots as filled without writing to them.
  bool abandoned = false;
};

// What one NCCL group gives one communicator.
struct Kernel {
  ncclComm_t comm;
  cudaStream_t stream;
  std::vector<Operation> operations = {};
  std::vector<Range> uses = {};
};

// The communicators of one id.
struct World {
  std::vector<ncclComm_t> comms;  // By rank. Null until it has come.
  std::list<std::pair<int, Operation*>>
      posted;                      // With their ranks: of the kernels that are running.
  std::list<Operation> abandoned;  // These stay in `posted`.
  bool shares_gpu = false;
  bool deserted = false;  // A rank has gone.
};

struct Gpu {
  Faults faults;
  std::thread::id issuer;                       // Whose group is open.
  std::deque<std::shared_ptr<Kernel>> kernels;  // Enqueued and unfinished, in order.
  std::map<int, std::deque<World*>> ahead;  // Its collectives that another GPU has yet to issue.
};

struct State {
  std::mutex mutex;
  std::condition_variable changed;
  std::list<ncclComm> comms;  // Never freed, so that a stale one is always found out.
  std::map<std::string, World> worlds;
  std::map<int, Gpu> gpus;
  Counters counters;
  int version = NCCL_VERSION(2, 28, 0);
};

struct OpenGroup {
  int depth = 0;
  bool implicit = false;  // It is one call made outside any group.
  ncclResult_t error = ncclSuccess;
  std::vector<Kernel> kernels;
  bool in_progress = false;  // It has made or finalised a non-blocking communicator.
};

inline thread_local OpenGroup open_group;

// comms.cc
State& TheState();  // Needs no mutex.
ncclResult_t Refuse(const char* function, const std::string& why,
                    ncclResult_t error = ncclInvalidUsage);
// Refuses one that has gone, or that is not ready for a new call.
ncclResult_t CheckReady(const char* function, ncclComm_t comm);

// kernels.cc
size_t SizeOf(ncclDataType_t type);  // 0 if it is not simulated.
void Enqueue(Kernel kernel);

}  // namespace eagervm::sim::nccl

struct ncclComm {
  eagervm::sim::nccl::World* world;
  int rank;
  int device;
  bool blocking;
  std::thread::id maker = std::this_thread::get_id();
  ncclResult_t error = ncclSuccess;
  int polls_left = 0;  // It is in progress until this is 0.
  std::vector<eagervm::sim::nccl::Kernel> pending = {};
  int unfinished = 0;  // Kernels.
  bool kernels_leave = false;
  bool in_group = false;  // An open group has a call on it.
  bool finalized = false;
  bool gone = false;  // Its abort or destruction has begun.
};
