// What operators and a Context need to know of other devices and processes: who takes part in a
// collective, how they are reached, and how a tensor is divided among them. Plain values.
#pragma once

#include <eagervm/export.h>
#include <eagervm/stream.h>

#include <chrono>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

namespace eagervm {

class Network;
class Transport;

// A device of a process.
struct EAGERVM_API Member {
  int rank = 0;
  Device device = {};

  std::string ToString() const;  // "1/cpu:0"
  friend bool operator==(const Member&, const Member&) = default;
};

// A group as an operator or a transport sees it. Members are named by their index.
struct GroupInfo {
  std::vector<Member> members;
  std::vector<int> local;  // Those of this process, in order.

  int size() const { return static_cast<int>(members.size()); }
  bool has_remote() const { return local.size() != members.size(); }
};

// kAny and kAll are for bool alone, which takes no other. kAverage is for floating point.
enum class ReduceType : uint8_t { kSum, kMax, kMin, kProduct, kAverage, kAny, kAll };
EAGERVM_API const char* ToString(ReduceType type);  // "sum"

// Part `index` of `total` things split `parts` ways. The first `total mod parts` get one more.
struct Share {
  constexpr Share(int64_t total, int parts, int index)
      : begin(total / parts * index + (index < total % parts ? index : total % parts)),
        size(total / parts + (index < total % parts ? 1 : 0)) {}
  constexpr int64_t end() const { return begin + size; }

  int64_t begin;
  int64_t size;
};

struct CommOptions {
  // Reaches the other processes. Null for a single process; see <eagervm/mpi.h>.
  std::shared_ptr<Network> network = nullptr;
  // For groups of devices other than the CPU; see <eagervm/nccl.h>. A group that has none goes
  // through host memory.
  std::vector<std::shared_ptr<Transport>> transports = {};
  // For each wait on a peer, from when this rank's own inputs are ready.
  std::chrono::milliseconds timeout = std::chrono::minutes(10);
  // The most that the fillers of partial global tensors may keep, over all devices.
  uint64_t filler_cache_bytes = uint64_t{256} << 20;
};

namespace global {

// How a global tensor is divided among its members.
class EAGERVM_API Layout {
 public:
  enum class Kind : uint8_t { kBroadcast, kSplit, kPartial };

  // Every member has the whole value.
  static constexpr Layout Broadcast() { return {Kind::kBroadcast, 0, {}}; }
  // Each has its Share of an axis. A negative axis counts from the end.
  static constexpr Layout Split(int axis) { return {Kind::kSplit, axis, {}}; }
  // Each has a tensor of the whole shape, and the value is their reduction.
  static constexpr Layout Partial(ReduceType type = ReduceType::kSum) {
    return {Kind::kPartial, 0, type};
  }

  constexpr Kind kind() const { return kind_; }
  constexpr int axis() const { return axis_; }
  constexpr ReduceType reduce_type() const { return reduce_type_; }
  std::string ToString() const;  // "broadcast", "split(0)", "partial(sum)"

  friend constexpr bool operator==(const Layout&, const Layout&) = default;

 private:
  constexpr Layout(Kind kind, int axis, ReduceType type)
      : kind_(kind), axis_(axis), reduce_type_(type) {}

  Kind kind_;
  int axis_;
  ReduceType reduce_type_;
};

// One way for an operator to run on global tensors. If the inputs have these layouts, then running
// the kernel on each member's shards gives the output in that layout.
struct LayoutRule {
  std::vector<Layout> inputs;
  Layout output;
};
using LayoutRules = std::vector<LayoutRule>;

}  // namespace global
}  // namespace eagervm
