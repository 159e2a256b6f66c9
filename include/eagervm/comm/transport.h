// What eagervm-mpi and eagervm-nccl implement, and what another transport would.
#pragma once

#include <absl/status/statusor.h>
#include <absl/types/span.h>
#include <eagervm/deadline.h>
#include <eagervm/instruction.h>
#include <eagervm/tensor/distributed.h>
#include <eagervm/tensor/types.h>
#include <eagervm/vm.h>

#include <memory>
#include <string>

namespace eagervm {

// Moves host memory between processes. Must be thread-safe.
class EAGERVM_API Network {
 public:
  struct Message {
    int peer;  // Another rank.
    void* data;
    size_t bytes;
  };

  virtual ~Network() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;
  virtual int MachineOf(int rank) const = 0;  // Equal for ranks that share a machine.

  // Starts all the messages and waits for them. Those between two ranks with one tag match in
  // order. At the deadline it takes back what it can, and its error names the ranks that are late.
  // A receive that it takes back leaves its memory as it was, and a message of the wrong length is
  // an error. A send of up to 256 bytes should not wait for its receive.
  virtual absl::Status Exchange(uint32_t tag, absl::Span<const Message> sends,
                                absl::Span<const Message> receives, Deadline deadline) = 0;
  // Whether a failed Exchange has left messages that it could not take back. Their memory must then
  // never be freed, and every later Exchange fails.
  virtual bool stuck() const = 0;

  // A Context names each stream whose instructions call Exchange. A network that the end of the
  // process closes, while the Context still lives, waits for those streams first.
  virtual void AddStream(const std::weak_ptr<Vm>& /*vm*/, const Stream& /*stream*/) {}
  virtual void RemoveStream(const Stream& /*stream*/) {}  // Its last group has been released.
};

// One collective, as this process sees it. All memory is contiguous and on its member's device.
struct Collective {
  enum class Kind : uint8_t {
    kAllReduce,      // `count` elements; `in` may be `out`.
    kReduce,         // `count` elements; only `root` has an `out`.
    kBroadcast,      // `count` elements, from the `in` of `root`; `in` may be `out`.
    kAllGather,      // Member i gives counts[i] elements, and all get `count`.
    kReduceScatter,  // All give `count` elements, and member i gets counts[i].
    kTransfers,      // `transfers`, all at once. Other ranks of the group may take no part.
  };
  struct Piece {
    int member;
    const void* in;
    void* out;
  };
  // One end at least is in this process, and the other's pointer is null if it is not. Both ends
  // list the transfers between them in one order.
  struct Transfer {
    int from;
    int to;
    const void* in;
    void* out;
    size_t bytes;
  };

  Kind kind = Kind::kTransfers;
  DType dtype = DType::kU8;
  ReduceType reduce = ReduceType::kSum;
  int root = 0;
  int64_t count = 0;
  std::vector<int64_t> counts = {};
  std::vector<Piece> pieces = {};  // One for each local member, unless the kind is kTransfers.
  std::vector<Transfer> transfers = {};
  // "all_reduce #3 of group {0/cuda:0, 1/cuda:1}". The caller puts it before what Run returns, and
  // a channel must put it before an error that it reports later.
  std::string label = {};
};

// Runs one group's collectives, one call at a time. It is destroyed once all have finished.
//
// A collective is launched without waiting for the peers. The ranks compare their calls and
// outcomes afterwards, through the Network, so a channel need not notice a mismatch or a peer's
// failure.
class EAGERVM_API Channel {
 public:
  virtual ~Channel() = default;
  // Called in a compute step. One stream carries every channel of a transport, so it need not be on
  // any member's device: the work on each must follow what that stream has been given, and come
  // before what it is given next.
  virtual absl::Status Run(const Collective& collective, const StepContext& context) = 0;

  // Any thread may call these two, also during Run.

  // The error that has ended the channel, if one has.
  virtual absl::Status status() { return absl::OkStatus(); }
  // A peer will not make a call that has been launched here. Ends what is in flight, and the
  // channel, without waiting.
  virtual void Abort(const absl::Status& /*why*/) {}
};

struct ChannelOptions {
  const GroupInfo& group;  // Outlives the channel, as does the network.
  Network* network;        // Null if the group has no remote member.
  uint32_t tag;            // The group's own, for Network::Exchange.
  std::chrono::milliseconds timeout;
};

// Collectives between devices of one type. Must be thread-safe.
class EAGERVM_API Transport {
 public:
  virtual ~Transport() = default;
  virtual Name device_type() const = 0;
  // Called in a compute step, at one place in the order of every rank that has a member.
  virtual absl::StatusOr<std::unique_ptr<Channel>> Open(const ChannelOptions& options) = 0;
};

}  // namespace eagervm
